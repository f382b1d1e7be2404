"""A session's runs: starting one, the loop while it is live, and how the latest one ended."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrate_kit.core.attempt import Limit, Outcome
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Options, Paused
from orchestrate_kit.engine.run.loop import Loop
from orchestrate_kit.engine.run.promise import Promise
from orchestrate_kit.engine.run.recovery import LOST_RUN
from orchestrate_kit.engine.run.run import Run
from orchestrate_kit.engine.session.answerer import Answerer
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.engine.snapshots import Activity, Ended, Live, Snapshot, rows_to_show, states_of
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.work import workspaces
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.store.queries import ends_with_a_run
from orchestrate_kit.workers.functions import describe


class Runs:
    """Its methods are for the engine's thread. `on_end` is called after each run, with whether an error ended it."""

    def __init__(self, path: Path, on_end: Callable[[bool], None]) -> None:
        self._path, self._tell_session = path, on_end
        self.loop: Loop | None = None
        self.latest: Promise[Snapshot] | None = None  # the plan as the latest run of this process leaves it
        self.limits = Options()  # of the latest run, until it has done what was asked
        self.executor: Any = None  # that the latest run was given
        self.has_watched = False  # the latest run that we know of is another process's
        self.ended: Ended | None = None
        self._failure = ""
        self._answerer: Answerer | None = None
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def is_running(self) -> bool:
        return self._answerer is not None

    def watch_other_run(self) -> bool:
        """Notes that another process is running the plan. Gives False if the run under way is in fact our own, which
        another thread may have started at any moment. Any thread may call it."""

        def note() -> bool:
            self.has_watched = not self.is_running
            return self.has_watched

        return on_engine(note)

    def prepare(self, state: PlanState, answer: Callable[..., object], namespace: Mapping[str, Any]) -> None:
        """Makes way for a new run, and begins to `answer` other processes. Raises PlanError if one is under way."""
        if self.loop and not self.loop.scheduler.stopping:
            raise PlanError(f"`{self._path.stem}` is already running. Use `%plan wait` or `%plan pause`.")
        if self.loop:
            self._conclude(self.loop)
        answerer = self._answerer = self._answerer or Answerer(self._path, answer, namespace)
        answerer.answer, answerer.namespace = answer, namespace
        for task, checkpoint in [] if self.loop else list(state.open_checkpoints.values()):
            workspaces.close(task, checkpoint, state, keep=False)  # its attempt was lost in a crash
            state.commit()

    def start(self, context: RunContext, options: Options) -> None:
        """A run that has been paused and still has attempts under way hands them to the new one."""
        run = Run(context, options)
        if self.loop:
            self.loop.take_over(run)
        else:
            self.loop = Loop(context.state, run, self._on_end)
        self._failure, self.has_watched = "", False
        self.latest, self.limits = run.promise, run.record.limits

    def discard(self, task: str) -> None:
        if self.loop:
            self.loop.discard(task)

    def stop_answering_if_idle(self) -> None:
        if self._answerer and not self.loop:
            self._answerer.close()
            self._answerer = None

    def pause(self, why: str, now: bool = False) -> None:
        if self.loop:
            self.loop.tell(Paused(Outcome.PAUSED, why, now))

    def cut_off(self) -> None:
        """Cancels the run because the process is exiting. The store notes that, for the next process to report."""
        if self.loop:
            self.loop.run.cut_off = tuple(one.context.serial for one in self.loop.attempts.values())
            self.pause("The process exited.", now=True)

    def _conclude(self, loop: Loop) -> None:
        if not loop.run.promise.is_done:
            self.ended = loop.run.conclude(loop.scheduler)
            self.limits = loop.run.record.limits
            if self.ended.outcome is Outcome.FINISHED or self.ended.why in (Limit.SAMPLE, Limit.PILOT):
                self.executor = None
            loop.state.commit()
            snapshot = self.snapshot(loop.state, has_ended=True)
            asyncio.get_running_loop().call_soon(loop.run.promise.set_result, snapshot)  # once the lock is released

    def _on_end(self, error: BaseException | None) -> None:
        loop, self.loop, has_failed = self.loop, None, False
        assert loop
        try:
            if error:
                raise error
            self._conclude(loop)
        except BaseException as problem:
            has_failed = True
            stopped = _stopped_by(problem)
            self._failure = str(stopped) if isinstance(stopped, PlanError) else f"The run stopped: {describe(stopped)}"
            asyncio.get_running_loop().call_soon(loop.run.promise.set_error, stopped)
        for context in loop.contexts:
            self._closing.add(closing := asyncio.ensure_future(context.connections.close()))
            closing.add_done_callback(self._closing.discard)
        self._tell_session(has_failed)

    def take_up_last_run(self, state: PlanState) -> None:
        """Reads how the latest run ended, if that was a detached one or one that we watched."""
        run = state.runs.get(max(state.runs, default=0))
        if not run or not (run.limits.detach or self.has_watched):
            return
        self.has_watched, self.limits, self._failure = True, run.limits, ""
        if run.outcome == LOST_RUN:
            self._failure = f"The process that was running it ({run.process}) died. All that was committed is safe."
        else:
            is_outdated = not ends_with_a_run(state.journal)
            self.ended = Ended(Outcome(run.outcome or ""), run.why, run.held, list(run.warnings), is_outdated)

    def as_it_ended(self, state: PlanState) -> Snapshot | None:
        if self.loop:  # another thread has just started a run
            return None
        if self._failure:
            raise PlanError(f"{self._failure} Go on with `%plan run`.")
        if not self.ended:
            raise PlanError(f"`{self._path.stem}` has not been started here. Use `%plan run`.")
        return self.snapshot(state)

    def snapshot(self, state: PlanState, with_tasks: bool = True, has_ended: bool = False) -> Snapshot:
        machine, loop, activity = state.machine, None if has_ended else self.loop, None
        if loop:
            now, scheduler, live = time.monotonic(), loop.scheduler, {}
            for task, one in loop.attempts.items():
                live[task] = Live(
                    now - one.context.started, one.context.number, one.job.model, one.context.transcript, one.waits_for
                )
            trouble, is_stopping = loop.run.context.connections.trouble, scheduler.stopping is not None
            activity = Activity(
                loop.run.elapsed, scheduler.slots.at_once, is_stopping, trouble, dict(scheduler.held), live, os.getpid()
            )
        page = machine.in_order() if with_tasks else []
        tasks, rows = states_of(page), list(rows_to_show(page))
        tallies = state.tallies(task.definition.stable_id for task in (*page, *rows))
        statuses = state.read_statuses([task.record for task in rows if task.record], [])
        totals = (tallies, state.budget, state.ledger.copy(), activity, None if loop else self.ended)
        return Snapshot(tasks, machine.version, *totals, self.limits, self._failure, statuses)


def _stopped_by(error: BaseException) -> BaseException:
    if not isinstance(error, StoreError):
        return error
    return StoreError(f"The run has stopped. {error}\nAll that was committed is safe. Mend the cause, then run again.")
