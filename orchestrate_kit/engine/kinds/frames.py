"""A fan-out's result: its table of rows, with what became of each."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from orchestrate_kit.core.spec import REPEAT
from orchestrate_kit.core.task import SCRIPTED, Kind, Task
from orchestrate_kit.engine.state.copies import objects
from orchestrate_kit.engine.state.folders import folder_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.values.rows import Table, fields_of
from orchestrate_kit.engine.values.text import COST_COLUMN, FOLDER_COLUMN, SOURCE_COLUMN

if TYPE_CHECKING:
    import pandas as pd

_OUR_COLUMNS = ("task_state", "task_error", COST_COLUMN)


def frame_of(fan_out: Task, table: Table, results: Mapping[str, Any], state: PlanState) -> "pd.DataFrame":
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
        SOURCE_COLUMN: [_source(row, state) for row in rows],
    }
    if any(folders := [folder_of(row, state) for row in rows]):
        ours[FOLDER_COLUMN] = [folder and str(folder) for folder in folders]
    if table.repeats:
        if REPEAT in frame.columns.get_level_values(0):
            frame = _made_way(frame, REPEAT)
        _append(frame, REPEAT, table.repeats)
    for name in ours.keys() & set(frame.columns.get_level_values(0)):
        frame = _made_way(frame, name)
    for field, cells in added.items():
        _append(frame, _unused(field, "_output", [*frame.columns.get_level_values(0), *ours]), cells)
    for name, cells in ours.items():
        _append(frame, name, cells)
    return frame


def _made_way(frame: "pd.DataFrame", name: str) -> "pd.DataFrame":
    return frame.rename(columns={name: _unused(name, "_input", frame.columns.get_level_values(0))}, level=0)


def _append(frame: "pd.DataFrame", name: Any, cells: list[Any]) -> None:
    levels = frame.columns.nlevels
    frame.insert(frame.shape[1], (name, *[""] * (levels - 1)) if levels > 1 else name, _column(cells))


def _input_frame(table: Table, each: str) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(table.source, list):
        frame: pd.DataFrame = table.source
        columns = frame.columns.get_level_values(0)
        is_a_fan_outs = columns.isin(_OUR_COLUMNS).sum() == len(_OUR_COLUMNS)
        return frame.loc[:, ~columns.isin([*_OUR_COLUMNS, SOURCE_COLUMN])].copy() if is_a_fan_outs else frame
    if table.combinations and table.shape and table.source:
        grid = {name: _column(cells) for name, cells in _grid_columns(table).items()}
        return pd.DataFrame(grid, pd.RangeIndex(len(table.source)))
    records = [fields_of(item) or {each: item} for item in table.source]
    names = dict.fromkeys(name for record in records for name in record) or [each]
    return pd.DataFrame({name: _column([record.get(name) for record in records]) for name in names}, table.index)


def _grid_columns(table: Table) -> dict[Any, list[Any]]:
    """Each axis, and after an axis that is a table, that table's own columns."""
    axes, columns = list(table.source[0]), dict[Any, list[Any]]()
    for axis in axes:
        columns[axis] = cells = table.labels.get(axis) or [item[axis] for item in table.source]
        records = [fields_of(cell) or {} for cell in cells]
        for name in dict.fromkeys(name for record in records for name in record) if all(records) else ():
            if name not in _OUR_COLUMNS:
                columns[_unused(name, f"_{axis}", [*axes, *columns])] = [record.get(name) for record in records]
    return columns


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


def _source(row: Task, state: PlanState) -> str | None:
    """Where the replies in a row came from. It is None if no model had a part in it."""
    found = set()
    for task in row.subtree():
        if (output := task.status.output) and state.override(task.definition):
            found.add("override")
        elif output and task.definition.kind is Kind.AGENT:
            found.add(output.source or "unknown")  # stores of format 1 did not keep it
    return SCRIPTED if SCRIPTED in found else ", ".join(sorted(found)) or None


def _error(row: Task) -> str | None:
    if row.status.result:
        return row.status.result.error or None
    return next((task.status.detail for task in row.subtree() if task.status.failed), None)
