"""How a task's children are defined, and how its result is identified by theirs.

Two children are *implied*: the engine adds them, after all the others. When an agent splits its task, `combine` writes
the final result. When a group or a spawning function has checks, `(check)` applies them to the assembled result.
"""

from collections.abc import Iterator
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.rows import MADE
from orchestrate_kit.core.spec import CHECKER, COMBINE, Decompose, Spec, keys_with
from orchestrate_kit.core.task import Definition, Output, Result, digest, digest_with_list, kind_of
from orchestrate_kit.core.tree import Task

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
    origins, errors = list[str](), list[str]()
    effects = [output.effects] if output and output.effects else []

    def values() -> Iterator[tuple[str, str]]:
        """It also fills those lists, so that the results of a million rows need not all be held."""
        for name, part in _results_of_parts(task):
            origins.append(part.origin)
            if part.effects:
                effects.append(part.effects)
            if part.error:
                errors.append(part.error)
            yield name, part.digest

    if task.definition.kind.has_rows:  # order counts, and the failures that it tolerates go no further up
        value = digest_with_list(output and output.digest, values())
        errors = errors if len(errors) > task.spec.tolerated(len(origins)) else []
    else:
        final, value = task.final_part, digest(sorted(values()))
        value = final.status.result.digest if final and final.status.result else value
    origin = digest_with_list(task.id, sorted(origins))
    return Result(value, origin, digest(sorted(effects)) if effects else "", next(iter(errors), ""))


def _results_of_parts(task: Task) -> Iterator[tuple[str, Result]]:
    if not (rows := task.rows):
        yield from ((child.definition.name, child.status.result) for child in task.parts() if child.status.result)
        return
    for place, name in enumerate(rows.names):
        if result := task.row(place).status.result if rows.form[place] == MADE else rows.result(place):
            yield name, result
