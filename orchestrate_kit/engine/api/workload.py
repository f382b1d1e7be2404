"""How much work a button would start, so that it can say so first."""

from collections import Counter
from dataclasses import replace
from typing import Any

from orchestrate_kit.core.events import Options
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Reason
from orchestrate_kit.engine.api.commands import Command, CommandContext
from orchestrate_kit.engine.api.decisions import Answer, Decision
from orchestrate_kit.engine.run.dry_run import (
    CANNOT_START,
    CHECK,
    MAYBE,
    RUN,
    STALE,
    UNKNOWN_ROWS,
    DryRun,
    TooLarge,
    dry_run,
)
from orchestrate_kit.engine.session.replays import Replays
from orchestrate_kit.engine.state.plan_state import PlanState

LEEWAY = 1.25  # by which a cost may pass the one that was announced, since an answer makes its prompt longer


class Workload(Record, frozen=True):
    """The tasks that a run would work on, and their cost in dollars."""

    tasks: int = 0
    low: float = 0.0
    high: float = 0.0
    stale: int = 0  # how many of the tasks have a result that is out of date
    why_stale: str = ""  # the commonest reason
    is_partial: bool = False  # there is more, which cannot be counted or priced yet

    def exceeds(self, announced: "Workload") -> bool:
        return self.tasks > announced.tasks or self.stale > announced.stale or self.high > announced.high * LEEWAY


class EstimateWork(Command[Workload | None], frozen=True):
    """What a run would work on if `decision` were made first, and every question and gate were settled. It changes
    nothing. Gives None if the plan turns out to have over `most_tasks` tasks."""

    reads_journal = True
    options: Options
    decision: Decision[Any] | None = None
    most_tasks: int | None = None

    def carry_out(self, context: CommandContext) -> Workload | None:
        def decide(copy: PlanState) -> None:
            imagined = replace(context, state=copy, replays=Replays(), discard=lambda task: None)
            if self.decision:
                self.decision.carry_out(imagined)
            for task in [task for task in copy.machine.tasks.values() if task.status.reason is Reason.QUESTION]:
                Answer(task.id, "[your answer]", seen=task.version).carry_out(imagined)

        state, namespace, client = context.state, context.namespace, context.model_client
        try:
            return _summed_up(dry_run(state, namespace, client, self.options, decide, self.most_tasks))
        except TooLarge:
            return None


def _summed_up(found: DryRun) -> Workload:
    """A task that cannot start for want of a name counts too, since a detached run may still have that name."""
    work = [step for step in found.steps.values() if step.action in (RUN, CHECK, MAYBE)]
    held = [task for task, step in found.steps.items() if step.reason.startswith(CANNOT_START)]
    stale = Counter(step.reason.removeprefix(STALE) for step in work if step.reason.startswith(STALE))
    stale.update(filter(None, (found.stale.get(task) or found.stale.get(found.groups.get(task, "")) for task in held)))
    priced = [] if found.unpriced else work
    return Workload(
        len(work) + len(held),
        sum(step.low for step in priced),
        sum(step.high for step in priced),
        stale.total(),
        max(stale, key=stale.__getitem__, default=""),
        is_partial=bool(held or found.unpriced or found.unmeasured)
        or any(step.reason == UNKNOWN_ROWS for step in work),
    )
