"""One user's connection to a plan's session. `Plan`, the verbs and the views all go through this."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from orchestrate_kit.core.errors import PlanError, PlanWarning
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.graph import Shape
from orchestrate_kit.core.wording import printable
from orchestrate_kit.engine.commands import Command, Pause, Sql, Start, TakeSnapshot, Wait
from orchestrate_kit.engine.queries import ReadPastResult
from orchestrate_kit.engine.session import Sender, session_for
from orchestrate_kit.engine.snapshots import Snapshot, states_of
from orchestrate_kit.models.apis import is_async_client
from orchestrate_kit.readers.native import read_budget
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.reports.report import Report

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
LOG = "SELECT * EXCLUDE (serial) FROM attempts"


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

    def send(self, command: Command[T], executor: Any = None) -> T:
        return self._session.send(command, Sender(self.namespace, self.model_client, executor))

    def overview(self, snapshot: Snapshot | None = None) -> Overview:
        snapshot, (version, shape) = snapshot or self.send(TakeSnapshot()), self._shape
        if snapshot.version != version:
            self._shape = (snapshot.version, shape := Shape(one.definition for one in snapshot.tasks))
        return Overview(self.path.stem, snapshot, shape)

    def report(self, snapshot: Snapshot | None = None) -> Report:
        return Report(
            self.overview(snapshot),
            lambda task: self.send(ReadPastResult(states_of(task.subtree()))),
            lambda: self.sql(LOG),
        )

    def sql(self, query: str) -> "pd.DataFrame":
        return cast("pd.DataFrame", self.send(Sql(query)))

    def start(self, executor: Any = None, **asked: Any) -> None:
        self.send(Start(options_from(**asked)), executor)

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
        report in place of a traceback."""
        self.send(Pause("Interrupted."))
        report = self.report()
        if getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)() is None:
            return report
        vars(interrupt)["_render_traceback_"] = lambda: repr(report).splitlines()
        raise interrupt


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
