"""Which results no longer follow from the plan, the notebook and the files, for those who read or export them."""

import time
from dataclasses import dataclass, field

from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.reuse.staleness import STILL_RIGHT, stale_tasks, staleness, staleness_of_rows
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState

READS_IN_A_LOOP = 5
TRUSTED_FOR = 20  # times as long as the checks took


@dataclass
class _Reading:
    """The results that have been read one after another, in one cell, and what was found of them."""

    occasion: object
    context: RunContext
    trusted_until: float
    read: set[str] = field(default_factory=set)
    verdicts: dict[tuple[str, bool], str | None] = field(default_factory=dict)

    def verdict(self, task: Task, with_rows: bool) -> str | None:
        if (task.id, with_rows) not in self.verdicts:
            why = staleness(task, self.context)
            why = why or (staleness_of_rows(task, self.context, is_hurried=True) if with_rows else None)
            self.verdicts[task.id, with_rows] = why if why and _is_outdated(task, why, self.context) else None
        return self.verdicts[task.id, with_rows]


def outdated_results(context: RunContext) -> dict[str, str]:
    """Those of the whole plan, each with what changed."""
    return {task.id: why for task, why in stale_tasks(context) if _is_outdated(task, why, context)}


def outdated_behind(task: Task, context: RunContext) -> dict[str, str]:
    """The outdated results among all that this task's result is made from, its own included.

    A loop over a fan-out's rows, or over all the tasks, must not check the whole plan for each. So once several
    different results have been read in quick succession, what was found is trusted for a moment.
    """
    state, began, reading = context.state, time.monotonic(), context.state.latest_reading
    occasion = (state.journal.next_seq, len(context.names.namespace.get("_ih", ())))  # IPython's list of cells
    is_same = isinstance(reading, _Reading) and reading.occasion == occasion and began < reading.trusted_until
    if not (isinstance(reading, _Reading) and is_same and task.id not in reading.read):
        reading = state.latest_reading = _Reading(occasion, context, began)
    reading.read.add(task.id)
    if len(reading.read) <= READS_IN_A_LOOP:
        reading.context, reading.verdicts = context, {}
    if task.parent and not state.machine.holds(task):  # a packed row, whose fingerprint is only in the store
        [task] = state.whole_rows(task.parent, [task.definition.order])
    found = {one.id: reading.verdict(one, is_whole) for one, is_whole in reversed(_made_from(task, state).items())}
    reading.trusted_until += TRUSTED_FOR * (time.monotonic() - began)
    return {name: why for name, why in found.items() if why}


def _is_outdated(task: Task, why: str, context: RunContext) -> bool:
    has_result = task.status.output or task.status.finished
    return bool(has_result) and why not in STILL_RIGHT


def _made_from(task: Task, state: PlanState) -> dict[Task, bool]:
    """Each task with True if all of it counts, and False if it is only the parent of one that does.

    Nothing before an override matters, since the person's value stands whatever changes there.
    """
    tasks, found, waiting = state.machine.tasks, dict[Task, bool](), [task]
    while waiting:
        one = waiting.pop()
        if found.get(one) or state.override(one.definition) or one.status.given:
            continue
        new = [each for each in (one, *one.ancestors()) if each not in found]
        found |= dict.fromkeys(new, False) | {one: True}
        waiting += one.children.values()
        waiting += (tasks[name] for each in new for name in each.definition.dependencies if name in tasks)
    return found
