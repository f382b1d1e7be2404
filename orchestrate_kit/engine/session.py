"""A plan's store as this process has it open: the lock, the state in memory, and the loop if one is live."""

import asyncio
import atexit
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary

from duckdb import DuckDBPyConnection

from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.define.written import Edit
from orchestrate_kit.engine.loop import Loop
from orchestrate_kit.engine.recovery import Recovery, recover
from orchestrate_kit.engine.replays import Replays
from orchestrate_kit.engine.run import Options, Run
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.thread import on_engine
from orchestrate_kit.engine.work import workspaces
from orchestrate_kit.reports.overview import Activity, Ended, Limit, Live, Overview
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.workers.cluster import cluster_for

T = TypeVar("T")

_sessions: WeakValueDictionary[Path, "Session"] = WeakValueDictionary()
_registering = threading.Lock()


class Watcher(Protocol):
    def notice(self) -> None:
        """Called on the engine's thread when a command has changed the plan or a run has begun or ended."""


def session_for(path: Path) -> "Session":
    """Every Plan in this process that has the same file shares one session."""
    with _registering:
        return _sessions.setdefault(path, Session(path))


class Session:
    """Its methods may be called from any thread. The file is locked only while a run or a command uses it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest_run: Future[Overview] | None = None
        self.unmet_options = Options()  # of the latest run, until it has done what was asked
        self.watchers: WeakSet[Watcher] = WeakSet()
        self.replays = Replays()
        self._journal = Journal(path)
        self._state: PlanState | None = None
        self._loop: Loop | None = None
        self._ended: Ended | None = None
        self._recovery = Recovery()
        self._cursors: list[DuckDBPyConnection] = []
        self._closing: set[asyncio.Task[None]] = set()

    def read(self, question: Callable[[PlanState], T], lock: bool = False) -> T:
        """`lock` is for a question that reads more of the store than the values that the state points to."""
        return on_engine(lambda: self._use(question, lock=lock))

    def change(self, edit: Callable[[PlanState], T]) -> T:
        """Applies and commits an edit. One that raises must not have changed anything."""
        return on_engine(lambda: self._use(edit, writing=True))

    def define(self, edit: Callable[[PlanState], Edit]) -> Edit:
        """Redefining a running plan pauses it. A first definition that is refused leaves no store behind."""

        def define() -> Edit:
            is_new = not self.path.exists()
            try:
                made = self._use(edit, writing=True)
            except PlanError:
                if is_new and self._state and not self._state.machine.tasks:
                    self._forget()
                    self.path.unlink()
                raise
            if made and self._loop:
                self._loop.stop(Outcome.PAUSED, "The plan was edited.")
            return made

        return on_engine(define)

    def _use(self, function: Callable[[PlanState], T], *, writing: bool = False, lock: bool = False) -> T:
        try:
            state = self._current(lock or writing)
            answer = function(state)
            if writing:
                state.commit()
                self._notify()
            return answer
        except BaseException as error:
            if self._state and (self._state.has_changes or isinstance(error, StoreError)):
                self._loop.abandon(error) if self._loop else self._forget()
            raise
        finally:
            self._release()

    def _notify(self) -> None:
        if self._loop:
            self._loop.wake()
        for watcher in list(self.watchers):
            watcher.notice()

    def _current(self, lock: bool) -> PlanState:
        journal = self._journal
        if self._state and (self._loop or (not lock and journal.looks_untouched())):
            return self._state
        if journal.catch_up() or self._state is None:
            self._state, self._ended = None, None
            self._state = PlanState(journal)
            self._recovery = recover(self._state)
        return self._state

    def _forget(self) -> None:
        """Memory may be ahead of the store, so the next use starts from the file."""
        self._state = None
        self._journal.forget()

    def _release(self) -> None:
        if not self._loop and not self._cursors:
            self._journal.close()

    @property
    def has_recovered(self) -> bool:
        return self._recovery != Recovery()

    def take_recovery(self) -> Recovery:
        """What recovery has changed since this was last asked."""

        def take(_: PlanState) -> Recovery:
            found, self._recovery = self._recovery, Recovery()
            return found

        return self.change(take)

    @contextmanager
    def cursor(self) -> Iterator[DuckDBPyConnection]:
        """A connection for the caller's own thread, so that a slow query does not hold up a run."""

        def lend(state: PlanState) -> DuckDBPyConnection:
            self._cursors.append(cursor := state.journal.db.cursor())
            return cursor

        cursor = self.read(lend, lock=True)
        try:
            yield cursor
        finally:
            cursor.close()
            self.read(lambda _: self._cursors.remove(cursor))

    def overview(self) -> Overview:
        return self.read(self._overview)

    def _overview(self, state: PlanState) -> Overview:
        activity = None
        if loop := self._loop:
            run, now = loop.run, time.monotonic()
            live = {
                task: Live(
                    now - one.flight.started, one.flight.number, one.job.model, one.flight.transcript, one.waits_for
                )
                for task, one in loop.attempts.items()
            }
            trouble = run.context.connection.trouble
            activity = Activity(run.elapsed, loop.slots.total, run.stopping is not None, trouble, dict(run.held), live)
        return Overview.of(self.path.stem, state, activity, None if loop else self._ended)

    # Runs

    def start(self, namespace: Mapping[str, Any], client: Any, options: Options) -> "Future[Overview]":
        cluster = None if options.executor is None else cluster_for(options.executor)

        def start(state: PlanState) -> "Future[Overview]":
            if self._loop and not self._loop.run.stopping:
                raise PlanError(f"`{self.path.stem}` is already running. Use `%plan wait` or `%plan pause`.")
            if self._loop:
                self._conclude(self._loop.run, state)
            for task, checkpoint in [] if self._loop else list(state.open_checkpoints.values()):
                workspaces.close(task, checkpoint, state, keep=False)  # its attempt was lost in a crash
                state.commit()
            run = Run(RunContext(state, namespace, client, cluster), options)
            if self._loop:
                self._loop.take_over(run)
            else:
                self._loop = Loop(state, run, self._on_end)
            self.latest_run = run.future
            self.unmet_options = replace(options, budget=None, single_pass=False)
            return run.future

        return self.change(start)

    def pause(self, why: str, *, now: bool = False) -> bool:
        """Says whether there was a run to pause."""

        def pause() -> bool:
            if self._loop:
                self._loop.stop(Outcome.PAUSED, why, now=now)
            return self._loop is not None

        return on_engine(pause)

    def cut_off(self) -> None:
        """Cancels the run because the process is exiting. The store notes that, for the next process to report."""

        def cut_off() -> None:
            if loop := self._loop:
                loop.run.cut_off = tuple(one.flight.serial for one in loop.attempts.values())
                loop.stop(Outcome.PAUSED, "The process exited.", now=True)

        on_engine(cut_off)

    def discard(self, task: str) -> None:
        if self._loop:
            self._loop.discard(task)

    def _conclude(self, run: Run, state: PlanState) -> None:
        if not run.future.done():
            self._ended = run.conclude()
            if self._ended.outcome is Outcome.FINISHED or self._ended.why is Limit.SAMPLE:
                self.unmet_options = Options()
            state.commit()
            overview = Overview.of(self.path.stem, state, None, self._ended)
            asyncio.get_running_loop().call_soon(run.future.set_result, overview)  # once the lock is released

    def _on_end(self, error: BaseException | None) -> None:
        loop, self._loop = self._loop, None
        assert loop
        try:
            if error:
                raise error
            self._conclude(loop.run, loop.state)
        except BaseException as problem:
            self._forget()
            asyncio.get_running_loop().call_soon(loop.run.future.set_exception, _stopped_by(problem))
        for context in loop.contexts:
            self._closing.add(closing := asyncio.ensure_future(context.connection.close()))
            closing.add_done_callback(self._closing.discard)
        self._release()
        self._notify()


def _stopped_by(error: BaseException) -> BaseException:
    if not isinstance(error, StoreError):
        return error
    return StoreError(f"The run has stopped. {error}\nAll that was committed is safe. Mend the cause, then run again.")


@atexit.register
def _stop_runs() -> None:
    """Leaves each store closed and tidy when the interpreter exits in mid-run."""
    live = [session for session in list(_sessions.values()) if session.latest_run and not session.latest_run.done()]
    for session in live:
        session.cut_off()
    wait([session.latest_run for session in live if session.latest_run], timeout=5)
