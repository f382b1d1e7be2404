"""A plan's record as plain files that need none of this package to read."""

import csv
import hashlib
import inspect
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.results import has_result
from orchestrate_kit.engine.values.text import as_data, as_text
from orchestrate_kit.models.prices import PRICES_DATE
from orchestrate_kit.readers.writing import as_yaml
from orchestrate_kit.reports import explain, tables
from orchestrate_kit.reports.overview import Overview

MANIFEST = "SHA256SUMS"
_ABOUT = """\
| File | Holds |
|---|---|
| plan.yaml | The plan as it stands |
| code.txt | The source of its functions, checks and types, where that could be found |
| tasks.csv | Each task's state, model and cost |
| attempts.csv | Each attempt's status, model id, tokens, cost and time, earlier versions of the plan included |
| transcripts.jsonl | Each attempt's prompt, replies, tool calls and printed output, by `serial` in attempts.csv |
| results.jsonl | Each task's own result, and the `serial` of the attempt that made it |
| tables/ | Each fan-out's rows with their results |
| decisions.jsonl | What a person accepted, overrode, answered or said in rejecting a result |
| SHA256SUMS | A checksum of every other file |

In the CSV files, a text that a spreadsheet would take for a formula has an apostrophe put before it.
"""


def export(context: RunContext, overview: Overview, folder: Path) -> Path:
    """Every file is made before any is written, so a result that cannot be read leaves the folder as it was."""
    files = {name: text.encode(errors="backslashreplace") for name, text in _files(context, overview)}
    files[MANIFEST] = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items()).encode()
    try:
        _make_room(folder, files)
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
    except OSError as error:
        raise PlanError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return folder


def _make_room(folder: Path, names: Iterable[str]) -> None:
    """Removes an earlier export's files, but never one that a person added or edited."""
    manifest = folder / MANIFEST
    sums = (
        {
            name: checksum
            for checksum, _, name in (line.partition("  ") for line in manifest.read_text("utf-8").splitlines())
        }
        if manifest.exists()
        else {}
    )
    present = {
        path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file() and path != manifest
    }
    ours = {
        name for name in present.keys() & sums if hashlib.sha256(present[name].read_bytes()).hexdigest() == sums[name]
    }
    if theirs := (present.keys() - ours) & {*names} if sums else present.keys():
        raise PlanError(f"{folder} holds {min(theirs)}, which is not as an export left it. Choose another folder.")
    for name in ours:
        present[name].unlink()


def _files(context: RunContext, overview: Overview) -> Iterator[tuple[str, str]]:
    state, tasks = context.state, overview.tasks.values()
    models = [model for (model,) in state.journal.query("SELECT DISTINCT model FROM calls ORDER BY model")]
    yield (
        "README.md",
        (
            f"# {overview.name}\n\n{explain.headline(overview)}\n\n"
            f"Exported on {datetime.now(UTC):%Y-%m-%d} by orchestrate_kit {version('orchestrate-kit')}. "
            f"Models called: {', '.join(models) or 'none'}. Costs are in US dollars, worked out from token counts "
            f"and the plan's `prices`, or else the list prices of {PRICES_DATE}.\n\n{_ABOUT}"
        ),
    )
    yield (
        "plan.yaml",
        as_yaml(
            state.document().model_copy(update={"models": {tier: state.model_id(tier) for tier in state.plan.models}})
        ),
    )
    yield "code.txt", "\n\n".join(dict.fromkeys(_sources(context, tasks)))
    yield "tasks.csv", _csv(tables.task_table(overview))
    yield "attempts.csv", _csv(tables.select(state.journal.db, "FROM attempts"))
    spoken = (
        "SELECT (data->>'serial')::BIGINT, task, blob FROM journal WHERE kind = 'attempt' AND blob NOTNULL ORDER BY seq"
    )
    yield (
        "transcripts.jsonl",
        _lines(
            {"serial": serial, "task": task, "transcript": json.loads(blob)}
            for serial, task, blob in state.journal.query(spoken)
        ),
    )
    yield "results.jsonl", _lines(_results(context, tasks))
    yield "decisions.jsonl", _lines(_decisions(context, tasks))
    fan_outs = [task for task in tasks if task.definition.kind is Kind.FAN_OUT and task.status.output]
    for place, task in enumerate(fan_outs, 1):
        name = re.sub(r"\W+", "_", task.id)[:60]
        yield f"tables/{place}_{name}.csv", _csv(context.results.of(task))


def _sources(context: RunContext, tasks: Iterable[Task]) -> Iterator[str]:
    references = (
        one
        for task in tasks
        for one in (task.spec.python, *task.spec.check, *task.spec.function_tools, task.spec.output)
        if isinstance(one, str)
    )
    for reference in dict.fromkeys(references):
        with suppress(PlanError, OSError, TypeError):
            value = context.names.resolve(reference)
            yield (
                json.dumps(value.model_json_schema(), indent=2)
                if hasattr(value, "model_json_schema")
                else inspect.getsource(value)
            )


def _results(context: RunContext, tasks: Iterable[Task]) -> Iterator[dict[str, Any]]:
    made_by = dict(
        context.state.journal.query(
            """SELECT (data->>'$.verdict.output')::BIGINT, min((data->>'serial')::BIGINT) FROM journal
               WHERE kind = 'attempt' GROUP BY ALL"""
        )
    )
    for task in tasks:
        if (
            (output := task.status.output)
            and has_result(task)
            and task.definition.kind not in (Kind.FAN_OUT, Kind.CHECK)
        ):
            overridden = bool(context.state.override(task.definition))
            yield {
                "task": task.id,
                "serial": made_by.get(output.record),
                "overridden": overridden,
                "result": _data(context.results.own(task)),
            }


def _decisions(context: RunContext, tasks: Iterable[Task]) -> Iterator[dict[str, Any]]:
    for task in tasks:
        said, override = context.state.decisions(task.definition), context.state.override(task.definition)
        yield from ({"task": task.id, "question": question, "answer": answer} for question, answer in said.answers)
        yield from ({"task": task.id, "rejection": note} for note in said.rejections)
        if task.status.result and task.status.result.origin in context.state.machine.accepted:
            yield {"task": task.id, "accepted": True}
        if override:
            yield {"task": task.id, "override": _data(context.results.stored(override)), "note": task.status.detail}


def _data(value: Any) -> Any:
    try:
        return as_data(value)
    except PlanError:  # a function, say
        return repr(value)


def _lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _csv(table: Any) -> str:
    if table.index.names != [None] or list(table.index) != list(range(len(table))):
        table = table.reset_index(allow_duplicates=True)
    text = io.StringIO()
    csv.writer(text).writerows([_cell(cell) for cell in row] for row in (table.columns, *table.itertuples(index=False)))
    return text.getvalue()


def _cell(value: Any) -> str:
    data = _data(value)
    text = as_text(data, missing="")
    return f"'{text}" if isinstance(data, str) and re.match(r"\s*[=+\-@]|[\t\r]", text) else text
