"""Which results no longer follow from the plan, the notebook and the files, for those who read or export them."""

import time
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.reuse.staleness import STILL_RIGHT, stale_tasks
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState

SLOW_SECONDS = 0.02


class _Check(NamedTuple):
    of: object
    first_read: str
    stands_until: float
    found: dict[str, str]


_latest: WeakKeyDictionary[PlanState, _Check] = WeakKeyDictionary()


def outdated_results(context: RunContext, tasks: list[Task] | None = None) -> dict[str, str]:
    """Each with what changed. Without `tasks`, it goes through the whole plan, and through every row."""
    stale = stale_tasks(context, tasks)
    return {
        task.id: why for task, why in stale if (task.status.output or task.status.finished) and why not in STILL_RIGHT
    }


def outdated_behind(task: Task, context: RunContext) -> dict[str, str]:
    """The outdated results among all that this task's result is made from, its own included.

    A loop that reads the rows of a fan-out one by one must not check the whole table for each. So within one cell, a
    slow check of a fan-out also stands for its other rows, for twenty times as long as it took.
    """
    state, began = context.state, time.monotonic()
    top = next((one for one in reversed([*task.ancestors()]) if one.definition.kind.has_rows), task)
    of, last = (top.id, state.journal.next_seq, len(context.names.namespace.get("_ih", ()))), _latest.get(state)
    if not (last and last.of == of and task is not top and task.id != last.first_read and began < last.stands_until):
        found = outdated_results(context, list(_made_from(top, state)))
        seconds = time.monotonic() - began
        last = _latest[state] = _Check(of, task.id, began + 21 * seconds * (seconds > SLOW_SECONDS), found)
    row = task.definition.row or task.id
    return {
        name: why
        for name, why in last.found.items()
        if task is top
        or not name.startswith(f"{top.id}/")
        or f"{name}/".startswith(f"{row}/")
        or row.startswith(f"{name}/")
    }


def _made_from(task: Task, state: PlanState) -> Iterator[Task]:
    """Nothing before an override matters, since the person's value stands whatever changes there."""
    tasks, whole, around, waiting = state.machine.tasks, set[Task](), set[Task](), [task]
    while waiting:
        if (one := waiting.pop()) in whole:
            continue
        whole.add(one)
        if state.override(one.definition) or one.status.given:
            continue
        waiting += one.children.values()
        for each in (one, *one.ancestors()):
            if each not in around:
                around.add(each)
                waiting += (tasks[name] for name in each.definition.dependencies if name in tasks)
    return (one for one in tasks.values() if one in around)
