"""Cuts a reduce's values into groups, at places that their content chooses.

Each gap between two values gets a rank from a hash of the values after it. A run of values that is too long is cut at
its lowest-ranked gap, and so on until every run fits. A cut therefore depends only on the values near it, and adding,
removing or editing one value leaves all but a few groups as they were, with their stored results.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

from orchestrate_kit.core.task import digest

VALUES_HASHED = 3  # for each gap, so that gaps differ even where many values are equal
FULLEST = 0.4  # of its limit: a group is made at least this full where it can be, which saves calls


def groups(hashes: Sequence[str], sizes: Sequence[int], most_values: float, most_size: float) -> list[slice]:
    """Cuts the values into groups, in order. Only a group of one value can be larger than `most_size`."""
    before, cuts = [0, *accumulate(sizes)], [0, len(hashes)]

    def fullness(start: int, end: int) -> float:
        return max((end - start) / most_values, (before[end] - before[start]) / most_size)

    gaps = sorted(range(1, len(hashes)), key=lambda gap: digest(*hashes[gap : gap + VALUES_HASHED]))
    for least_full, fewest in ((FULLEST, 2), (-math.inf, 2), (-math.inf, 1)):
        for gap in gaps:
            place = bisect_left(cuts, gap)
            start, end = cuts[place - 1], cuts[place]
            has_enough = min(gap - start, end - gap) >= fewest
            if has_enough and min(fullness(start, gap), fullness(gap, end)) >= least_full and fullness(start, end) > 1:
                cuts.insert(place, gap)
    return [slice(start, end) for start, end in pairwise(cuts) if end > start]
