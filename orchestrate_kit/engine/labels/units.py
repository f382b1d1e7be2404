"""The input rows of a fan-out, which are called units here. In a grid, many of its rows are about one unit."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.spec import key_columns
from orchestrate_kit.core.task import Kind, digest
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.values import grids
from orchestrate_kit.engine.values.row_names import joined_key, keyed_axes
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
    """Raises PlanError for a grid in which it is not clear which axes are the input.

    If `key` names several axes, a unit is a combination of their rows, such as a pair of essays.
    """

    def __init__(self, task: Task, table: Table) -> None:
        self.table, self._each, self._key = table, task.spec.each, key_columns(table.key)
        self._axes = _input_axes(task, table) if table.combinations and table.source else {}
        if self._axes:
            self._key = tuple(self._named(axis, one) for axis, columns in self._axes.items() for one in columns)
        shape = table.shape if table.shape and table.names else [len(table.names)]
        places = [list(table.source[0]).index(axis) for axis in self._axes] or [0]
        self._steps = [(shape[place], math.prod(shape[place + 1 :])) for place in sorted(places)]  # length and stride
        self.count = math.prod(length for length, _ in self._steps)

    def of_row(self, place: int) -> int:
        unit = 0
        for length, stride in self._steps:
            unit = unit * length + place // stride % length
        return unit

    def _first_row(self, unit: int) -> int:
        place = 0
        for length, stride in reversed(self._steps):
            unit, index = divmod(unit, length)
            place += index * stride
        return place

    def fields(self, unit: int) -> dict[str, Any]:
        item = self.table.item(self._first_row(unit))
        if not self._axes:
            return {str(name): cell for name, cell in (fields_of(item) or {self._each: item}).items()}
        records = {axis: fields_of(item[axis]) or {axis: item[axis]} for axis in self._axes}
        return {self._named(axis, name): cell for axis, record in records.items() for name, cell in record.items()}

    def _named(self, axis: str, column: object) -> str:
        return f"{axis}.{column}" if len(self._axes) > 1 and column != axis else str(column)

    def _key_of(self, unit: int) -> str | None:
        return joined_key(list(map(self.fields(unit).get, self._key))) if self._key else None

    def _cells(self, unit: int) -> dict[str, str]:
        return {name: digest(as_text(as_any_data(cell))) for name, cell in self.fields(unit).items()}

    @lazy
    def _names(self) -> list[str]:
        return grids.unrepeated(self.table).names if not self._axes else list(map(str, range(self.count)))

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


def _input_axes(task: Task, table: Table) -> dict[str, list[str]]:
    """The axes that `key` names, each with its key columns, or else the only table among the axes."""
    first, keyed = table.source[0], keyed_axes(table, key_columns(table.key))
    if len(keyed) > 1 or any(keyed.values()):
        return {axis: columns or [axis] for axis, columns in keyed.items()}
    tables = [axis for axis, item in first.items() if fields_of(item) and axis not in table.labels]
    if len(tables) == 1:
        return {tables[0]: []}
    if keyed or len(first) == 1:
        return {next(iter(keyed or first)): []}
    raise PlanError(
        f"It is not clear which axis of `{task.id}` holds the rows to label: {listing(first)}. Name it, or one of its "
        "columns, as the task's `key`."
    )
