"""The input rows of a fan-out, which are called units here. In a grid, many of its rows are about one unit."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.task import Kind, digest
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.values import grids
from orchestrate_kit.engine.values.row_names import key_text
from orchestrate_kit.engine.values.rows import Table, fields_of
from orchestrate_kit.engine.values.text import as_any_data, as_text
from orchestrate_kit.store.records import InputRow


def latest_table(task: Task, context: RunContext) -> Table:
    """The rows that a fan-out has or, after an edit, had last. Raises PlanError."""
    if task.definition.kind is not Kind.FAN_OUT or task.spec.for_each is None:
        raise PlanError(f"`{task.id}` has no `for_each`, so it has no rows to label.")
    if output := task.status.output:
        return context.results.table(output.record)
    if not (earlier := context.state.reuse.tables.get(task.definition.stable_id)):
        raise PlanError(f"`{task.id}` has no rows yet. Run it first, if only with `%plan run --sample 1`.")
    return context.results.table(next(reversed(earlier)))


class Units:
    """Raises PlanError for a grid in which it is not clear which axis is the input."""

    def __init__(self, task: Task, table: Table) -> None:
        self.table, self._each, self._key = table, task.spec.each, table.key
        self._axis: str | None = None
        place = 0
        if table.combinations and table.source:
            self._axis, self._key = _input_axis(task, table)
            self._each, place = self._axis, list(table.source[0]).index(self._axis)
        self.count = table.shape[place] if table.shape and table.names else len(table.names)
        self._stride = math.prod(table.shape[place + 1 :])

    def of_row(self, place: int) -> int:
        return place // self._stride % self.count

    def fields(self, unit: int) -> dict[str, Any]:
        item = self.table.item(unit * self._stride)
        item = item if self._axis is None else item[self._axis]
        return {str(name): cell for name, cell in (fields_of(item) or {self._each: item}).items()}

    def _key_of(self, unit: int) -> str | None:
        return None if self._key is None else key_text(self.fields(unit).get(self._key))

    def _cells(self, unit: int) -> dict[str, str]:
        return {name: digest(as_text(as_any_data(cell))) for name, cell in self.fields(unit).items()}

    @lazy
    def _names(self) -> list[str]:
        return grids.unrepeated(self.table).names if self._axis is None else list(map(str, range(self.count)))

    def name(self, unit: int) -> str:
        return self._key_of(unit) or self._names[unit]

    def identities(self) -> Iterator[InputRow]:
        copies: Counter[str] = Counter()
        for unit in range(self.count):
            cells, key = self._cells(unit), self._key_of(unit)
            copies[content := digest(sorted(cells.items()))] += 1
            yield InputRow(key or self._names[unit], cells, key, copies[content] - 1)

    def matching(self, rows: Iterable[InputRow]) -> Iterator[int | None]:
        """The unit that each of these rows is now, or None if it is gone or one of its cells has changed.

        Columns may have been added since. With a `key`, they may also have been removed.
        """
        by_key = {self._key_of(unit): unit for unit in range(self.count)} if self._key else {}
        by_cells: dict[tuple[str, ...], dict[tuple[object, ...], list[int]]] = {}
        for row in rows:
            if row.key is not None and (unit := by_key.get(row.key)) is not None:
                now = self._cells(unit)
                yield unit if all(now.get(name, cell) == cell for name, cell in row.cells.items()) else None
                continue
            if (names := tuple(row.cells)) not in by_cells:
                by_cells[names] = {}
                for other in range(self.count):
                    by_cells[names].setdefault(tuple(map(self._cells(other).get, names)), []).append(other)
            same = by_cells[names].get(tuple(row.cells.values()), [])
            yield same[row.copy] if row.copy < len(same) else None


def _input_axis(task: Task, table: Table) -> tuple[str, str | None]:
    """The axis that `key` names a column of, or else the only table among the axes, with the name of that column."""
    first, key = table.source[0], table.key or ""
    columns = {axis: [str(name) for name in fields_of(item) or ()] for axis, item in first.items()}
    for axis, names in columns.items() if key and key not in first else ():
        if (column := key.removeprefix(f"{axis}.")) in names:
            return axis, column
    tables = [axis for axis, names in columns.items() if names and axis not in table.labels]
    if len(tables) == 1:
        return tables[0], None
    if key in first or len(first) == 1:
        return key if key in first else next(iter(first)), None
    raise PlanError(
        f"It is not clear which axis of `{task.id}` holds the rows to label: {listing(first)}. Name it, or one of its "
        "columns, as the task's `key`."
    )
