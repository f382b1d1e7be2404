"""One user's connection to a plan's session. `Plan`, the verbs and the views all go through this."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from orchestrate_kit.core.errors import PlanError, PlanWarning
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.graph import Shape
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.wording import listing, printable
from orchestrate_kit.engine.api.commands import Pause, Sql, StartRun, TakeSnapshot, Wait
from orchestrate_kit.engine.api.queries import FindLooseEnds, FindNamesUsed, ReadPastResult, ReadRows
from orchestrate_kit.engine.define.notebook_names import functions_in_modules
from orchestrate_kit.engine.session.routes import Sender, SessionCommand
from orchestrate_kit.engine.session.session import session_for
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.engine.snapshots import Snapshot, states_of
from orchestrate_kit.launcher import Setup, launch
from orchestrate_kit.models.clients import is_async_client
from orchestrate_kit.readers.native import read_budget
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.reports.report import Report
from orchestrate_kit.store.queries import LOG
from orchestrate_kit.workers import keeper

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class SessionClient:
    """It holds what cannot travel in a command: the user's namespace, and their client for the models' API."""

    def __init__(self, path: Path, namespace: Mapping[str, Any] | None, model_client: Any) -> None:
        if model_client is not None and not is_async_client(model_client):
            raise PlanError(
                "`client` must be an async Anthropic or OpenAI client, such as `anthropic.AsyncAnthropic()`."
            )
        self.path, self.model_client = path, model_client
        self.namespace = vars(sys.modules["__main__"]) if namespace is None else namespace
        self._session = session_for(path)
        self.watchers = self._session.watchers
        self._shape = (0, Shape(()))  # the analyses of the graph are kept for as long as its version is the same

    def send(self, command: SessionCommand[T], executor: Any = None) -> T:
        # Once a run has had other functions than the last detached one had, those must never come back.
        supersedes = isinstance(command, StartRun) and not self.can_detach_as_before()
        reply = command.deliver(self._session, Sender(self.namespace, self.model_client, executor))
        if supersedes:
            keeper.release(self.path)
        return reply

    def other_runner(self) -> int | None:
        """The id of the process that is running the plan, unless that is this one or there is none."""
        activity = None if self._session.runs.is_running else self.send(TakeSnapshot(with_tasks=False)).activity
        return activity.process if activity else None

    def overview(self, snapshot: Snapshot | None = None) -> Overview:
        snapshot, (version, shape) = snapshot or self.send(TakeSnapshot()), self._shape
        if snapshot.version != version:
            self._shape = (snapshot.version, shape := Shape(one.definition for one in snapshot.tasks))
        return Overview(self.path.stem, snapshot, shape, lambda *rows: self.send(ReadRows(*rows)))

    def report(self, snapshot: Snapshot | None = None) -> Report:
        return Report(
            self.overview(snapshot),
            lambda task: self.send(ReadPastResult(states_of(task.active_subtree()))),
            lambda: self.sql(LOG),
        )

    def sql(self, query: str) -> "pd.DataFrame":
        return cast("pd.DataFrame", self.send(Sql(query)))

    def start(self, executor: Any = None, **asked: Any) -> None:
        options = options_from(**asked)
        if options.detach and executor is not None:
            raise PlanError("An executor cannot be taken to another process. Leave out `detach` or `executor`.")
        self._detach(options) if options.detach else self.send(StartRun(options), executor)

    def resume(self, only: tuple[str, ...] = ()) -> None:
        """Starts a run within the limits of the last one, and detached if that was. For `only`, see `Options`."""
        limits = replace(self.send(TakeSnapshot(with_tasks=False)).limits, only=only)
        self._detach(limits, is_resuming=True) if limits.detach else self.send(StartRun(only=only))

    def can_detach_as_before(self) -> bool:
        """Whether a detached run would get names that are not defined here from the last one. It unpickles nothing."""
        if not (kept := Setup.kept_for(self.path)):
            return False
        used = self.send(FindNamesUsed())
        return kept.supplies(used, self.namespace) and not kept.differences(used, self.namespace)

    def _detach(self, options: Options, is_resuming: bool = False) -> None:
        """If a detached run is under way already, that is the run. So running a notebook again attaches to it."""
        now = self.send(TakeSnapshot(with_tasks=False))
        if now.activity and not now.activity.stopping:
            if now.limits != options:
                raise PlanError(f"`{self.path.stem}` is already running. Use `%plan wait` or `%plan pause`.")
            return
        while now.activity and not self.send(Wait(1)):  # for its attempts under way
            pass
        launch(self.path, options, self._setup(is_resuming))
        self._session.runs.watch_other_run()
        for watcher in list(self.watchers):
            on_engine(watcher.notice)

    def _setup(self, is_resuming: bool) -> Setup:
        """The last detached run's, if we lack its names or are resuming another process's run, and otherwise our own.

        The two sets of names are never mixed: an old instance would not be one of a class that is defined again.
        """
        used, missing = self.send(FindNamesUsed()), self.send(FindLooseEnds(is_running=True))[1]
        kept, why = Setup.kept_for(self.path, with_notebook=True), ""
        if kept and (kept.supplies(used, self.namespace) or (is_resuming and kept.origin != os.getpid())):
            if changed := kept.differences(used, self.namespace):
                why = f" The last detached run's cannot be used, since this notebook has changed {listing(changed, 8)}."
            elif all(name in kept.fingerprints for name in missing):
                return kept.updated(self.model_client)
        if missing:
            raise PlanError(f"Define these before you detach the run: {listing(missing, 20)}.{why}")
        specs = (task.definition.spec for task in self.send(TakeSnapshot()).tasks if not task.definition.template_id)
        used |= {function for spec in specs for function in functions_in_modules(spec)}
        return Setup.of_this_process(used, self.namespace, self.model_client)

    def wait(self) -> Report:
        try:
            while not (snapshot := self.send(Wait(0.05))):
                for watcher in list(self.watchers):
                    watcher.keep_up()
        except KeyboardInterrupt as interrupt:
            return self.interrupt(interrupt)
        for warning in snapshot.ended.warnings if snapshot.ended else ():
            warn(warning)
        return self.report(snapshot)

    def interrupt(self, interrupt: KeyboardInterrupt) -> Report:
        """Pauses the run. In a notebook the interrupt goes on, so that it stops the queued cells, and shows as the
        report in place of a traceback. Another process's run is not paused: we only stop watching it."""
        if self._session.runs.is_running:
            self.send(Pause("Interrupted."))
        report = self.report()
        if getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)() is None:
            return report
        vars(interrupt)["_render_traceback_"] = lambda: repr(report).splitlines()
        raise interrupt


@contextmanager
def pausing_on_signals(session: SessionClient, notice: bytes = b"") -> Iterator[None]:
    """When this process ends, so do its attempts. So Ctrl-C or SIGTERM only pauses the run, and a second one cancels
    the attempts under way. `notice` is written to standard error at the first."""
    signals, pid = 0, os.getpid()

    def pause(*_: object) -> None:
        nonlocal signals
        if os.getpid() != pid:  # a pool's forked worker, which is to finish its task
            return
        signals += 1
        if signals == 1:
            os.write(2, notice)
        threading.Thread(target=session.send, args=[Pause("Paused.", now=signals > 1)]).start()

    usual = {number: signal.signal(number, pause) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def options_from(until: object = None, budget: object = None, **others: Any) -> Options:
    for name in ("sample", "concurrency"):
        if (count := others.get(name)) is not None and not (isinstance(count, int) and count >= 1):
            raise PlanError(f"`{name}` must be a whole number, 1 or more.")
    if others.get("through") and not others.get("sample"):
        raise PlanError("`through` goes with a sample, as in `%plan run --sample 20 --through`.")
    return Options(
        None if until is None else str(until), budget=None if budget is None else read_budget(budget), **others
    )


def warn(message: str, stacklevel: int = 4) -> None:
    warnings.warn(printable(message), PlanWarning, stacklevel=stacklevel)


def kept_open(store: Path) -> AbstractContextManager[None]:
    """For a definition and the start of the run that follows it."""
    return session_for(store).kept_open()
