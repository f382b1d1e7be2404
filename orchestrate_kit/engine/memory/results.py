"""Reads values from the store, and assembles a parent's result from its children's."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec import json

from orchestrate_kit.core.spec import COMBINE
from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.engine.memory.places import folder_of
from orchestrate_kit.engine.memory.state import PlanState
from orchestrate_kit.engine.values.rows import Table, fields_of
from orchestrate_kit.engine.values.text import COST_COLUMN
from orchestrate_kit.store.values import Codec

if TYPE_CHECKING:
    import pandas as pd

TABLES_KEPT = 64
_OUR_COLUMNS = ("result", "task_state", "task_error", COST_COLUMN)


def has_result(task: Task) -> bool:
    return task.status.result is not None and not task.status.result.error


class Results:
    """Every value is decoded afresh, so that no reader can change what another one gets."""

    def __init__(self, state: PlanState, codec: Codec) -> None:
        self._state = state
        self._codec = codec
        self._tables: dict[int, Table] = {}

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
        return Table(**self.stored(record))

    def of(self, root: Task) -> Any:
        if not root.children and root.definition.kind is not Kind.FAN_OUT:
            return self.own(root)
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
        ours["task_folder"] = [folder and str(folder) for folder in folders]
    for name in ours.keys() & set(frame.columns):
        frame = frame.rename(columns={name: _unused(name, "_input", frame.columns)})
    for field, cells in added.items():
        frame[_unused(field, "_output", [*frame.columns, *ours])] = _column(cells)
    for name, cells in ours.items():
        frame[name] = _column(cells)
    return frame


def _input_frame(table: Table, each: str) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(table.source, list):
        frame: pd.DataFrame = table.source
        return frame.drop(columns=list(_OUR_COLUMNS[1:])) if {*_OUR_COLUMNS[1:]} <= {*frame.columns} else frame
    records = [fields_of(item) or {each: item} for item in table.source]
    names = dict.fromkeys(name for record in records for name in record) or [each]
    return pd.DataFrame({name: _column([record.get(name) for record in records]) for name in names})


def _unused(name: Any, suffix: str, taken: Any) -> Any:
    while name in taken:
        name = f"{name}{suffix}"
    return name


def _column(cells: list[Any]) -> Any:
    """Cells of one simple type get its dtype, nullable if some are missing. Others stay as they are."""
    import numpy as np
    import pandas as pd

    column = pd.Series(np.fromiter(cells, dtype=object, count=len(cells)), dtype=object)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("boolean", "integer") and column.isna().any():
        return column.convert_dtypes().array
    return column.infer_objects().array


def _error(row: Task) -> str | None:
    if row.status.result:
        return row.status.result.error or None
    return next((task.status.detail for task in row.subtree() if task.status.failed), None)
