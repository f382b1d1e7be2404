"""What a reduce leaves out: the rows and subtasks that have no result, because they were skipped or have failed.

They are taken out of each result that the `reduce` expression reads, before that expression is evaluated. A result that
really is None stays in.
"""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from jinja2 import nodes

from orchestrate_kit.core.attempt import OVERRIDDEN, OVERRIDE_OUTDATED
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task, unlike_children
from orchestrate_kit.values import templates


def without_gaps(result: Any, task: Task, fields: Set[str]) -> Any:
    """A task's result, less its rows or subtasks that have none. `fields` are those that the expression takes."""
    source = task.source
    if source.definition.kind is Kind.FAN_OUT and source.status.output and not _is_overridden(source):
        rows = source.rows.map(lambda row: _is_kept(row, fields)) if source.rows else []
        kept = [is_kept for is_kept in rows if is_kept is not None]
        return result if all(kept) else result[kept]
    if source.definition.kind is Kind.GROUP and not _is_overridden(source):
        parts = {part.definition.name: part for part in source.parts() if _has_value(part) or _is_named(part, fields)}
        return {name: without_gaps(result[name], part, fields) for name, part in parts.items() if name in result}
    return result


def _is_kept(row: Task, fields: Set[str]) -> bool | None:
    """None for a row that a pilot left out, which is not in the result in the first place."""
    return None if row.status.is_left_out else all(map(_has_value, _wanted(row, fields)))


def failed_rows(reduce: Task, tasks: Mapping[str, Task]) -> list[Task]:
    """The failed rows that a finished reduce has left out."""
    definition = reduce.definition
    if not reduce.status.finished or _is_overridden(reduce) or not isinstance(definition.spec.reduce, str):
        return []
    slot = _slot(definition.spec.reduce, definition)
    fields, read = fields_taken(definition.spec.reduce, definition), map(definition.reads.get, slot.variables)
    fan_outs = (fan_out for task in read if task and task in tasks for fan_out in _fan_outs_in(tasks[task], fields))
    return [
        row for fan_out in fan_outs for row in unlike_children(fan_out) if any(map(_has_failed, _wanted(row, fields)))
    ]


def fields_taken(written: str, definition: Definition) -> set[str]:
    """The names that an expression may take from a result, such as `appraise` in `papers.appraise`."""
    tree = _slot(written, definition).tree
    quoted = (node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str))
    return {*quoted, *(node.attr for node in tree.find_all(nodes.Getattr))}


def _slot(written: str, definition: Definition) -> templates.Slot:
    return templates.slot(templates.source_expression(written), definition.reads)


def _fan_outs_in(task: Task, fields: Set[str]) -> Iterator[Task]:
    source = task.source
    if source.definition.kind is Kind.FAN_OUT:
        yield source
    elif source.definition.kind is Kind.GROUP:
        named = [part for part in source.parts() if _is_named(part, fields)]
        yield from (fan_out for part in named or source.parts() for fan_out in _fan_outs_in(part, fields))


def _wanted(row: Task, fields: Set[str]) -> list[Task]:
    """The steps of a row whose columns the expression takes, or else the row itself. All of them need a result."""
    if not row.children or _is_overridden(row):
        return [row]
    return [step for step in row.source.parts() if _is_named(step, fields)] or [row]


def _is_named(task: Task, fields: Set[str]) -> bool:
    """A step's column ends in `_output` if the input has a column of the same name."""
    return not fields.isdisjoint((task.definition.name, f"{task.definition.name}_output"))


def _has_value(task: Task) -> bool:
    return task.has_result and not task.source.status.skipped


def _has_failed(task: Task) -> bool:
    return bool(task.status.result and task.status.result.error)


def _is_overridden(task: Task) -> bool:
    return task.status.detail in (OVERRIDDEN, OVERRIDE_OUTDATED)
