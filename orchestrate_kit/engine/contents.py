"""All that an export holds, read at one moment."""

import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import Document
from orchestrate_kit.core.task import Task
from orchestrate_kit.engine.snapshots import Snapshot
from orchestrate_kit.engine.state.calls_made import calls_made
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.values.text import as_any_data
from orchestrate_kit.store.selecting import select

_TRANSCRIPTS = "SELECT (data->>'serial')::BIGINT, task, blob FROM journal WHERE kind = 'attempt' AND blob NOTNULL"


class Contents(Record, frozen=True):
    snapshot: Snapshot
    document: Document  # with the ids of the models that its tiers stand for
    models_called: list[str]
    code: list[str]
    attempts: Any  # a DataFrame
    tables: dict[str, Any]  # each fan-out's DataFrame
    records: dict[str, list[dict[str, Any]]]  # its transcripts, requests, results and decisions


def contents_of(context: RunContext, snapshot: Snapshot) -> Contents:
    state, tasks = context.state, context.state.machine.in_order()
    spoken = state.journal.query(f"{_TRANSCRIPTS} ORDER BY seq")
    return Contents(
        snapshot,
        state.document().model_copy(update={"models": state.plan.models | state.settings.models}),
        [model for (model,) in state.journal.query("SELECT DISTINCT model FROM calls ORDER BY model")],
        list(dict.fromkeys(_sources(context, tasks))),
        select(state.journal.db, "FROM attempts"),
        {one.id: context.results.of(one) for one in tasks if one.definition.kind.has_rows and one.status.output},
        {
            "transcripts": [{"serial": n, "task": task, "transcript": json.loads(blob)} for n, task, blob in spoken],
            "requests": list(calls_made(state)),
            "results": list(_results(context, tasks)),
            "decisions": list(_decisions(context, tasks)),
        },
    )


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
        if (output := task.status.output) and task.has_result and task.definition.kind.has_own_result:
            overridden = bool(context.state.override(task.definition))
            yield {
                "task": task.id,
                "serial": made_by.get(output.record),
                "overridden": overridden,
                "source": "override" if overridden else output.source or ("unknown" if task.spec.prompt else None),
                "is_scripted": output.is_scripted,
                "is_pilot": task.status.is_pilot,
                "result": as_any_data(context.results.own(task)),
            }


def _decisions(context: RunContext, tasks: Iterable[Task]) -> Iterator[dict[str, Any]]:
    for task in tasks:
        said, override = context.state.decisions(task.definition), context.state.override(task.definition)
        yield from ({"task": task.id, "question": question, "answer": answer} for question, answer in said.answers)
        yield from ({"task": task.id, "rejection": note} for note in said.rejections)
        if task.status.result and task.status.result.origin in context.state.machine.accepted:
            yield {"task": task.id, "accepted": True}
        if override:
            yield {
                "task": task.id,
                "override": as_any_data(context.results.stored(override)),
                "note": task.status.detail,
            }
