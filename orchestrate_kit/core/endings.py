"""What each ending of an attempt does to its task."""

from collections.abc import Iterable

from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.children import result_of
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.task import Definition, LastTry, Output, Reason
from orchestrate_kit.core.transitions import Event
from orchestrate_kit.core.tree import Task

MAX_LOSSES = 3


def succeed(
    machine: Machine, task: Task, output: Output, spawned: Iterable[Definition], cost: float, note: str = ""
) -> None:
    """Done and valid. The spawns join the tree in the same step, so no crash can leave an orphan."""
    for definition in spawned:
        machine.add(definition)
    waits = task.pending if task.definition.kind.has_rounds else task.children
    event, result = (Event.DELEGATED, None) if waits else (Event.DONE, result_of(task, output))
    machine.fire(task, event, output=output, result=result, cost=task.status.cost + cost, last_try=None)
    if note:
        machine.annotate(task, detail=note)


def stop(
    machine: Machine, task: Task, why: Stop, cost: float = 0.0, *, final: bool = False, left: LastTry | None = None
) -> None:
    """Any other ending. `final` skips the retries, for a failure that would only be repeated."""
    event, fields = _transition(task, why, final)
    fields |= {"last_try": left} if left else {}
    machine.fire(task, event, **{"cost": task.status.cost + cost, "losses": 0, **fields})


def would_block(task: Task, why: Stop, final: bool) -> bool:
    return _transition(task, why, final)[0] in (Event.ASKED, Event.FAILED)


def _transition(task: Task, why: Stop, final: bool) -> tuple[Event, dict[str, object]]:
    status, retries = task.status, 0 if final else task.spec.retries
    feedback = (*status.feedback, why.detail) if why.reason else status.feedback
    if why.ending is Ending.CANCELLED:
        return Event.CANCELLED, {"feedback": feedback}
    if why.ending is Ending.LOST and status.losses < MAX_LOSSES:
        return Event.LOST, {"losses": status.losses + 1}
    if why.ending is Ending.NEEDS_CONTEXT and len(status.requests) < retries:
        return Event.NEEDS_CONTEXT, {"requests": (*status.requests, why.detail)}
    if why.reason is Reason.QUESTION:
        return Event.ASKED, {"detail": why.detail}
    if why.ending is Ending.BLOCKED and status.failures < retries:
        return Event.RETRYING, {"failures": status.failures + 1, "feedback": feedback}
    return Event.FAILED, {"reason": why.reason, "detail": why.detail}
