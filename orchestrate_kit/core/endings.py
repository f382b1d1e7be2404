"""What each ending of an attempt does to its task."""

from collections.abc import Iterable
from functools import partial

from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.machine import Machine, result_of
from orchestrate_kit.core.task import Definition, Output, Reason, Task
from orchestrate_kit.core.transitions import Event

MAX_LOSSES = 3


def succeed(machine: Machine, task: Task, output: Output, spawned: Iterable[Definition], cost: float) -> None:
    """Done and valid. The spawns join the tree in the same step, so no crash can leave an orphan."""
    for definition in spawned:
        machine.add(definition)
    event, result = (Event.DELEGATED, None) if task.children else (Event.DONE, result_of(task, output))
    machine.fire(task, event, output=output, result=result, cost=task.status.cost + cost)


def stop(machine: Machine, task: Task, why: Stop, cost: float = 0.0, *, final: bool = False) -> None:
    """Any other ending. `final` skips the retries, for a failure that would only be repeated."""
    status, retries = task.status, 0 if final else task.spec.retries
    fire = partial(machine.fire, task, cost=status.cost + cost, losses=0)
    feedback = (*status.feedback, why.detail) if why.reason else status.feedback
    if why.ending is Ending.CANCELLED:
        fire(Event.CANCELLED, feedback=feedback)
    elif why.ending is Ending.LOST and status.losses < MAX_LOSSES:
        fire(Event.LOST, losses=status.losses + 1)
    elif why.ending is Ending.NEEDS_CONTEXT and len(status.requests) < retries:
        fire(Event.NEEDS_CONTEXT, requests=(*status.requests, why.detail))
    elif why.reason is Reason.QUESTION:
        fire(Event.ASKED, detail=why.detail)
    elif why.ending is Ending.BLOCKED and status.failures < retries:
        fire(Event.RETRYING, failures=status.failures + 1, feedback=feedback)
    else:
        fire(Event.FAILED, reason=why.reason, detail=why.detail)
