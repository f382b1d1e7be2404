"""What `repeat` does to a fan-out's rows, and the order in which a sample takes the rows of a grid."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from orchestrate_kit.core.spec import REPEAT
from orchestrate_kit.engine.values.rows import Table


def repeated(table: Table, times: int) -> Table:
    """Each row of a named table so many times. The first keeps the row's identity, so adding `repeat` keeps it too."""
    places, numbers = [place for place in range(len(table.names)) for _ in range(times)], range(1, times + 1)

    def taken(cells: Any) -> Any:
        return [cells[place] for place in places] if isinstance(cells, list) else cells.take(places)

    is_alone = table.combinations and not table.shape  # there is no `for_each`
    return dataclasses.replace(
        table,
        source=taken(table.source),
        index=None if table.index is None else taken(table.index),
        labels={axis: taken(cells) for axis, cells in table.labels.items()},
        names=[str(n) if is_alone else f"{name},{REPEAT}={n}" for name in table.names for n in numbers],
        row_ids=[f"{row_id}#{n}" if n > 1 else row_id for row_id in table.row_ids for n in numbers],
        shape=[*(table.shape or [len(table.names)]), times],
        repeats=[*numbers] * len(table.names),
    )


def unrepeated(table: Table) -> Table:
    if not table.repeats:
        return table
    once = table.part(slice(None, None, table.shape[-1]))
    return dataclasses.replace(once, names=[name.removesuffix(f",{REPEAT}=1") for name in once.names], repeats=[])


def sample_places(shape: Sequence[int]) -> list[int]:
    """For each row of a grid, its place in an order whose start has as many of each axis's values as it can hold.
    It is empty if there is only one axis."""
    if len(shape) < 2 or not all(shape):
        return []
    order = [0]
    for length, stride in sorted((length, math.prod(shape[axis + 1 :])) for axis, length in enumerate(shape)):
        # Step through this axis and all the shorter ones together, starting them one further on at each pass.
        order = [
            place * stride + order[(place + start) % len(order)]
            for start in range(len(order))
            for place in range(length)
        ]
    return sorted(range(len(order)), key=order.__getitem__)
