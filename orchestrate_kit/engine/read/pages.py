"""A result of any size, one page at a time, for a person to read."""

import json
from collections.abc import Sequence
from typing import Any

from orchestrate_kit.core.columns import COST_COLUMN
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.kinds.frames import frame_of
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.values.text import as_text, safe_repr

CHARACTERS = 20_000
ROWS = 20


class ResultPage(Record, frozen=True):
    """Either text or a table."""

    page: int
    pages: int
    text: str = ""
    columns: list[str] = []
    rows: list[list[str]] = []  # each starts with its label
    total_rows: int = 0


def page_of(task: Task, results: Results, page: int) -> ResultPage:
    """A page past the end gives the last one."""
    if task.definition.kind.has_rows and (output := task.status.output):  # only this page's rows are read
        table = results.table(output.record)
        page, pages, rows = _bounds(page, len(table.names), ROWS)
        part = table.part(rows)
        shown = map(task.rows.at, range(len(task.rows))[rows]) if task.rows else ()
        values = {row.definition.name: results.of(row) for row in shown if row.has_result or row.has_partial_result}
        frame = frame_of(task, part, values, results.state, rows.start).round({COST_COLUMN: 6})
        return _table(frame, table.names[rows], page, pages, len(table.names))
    value, pandas = results.of(task), if_imported("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        page, pages, rows = _bounds(page, len(value), ROWS)
        return _table(value.iloc[rows], value.index[rows], page, pages, len(value))
    if task.source.children and isinstance(value, dict):
        value = "\n\n".join(f"── {name}\n{_text(part)}" for name, part in value.items())
    page, pages, characters = _bounds(page, len(text := _text(value)), CHARACTERS)
    return ResultPage(page, pages, text[characters])


def _bounds(page: int, length: int, size: int) -> tuple[int, int, slice]:
    pages = max(1, -(-length // size))
    page = max(0, min(page, pages - 1))
    return page, pages, slice(page * size, (page + 1) * size)


def _table(frame: Any, labels: Sequence[object], page: int, pages: int, total: int) -> ResultPage:
    cells = zip(labels, frame.astype(object).to_numpy(), strict=True)
    rows = [[_text(cell) for cell in (label, *row)] for label, row in cells]
    return ResultPage(page, pages, columns=["", *map(str, frame.columns)], rows=rows, total_rows=total)


def _text(value: Any) -> str:
    try:
        text = as_text(value, missing="")
    except PlanError:  # such as a function
        return safe_repr(value)
    return json.dumps(json.loads(text), indent=2, ensure_ascii=False) if type(value) in (dict, list) else text
