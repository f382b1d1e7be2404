"""One call of `run` or `step`: what it was asked for, and the rules that stop it early."""

import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from orchestrate_kit.core import graph
from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.machine import is_stuck
from orchestrate_kit.core.queue import Queue
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Budget
from orchestrate_kit.core.task import Kind, State, Task
from orchestrate_kit.engine.define.notebook_names import note_globals
from orchestrate_kit.engine.define.written import relink
from orchestrate_kit.engine.reuse.staleness import consulted_differs, stale_tasks
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.reports.explain import unchecked_lines
from orchestrate_kit.reports.overview import Ended, Limit, Overview
from orchestrate_kit.store.records import FINGERPRINT_RULES, RunRecord

FREE_ANALYSES = 5
TASKS_ANALYSED_PER_TURN = 2
_BUDGETS = {"usd": "budget", "tokens": "token budget", "time": "time budget"}


@dataclass(frozen=True)
class Options:
    until: str | None = None
    sample: int | None = None
    budget: Budget | None = None
    concurrency: int | None = None
    keep_going: bool = False
    executor: Any = None
    single_pass: bool = False


class Run:
    """Creating one finds every mistake that can be found before spending, then resets what is stale."""

    def __init__(self, context: RunContext, options: Options) -> None:
        state = context.state
        self.context, self.options = context, options
        self.concurrency = options.concurrency or state.settings.concurrency
        is_set = options.concurrency or "concurrency" in state.settings.model_fields_set
        self.followed = context.cluster if context.cluster and context.cluster.size is not None and not is_set else None
        """The cluster whose size says how many functions and commands run at once."""
        context.connection.limit = self.concurrency
        self.future: Future[Overview] = Future()
        self.held: dict[str, str] = {}  # tasks that wait for something outside the plan, and for what
        self.stopping: tuple[Outcome, str] | None = None
        self.cut_off: tuple[int, ...] = ()  # the attempts that were under way when the process began to exit
        self._failures: list[Task] = []
        self._fan_outs_with_failed_rows: set[Task] = set()  # fan-outs with a failed row
        self._turns = self._analyses = 0
        self._rechecked = False
        relinked = relink(context)
        # Caps that `--budget` does not name stay as they are.
        budget = state.budget.model_copy(update=options.budget.model_dump(exclude_none=True) if options.budget else {})
        self._require_prices(budget)
        home = state.plan.home or str(state.home)
        state.set_plan(replace(state.plan, budget=budget, budget_for=state.settings.budget, home=home))
        relinked()
        note_globals(state, context.names.namespace)
        for task, _ in stale_tasks(context):
            state.machine.reset(task)  # what is downstream costs nothing unless its inputs turn out different
        state.machine.settle()
        self.queue = Queue(state.machine, options.until, options.sample, options.single_pass)
        self.record = RunRecord(max(state.runs, default=0) + 1, time.time(), rules=FINGERPRINT_RULES)
        self.started = time.monotonic()
        state.set_run(self.record)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def _require_prices(self, budget: Budget) -> None:
        state = self.context.state
        specs = (task.spec for task in state.machine.tasks.values() if not task.status.finished)
        models = {model for spec in specs if spec.prompt for model in spec.model or [spec.complexity]}
        for model in sorted(models) if budget.usd is not None else ():
            Pricing(state.model_id(model), state.settings.prices).require()

    def stop(self, outcome: Outcome, why: str) -> None:
        """Starts nothing more. The first reason stands."""
        self.stopping = self.stopping or (outcome, why)

    def note_failure(self, task: Task) -> None:
        """A row's failure counts only once its whole fan-out has come to an end."""
        fan_outs = [ancestor for ancestor in task.ancestors() if ancestor.definition.kind is Kind.FAN_OUT]
        self._fan_outs_with_failed_rows.update(fan_outs[-1:])
        self._failures += [] if fan_outs else [task]

    def apply_budget_rule(self) -> None:
        state = self.context.state
        if cap := state.ledger.running_low(state.budget, self.elapsed):
            self.stop(Outcome.BUDGET, f"Under 10% of the {_BUDGETS[cap]} is left.")

    def apply_abort_rule(self) -> None:
        """Testing the rule takes time for every task of the plan. So when very many tasks of a large plan fail, the
        failures are left to gather, and are tested together a few dispatches later."""
        self._turns += 1
        if ended := [fan_out for fan_out in self._fan_outs_with_failed_rows if is_stuck(fan_out)]:
            self._fan_outs_with_failed_rows.difference_update(ended)
            self._failures += ended
        if not self._failures or self.options.keep_going:
            return
        if self._analyses < FREE_ANALYSES + self._turns * TASKS_ANALYSED_PER_TURN / len(
            self.context.state.machine.tasks
        ):
            self._analyses += 1
            self._failures.clear()
            if self._critical_path_is_blocked():
                self.stop(Outcome.ABORTED, "Over half of the critical path is blocked.")

    def _critical_path_is_blocked(self) -> bool:
        machine = self.context.state.machine
        failed = [
            task
            for task in machine.tasks.values()
            if not task.definition.row
            and (task.status.failed or (task.definition.kind is Kind.FAN_OUT and is_stuck(task)))
        ]
        return machine.shape.schedule.mostly_blocked(graph.stranded(machine.shape, machine.tasks, failed))

    def recheck_consulted(self) -> bool:
        """A result that an agent asked for is no dependency, so it may have changed after the agent's own
        was reused. We look once, when all else is done, and say whether there is more to do."""
        state, machine = self.context.state, self.context.state.machine
        if self._rechecked or self.stopping or self.options.single_pass:
            return False
        self._rechecked = True
        stale = [
            task
            for task in machine.tasks.values()
            if task.status.output and consulted_differs(state, task.status.output)
        ]
        for task in stale:
            machine.reset(task)
        return bool(stale)

    def conclude(self) -> Ended:
        state, names = self.context.state, self.context.names
        outcome, why = self._outcome()
        changed = names.changed()
        warnings = [
            *names.warnings,
            *unchecked_lines(self.context.unchecked),
            *(
                f"`{label.partition(':')[2]}` changed during the run, "
                "so results that depend on it are used but will not be reused."
                for label in changed
            ),
        ]
        ended = replace(self.record, seconds=self.elapsed, outcome=outcome)
        state.set_run(replace(ended, changed=tuple(changed), cut_off=self.cut_off))
        return Ended(outcome, why, self.held, warnings)

    def _outcome(self) -> tuple[Outcome, str]:
        machine = self.context.state.machine
        left = [task for task in machine.tasks.values() if not task.status.finished and self.queue.wants(task)]
        goal = machine.tasks.get(self.options.until or "")
        if not left or (goal and goal.status.finished):
            return Outcome.FINISHED, ""
        if any(task.runnable or task.status.state is State.RUNNING for task in left):
            limit = Limit.STEP if self.options.single_pass else Limit.SAMPLE
            return self.stopping or (Outcome.PAUSED, "" if self.held else limit)
        cyclic = {task for cycle in graph.deadlocks(machine.shape, machine.tasks) for task in cycle.tasks}
        if any(task.id in cyclic for task in left):
            return Outcome.DEADLOCK, ""
        lost = any(other not in machine.tasks for task in left for other in task.definition.dependencies)
        return Outcome.BLOCKED if lost or any(task.status.failed for task in left) else Outcome.WAITING, ""
