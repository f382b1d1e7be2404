"""A plan's store as this process has it open: the lock, the state in memory, and who is watching it."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary

from duckdb import DuckDBPyConnection

from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import State
from orchestrate_kit.engine.run.recovery import recover
from orchestrate_kit.engine.session.replays import Replays
from orchestrate_kit.engine.session.runs import Runs
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.store.journal import Journal

T = TypeVar("T")

_sessions: WeakValueDictionary[Path, "Session"] = WeakValueDictionary()
_registering = threading.Lock()
WATCHED_FOR = 60.0  # seconds after a command from another process, in which somebody there may be looking


class Watcher(Protocol):
    def notice(self) -> None:
        """Called on the engine's thread when the plan has changed or been read anew, or a run has begun or ended."""

    def keep_up(self) -> None:
        """Called several times a second by a thread that is waiting for a run to end."""


def session_for(path: Path) -> "Session":
    """Every Plan in this process that has the same file shares one session."""
    with _registering:
        return _sessions.setdefault(path, Session(path))


class Session:
    """The file is locked only while a run or a command uses it. The commands are in `engine/api/`."""

    def __init__(self, path: Path) -> None:
        self.path, self.journal = path, Journal(path)
        self.runs = Runs(path, self._after_run)
        self.replays = Replays()
        self.watchers: WeakSet[Watcher] = WeakSet()
        self.last_visit = -math.inf  # when another process last sent a command, by the monotonic clock
        self.settled: dict[str, State] = {}  # by recovery, until that is reported
        self._state: PlanState | None = None
        self._is_kept_open = False
        self._cursors: list[DuckDBPyConnection] = []

    def is_watched(self) -> bool:
        return bool(self.watchers) or time.monotonic() < self.last_visit + WATCHED_FOR

    def use(self, function: Callable[[PlanState], T], *, writing: bool = False, lock: bool = False) -> T:
        """Calls `function` with the current state, on the engine's thread. Any thread may call this.

        If `writing`, what it changes is committed. With `lock`, the store is open even if memory is up to date.
        """
        return on_engine(lambda: self._use(function, writing, lock))

    def use_alone(self, function: Callable[[PlanState], T]) -> T:
        """For a change that no run or query may overlap, and after which the state is read anew."""
        if self.runs.loop or self._cursors:
            raise PlanError(
                f"`{self.path.stem}` is running, so this has to wait. Use `%plan wait` or `%plan pause` first."
            )
        try:
            return self._use(function, writing=True)
        finally:
            self._forget()

    def create_or_change(self, function: Callable[[PlanState], T]) -> T:
        """Creates the store if there is none, and removes it again if `function` refuses to define any task."""
        is_new = not self.path.exists()
        try:
            return self._use(function, writing=True, may_create=True)
        except PlanError:
            if is_new and self._state and not self._state.machine.tasks:
                self._forget()
                self.journal.close()
                self.path.unlink()
            raise

    def _use(
        self, function: Callable[[PlanState], T], writing: bool, lock: bool = False, may_create: bool = False
    ) -> T:
        runs = self.runs
        if not (may_create or runs.loop or self.path.exists()):
            raise PlanError(f"The store {self.path} has been deleted, renamed or moved.")
        try:
            state = self._current(lock or writing)
            budget, answer = state.budget, function(state)
            if writing:
                if (
                    runs.ended
                    and state.has_changes
                    and (runs.ended.outcome != Outcome.BUDGET or state.budget != budget)
                ):
                    runs.ended = replace(runs.ended, is_outdated=True)
                state.commit()
                self._notify()
            return answer
        except BaseException as error:
            if self._state and (self._state.has_changes or isinstance(error, StoreError)):
                runs.loop.abandon(error) if runs.loop else self._forget()
            raise
        finally:
            self._release()

    def _after_run(self, has_failed: bool) -> None:
        if has_failed:
            self._forget()
        self._release()
        self._notify()

    def _notify(self) -> None:
        if self.runs.loop:
            self.runs.loop.wake()
        for watcher in list(self.watchers):
            watcher.notice()

    def _current(self, lock: bool) -> PlanState:
        journal = self.journal
        if self._state and (self.runs.loop or (not lock and journal.looks_untouched())):
            return self._state
        if journal.catch_up() or self._state is None:
            self._state, self.runs.ended = None, None
            self._state = PlanState(journal)
            self.settled = recover(self._state)
            self.runs.take_up_last_run(self._state)
            self._notify()  # `LookAtFile` will no longer report what others have changed
        return self._state

    def _forget(self) -> None:
        """Memory may be ahead of the store, so the next use starts from the file."""
        self._state = None
        self.journal.forget()

    def _release(self) -> None:
        self.runs.stop_answering_if_idle()
        if not (self.runs.loop or self._cursors or self._is_kept_open):
            self.journal.close()

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """The commands that are sent inside this block open and close the store only once."""

        def let_go() -> None:
            self._is_kept_open = False
            self._release()

        self._is_kept_open = True
        try:
            yield
        finally:
            on_engine(let_go)

    @contextmanager
    def cursor(self) -> Iterator[DuckDBPyConnection]:
        """A connection for the calling thread. The store stays open for as long as it is in use."""

        def lend(state: PlanState) -> DuckDBPyConnection:
            self._cursors.append(cursor := state.journal.db.cursor())
            return cursor

        cursor = self.use(lend, lock=True)
        try:
            yield cursor
        finally:
            cursor.close()
            self.use(lambda _: self._cursors.remove(cursor))


@atexit.register
def _stop_runs() -> None:
    """Leaves each store closed and tidy when the interpreter exits in mid-run."""
    live = {session: run for session in list(_sessions.values()) if (run := session.runs.latest) and not run.is_done}
    for session in live:
        on_engine(session.runs.cut_off)
    deadline = time.monotonic() + 5
    for run in live.values():
        run.wait(max(0, deadline - time.monotonic()))
