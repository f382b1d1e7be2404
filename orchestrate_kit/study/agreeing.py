"""How far repeats, models or people agree about the same units."""

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse, stats

from orchestrate_kit.core.columns import GOLD
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.study import tables
from orchestrate_kit.study.tables import MISSING, Classes, Columns, Numbers

SCALES = ("nominal", "ordinal", "interval")


def agreement(
    frame: pd.DataFrame,
    column: Hashable,
    unit: Columns,
    by: Columns = None,
    level: float = 0.95,
    seed: int = 0,
    scale: Literal["nominal", "ordinal", "interval"] = "nominal",
) -> pd.DataFrame:
    """Krippendorff's alpha among the rows of each unit, with a bootstrap interval. Missing labels are allowed.

    `units` is how many have two labels or more, since only those count.
    """
    tables.check_level(level)
    frame = tables.each_label_once(frame, column, unit, by)
    classes, units = Classes(frame, column), tables.named_units(frame, unit)
    if scale not in SCALES or (scale != "nominal" and not classes.are_numbers):
        raise PlanError("`scale` is `nominal` or, if you first `.map` the labels to numbers, `ordinal` or `interval`.")
    [codes] = classes.codes
    tables.warn_of_overrides(frame, np.flatnonzero(codes != MISSING) if column != GOLD else codes[:0])

    def measure(rows: Numbers) -> dict[str, Any]:
        rows = rows[codes[rows] != MISSING]
        rows = rows[pd.Series(units[rows]).duplicated(keep=False).to_numpy()]
        if not len(rows):
            return {"units": 0, "alpha": np.nan, "alpha_low": np.nan, "alpha_high": np.nan}
        own = pd.factorize(units[rows])[0]
        if scale == "nominal":
            sums, alpha = _nominal_sums(own, codes[rows]), _nominal_alpha
        else:  # the ordinal distance between two labels is that between their mid-ranks
            values = np.array(classes.labels, dtype=float)[codes[rows]]
            sums, alpha = _interval_sums(own, stats.rankdata(values) if scale == "ordinal" else values), _interval_alpha
        with np.errstate(divide="ignore", invalid="ignore"):
            [value] = alpha(np.asarray(sums.sum(axis=0)))
        [low], [high] = tables.intervals(sums, alpha, level, seed)
        return {"units": own.max() + 1, "alpha": value, "alpha_low": low, "alpha_high": high}

    found = tables.for_each_group(frame, by, measure)
    if not found.units.any():
        raise PlanError("No unit has two labels, so there is nothing to agree on. Check `unit` and `by`.")
    return found


# Alpha is 1 - (n - 1) * observed / expected. Both are sums of distances over ordered pairs of labels: the observed over
# pairs within a unit of m labels, each weighted by 1 / (m - 1), and the expected over all n labels. Each unit's row of
# sums starts with its part of the observed.


def _nominal_sums(units: Numbers, codes: Numbers) -> Any:
    counts = tables.counts_by_unit(units, codes, codes.max() + 1, np.ones(len(codes)))
    sizes = counts.sum(axis=1)
    return sparse.hstack([((sizes**2 - (counts**2).sum(axis=1)) / (sizes - 1))[:, None], counts])


def _nominal_alpha(totals: Numbers) -> Numbers:
    count = totals[1:].sum(axis=0)
    return np.array([1 - (count - 1) * totals[0] / (count**2 - (totals[1:] ** 2).sum(axis=0))])


def _interval_sums(units: Numbers, values: Numbers) -> Numbers:
    sizes, sums, squares = (np.bincount(units, (values - values.mean()) ** power) for power in range(3))
    return np.column_stack([(sizes * squares - sums**2) / (sizes - 1), sizes, sums, squares])


def _interval_alpha(totals: Numbers) -> Numbers:
    observed, count, sums, squares = totals
    return np.array([1 - (count - 1) * observed / (count * squares - sums**2)])
