"""Plan, the one object that users hold."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from orchestrate_kit.core.errors import PlanError, PlanWarning
from orchestrate_kit.core.spec import Document
from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.core.wording import printable
from orchestrate_kit.engine import decisions
from orchestrate_kit.engine.define.written import Edit, define, merged
from orchestrate_kit.engine.dry_run import preview
from orchestrate_kit.engine.history import History, history_of
from orchestrate_kit.engine.home import Home, existing_store, name_for_file, store_path
from orchestrate_kit.engine.reuse.staleness import stale_tasks
from orchestrate_kit.engine.run import Options
from orchestrate_kit.engine.session import session_for
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.folders import folder_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.state.results import Results, has_result
from orchestrate_kit.engine.thread import result_of
from orchestrate_kit.engine.work import workspaces
from orchestrate_kit.readers import formats
from orchestrate_kit.readers.files import read_text
from orchestrate_kit.readers.native import Source, read_budget
from orchestrate_kit.reports import explain, tables
from orchestrate_kit.reports.comparison import compare
from orchestrate_kit.reports.export import export
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.reports.preview import Preview
from orchestrate_kit.reports.report import Report
from orchestrate_kit.store.values import Codec

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

T = TypeVar("T")
Namespace = Mapping[str, Any] | None


class Plan:
    """A tree of tasks, stored in one DuckDB file.

    Creating a Plan defines it, or updates the stored plan of the same name, and spends nothing.

    source: the plan language as YAML or JSON text or as a dict, or the text of another plan format.
    namespace: where the plan's functions, types and variables are found. By default, the notebook.
    home: the folder of the store. By default $ORCHESTRATE_HOME, or `.orchestrate`.
    client: an async Anthropic client. By default the SDK finds its own credentials.

    Every mistake that a user can mend raises PlanError.
    """

    def __init__(
        self,
        source: str | Mapping[str, Any],
        name: str = "plan",
        namespace: Namespace = None,
        home: Home = None,
        client: Any = None,
    ) -> None:
        self._attach(store_path(name, home), namespace, client)
        self._define(self._read(source))
        self._session.replays.start_again()

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        name: str | None = None,
        namespace: Namespace = None,
        home: Home = None,
        client: Any = None,
        format: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Self:
        """Defines a plan from a file. By default it is named after the file's folder and stem.

        format: by default it is recognised from the content.
        settings: plan keys such as `budget` and `defaults`, to add to those of the file.
        """
        plan = cls.__new__(cls)
        plan._attach(store_path(name or name_for_file(Path(path)), home), namespace, client)
        plan._define(plan._read(read_text(Path(path)), format), plan._read(settings).document if settings else None)
        plan._session.replays.start_again()
        return plan

    @classmethod
    def recover(cls, name: str, namespace: Namespace = None, home: Home = None, client: Any = None) -> Self:
        """Opens a stored plan. Attempts that were under way when its process died are queued again."""
        plan = cls.__new__(cls)
        plan._attach(existing_store(name, home), namespace, client)
        plan._session.change(lambda state: None)
        return plan

    def _attach(self, path: Path, namespace: Namespace, client: Any) -> None:
        if client is not None and not inspect.iscoroutinefunction(getattr(client, "close", None)):
            raise PlanError("`client` must be an async Anthropic client, such as `anthropic.AsyncAnthropic()`.")
        self._session = session_for(path)
        self._namespace = vars(sys.modules["__main__"]) if namespace is None else namespace
        self._client = client

    @property
    def name(self) -> str:
        return self._session.path.stem

    # Editing

    def add(self, source: str | Mapping[str, Any]) -> None:
        """Merges more tasks or settings into the plan. A task replaces the one of the same name."""
        addition = self._read(source)
        document = self._session.read(PlanState.document)
        self._define(replace(addition, document=merged(document, addition.document), is_imported=False))

    def _read(self, source: str | Mapping[str, Any], format: str | None = None) -> Source:
        return formats.read(source, Codec(self._namespace), self._namespace, format)

    def _define(self, source: Source, settings: Document | None = None) -> None:
        def edit(state: PlanState) -> Edit:
            document = source.document
            if source.is_imported:  # reading the file again must not take away what the plan was given
                document = merged(state.document().model_copy(update={"tasks": {}, "context": ""}), document)
            if settings:
                defaults = {"defaults": settings.defaults.over(document.defaults)} if settings.defaults else {}
                document = merged(document, settings.model_copy(update=defaults))
            return define(RunContext(state, self._namespace), replace(source, document=document))

        self._session.define(edit)
        for warning in source.warnings:
            _warn(warning)
        for cycle in self._session.read(lambda state: state.machine.shape).cycles:
            _warn(f"The plan has a cycle, so the tasks on it cannot run: {cycle}")

    def drop(self, task: str) -> None:
        """Removes a task. Its results are kept, and come back if it does."""
        self._change(lambda context: decisions.drop(context, task))

    # Running

    def run(
        self,
        until: str | None = None,
        sample: int | None = None,
        budget: float | str | Mapping[str, Any] | None = None,
        concurrency: int | None = None,
        keep_going: bool = False,
        background: bool = False,
        executor: Any = None,
    ) -> Report:
        """Runs until nothing more can. An interrupt pauses the run, and attempts under way are still stored. In a
        notebook it then stops the cell and those that are queued; in a script, `run` returns.

        until: run only this task and what it needs.
        sample: run only the first so many rows of each fan-out.
        budget: the plan's new total, as dollars or as `{"usd": ..., "tokens": ..., "time": ...}`.
        keep_going: do not abort when most of the critical path is blocked.
        background: return at once, with the outcome `running`; `wait` gives the final report.
        executor: a `concurrent.futures.Executor` or a Dask client, for the Python and shell tasks.
        """
        run = self._start(
            until=until, sample=sample, budget=budget, concurrency=concurrency, keep_going=keep_going, executor=executor
        )
        return self._report(self._overview()) if background else self._await(run)

    def step(self) -> Report:
        """Runs one pass: one attempt of each task that is runnable now."""
        return self._await(self._start(single_pass=True))

    def pause(self, now: bool = False) -> None:
        """Starts nothing more. Attempts under way finish and are stored, unless `now` cancels them."""
        self._session.pause("Paused.", now=now)

    def wait(self) -> Report:
        """Waits for the run under way, and returns its report."""
        if self._session.latest_run is None:
            raise PlanError(f"`{self.name}` has not been started here. Use `%plan run`.")
        return self._await(self._session.latest_run)

    def _start(self, **asked: Any) -> Future[Overview]:
        return self._session.start(self._namespace, self._client, self._options(**asked))

    def _options(self, until: str | None = None, budget: Any = None, **others: Any) -> Options:
        for name in ("sample", "concurrency"):
            if (count := others.get(name)) is not None and not (isinstance(count, int) and count >= 1):
                raise PlanError(f"`{name}` must be a whole number, 1 or more.")
        if until is not None:
            until = self._session.read(lambda state: decisions.find_task(state.machine.tasks, str(until)).id)
        return Options(until=until, budget=None if budget is None else read_budget(budget), **others)

    def _resume(self) -> None:
        """Goes on in the background, within the limits that the last run was given."""
        self._session.start(self._namespace, self._client, self._session.unmet_options)

    def _await(self, run: Future[Overview]) -> Report:
        try:
            overview = result_of(run)
        except KeyboardInterrupt as interrupt:
            return self._interrupt(interrupt)
        for warning in overview.ended.warnings if overview.ended else ():
            _warn(warning)
        return self._report(overview)

    def _interrupt(self, interrupt: KeyboardInterrupt) -> Report:
        """In a notebook the interrupt goes on, so that it stops the queued cells. It shows as the report."""
        self._session.pause("Interrupted.")
        report = self._report(self._overview())
        if getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)() is None:
            return report
        vars(interrupt)["_render_traceback_"] = lambda: repr(report).splitlines()
        raise interrupt

    def _report(self, overview: Overview) -> Report:
        return Report(
            overview, lambda task: self._session.read(lambda state: self._value(state, task)), lambda: self.log
        )

    # Decisions

    def accept(self, *tasks: str) -> list[str]:
        """Accepts the results of these tasks, or of all that are READY. Returns those that were waiting."""
        return self._session.change(lambda state: decisions.accept(state, tasks))

    def reject(self, task: str, note: str) -> None:
        """Queues a finished task again, with the note as feedback. The rejected result is never reused.

        When a notebook is run again from the top, a note that has been acted on already changes nothing.
        """
        _say(self._reject(task, note))

    def _reject(self, task: str, note: str) -> str | None:
        session = self._session
        return session.change(lambda state: decisions.reject(state, task, note, session.discard, session.replays))

    def answer(self, task: str, text: str) -> None:
        """Answers the question that a task asked, and queues it again. An answer that it has had changes nothing."""
        _say(self._answer(task, text))

    def _answer(self, task: str, text: str) -> str | None:
        return self._session.change(lambda state: decisions.answer(state, task, str(text), self._session.replays))

    def retry(self, task: str | None = None, all: bool = False) -> list[str]:
        """Queues a task for a new attempt, and returns what was queued.

        For a parent, or with no task, that means the failed tasks below it, unless `all` forces the rest.
        """
        return self._session.change(lambda state: decisions.retry(state, task, all, self._session.discard))

    def override(self, task: str, value: object) -> None:
        """Sets a task's result by hand. It lasts until the task is retried."""
        session = self._session
        _say(self._change(lambda context: decisions.override(context, task, value, session.discard, session.replays)))

    def restore(self, task: str) -> str:
        """Brings back the files that the task's latest rollback removed, and says what was done."""
        return explain.Text(
            self._session.change(
                lambda state: workspaces.restore(decisions.find_task(state.machine.tasks, task), state)
            )
        )

    def _change(self, edit: Callable[[RunContext], T]) -> T:
        return self._session.change(lambda state: edit(RunContext(state, self._namespace)))

    # Reading

    def __getitem__(self, task: str) -> Any:
        """A task's result. A fan-out's can be read while some of its rows are still to run."""

        def read(state: PlanState) -> Any:
            found = decisions.find_task(state.machine.tasks, task)
            has_rows = found.definition.kind is Kind.FAN_OUT and found.status.output
            if not has_rows and not has_result(found):
                overview = self._overview()
                raise PlanError(f"There is no result yet. {explain.why(overview, overview.tasks[found.id])}")
            return self._value(state, found)

        return self._session.read(read)

    __iter__ = None  # without this, `in` and `for` would try the indexes 0, 1, 2

    def __contains__(self, task: str) -> bool:
        return self._session.read(lambda state: task in state.machine.tasks)

    def folder(self, task: str) -> Path:
        """Where the files that a task produced are."""
        found = self._session.read(lambda state: folder_of(decisions.find_task(state.machine.tasks, task), state))
        if found is None:
            raise PlanError(f"`{task}` has no folder: it has not finished, or has no `workspace` or `produces`.")
        return found

    def _value(self, state: PlanState, task: Task) -> Any:
        return Results(state, Codec(self._namespace)).of(task)

    def _overview(self) -> Overview:
        return self._session.overview()

    def _history(self, task: str) -> History:
        return self._session.read(lambda state: history_of(state, decisions.find_task(state.machine.tasks, task)))

    @property
    def tasks(self) -> "pd.DataFrame":
        """One row for each task, indexed by id."""
        return tables.task_table(self._overview())

    @property
    def log(self) -> "pd.DataFrame":
        """One row for each attempt."""
        return self.sql("SELECT * EXCLUDE (serial) FROM attempts")

    @property
    def graph(self) -> "nx.DiGraph[str]":
        """The task ids, with an edge from each dependency to its dependent."""
        return tables.dependency_graph(self._overview())

    @property
    def critical_path(self) -> list[str]:
        """The tasks along the longest path by `estimate`."""
        return list(self._session.read(lambda state: state.machine.shape).schedule.critical_path)

    def why(self, task: str | None = None) -> str:
        """Why a task, or the whole plan, is waiting, failed or stale, and the command that moves it on."""
        overview = self._overview()
        chosen = None if task is None else decisions.find_task(overview.tasks, task)

        def check(state: PlanState) -> tuple[dict[str, str], dict[str, str]]:
            context = RunContext(state, self._namespace)
            return {one.id: reason for one, reason in stale_tasks(context)}, context.unchecked

        stale, unchecked = self._session.read(check)
        text = (
            explain.why(overview, chosen, stale, unchecked) if chosen else explain.why_plan(overview, stale, unchecked)
        )
        return explain.Text(printable(text))

    def preview(self, until: str | None = None, sample: int | None = None) -> Preview:
        """What a run would do and reuse, why, and what it would cost. It calls no model and changes nothing."""
        options = self._options(until=until, sample=sample)
        return self._session.read(lambda state: preview(self.name, state, self._namespace, options), lock=True)

    def compare(self, before: int | None = None, after: int | None = None) -> "pd.DataFrame":
        """The results that differ between the ends of two runs, by default the last two that did anything."""
        return self._session.read(lambda state: compare(state, Codec(self._namespace), before, after), lock=True)

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the plan, its prompts, models, results, decisions and costs to a folder."""
        return self._session.read(
            lambda state: export(RunContext(state, self._namespace), self._overview(), Path(folder)), lock=True
        )

    def sql(self, query: str) -> "pd.DataFrame":
        """Queries the store's views: tasks, attempts, results, calls, events and runs."""
        with self._session.cursor() as cursor:
            return tables.select(cursor, query)

    def __reduce__(self) -> NoReturn:
        """So a function that reads its own plan does not get a new fingerprint with every step of the run."""
        raise TypeError("a Plan cannot be copied or sent to another process; `Plan.recover` opens it there")

    def __repr__(self) -> str:
        return f"<Plan {explain.headline(self._overview())}>"


def _say(message: str | None) -> None:
    if message:
        print(printable(message))


def _warn(message: str) -> None:
    warnings.warn(printable(message), PlanWarning, stacklevel=4)
