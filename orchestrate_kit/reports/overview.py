"""Works out, from a snapshot of a plan, each task's display status and the reason for it."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from functools import cached_property

from orchestrate_kit.core import graph
from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.rows import MADE, UNMADE, Rows
from orchestrate_kit.core.task import Reason, State
from orchestrate_kit.core.tree import Task, with_every_row
from orchestrate_kit.core.wording import counted, listing, shorten
from orchestrate_kit.engine.snapshots import Snapshot, TaskState, tree_from
from orchestrate_kit.store.records import NO_TALLY, Tally


class DisplayStatus(StrEnum):
    """A task's state together with what is computed from the tasks around it, most urgent first."""

    QUESTION = "question"
    FAILED = "failed"
    DEADLOCKED = "deadlocked"
    HELD = "held"
    RUNNING = "running"
    STRANDED = "stranded"
    STALE = "stale"
    PILOT = "pilot"
    WAITING = "waiting"
    READY = "ready"
    TOLERATED = "tolerated"
    QUEUED = "queued"
    SKIPPED = "skipped"
    COMPLETED = "completed"


class Overview:
    """A snapshot, with what can be worked out from it. It may be read from any thread, and nothing in it changes."""

    def __init__(self, name: str, snapshot: Snapshot, shape: graph.Shape) -> None:
        self._snapshot = snapshot
        self.name, self.tasks, self.shape = name, tree_from(snapshot.tasks), shape
        self.tallies, self.budget, self.ledger = snapshot.tallies, snapshot.budget, snapshot.ledger
        self.activity, self.ended = snapshot.activity, snapshot.ended
        self.limits, self.failure = snapshot.limits, snapshot.failure
        self.stale: dict[str, str] = {}  # the finished tasks that are known to be out of date, with the reason

    def with_stale(self, reasons: Mapping[str, str]) -> "Overview":
        """The same snapshot, in which these tasks and all that is made from them are out of date."""
        marked = Overview(self.name, self._snapshot, self.shape)
        behind = self.shape.behind(((task, graph.FINISH) for task in reasons), lambda _: False)
        for task, source in behind.items():
            if self.tasks[task].status.finished or task == source:
                marked.stale[task] = reasons.get(task) or f"it is made from `{source}`, which is stale"
        return marked

    def with_rows(self, states: Iterable[TaskState], tallies: Mapping[str, Tally]) -> "Overview":
        """The same, with these rows of large fan-outs among its `tasks`, although not among their parents' children."""
        other, rows = copy.copy(self), tree_from(states)
        for row in rows.values():
            row.parent = self.tasks[row.definition.parent or ""]
        other.tasks, other.tallies = self.tasks | rows, {**self.tallies, **tallies}
        other.statuses = self.statuses | {row.id: self._status_of(row) for row in rows.values()}
        return other

    def every_task(self) -> Iterator[Task]:
        """Unlike `tasks`, this has the rows that are not made."""
        return with_every_row(task for task in self.tasks.values() if not task.parent)

    @cached_property
    def large(self) -> dict[Task, Rows]:
        return {task: task.rows for task in self.tasks.values() if task.rows}

    def status_of_form(self, fan_out: Task, form: int) -> DisplayStatus:
        """That of the rows which have this form, and are not made."""
        if form == UNMADE:
            return DisplayStatus.QUEUED
        if fan_out.id in self.stale:
            return DisplayStatus.STALE
        return DisplayStatus(self.large[fan_out].forms[form].state.lower())

    def counts_of_rows(self, fan_out: Task) -> Counter[DisplayStatus]:
        """For the rows that are not made."""
        counts: Counter[DisplayStatus] = Counter()
        for form, count in fan_out.rows.counts.items() if fan_out.rows else ():
            if form != MADE:
                counts[self.status_of_form(fan_out, form)] += count
        return counts

    def own_cost(self, task: Task) -> float:
        """What it has cost, with its rows that are not made but without its children."""
        if not (rows := task.rows) or not self.ledger.spent.usd:
            return self.tally(task).cost
        return max(0.0, sum(rows.spent) - sum(rows.spent[row.definition.order] for row in task.children.values()))

    @property
    def outcome(self) -> Outcome | None:
        """How the plan stands now, which after a decision or an edit is not how its last run ended. It is None if
        there is work that could start, and nothing is known to have stopped it."""
        if self.activity:
            return Outcome.RUNNING
        if not self.unfinished:
            return Outcome.PAUSED if self.is_pilot else Outcome.FINISHED
        if self.ended and not self.ended.is_outdated and self.ended.outcome is not Outcome.FINISHED:
            return self.ended.outcome
        if self.can_go_on:
            return None
        is_blocked = any(task.status.failed for task in self.unfinished)
        return Outcome.DEADLOCK if self.cycles else Outcome.BLOCKED if is_blocked else Outcome.WAITING

    @cached_property
    def can_go_on(self) -> bool:
        return bool(self.stale or self.is_pilot) or any(task.runnable or task.rows_to_start for task in self.unfinished)

    @property
    def why_stopped(self) -> str:
        """Why the latest run stopped, if that still holds."""
        return self.failure or (self.ended.why if self.ended and not self.ended.is_outdated else "")

    @property
    def warnings(self) -> list[str]:
        return self.ended.warnings if self.ended else []

    def tally(self, task: Task) -> Tally:
        return self.tallies.get(task.definition.stable_id, NO_TALLY)

    @property
    def seconds(self) -> float:
        return self.ledger.seconds + (self.activity.elapsed if self.activity else 0.0)

    @cached_property
    def unfinished(self) -> list[Task]:
        return [task for task in self.tasks.values() if not task.status.finished]

    @property
    def is_pilot(self) -> bool:
        return bool(self._left_out) or any(rows.leaves_out for rows in self.large.values())

    @cached_property
    def _left_out(self) -> set[Task]:
        """The rows that a pilot did not run, and the tasks in them."""
        return {task for row in self.tasks.values() if row.status.is_left_out for task in row.subtree()}

    @cached_property
    def scripted(self) -> int:
        """How many results come from scripted replies."""
        packed = (
            rows.counts[at] * form.is_scripted for rows in self.large.values() for at, form in enumerate(rows.forms)
        )
        return sum(packed) + sum(bool((one := task.status.output) and one.is_scripted) for task in self.tasks.values())

    @cached_property
    def held(self) -> Mapping[str, str]:
        """Task id -> why the run could not start it, for tasks that are otherwise ready to run."""
        run = self.activity or self.ended
        held = run.held.items() if run else ()
        return {task: why for task, why in held if task in self.tasks and self.tasks[task].runnable}

    @cached_property
    def schedule(self) -> graph.Schedule:
        return self.shape.schedule_for(self.tasks.values())

    @cached_property
    def cycles(self) -> list[graph.Cycle]:
        return graph.deadlocks(self.shape, self.tasks) if self.unfinished else []

    @cached_property
    def gates(self) -> list[Task]:
        """The finished tasks that others cannot pass until a person accepts them."""
        return [task for task in self.tasks.values() if task.status.state is State.READY and task.spec.gate]

    @cached_property
    def obstacles(self) -> dict[str, str]:
        """Maps each task that is held up to the root cause: a task that failed, asks, is a gate, is held or is in a
        cycle.
        """
        tasks, shape = self.tasks, self.shape
        asking = [task.id for task in self.unfinished if task.status.reason is Reason.QUESTION]
        found: dict[str, str] = {}
        for nodes in (  # later ones win: a task behind a failure, gate or question is never called deadlocked
            [(task, graph.FINISH) for cycle in self.cycles for task in cycle.component],
            [(task, graph.START) for task in self.held],
            [(task.id, graph.FINISH) for task in self.gates],
            [(task, graph.START) for task in asking],
        ):
            found |= shape.behind(nodes, lambda task: tasks[task].status.finished)
        return found | graph.stranded(shape, tasks, [task for task in self.unfinished if task.status.failed])

    def cycle_of(self, task: str) -> graph.Cycle | None:
        return next((cycle for cycle in self.cycles if task in cycle.component), None)

    @cached_property
    def statuses(self) -> dict[str, DisplayStatus]:
        return {task.id: self._status_of(task) for task in self.tasks.values()}

    def _status_of(self, task: Task) -> DisplayStatus:
        status = task.status
        if task.id in self.stale and status.finished:
            return DisplayStatus.STALE
        if status.skipped:
            return DisplayStatus.QUEUED if task in self._left_out or task.status.is_left_out else DisplayStatus.SKIPPED
        if status.is_pilot and status.finished and not (task.spec.gate and status.state is State.READY):
            return DisplayStatus.PILOT
        if status.state is State.COMPLETED:
            return DisplayStatus(status.shown_state.lower())
        if status.state is State.READY:
            return DisplayStatus.READY
        if status.state is State.RUNNING:
            return DisplayStatus.RUNNING
        if status.state is State.BLOCKED and not status.waiting:
            return DisplayStatus.FAILED if status.failed else DisplayStatus.QUESTION
        if task.id in self.held:
            return DisplayStatus.HELD
        if (obstacle := self.obstacles.get(task.id)) == task.id:
            return DisplayStatus.DEADLOCKED
        if obstacle and (
            self.tasks[obstacle].status.failed or (self.obstacles.get(obstacle) == obstacle and self.cycle_of(obstacle))
        ):
            return DisplayStatus.STRANDED
        return DisplayStatus.WAITING if status.waiting else DisplayStatus.QUEUED

    @cached_property
    def counts(self) -> Counter[DisplayStatus]:
        """How many tasks have each display status. Only units count (see `is_unit`), not a parent as well as its
        children.
        """
        made = Counter(self.statuses[task.id] for task in self.tasks.values() if is_unit(task))
        return sum(map(self.counts_of_rows, self.large), made)

    def cause(self, task: Task) -> str:
        """One line that says why a task has its display status. It may be empty."""
        status, shown = task.status, self.statuses[task.id]
        headline = status.detail.strip().partition("\n")[0]
        if shown in (DisplayStatus.FAILED, DisplayStatus.TOLERATED):
            return f"{status.reason}: {headline}" if status.reason else "a subtask failed"
        if shown is DisplayStatus.QUESTION:
            return f"asks: {shorten(status.detail, 400)}"
        if shown is DisplayStatus.STALE:
            return self.stale[task.id]
        if shown is DisplayStatus.HELD:
            return self.held[task.id]
        if shown is DisplayStatus.DEADLOCKED:
            return "in a dependency cycle"
        if status.is_pilot and status.finished and not status.skipped:
            return "made from a sample of the rows" + ", and awaiting your accept" * (shown is DisplayStatus.READY)
        if status.finished:
            return "awaiting your accept" if shown is DisplayStatus.READY and task.spec.gate else status.detail
        if self.activity and (live := self.activity.live.get(task.id)) and live.waits_for:
            return f"waits for {live.waits_for}"
        if shown is DisplayStatus.RUNNING or task.runnable:
            return f"retry after: {status.feedback[-1].partition(chr(10))[0]}" if status.feedback else ""
        if obstacle := self.obstacles.get(task.id):
            return f"waits on `{obstacle}`, {_OBSTACLES.get(self.statuses[obstacle], 'which is in a cycle')}"
        return self._waits_for(task)

    def _waits_for(self, task: Task) -> str:
        if task.status.waiting:
            return f"waits for {task.children_left:,} of {counted(task.child_count, task.definition.kind.child_noun)}"
        others = task.definition.dependencies
        if gone := [other for other in others if other not in self.tasks]:
            return f"needs {listing(gone, 3)}, which the plan no longer has"
        unmet = [other for other in others if not self.tasks[other].releases_dependents]
        return f"waits for {listing(unmet, 3)}" if unmet else "waits for its parent to start"


_OBSTACLES = {
    DisplayStatus.FAILED: "which failed",
    DisplayStatus.QUESTION: "which has a question for you",
    DisplayStatus.READY: "which awaits your accept",
    DisplayStatus.HELD: "which cannot start",
    DisplayStatus.STALE: "which is stale",
}


def is_unit(task: Task) -> bool:
    """Whether a task counts as one piece of work: it has no children, or its own work is still to be done."""
    status = task.status
    has_work_left = not task.definition.kind.holds_tasks and not (status.waiting or status.finished)
    return not task.children or has_work_left or status.failed
