"""Writes the files of an export that come straight from the store, all at one moment."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import tee
from pathlib import Path
from typing import Any

from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import Document
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.kinds.frames import tidied
from orchestrate_kit.engine.read.labels.derived import latest_table
from orchestrate_kit.engine.read.labels.stored import Labels, labelled_parts
from orchestrate_kit.engine.read.labels.unclaimed import LabelSet, label_sets, unclaimed_table
from orchestrate_kit.engine.read.labels.units import Units
from orchestrate_kit.engine.read.originals import original_table, overridden_rows
from orchestrate_kit.engine.reuse import exported_decisions
from orchestrate_kit.engine.reuse.due_task import DueTask
from orchestrate_kit.engine.reuse.exported_inputs import write_inputs
from orchestrate_kit.engine.snapshots import Snapshot
from orchestrate_kit.engine.state import draw_ids, recorded
from orchestrate_kit.engine.state.absent import unused_overrides
from orchestrate_kit.engine.state.calls_made import calls_made
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import NO_DECISIONS
from orchestrate_kit.store import queries
from orchestrate_kit.tables.files import write_csv, write_lines, write_table
from orchestrate_kit.values.text import as_any_data, as_text


class Contents(Record, frozen=True):
    """What is needed to write the rest of an export."""

    snapshot: Snapshot
    document: Document  # with the ids of the models that its tiers stand for
    models_called: list[str]
    code: list[str]
    decisions: list[dict[str, Any]]
    failures: dict[str, int]  # how many of each task's attempts have failed
    variants: list[tuple[str, str, str, str]]  # for each axis of a grid that is a dict: task, axis, name and value
    unclaimed_labels: int
    names_to_define: list[str]  # for a replay


def write_contents(context: RunContext, snapshot: Snapshot, folder: Path) -> Contents:
    """Raises OSError."""
    state, journal, tasks = context.state, context.state.journal, context.state.machine.in_order()
    write_csv(folder / "attempts.csv", *queries.attempt_log(journal))
    write_lines(
        folder / "transcripts.jsonl",
        ({"serial": n, "task": task, "transcript": json.loads(blob)} for n, task, blob in queries.transcripts(journal)),
    )
    write_lines(folder / recorded.FILE, calls_made(state))
    write_lines(folder / "results.jsonl", _results(context))
    write_lines(folder / draw_ids.FILE, draw_ids.to_export(context.results, lambda: context.draw_ids))
    write_lines(folder / recorded.DECISIONS, decisions := list(_decisions(context)))
    sets = label_sets(state)
    write_lines(folder / "labels.jsonl", (line for one in sets for line in _labels(one)))
    if unclaimed := len(table := unclaimed_table(context)) if sets else 0:
        write_table(
            folder / "tables" / "unclaimed_labels", table.assign(item=_still_there(list(table["item"]), context))
        )
    labelled = {one.stable_id for one in sets}
    fan_outs = [task for task in tasks if task.definition.kind.has_rows and task.status.output]
    for place, task in enumerate(fan_outs, 1):
        name = re.sub(r"\W+", "_", task.id)[:60]
        for suffix, table in _tables(task, context, task.definition.stable_id in labelled):
            write_table(folder / "tables" / f"{place}_{name}{suffix}", table)
    return Contents(
        snapshot,
        state.document().model_copy(update={"models": state.plan.models | state.settings.models}),
        queries.models_called(journal),
        list(dict.fromkeys(_sources(context, tasks))),
        decisions,
        queries.failures_by_task(journal),
        [
            variant
            for task in fan_outs
            if task.spec.factors and not task.definition.row
            for variant in _variants(task, context)
        ],
        unclaimed,
        write_inputs(context, folder),
    )


def _tables(task: Task, context: RunContext, is_labelled: bool) -> Iterator[tuple[str, Any]]:
    """Each after the end of its file's name.

    Labels are written beside their rows' own results. A file of labels alone would lose its index when it is read,
    and a join would then put them on the wrong rows without a word.
    """
    table = tidied(context.results.of(task), task)
    yield "", table
    if overridden_rows(task, context):
        with suppress(MissingName):  # without the notebook's names, we cannot tell which results were the rows' own
            table = tidied(original_table(task, context), task)
            yield "_original", table
    for number, part in enumerate(labelled_parts(context.state, task) if is_labelled else (), 1):
        with suppress(PlanError):  # they cannot be matched to the rows as they are now, but are in labels.jsonl
            labels = Labels(context.state, task, part, Units(task, context)).as_frame()
            labels = labels.assign(gold_field=part)
            joined = table.rename(columns={name: f"{name}_input" for name in labels.columns}).join(labels)
            yield f"_labels_{number}", joined.rename_axis([one or "index" for one in joined.index.names])


def _variants(grid: Task, context: RunContext) -> Iterator[tuple[str, str, str, str]]:
    table = latest_table(grid, context)
    for axis, names in table.labels.items():
        for name, place in {name: place for place, name in enumerate(names)}.items():
            yield grid.id, axis, str(name), as_text(as_any_data(table.item(place)[axis]))


def _still_there(items: list[dict[str, str] | None], context: RunContext) -> list[Any]:
    """Only those cells of the items that a fan-out still has. Data may have been removed to keep it private."""
    wanted, found = {cell for item in items for cell in (item or {}).items()}, set[tuple[str, str]]()
    for task in context.state.machine.tasks.values():
        if task.spec.for_each is not None and task.status.output:
            with suppress(PlanError):  # a grid whose rows cannot be labelled
                units = Units(task, context)
                found |= wanted.intersection(cell for unit in range(units.count) for cell in units.texts(unit).items())
    return [{name: text for name, text in (item or {}).items() if (name, text) in found} for item in items]


def _labels(labels: LabelSet) -> Iterator[dict[str, Any]]:
    for _, _, label in labels.labels:
        about: dict[str, Any] = {"task": labels.name, "unit": label.row.name, "field": label.part, "label": label.value}
        about |= {"by": label.by, "cannot_tell": label.cannot_tell, "skipped": [row.name for row in label.skipped]}
        time = datetime.fromtimestamp(label.time, UTC)
        yield about | {"time": f"{time:%Y-%m-%dT%H:%M:%SZ}", "is_random": bool(label.drawn_from)}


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


def _results(context: RunContext) -> Iterator[dict[str, Any]]:
    state = context.state
    made_by = queries.first_attempt_by_output(state.journal)
    own = (task for task in state.machine.every_task() if task.has_own_result)
    listed, to_read = tee((task, task.status.output) for task in own if task.status.output)
    values = context.results.of_records(output.record for _, output in to_read)
    for (task, output), value in zip(listed, values, strict=True):
        overridden = bool(state.override(task.definition))
        yield {
            "task": task.id,
            "serial": made_by.get(output.record),
            "overridden": overridden,
            "source": "override"
            if overridden
            else output.source or ("unknown" if task.spec.work.calls_model else None),
            "is_scripted": output.is_scripted,
            "is_pilot": task.status.is_pilot,
            "result": as_any_data(value),
        }


def _decisions(context: RunContext) -> Iterator[dict[str, Any]]:
    state = context.state
    unused = {one.definition.stable_id: one for one in unused_overrides(state)}
    for task in state.machine.every_task() if state.has_decisions else state.machine.in_order():
        if state.decisions(task.definition) is not NO_DECISIONS:
            lines = exported_decisions.lines_for(DueTask(task, context))
            yield from (line for line in lines if "override" not in line or task.definition.stable_id not in unused)
            yield from ({"task": task.id, "kept_although": change} for change in state.decisions(task.definition).kept)
        if task.status.result and task.status.result.origin in state.machine.accepted:
            yield {"task": task.id, "accepted": True}
    for definition, output, why in unused.values():
        value = state.output(output).preview
        with suppress(PlanError):  # its class may have gone with its task
            value = as_any_data(context.results.stored(output))
        yield {"task": definition.id, "unused_override": value, "note": f"the task {why}"}
