"""Tasks that the store knows of and the tree does not hold now, such as the rows of a fan-out that has been reset, and
overrides that no longer give any task its result."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store import queries


class UnusedOverride(NamedTuple):
    definition: Definition
    output: int
    why: str


def absent_below(parents: list[Task], state: PlanState) -> list[Definition]:
    """The rows, rounds and spawns that these tasks have had, at any depth, and that are not in the tree now."""
    wanted = {task.definition.stable_id for task in parents}
    is_inside: dict[str, bool] = {}  # by id: whether its latest holder is one of the parents, or lies below one
    found: dict[str, str] = {}
    for task, stable_id in queries.attempted_tasks(state.journal) if wanted else ():
        is_below = next((is_inside[one] for one in _ids_above(task) if one in is_inside), False)
        if is_below and not state.machine.has_stable_id(stable_id):
            found[stable_id] = task
        if is_below or stable_id in wanted or task in is_inside:
            is_inside[task] = is_below or stable_id in wanted
    state.expect(found)
    return [_stand_in(task, stable_id) for stable_id, task in found.items()]


def unused_overrides(state: PlanState) -> list[UnusedOverride]:
    """An override that only waits for its task's turn is not among them."""
    machine, overrides, unused = state.machine, state.overrides(), []
    for task in filter(None, map(machine.with_stable_id, list(overrides))):
        said = overrides.pop(task.definition.stable_id)
        if said.override and (why := _why_unused(task, said.override)):
            unused.append(UnusedOverride(task.definition, said.override, why))
    for stable_id, name in queries.decided_tasks(state.journal) if overrides else ():
        output = overrides[stable_id].override if stable_id in overrides else None
        if output and not _may_yet_be_made(name, machine):
            unused.append(UnusedOverride(_stand_in(name, stable_id), output, "is no longer in the plan"))
    return unused


def warn_of_unused_overrides(state: PlanState) -> list[str]:
    """Warnings about the overrides that have ceased to apply since this was last called."""
    unused, by_reason = unused_overrides(state), dict[str, list[str]]()
    for definition, _, why in unused:
        if not state.decisions(definition).is_override_unused:
            state.decide(definition, is_override_unused=True)
            by_reason.setdefault(why, []).append(definition.id)
    if any(said.is_override_unused for said in state.overrides().values()):
        for task in state.machine.tasks.values():
            said, output = state.decisions(task.definition), task.status.output
            if said.is_override_unused and output and output.record == said.override:
                state.decide(task.definition, is_override_unused=False)
    return [
        f"Your override of {listing(tasks, 3)} is not used, because the task that it was set on {why}. "
        "The value is kept, and applies again if that changes."
        for why, tasks in by_reason.items()
    ]


def _why_unused(task: Task, override: int) -> str | None:
    status = task.status
    if not task.definition.takes_override:
        return "now has its result assembled from other tasks"
    if not status.finished or status.is_pilot or (status.output and status.output.record == override):
        return None
    return "is marked `done`" if status.given else "was skipped"


def _may_yet_be_made(task: str, machine: Machine) -> bool:
    """Whether a task that is not in the tree may only be waiting for its parent to make it."""
    above = next((one for one in _ids_above(task) if one in machine.tasks or one in machine.dormant), None)
    if above is None:  # if it had a parent, that has another name now, and we cannot tell which
        return "/" in task and not all(one.status.finished for one in machine.tasks.values())
    if not (parent := machine.tasks.get(above)):
        return False
    has_more_to_make = not parent.children or parent.definition.kind.has_rounds
    return parent.status.is_pilot or (has_more_to_make and not parent.status.finished)


def _ids_above(task: str) -> Iterator[str]:
    while task := task.rpartition("/")[0]:
        yield task


def _stand_in(task: str, stable_id: str) -> Definition:
    """Enough of a definition to file a decision under."""
    return Definition(task, Kind.AGENT, Spec(), stable_id)
