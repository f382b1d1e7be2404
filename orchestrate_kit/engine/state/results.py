"""Reads values from the store, and assembles a parent's result from its children's."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import json

from orchestrate_kit.core.spec import COMBINE
from orchestrate_kit.core.task import Kind, Result, Task
from orchestrate_kit.engine.state.copies import copier, objects
from orchestrate_kit.engine.state.folders import folder_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.values.rows import Table, fields_of
from orchestrate_kit.engine.values.text import COST_COLUMN, FOLDER_COLUMN
from orchestrate_kit.store.values import Codec

if TYPE_CHECKING:
    import pandas as pd

TABLES_KEPT = 64
ASSEMBLED_KEPT = 8
_OUR_COLUMNS = ("result", "task_state", "task_error", COST_COLUMN)


def has_result(task: Task) -> bool:
    return task.status.result is not None and not task.status.result.error


class Results:
    """Every reader gets a value of its own, so that none can change what another one gets."""

    def __init__(self, state: PlanState, codec: Codec) -> None:
        self._state = state
        self._codec = codec
        self._tables: dict[int, Table] = {}
        self._copiers: dict[Result, Callable[[], Any]] = {}

    def stored(self, record: int) -> Any:
        return self._codec.unpack(self._state.stored(record)[1])

    def own(self, task: Task) -> Any:
        output = task.status.output
        return None if not output else json.decode(output.json) if output.json else self.stored(output.record)

    def table(self, record: int) -> Table:
        """Unlike other values it is shared, so what is taken from it must be copied."""
        if record not in self._tables:
            if len(self._tables) >= TABLES_KEPT:
                del self._tables[next(iter(self._tables))]
            self._tables[record] = self._table(record)
        return self._tables[record]

    def _table(self, record: int) -> Table:
        return Table.from_stored(self.stored(record))

    def of(self, root: Task) -> Any:
        if not root.children and root.definition.kind is not Kind.FAN_OUT:
            return self.own(root)
        if not root.status.result:
            return self._assembled(root)
        # Each row of one fan-out may read the whole of another, and a copy costs far less than assembling it again.
        if (key := root.status.result) not in self._copiers:
            if len(self._copiers) >= ASSEMBLED_KEPT:
                del self._copiers[next(iter(self._copiers))]
            self._copiers[key] = partial(self._second_reading, key, root)
            return self._assembled(root)
        return self._copiers[key]()

    def _second_reading(self, key: Result, root: Task) -> Any:
        self._copiers[key] = copier(self._assembled(root), self._codec)
        return self._copiers[key]()

    def _assembled(self, root: Task) -> Any:
        order = [root]
        for task in order:  # grows while we read it, so that depth is no limit
            order += _sources(task)
        values: dict[Task, Any] = {}
        for task in reversed(order):
            parts = {part.definition.name: values.pop(part) for part in _sources(task)}
            if task.definition.kind is Kind.FAN_OUT and task.status.output:
                values[task] = _frame(task, self._table(task.status.output.record), parts, self._state)
            else:
                values[task] = parts.get(COMBINE, parts) if parts else self.own(task)
        return values[root]


def _sources(task: Task) -> list[Task]:
    if task.status.given:
        return []
    if task.definition.kind is Kind.FAN_OUT:
        return [row for row in task.parts() if has_result(row)]
    combine = task.children.get(f"{task.id}/{COMBINE}")
    return [combine] if combine else task.parts()


def _frame(fan_out: Task, table: Table, results: Mapping[str, Any], state: PlanState) -> "pd.DataFrame":
    """Every input row, in order, with what became of it."""
    frame = _input_frame(table, fan_out.spec.each)
    records = {name: fields_of(value) for name, value in results.items() if value is not None}
    if records and all(records.values()):
        fields = list(dict.fromkeys(field for record in records.values() for field in record or ()))
    else:
        fields = [] if records else table.fields
    added = {field: [(records.get(name) or {}).get(field) for name in table.names] for field in fields}
    rows = [fan_out.children[f"{fan_out.id}/{name}"] for name in table.names]
    ours: dict[str, list[Any]] = {
        **({} if fields else {"result": [results.get(name) for name in table.names]}),
        "task_state": [str(row.status.state) for row in rows],
        "task_error": [_error(row) for row in rows],
        COST_COLUMN: [sum(task.status.cost for task in row.subtree()) for row in rows],
    }
    if any(folders := [folder_of(row, state) for row in rows]):
        ours[FOLDER_COLUMN] = [folder and str(folder) for folder in folders]
    for name in ours.keys() & set(frame.columns.get_level_values(0)):
        frame = frame.rename(columns={name: _unused(name, "_input", frame.columns.get_level_values(0))}, level=0)
    for field, cells in added.items():
        _append(frame, _unused(field, "_output", [*frame.columns.get_level_values(0), *ours]), cells)
    for name, cells in ours.items():
        _append(frame, name, cells)
    return frame


def _append(frame: "pd.DataFrame", name: Any, cells: list[Any]) -> None:
    levels = frame.columns.nlevels
    frame.insert(frame.shape[1], (name, *[""] * (levels - 1)) if levels > 1 else name, _column(cells))


def _input_frame(table: Table, each: str) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(table.source, list):
        frame: pd.DataFrame = table.source
        ours = frame.columns.get_level_values(0).isin(_OUR_COLUMNS[1:])  # if it is another fan-out's table
        return frame.loc[:, ~ours].copy() if ours.sum() == len(_OUR_COLUMNS[1:]) else frame
    records = [fields_of(item) or {each: item} for item in table.source]
    names = dict.fromkeys(name for record in records for name in record) or [each]
    return pd.DataFrame({name: _column([record.get(name) for record in records]) for name in names}, table.index)


def _unused(name: Any, suffix: str, taken: Any) -> Any:
    while name in taken:
        name = f"{name}{suffix}"
    return name


def _column(cells: list[Any]) -> Any:
    """Cells of one simple type get its dtype, nullable if some are missing. Others stay as they are."""
    import pandas as pd

    column = objects(cells)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("boolean", "integer") and column.isna().any():
        with suppress(OverflowError, TypeError):  # a number too large for 64 bits stays a Python int
            return pd.array(column.where(column.notna(), None).tolist(), "Int64" if kind == "integer" else "boolean")
        return column.array
    return column.infer_objects().array


def _error(row: Task) -> str | None:
    if row.status.result:
        return row.status.result.error or None
    return next((task.status.detail for task in row.subtree() if task.status.failed), None)
