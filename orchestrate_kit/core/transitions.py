"""Every change of state that a task can make.

A task is in one of six states. BLOCKED covers three situations that behave differently, so the
table speaks of eight phases. Attempts and people fire some events; `settle` derives the others from
the state of the tree. Whichever fires it, an event that is not in this table is a bug and raises.
"""

from enum import StrEnum

from orchestrate_kit.core.task import Reason, State, Status


class Phase(StrEnum):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    WAIT = "BLOCKED(subtasks)"
    QUESTION = "BLOCKED(question)"
    FAILED = "BLOCKED(failure)"
    READY = "READY"
    COMPLETED = "COMPLETED"
    SKIPPED = "SKIPPED"
    FINISH = "FINISH"  # only a target: READY for a top-level task, COMPLETED for a subtask


class Event(StrEnum):
    DISPATCHED = "dispatched"
    DONE = "done"
    DELEGATED = "delegated"
    RETRYING = "retrying"
    NEEDS_CONTEXT = "needs context"
    ASKED = "asked"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"
    ACCEPTED = "accepted"
    ANSWERED = "answered"
    RESET = "reset"
    REOPENED = "reopened"
    PROMOTED = "promoted"
    OPENED = "opened"
    CHILDREN_COMPLETED = "children completed"
    ROUND_ENDED = "round ended"
    RULED_OUT = "ruled out"
    GIVEN_UP = "skipped"  # after a failure in its row
    TOLERATED = "tolerated"


TRANSITIONS: dict[tuple[Phase, Event], Phase] = {
    # Fired by the loop and by attempts.
    (Phase.QUEUED, Event.DISPATCHED): Phase.RUNNING,
    (Phase.RUNNING, Event.DONE): Phase.FINISH,
    (Phase.RUNNING, Event.DELEGATED): Phase.WAIT,
    (Phase.RUNNING, Event.RETRYING): Phase.QUEUED,
    (Phase.RUNNING, Event.NEEDS_CONTEXT): Phase.QUEUED,
    (Phase.RUNNING, Event.ASKED): Phase.QUESTION,
    (Phase.RUNNING, Event.FAILED): Phase.FAILED,
    (Phase.RUNNING, Event.CANCELLED): Phase.QUEUED,
    (Phase.RUNNING, Event.LOST): Phase.QUEUED,
    (Phase.RUNNING, Event.RULED_OUT): Phase.SKIPPED,
    # Fired by a person's decisions and edits.
    (Phase.READY, Event.ACCEPTED): Phase.COMPLETED,
    (Phase.QUESTION, Event.ANSWERED): Phase.QUEUED,
    (Phase.READY, Event.REOPENED): Phase.WAIT,
    (Phase.COMPLETED, Event.REOPENED): Phase.WAIT,
    (Phase.QUEUED, Event.REOPENED): Phase.WAIT,
    (Phase.FAILED, Event.REOPENED): Phase.WAIT,
    **{(phase, Event.RESET): Phase.QUEUED for phase in Phase if phase is not Phase.FINISH},
    # Derived by `settle`.
    (Phase.QUEUED, Event.PROMOTED): Phase.READY,
    (Phase.QUEUED, Event.OPENED): Phase.WAIT,
    (Phase.WAIT, Event.CHILDREN_COMPLETED): Phase.FINISH,
    (Phase.WAIT, Event.ROUND_ENDED): Phase.QUEUED,
    (Phase.QUEUED, Event.RULED_OUT): Phase.SKIPPED,
    (Phase.QUEUED, Event.GIVEN_UP): Phase.FAILED,
    (Phase.FAILED, Event.TOLERATED): Phase.COMPLETED,
}

# The state and, where the phase fixes it, the reason that each phase is stored as.
STORED_AS: dict[Phase, dict[str, object]] = {
    Phase.QUEUED: {"state": State.QUEUED, "reason": None},
    Phase.RUNNING: {"state": State.RUNNING, "reason": None},
    Phase.WAIT: {"state": State.BLOCKED, "reason": Reason.SUBTASKS},
    Phase.QUESTION: {"state": State.BLOCKED, "reason": Reason.QUESTION},
    Phase.FAILED: {"state": State.BLOCKED},
    Phase.READY: {"state": State.READY, "reason": None},
    Phase.COMPLETED: {"state": State.COMPLETED, "reason": None},
    Phase.SKIPPED: {"state": State.SKIPPED, "reason": None},
}

_BLOCKED_PHASES: dict[Reason | None, Phase] = {Reason.SUBTASKS: Phase.WAIT, Reason.QUESTION: Phase.QUESTION}
_PHASES = {
    (state, reason): _BLOCKED_PHASES.get(reason, Phase.FAILED) if state is State.BLOCKED else Phase(state)
    for state in State
    for reason in (None, *Reason)
}


def phase_of(status: Status) -> Phase:
    return _PHASES[status.state, status.reason]


class BadTransition(Exception):
    """An event was fired that the table does not allow."""
