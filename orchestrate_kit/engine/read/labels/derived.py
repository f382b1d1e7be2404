"""Tells the columns of a fan-out's input that are the user's data from those that earlier tasks derived from it.

In a fan-out over another fan-out, each row holds the first one's answer. A blind review must not show that answer,
and it changes with the first one's prompt although the text that a person labelled does not. A function in between may
rename it, so we go by what is known to be data: the columns that the earlier fan-outs were themselves given.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from orchestrate_kit.core.columns import STATE_COLUMN
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.spec import REPEAT, TEMPLATED, Spec
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.read.labels.stand_ins import read_anyway
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.values import templates
from orchestrate_kit.values.row import fields_of
from orchestrate_kit.values.table import Table

_ADDED = {"result", STATE_COLUMN, "task_error", "task_folder"}  # to the table of any fan-out


def table_record(task: Task, context: RunContext) -> int:
    """The record of the rows that a fan-out has or, after an edit, had last. Raises PlanError."""
    if task.definition.kind is not Kind.FAN_OUT or task.spec.for_each is None:
        raise PlanError(f"`{task.id}` has no `for_each`, so it has no rows to label.")
    if output := task.status.output:
        return output.record
    if not (earlier := context.state.reuse.of(task.definition.stable_id).tables):
        raise PlanError(f"`{task.id}` has no rows yet. Run it first, if only with `%plan run --sample 1`.")
    return next(reversed(earlier))


def latest_table(task: Task, context: RunContext) -> Table:
    return read_anyway(context, lambda results: results.table(table_record(task, context)))


def derived_columns(task: Task, axis: str | None, columns: Collection[str], context: RunContext) -> set[str]:
    """Those of the `columns` of a fan-out's rows, or of one axis of its grid, that other tasks made.

    Raises PlanError if a fan-out that they come from has no rows yet.
    """
    if sources := list(_fan_outs_behind(task, task.spec.factors.get(axis or "", task.spec.for_each), context)):
        data = {name for source in sources for name in _data_columns(source, context)}
        if not data.isdisjoint(columns):
            return {*columns} - data
    if STATE_COLUMN not in columns:
        return set()
    # A fan-out's table that has been kept in a variable does not say whose it is.
    others = (one for one in context.state.machine.tasks.values() if one is not task and _has_had_rows(one, context))
    fields = {name for other in others for name in latest_table(other, context).fields}
    return {name for name in columns if name in _ADDED or name.removesuffix("_output") in fields}


def _has_had_rows(task: Task, context: RunContext) -> bool:
    return task.spec.for_each is not None and bool(context.state.reuse.of(task.definition.stable_id).tables)


def _fan_outs_behind(task: Task, written: Any, context: RunContext) -> Iterator[Task]:
    """The nearest fan-outs that a `for_each` expression reads, directly or through other tasks."""
    reads, tasks = task.definition.reads, context.state.machine.tasks
    names = templates.slot(templates.source_expression(written), reads).variables if isinstance(written, str) else ()
    waiting, seen = [reads[name] for name in names if name in reads], {task.id}
    for name in waiting:  # grows while we read it
        if name not in seen and (other := tasks.get(name)):
            seen.add(name)
            if other.definition.kind is Kind.FAN_OUT and other.spec.for_each is not None:
                yield other
            else:
                waiting += [*other.definition.dependencies, *other.active_children]


def _data_columns(fan_out: Task, context: RunContext) -> Iterator[str]:
    """The names that the user's data may have in a fan-out's result."""
    if not (table := latest_table(fan_out, context)).names:
        return
    yield REPEAT
    first = table.item(0)
    parts: Mapping[Any, Any] = table.source[0] if table.combinations else {None: first}
    for axis, item in parts.items():
        columns = [str(name) for name in fields_of(item) or [axis or fan_out.spec.each]]
        derived = derived_columns(fan_out, axis, columns, context)
        yield from [axis] if axis and not derived else ()
        for name in (name for name in columns if name not in derived):
            is_displaced = name in _ADDED and not (name == "result" and table.fields)
            yield from (f"{name}_input" if is_displaced else name, f"{name}_{axis}")


def columns_read(spec: Spec, row_names: Collection[str], context: RunContext) -> set[tuple[str, str]] | None:
    """The attributes that a fan-out's work takes from its rows, each after the name that it has for the row.

    None means that it may read the whole row.
    """
    if spec.tasks:
        steps = [columns_read(step, row_names, context) for step in spec.tasks.values()]
        return None if None in steps else {pair for step in steps for pair in step or ()}
    found: set[tuple[str, str]] = set()
    try:
        slots = [one for key in TEMPLATED for text in spec.templates(key) for one in templates.split(text)[1]]
        function = context.names.function(spec.python) if spec.python else None
    except PlanError:
        return None
    for name in row_names:
        mention = rf"""(?<![\w.]){re.escape(name)}\b(?:\.(\w+)|\[["']([^"']+)["']\])?"""
        found |= {(name, "".join(one)) for slot in slots for one in re.findall(mention, slot)}
        if function and name in function.parameters:
            found |= {(name, str(one)) for one in function.uses(name) or [""]}
    return found if found and all(attribute for _, attribute in found) else None
