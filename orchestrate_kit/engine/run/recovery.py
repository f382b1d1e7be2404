"""Puts right a store whose process died. It needs only the file, spends nothing, and is one commit."""

from dataclasses import dataclass, field

from orchestrate_kit.core import endings
from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import Reason, State
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.index import key_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store import queries
from orchestrate_kit.store.records import AttemptRecord

LOST_RUN = "lost"  # the outcome of a run whose process died
LOST = Stop(Ending.LOST, Reason.LOST, "Its process ended while it was running.")


@dataclass
class Recovery:
    """What recovery changed."""

    lost: list[str] = field(default_factory=list)
    settled: dict[str, State] = field(default_factory=dict)
    usd: float = 0.0  # what the attempts that were cut off had cost
    uncertain_usd: float = 0.0  # the part of that which is the worst case of calls that got no reply

    def __bool__(self) -> bool:
        return self != Recovery()


def recover(state: PlanState) -> dict[str, State]:
    """Only for a state that was just loaded under the store's lock, which proves that no run is live. Gives the tasks
    that it moved on.

    Any process may get here first, such as one that is only watching. So the attempts that were cut off are noted in
    the store, for whoever asks for a report.
    """
    machine = state.machine
    for run in [run for run in state.runs.values() if run.outcome is None]:
        state.set_run(replace(run, seconds=max(0.0, state.journal.last_written - run.started), outcome=LOST_RUN))
    running = [task for task in machine.tasks.values() if task.status.state is State.RUNNING]
    serials = [task.status.attempt for task in running]
    charged = queries.spent_by_attempt(state.journal, serials)
    in_batches = {one.call.number for one in state.batched.values()}  # these are still under way
    for call in [call for call in state.ledger.open.values() if call.number not in in_batches]:
        state.add_call(replace(call, open=False, uncertain=True))
        charged[call.attempt] = charged.get(call.attempt, 0.0) + call.cost.usd
    for task in running:
        _log_loss(state, task)
        endings.stop(machine, task, LOST, charged.get(task.status.attempt, 0.0))
    if running and state.runs:
        run = state.runs[max(state.runs)]
        state.set_run(replace(run, cut_off=(*run.cut_off, *serials)))
    before = len(machine.changes.moves)
    machine.settle(machine.tasks.values())
    settled = {move.task: move.status.state for move in machine.changes.moves[before:]}
    state.commit()
    return settled


def report_recovery(state: PlanState, settled: dict[str, State], peek: bool) -> Recovery:
    """Reports the attempts of the latest run that were cut off, whether by a crash or by an orderly exit such as
    Restart Kernel. Unless `peek`, they are not reported again."""
    found, run = Recovery(settled=settled), state.runs.get(max(state.runs, default=0))
    if not run or not run.cut_off:
        return found
    for task, usd, uncertain in queries.spent_by_cut_off(state.journal, list(run.cut_off)):
        found.lost += [task] if task in state.machine.tasks else []
        found.usd += usd
        found.uncertain_usd += uncertain
    if not peek:
        state.set_run(replace(run, cut_off=()))
    return found


def _log_loss(state: PlanState, task: Task) -> None:
    definition, status = task.definition, task.status
    number = state.tally(definition.stable_id).attempts + 1
    key = key_of(definition, status.fingerprint) if status.fingerprint else ""
    record = AttemptRecord(status.attempt, status.run, LOST.ending, number, LOST.reason, LOST.detail)
    state.add_attempt(task.id, replace(record, stable_id=definition.stable_id, key=key))
