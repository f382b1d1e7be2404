"""Works out, from a snapshot of a plan, each task's display status and the reason for it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from functools import cached_property

from orchestrate_kit.core import graph
from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.rows import Alike, RowSet
from orchestrate_kit.core.task import Reason, State, Status
from orchestrate_kit.core.tree import Task, walk
from orchestrate_kit.core.wording import counted, listing, shorten
from orchestrate_kit.engine.snapshots import Snapshot, tree_from
from orchestrate_kit.store.records import NO_TALLY, Tally

TALLIES_AHEAD, TALLIES_AT_ONCE = 1024, 50_000  # rows
RowReader = Callable[[list[int], list[str]], tuple[Mapping[int, Status], Mapping[str, Tally]]]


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

    def __init__(self, name: str, snapshot: Snapshot, shape: graph.Shape, read_rows: RowReader) -> None:
        """`read_rows` is asked for what the snapshot does not have of its fan-outs' rows."""
        self._snapshot, self._read_rows = snapshot, read_rows
        self.name, self.tasks, self.shape = name, tree_from(snapshot.tasks, self._read_statuses), shape
        self._tallies, self.budget, self.ledger = dict(snapshot.tallies), snapshot.budget, snapshot.ledger
        self.activity, self.ended = snapshot.activity, snapshot.ended
        self.limits, self.failure = snapshot.limits, snapshot.failure
        self.stale: dict[str, str] = {}  # the tasks that are known to be out of date, with the reason
        self._stale_in_rows: dict[Task, dict[int, tuple[str, ...]]] = {}  # by fan-out and place: paths in that row
        self._statuses: dict[str, DisplayStatus] = {}
        self._groups: dict[Task, list[Alike]] = {}

    def _read_statuses(self, records: list[int], stable_ids: list[str]) -> Mapping[int, Status]:
        if stable_ids[0] in self._snapshot.tallies:  # it has the row that is wanted, if not those that follow
            return self._snapshot.row_statuses
        statuses, tallies = self._read_rows(records, stable_ids)
        self._tallies |= tallies
        return statuses

    def with_stale(self, reasons: Mapping[str, str]) -> "Overview":
        """The same snapshot, in which these tasks and all that is made from them are out of date."""
        marked = Overview(self.name, self._snapshot, self.shape, self._read_rows)
        sources = {task: task for task in reasons if task in self.shape.definitions}  # by node of the graph
        for task in reasons.keys() - sources.keys():
            if fan_out := marked._note_stale_row(task):
                sources.setdefault(fan_out.id, task)
        marked.stale = {task: why for task, why in reasons.items() if task not in self.shape.definitions}
        for task, node in self.shape.behind(((task, graph.FINISH) for task in sources), lambda _: False).items():
            if marked.tasks[task].status.finished or task in reasons:
                marked.stale[task] = reasons.get(task) or _made_from(sources[node])
        return marked

    def _note_stale_row(self, task: str) -> Task | None:
        above, row = task, task
        while above and above not in self.shape.definitions:
            above, row = above.rpartition("/")[0], above
        fan_out = self.tasks.get(above)
        if not (fan_out and fan_out.rows) or (place := fan_out.rows.place_of(row)) is None:
            return None
        paths = self._stale_in_rows.setdefault(fan_out, {})
        paths[place] = (*paths.get(place, ()), task.removeprefix(row))
        return fan_out

    def why_stale(self, task: Task) -> str | None:
        if task.id in self.stale or not (self.stale and task.definition.row) or task.id in self.shape.definitions:
            return self.stale.get(task.id)
        sources = (*(self.tasks[other] for other in task.definition.dependencies), *task.children.values())
        return next((_made_from(other.id) for other in sources if self.why_stale(other)), None)

    def every_task(self) -> Iterator[Task]:
        """Unlike `tasks`, this has every row."""
        return walk(self.tasks.roots())

    def moved_since(self, before: "Overview") -> Iterator[tuple[Task, Task | None]]:
        """Each task whose status may differ from that in an earlier overview, with the task as it was there."""
        for task in self.tasks.values():
            yield task, (old := before.tasks.get(task.id))
            for row in task.rows.changed_since(old.rows if old else None) if task.rows else ():
                yield from ((one, before.tasks.get(one.id)) for one in row.subtree())

    def groups(self, parent: Task) -> list[Alike]:
        """Its children, in groups of those that have the same display statuses all the way down."""
        if parent not in self._groups:
            singly = (Alike(child, [child.definition.order]) for child in parent.ordered_children())
            self._groups[parent] = parent.rows.groups(self._stale_in_rows.get(parent)) if parent.rows else [*singly]
        return self._groups[parent]

    @cached_property
    def census(self) -> list[tuple[Task, int]]:
        """Tasks that stand for all of the plan's, each with how many it stands for."""
        found = [(task, 1) for task in self.tasks.roots()]
        for task, times in found:  # grows while we read it
            found += ((child, times * len(places)) for child, places in self.groups(task)) if task.children else ()
        return found

    def cost(self, root: Task) -> float:
        """All that it has spent, with what is below it."""
        cost = 0.0
        for task in root.active_subtree():
            cost += self.tally(task).cost + (task.rows.spent() if task.rows else 0.0)
        return cost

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
        if (stable_id := task.definition.stable_id) not in self._tallies and task.is_at_rest:
            row = self.tasks[task.definition.row or ""]
            if row.parent and row.parent.rows:  # the rows that follow are likely to be wanted too
                self._tallies |= self._read_rows([], row.parent.rows.stable_ids(row.definition.order, TALLIES_AHEAD))[1]
        return self._tallies.get(stable_id, NO_TALLY)

    def tallies_of(self, rows: RowSet) -> Iterator[list[Tally]]:
        """For each row in turn, those of the tasks of its template. They are not kept, since there may be millions."""
        steps = len(rows.template)
        for first in range(0, len(rows), TALLIES_AT_ONCE):
            stable_ids = rows.stable_ids(first, TALLIES_AT_ONCE)
            is_known = all(map(self._tallies.__contains__, stable_ids))
            found = self._tallies if is_known else self._read_rows([], stable_ids)[1]
            yield from ([found[one] for one in stable_ids[at : at + steps]] for at in range(0, len(stable_ids), steps))

    @cached_property
    def has_run(self) -> bool:
        return any(tally != NO_TALLY for tally in self._snapshot.tallies.values()) or bool(self.ledger.seconds)

    @property
    def seconds(self) -> float:
        return self.ledger.seconds + (self.activity.elapsed if self.activity else 0.0)

    @cached_property
    def unfinished(self) -> list[Task]:
        return [task for task in self.tasks.values() if not task.status.finished]

    @property
    def is_pilot(self) -> bool:
        return any(task.status.is_left_out for task, _ in self.census)

    @cached_property
    def scripted(self) -> int:
        """How many results come from scripted replies."""
        return sum(times for task, times in self.census if task.status.output and task.status.output.is_scripted)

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

    def status(self, task: Task) -> DisplayStatus:
        return self._statuses.get(task.id) or self._statuses.setdefault(task.id, self._status_of(task))

    def _status_of(self, task: Task) -> DisplayStatus:
        status = task.status
        if status.finished and self.why_stale(task):
            return DisplayStatus.STALE
        if status.skipped:
            is_left_out = any(one.status.is_left_out for one in (task, *task.ancestors()))
            return DisplayStatus.QUEUED if is_left_out else DisplayStatus.SKIPPED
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
        counts: Counter[DisplayStatus] = Counter()
        for task, times in self.census:
            counts[self.status(task)] += times * is_unit(task)
        return +counts

    def cause(self, task: Task) -> str:
        """One line that says why a task has its display status. It may be empty."""
        status, shown = task.status, self.status(task)
        headline = status.detail.strip().partition("\n")[0]
        if shown in (DisplayStatus.FAILED, DisplayStatus.TOLERATED):
            return f"{status.reason}: {headline}" if status.reason else "a subtask failed"
        if shown is DisplayStatus.QUESTION:
            return f"asks: {shorten(status.detail, 400)}"
        if shown is DisplayStatus.STALE:
            return self.why_stale(task) or ""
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
            return f"waits on `{obstacle}`, {_OBSTACLES.get(self.status(self.tasks[obstacle]), 'which is in a cycle')}"
        return self._waits_for(task)

    def _waits_for(self, task: Task) -> str:
        if task.status.waiting:
            return f"waits for {task.children_left:,} of {counted(len(task.children), task.definition.kind.child_noun)}"
        others = task.definition.dependencies
        if gone := [other for other in others if other not in self.tasks]:
            return f"needs {listing(gone, 3)}, which the plan no longer has"
        unmet = [other for other in others if not self.tasks[other].releases_dependents]
        return f"waits for {listing(unmet, 3)}" if unmet else "waits for its parent to start"


def _made_from(source: str) -> str:
    return f"it is made from `{source}`, which is stale"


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
