"""What `repeat` does to a fan-out's rows."""

import dataclasses
from typing import Any

from orchestrate_kit.core.spec import REPEAT
from orchestrate_kit.values.table import Table


def repeated(table: Table, times: int) -> Table:
    """Repeats each row of a table. The first copy keeps the row's identity, so adding `repeat` keeps its result."""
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
        row_ids=repeated_ids(table.row_ids, times),
        shape=[*(table.shape or [len(table.names)]), times],
        repeats=[*numbers] * len(table.names),
    )


def repeated_ids(row_ids: list[str], times: int) -> list[str]:
    return [f"{row_id}#{n}" if n > 1 else row_id for row_id in row_ids for n in range(1, times + 1)]


def unrepeated(table: Table) -> Table:
    if not table.repeats:
        return table
    once = table.part(slice(None, None, table.shape[-1]))
    return dataclasses.replace(once, names=[name.removesuffix(f",{REPEAT}=1") for name in once.names], repeats=[])
