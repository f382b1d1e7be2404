"""What the tree's buttons do. None of them starts more work than the person has been told of.

Retry and Reject run the task that they are about, and nothing else. Run, Resume, Accept and Answer run the rest of the
plan, whose size and cost stand beside the button. A value or a file can change without the tree noticing, so the work
is estimated again at the click. If there is more of it, the click is answered with the new figures, and the next click
on the same thing agrees to them.
"""

from contextlib import suppress
from typing import Any, Literal

from orchestrate_kit.client import SessionClient
from orchestrate_kit.core import graph
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.task import FAILURES
from orchestrate_kit.core.tree import Task, unlike_children, walk
from orchestrate_kit.engine.api.commands import Pause
from orchestrate_kit.engine.api.decisions import Accept, Answer, Decision, Reject, Retry
from orchestrate_kit.engine.api.workload import EstimateWork, Workload
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.views.freshness import MOST_CHECKED
from orchestrate_kit.views.header import amount_of, has_cards, stopped_for_a_person

NOT_RESUMED = "Your decision is saved, but the run was not resumed. "


class Click(Record, frozen=True, tag=str.lower):
    view: str
    number: int
    action: Literal["pause", "resume", "accept", "reject", "answer", "retry"]
    seen: str  # the version of the task, or the limits of the run, that were on the screen
    task: str = ""
    text: str = ""
    announced: Workload | None = None  # the rest of the plan, if the screen had an estimate of it
    follows: int = 0  # the number of an earlier click, if the answer to that was on the screen


class Clicks:
    def __init__(self, session: SessionClient) -> None:
        self._session = session
        # The figures that the latest click was answered with, by its view, its number and what it would have run.
        self._quoted: dict[tuple[str, int, Options], Workload] = {}

    def rest_of(self, overview: Overview) -> Workload | None:
        """What the buttons that run the rest of the plan would start, unless finding that out would be slow."""
        has_button = not overview.activity and (overview.can_go_on or has_cards(overview))
        if has_button and overview.counts.total() <= MOST_CHECKED:
            with suppress(PlanError):  # a click reports it
                return self._session.send(EstimateWork(overview.limits, most_tasks=MOST_CHECKED))
        return None

    def carry_out(self, click: Click) -> str:
        """Returns the reason if it is refused, or if it did less than the button says."""
        task, seen = click.task, click.seen
        try:
            match click.action:
                case "pause":
                    self._session.send(Pause("Paused."))
                    return ""
                case "resume":
                    return self._resume(click)
                case "accept":
                    return self._go_on(click, Accept((task,), seen=seen))
                case "answer":
                    return self._go_on(click, Answer(task, click.text, seen=seen))
                case "reject":
                    return self._run_again(click, Reject(task, click.text, seen=seen))
                case "retry":
                    return self._run_again(click, Retry(task, everything=False, seen=seen))
        except PlanError as error:
            return str(error)

    def _resume(self, click: Click) -> str:
        limits = self._session.overview().limits
        if click.seen != repr(limits):
            return "Nothing was started, because the last run has changed since you saw it. Look at it again."
        if more := self._unannounced(click, EstimateWork(limits), click.announced):
            return f"Nothing was started yet. {more} Click again to go ahead."
        self._session.resume()
        return ""

    def _go_on(self, click: Click, decision: Decision[Any]) -> str:
        """Resumes a run that had stopped only for want of a person."""
        self._session.send(decision)
        try:
            overview = self._session.overview()
            if stopped_for_a_person(overview) and overview.can_go_on:
                if more := self._unannounced(click, EstimateWork(overview.limits), click.announced):
                    return f"{NOT_RESUMED}{more}"
                self._session.resume()
        except PlanError as error:
            return f"{NOT_RESUMED}{error}"
        return ""

    def _run_again(self, click: Click, decision: Decision[Any]) -> str:
        overview = self._session.overview()
        if not (task := overview.tasks.get(click.task)):
            return f"Nothing was done, because the plan no longer has `{click.task}`."
        chosen = _failed_parts(task) if isinstance(decision, Retry) and task.children else [task]
        is_running = bool(overview.activity and not overview.activity.stopping)
        chosen += _made_from(task, overview) if is_running else []  # the run under way will make these again
        options = replace(overview.limits, only=tuple(dict.fromkeys(one.id for one in chosen)))
        if len(options.only) > 1 or any(one.definition.kind.is_template for one in walk(chosen, unlike_children)):
            one_task = Workload(tasks=1, high=float("inf"), stale=1)
            if more := self._unannounced(click, EstimateWork(options, decision), one_task):
                return f"Nothing was done yet. {more} Click again to go ahead."
        self._session.send(decision)
        try:
            if not (is_running and self._session.overview().activity):
                self._session.resume(options.only)
        except PlanError as error:
            return f"{NOT_RESUMED}{error}"
        return ""

    def _unannounced(self, click: Click, estimate: EstimateWork, announced: Workload | None) -> str:
        """Says what would run, if that is more than the person has been told. Without an estimate, the tree has told
        them only of the tasks that it shows as unfinished."""
        work = self._session.send(estimate)
        assert work is not None
        told = self._quoted.get((click.view, click.follows, estimate.options)) or announced
        is_more = work.exceeds(told) if told else work.stale or work.tasks > MOST_CHECKED
        self._quoted = {(click.view, click.number, estimate.options): work} if is_more else {}
        return f"That would run {amount_of(work)}." if is_more else ""


def _failed_parts(parent: Task) -> list[Task]:
    """The failed tasks in and below it. A row stands for its steps, since the later ones have yet to run."""
    below = {task.id: task for task in parent.active_subtree()}
    failed = (task for task in below.values() if task.status.reason in FAILURES)
    return [below.get(task.definition.row or "", task) for task in failed] or [parent]


def _made_from(task: Task, overview: Overview) -> list[Task]:
    """The tasks that have begun and were given this task's result, or one that follows from it."""
    source = next(one for one in (task, *task.ancestors()) if one.id in overview.shape.definitions)
    behind = map(overview.tasks.__getitem__, overview.shape.behind([(source.id, graph.FINISH)], lambda _: False))
    around = {task, *task.ancestors()}
    return [one for one in behind if one not in around and one.status.output]
