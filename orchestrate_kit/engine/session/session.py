"""A plan's store as this process has it open: the lock, the state in memory, and the loop if one is live.

A session takes commands and gives replies, which for the state of the plan are snapshots.
"""

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar, cast
from weakref import WeakSet, WeakValueDictionary

from duckdb import DuckDBPyConnection

from orchestrate_kit.core.attempt import Limit, Outcome
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Options, Paused
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import State
from orchestrate_kit.engine.api.commands import (
    ApplyEdit,
    Command,
    CommandContext,
    Define,
    LookAtFile,
    Pause,
    Sql,
    StartRun,
    TakeRecovery,
    TakeSnapshot,
    Wait,
)
from orchestrate_kit.engine.api.replays import Replays
from orchestrate_kit.engine.kinds.registry import context_for
from orchestrate_kit.engine.run.loop import Loop
from orchestrate_kit.engine.run.promise import Promise
from orchestrate_kit.engine.run.recovery import LOST_RUN, Recovery, recover, report_recovery
from orchestrate_kit.engine.run.run import Run
from orchestrate_kit.engine.session.answerer import Answerer
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.engine.snapshots import Activity, Ended, Live, Snapshot, states_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.work import workspaces
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import ReceiptRecord, dump
from orchestrate_kit.store.selecting import select
from orchestrate_kit.workers.cluster import Cluster, cluster_for
from orchestrate_kit.workers.functions import describe

T = TypeVar("T")

_sessions: WeakValueDictionary[Path, "Session"] = WeakValueDictionary()
_registering = threading.Lock()
WATCHED_FOR = 60.0  # seconds after a command from another process, in which somebody there may be looking
_WHOLE = TakeSnapshot()


class Watcher(Protocol):
    def notice(self) -> None:
        """Called on the engine's thread when the plan has changed or been read anew, or a run has begun or ended."""

    def keep_up(self) -> None:
        """Called several times a second by a thread that is waiting for a run to end."""


def session_for(path: Path) -> "Session":
    """Every Plan in this process that has the same file shares one session."""
    with _registering:
        return _sessions.setdefault(path, Session(path))


class Receipt(NamedTuple):
    """Comes with a command from another process. See `routes.py`."""

    number: str
    is_resent: bool


class Sender(NamedTuple):
    """What a command may need from the process that sent it, and that cannot be part of the command."""

    namespace: Mapping[str, Any]
    model_client: Any = None
    executor: Any = None
    receipt: Receipt | None = None
    replays: Replays | None = None  # another process's


class Session:
    """`send` may be called from any thread. The file is locked only while a run or a command uses it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.watchers: WeakSet[Watcher] = WeakSet()
        self.latest_run: Promise[Snapshot] | None = None
        self._unmet_options = Options()  # of the latest run, until it has done what was asked
        self._executor: Any = None  # that it was given
        self.replays = Replays()
        self._has_watched = False  # the latest run that it knows of is another process's
        self._answerer: Answerer | None = None
        self._journal = Journal(path)
        self._state: PlanState | None = None
        self._loop: Loop | None = None
        self._ended: Ended | None = None
        self._failure = ""
        self._settled: dict[str, State] = {}  # by recovery, until that is reported
        self._is_kept_open = False
        self._watched_until = 0.0
        self._cursors: list[DuckDBPyConnection] = []
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def is_running(self) -> bool:
        return self._answerer is not None

    def watch_other_run(self) -> bool:
        """Notes that another process is running the plan. Gives False if the run under way is in fact our own, which
        another thread may have started at any moment."""

        def note() -> bool:
            self._has_watched = not self.is_running
            return self._has_watched

        return on_engine(note)

    def send(self, command: Command[T], sender: Sender) -> T:
        return cast(T, self._reply(command, sender))

    def _answer(self, runner: Sender, command: Command[Any], replays: Replays, receipt: Receipt) -> object:
        """For another process's command, which is carried out with the names of whoever started the run."""
        self._watched_until = time.monotonic() + WATCHED_FOR
        return self.send(command, runner._replace(receipt=receipt, replays=replays)), replays

    def _reply(self, command: Command[Any], sender: Sender) -> object:
        act: Callable[[PlanState], object] = partial(self._carry_out, command, sender)
        match command:
            case Wait(seconds) if (run := self.latest_run) and not self._has_watched:
                has_ended = run.wait(seconds) and run is self.latest_run  # a new run may have taken over
                return run.result() if has_ended else None
            case Wait():
                act = self._as_it_ended
            case LookAtFile():
                return on_engine(self._journal.change_by_others)
            case Pause(why, now):
                return on_engine(lambda: self._pause(why, now))
            case Sql(query):
                return self._select(query)
            case Define() | ApplyEdit():
                return on_engine(lambda: self._define(act))
            case _ if command.needs_store_alone:
                return on_engine(lambda: self._use_alone(act))
            case TakeSnapshot():
                act = partial(self._snapshot, asked=command)
            case TakeRecovery(peek):
                act = partial(self._take_recovery, peek)
            case StartRun(options):
                self._executor = executor = sender.executor if options else self._executor
                cluster = None if executor is None else cluster_for(executor)
                act = partial(self._start, command, sender, cluster)
        return on_engine(lambda: self._use(act, writing=command.writes, lock=command.reads_journal))

    def _carry_out(self, command: Command[T], sender: Sender, state: PlanState) -> T:
        receipt = (
            sender.receipt if command.writes and not isinstance(command, ApplyEdit) else None
        )  # that can be redone
        if receipt and receipt.is_resent and (earlier := state.receipt(receipt.number)):
            return cast(T, earlier.reply)
        discard, replays = self._loop.discard if self._loop else lambda task: None, sender.replays or self.replays
        reply = command.carry_out(
            CommandContext(
                state, sender.namespace, sender.model_client, replays, discard, partial(self._snapshot, state)
            )
        )
        if receipt:
            state.journal.stage("receipt", None, dump(ReceiptRecord(receipt.number, reply)))
        return reply

    def _use_alone(self, function: Callable[[PlanState], object]) -> object:
        if self._loop or self._cursors:
            raise PlanError(
                f"`{self.path.stem}` is running, so this has to wait. Use `%plan wait` or `%plan pause` first."
            )
        try:
            return self._use(function, writing=True)
        finally:
            self._forget()

    def _define(self, edit: Callable[[PlanState], object]) -> object:
        is_new = not self.path.exists()
        try:
            made = self._use(edit, writing=True, may_create=True)
        except PlanError:
            if is_new and self._state and not self._state.machine.tasks:
                self._forget()
                self._journal.close()
                self.path.unlink()
            raise
        if made:
            self._pause("The plan was edited.")
        return made

    def _use(
        self, function: Callable[[PlanState], T], *, writing: bool = False, lock: bool = False, may_create: bool = False
    ) -> T:
        if not (may_create or self._loop or self.path.exists()):
            raise PlanError(f"The store {self.path} has been deleted, renamed or moved.")
        try:
            state = self._current(lock or writing)
            budget, answer = state.budget, function(state)
            if writing:
                if (
                    self._ended
                    and state.has_changes
                    and (self._ended.outcome != Outcome.BUDGET or state.budget != budget)
                ):
                    self._ended = replace(self._ended, is_outdated=True)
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
            self._settled = recover(self._state)
            self._take_up_last_run(self._state)
            self._notify()  # `LookAtFile` will no longer report what others have changed
        return self._state

    def _take_up_last_run(self, state: PlanState) -> None:
        """Reads how the latest run ended, if that was a detached one or one that we watched."""
        run = state.runs.get(max(state.runs, default=0))
        if not run or not (run.limits.detach or self._has_watched):
            return
        self._has_watched, self._unmet_options, self._failure = True, run.limits, ""
        if run.outcome == LOST_RUN:
            self._failure = f"The process that was running it ({run.process}) died. All that was committed is safe."
        else:
            is_outdated = state.journal.query("SELECT arg_max(kind, seq) FROM journal") != [("run",)]
            self._ended = Ended(Outcome(run.outcome or ""), run.why, run.held, list(run.warnings), is_outdated)

    def _as_it_ended(self, state: PlanState) -> Snapshot | None:
        if self._loop:  # another thread has just started a run
            return None
        if self._failure:
            raise PlanError(f"{self._failure} Go on with `%plan run`.")
        if not self._ended:
            raise PlanError(f"`{self.path.stem}` has not been started here. Use `%plan run`.")
        return self._snapshot(state)

    def _forget(self) -> None:
        """Memory may be ahead of the store, so the next use starts from the file."""
        self._state = None
        self._journal.forget()

    def _release(self) -> None:
        if self._answerer and not self._loop:
            self._answerer.close()
            self._answerer = None
        if not (self._loop or self._cursors or self._is_kept_open):
            self._journal.close()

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

    def _take_recovery(self, peek: bool, state: PlanState) -> Recovery:
        settled, self._settled = self._settled, self._settled if peek else {}
        return report_recovery(state, settled, peek)

    def _select(self, query: str) -> object:
        def lend(state: PlanState) -> DuckDBPyConnection:
            self._cursors.append(cursor := state.journal.db.cursor())
            return cursor

        cursor = on_engine(lambda: self._use(lend, lock=True))
        try:
            return select(cursor, query)
        finally:
            cursor.close()
            on_engine(lambda: self._use(lambda _: self._cursors.remove(cursor)))

    def _snapshot(self, state: PlanState, asked: TakeSnapshot = _WHOLE, has_ended: bool = False) -> Snapshot:
        machine, loop, activity = state.machine, None if has_ended else self._loop, None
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
        tasks = states_of(machine.in_order()[asked.first :][: asked.count]) if asked.count != 0 else []
        ids = state.tallies if asked.with_all_tallies else (one.definition.stable_id for one in tasks)
        tallies = {one: state.tallies[one] for one in ids if one in state.tallies}
        totals = (tallies, state.budget, state.ledger.copy(), activity, None if loop else self._ended)
        return Snapshot(tasks, len(machine.tasks), machine.version, *totals, self._unmet_options, self._failure)

    # Runs

    def _start(self, asked: StartRun, sender: Sender, cluster: Cluster | None, state: PlanState) -> None:
        options = (asked.options or replace(self._unmet_options, only=asked.only)).resolved(state.find)
        if self._loop and not self._loop.scheduler.stopping:
            raise PlanError(f"`{self.path.stem}` is already running. Use `%plan wait` or `%plan pause`.")
        if self._loop:
            self._conclude(self._loop)
        answerer = self._answerer = self._answerer or Answerer(self.path, self._answer, sender.namespace)
        answerer.answer, answerer.namespace = partial(self._answer, sender), sender.namespace
        for task, checkpoint in [] if self._loop else list(state.open_checkpoints.values()):
            workspaces.close(task, checkpoint, state, keep=False)  # its attempt was lost in a crash
            state.commit()
        context = context_for(state, sender.namespace, sender.model_client, cluster)
        context.connections.is_watched = lambda: bool(self.watchers) or time.monotonic() < self._watched_until
        run = Run(context, options)
        if self._loop:
            self._loop.take_over(run)
        else:
            self._loop = Loop(state, run, self._on_end)
        self._failure, self._has_watched = "", False
        self.latest_run, self._unmet_options = run.promise, run.record.limits

    def _pause(self, why: str, now: bool = False) -> None:
        if self._loop:
            self._loop.tell(Paused(Outcome.PAUSED, why, now))

    def cut_off(self) -> None:
        """Cancels the run because the process is exiting. The store notes that, for the next process to report."""
        if self._loop:
            self._loop.run.cut_off = tuple(one.context.serial for one in self._loop.attempts.values())
            self._pause("The process exited.", now=True)

    def _conclude(self, loop: Loop) -> None:
        if not loop.run.promise.is_done:
            self._ended = loop.run.conclude(loop.scheduler)
            self._unmet_options = loop.run.record.limits
            if self._ended.outcome is Outcome.FINISHED or self._ended.why in (Limit.SAMPLE, Limit.PILOT):
                self._executor = None
            loop.state.commit()
            snapshot = self._snapshot(loop.state, has_ended=True)
            asyncio.get_running_loop().call_soon(loop.run.promise.set_result, snapshot)  # once the lock is released

    def _on_end(self, error: BaseException | None) -> None:
        loop, self._loop = self._loop, None
        assert loop
        try:
            if error:
                raise error
            self._conclude(loop)
        except BaseException as problem:
            self._forget()
            stopped = _stopped_by(problem)
            self._failure = str(stopped) if isinstance(stopped, PlanError) else f"The run stopped: {describe(stopped)}"
            asyncio.get_running_loop().call_soon(loop.run.promise.set_error, stopped)
        for context in loop.contexts:
            self._closing.add(closing := asyncio.ensure_future(context.connections.close()))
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
    live = {session: run for session in list(_sessions.values()) if (run := session.latest_run) and not run.is_done}
    for session in live:
        on_engine(session.cut_off)
    deadline = time.monotonic() + 5
    for run in live.values():
        run.wait(max(0, deadline - time.monotonic()))
