"""How a task's children are defined, and how its result is identified by theirs.

Two children are *implied*: the engine adds them, after all the others. When an agent splits its task, `combine` writes
the final result. When a group or a spawning function has checks, `(check)` applies them to the assembled result.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.row_columns import texts
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.spec import CHECKER, COMBINE, Decompose, Spec, keys_with
from orchestrate_kit.core.task import Definition, Output, Result, digest, digest_with_list, kind_of
from orchestrate_kit.core.tree import Task, in_order

ANY_ROW = "*"  # stands for a row's name where all rows are meant


def declare(
    name: str, written: Spec, parent: Definition | None, defaults: Spec | None, order: int, **how: Any
) -> Iterator[Definition]:
    """A task and the subtasks that are written below it, parents first, with their names not yet resolved.

    `how` sets further fields of the first. If it holds a `row_id`, that task is a row with this lasting identity.
    """
    spec = written.over(defaults) if written.has_work else written
    if parent and parent.spec.done:
        spec = spec.model_copy(update={"done": True})
    kind, row_id = how.pop("kind", None) or kind_of(spec), how.pop("row_id", None)
    children = {} if kind.is_template else spec.tasks or {}
    task = f"{parent.id}/{name}" if parent else name
    first_name, first_names = _first_names(name, parent, is_row=bool(row_id))
    definition = Definition(
        task,
        kind,
        spec if kind.is_template else spec.without("tasks"),
        stable_id=digest(parent.stable_id if parent else "", row_id or first_name),
        order=order,
        subtasks=tuple(children),
        template_id=digest(parent.shared_id, ANY_ROW if row_id else first_name)
        if parent and (row_id or parent.row)
        else "",
        row=task if row_id else parent.row if parent else None,
        first_names=first_names,
        **how,
    )
    yield definition
    for place, (child, child_spec) in enumerate(children.items()):
        yield from declare(child, child_spec, definition, defaults, place)
    if kind is Kind.GROUP and not spec.done:
        yield from checker(definition, list(children), spawned=False)


def _first_names(name: str, parent: Definition | None, is_row: bool) -> tuple[str, dict[str, str]]:
    """The name that a task had before it was renamed, and its own `first_names`."""
    if not parent or not (renamed := parent.first_names) or is_row:
        return name, parent.first_names if parent else {}
    below = {path.removeprefix(f"{name}/"): one for path, one in renamed.items() if path.startswith(f"{name}/")}
    return renamed.get(name, name), below


def checker(parent: Definition, siblings: list[str], spawned: bool = True) -> list[Definition]:
    """The child that holds a parent's assembled result to the parent's checks, if it has any."""
    spec = Spec.model_construct(**parent.spec.pick(*keys_with(Is.VALIDATION, Is.FOR_CHECKER)))
    return [_implied(parent, CHECKER, Kind.CHECK, spec, siblings, spawned)] if parent.spec.validates else []


def combiner(parent: Definition, siblings: list[str]) -> list[Definition]:
    """The child that takes over the goal, the output type and the checks of an agent that has split its task."""
    if COMBINE in siblings:
        raise PlanError(f"The name `{COMBINE}` is taken: duplicate names are refused.")
    keys = parent.spec.pick(*keys_with(Is.INHERITED, Is.VALIDATION, Is.FOR_COMBINE))
    spec = Spec(prompt=parent.spec.prompt, decompose=Decompose(depth=0)).model_copy(update=keys)
    return [_implied(parent, COMBINE, Kind.AGENT, spec, siblings, spawned=True)]


def _implied(parent: Definition, name: str, kind: Kind, spec: Spec, siblings: list[str], spawned: bool) -> Definition:
    return Definition(
        f"{parent.id}/{name}",
        kind,
        spec,
        stable_id=digest(parent.stable_id, name),
        order=len(siblings),
        spawned=spawned,
        implied=True,
        row=parent.row,
        needs={sibling: f"{parent.id}/{sibling}" for sibling in siblings},
        template_id=parent.template_id and digest(parent.template_id, name),
    )


def result_parts(parent: Task) -> list[Task]:
    """The children whose values are needed for its result."""
    return [final] if (final := parent.final_part) else parent.parts()


def result_of(task: Task, output: Output | None) -> Result:
    """The identity of a task's result, from its own output and its children's results."""
    if not task.children and output:
        return Result(output.digest, origin=str(output.record), effects=output.effects)
    effects = [output.effects] if output and output.effects else []
    if task.rows:
        return _result_of_rows(task.rows, output, effects)
    parts = {child.definition.name: child.status.result for child in task.parts() if child.status.result}
    final, value = task.final_part, digest(sorted((name, part.digest) for name, part in parts.items()))
    effects += (part.effects for part in parts.values() if part.effects)
    return Result(
        final.status.result.digest if final and final.status.result else value,
        digest(task.id, sorted(part.origin for part in parts.values())),
        digest(sorted(effects)) if effects else "",
        next((part.error for part in parts.values() if part.error), ""),
    )


def _result_of_rows(rows: RowSet, table: Output | None, effects: list[str]) -> Result:
    """The order of the rows counts, and the failures that the fan-out tolerates go no further up."""
    fan_out, results = rows.fan_out, rows.results()
    failed = (row.status.result for row in in_order(fan_out.active_children.values()))
    errors = [result.error for result in failed if result and result.error]
    effects += texts(results["effects"][results["effects"] != b""])
    value = digest_with_list(table and table.digest, zip(rows.names, texts(results["digest"]), strict=True))
    (origins := results["origin"].copy()).sort()
    error = errors[0] if len(errors) > fan_out.spec.tolerated(len(rows)) else ""
    return Result(
        value, digest_with_list(fan_out.id, texts(origins)), digest(sorted(effects)) if effects else "", error
    )


def stable_ids_in_rows(fan_out: Definition, template: Sequence[Definition], row_ids: Iterable[str]) -> Iterator[str]:
    """Those that `declare` would give each task of each row, in turn."""
    places = {step.id: place for place, step in enumerate(template)}
    parents = [places[step.parent or ""] for step in template[1:]]
    names = [
        _first_names(step.name, template[at], is_row=False)[0] for step, at in zip(template[1:], parents, strict=True)
    ]
    steps = list(zip(parents, names, strict=True))
    for row_id in row_ids:
        stable_ids = [digest(fan_out.stable_id, row_id)]
        for parent, name in steps:
            stable_ids.append(digest(stable_ids[parent], name))
        yield from stable_ids
