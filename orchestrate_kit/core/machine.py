"""The state machine: the tree of tasks, and the only code that changes it.

Theory of operation

Each task is in one state, and `transitions.py` lists every way in which that can change. Changes have two sources. Some
are *reported*: an attempt began or ended, or a person accepted, answered or reset something. Callers report these with
`fire` and `reset`. The others are *derived* from the state of the tree: a task whose dependencies have finished may
start, and a parent whose children have all completed is finished.

`fire` makes one transition and notes which tasks it may have affected: the task itself, its parent, its children and
its dependents. `settle` works through those notes and fires what follows from them, which adds more notes, until none
is left. So a change at any depth travels as far as it must, without recursion. `settle` looks only at the present state
and never at how it came about, so recovery can call it on a tree that a crash left half-way, and calling it twice is
safe.

Two counters keep each rule quick. `Task.unmet` counts the dependencies that do not yet let a task start, and
`Task.pending` holds the children that have not completed.

A task that needs a skipped one is skipped by `settle` too. A loop or a reduce is not finished when its children are: it
is queued again, to decide on its next round.

Most rows of a large fan-out are not in the tree: see `rows.py`.

The machine does no I/O. Everything that changes is noted in `changes`, for the store to commit in one piece.
"""

import uuid
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.children import result_of
from orchestrate_kit.core.graph import Shape
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.rows import FIRST_ROWS, MADE, UNMADE, Rows
from orchestrate_kit.core.spec import PREVIOUS
from orchestrate_kit.core.task import NO_RESULT, Definition, Output, Reason, Result, State, Status, digest
from orchestrate_kit.core.transitions import STORED_AS, TRANSITIONS, BadTransition, Event, Phase, phase_of
from orchestrate_kit.core.tree import Task, task_or_row, with_every_row

_versions = count(uuid.uuid4().int >> 70)
GIVEN = Status(State.COMPLETED, result=Result(digest(None), origin=""), given=True)


class Move(Record, frozen=True):
    task: str
    status: Status
    event: Event | None = None  # None when the status changed and the state did not
    source: Phase | None = None


@dataclass
class Changes:
    tasks: dict[str, None] = field(default_factory=dict)  # ids that were added, edited or removed
    rows: dict[str, None] = field(default_factory=dict)  # ids of the large fan-outs whose rows came or went
    moves: list[Move] = field(default_factory=list)


class Machine:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.large: dict[str, Task] = {}  # the fan-outs that have `rows`
        self.attempted: Container[str] = ()  # the stable ids that have ever had an attempt
        self._stable_ids: set[str] = set()  # of the tasks in the tree
        self.dormant: dict[str, tuple[Definition, Status]] = {}
        self.accepted: set[str] = set()  # the origins of results that a person accepted
        self.dependents: defaultdict[str, dict[str, Task]] = defaultdict(dict)
        self.startable: dict[str, Task] = {}  # tasks that became due for an attempt; the loop empties it
        self.pilots: set[str] = set()  # the tasks whose status `is_pilot`
        self._skipped: set[str] = set()
        self.changes = Changes()
        self.version = next(_versions)  # of the definitions; no two trees, even in two processes, have the same one
        self._shape: Shape | None = None
        self._unsettled: deque[Task] = deque()

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            self._shape = Shape(task.definition for task in self.tasks.values())
        return self._shape

    def in_order(self) -> list[Task]:
        """As the tasks are shown: each parent before its children, and siblings by their `order`."""
        found, stack = [], _last_first(task for task in self.tasks.values() if not task.parent)
        while stack:
            found.append(task := stack.pop())
            stack += _last_first(task.children.values()) if task.children else ()
        return found

    def every_task(self) -> Iterator[Task]:
        """Like `in_order`, with the rows that are not made."""
        return with_every_row(reversed(_last_first(task for task in self.tasks.values() if not task.parent)))

    @property
    def size(self) -> int:
        """How many tasks the plan has."""
        return len(self.tasks) + sum(task.child_count - len(task.children) for task in self.large.values())

    def has_stable_id(self, stable_id: str) -> bool:
        if stable_id in self._stable_ids:
            return True
        return any(task.rows and stable_id in task.rows.stable_id_set for task in self.large.values())

    def changed_lookup(self, output: Output | None) -> str | None:
        """A task whose result the agent that made this output asked for, and which has another result now."""
        for other, digest_then in output.consulted.items() if output else ():
            task = task_or_row(self.tasks, other)
            if task is None or (task.status.result and task.status.result.digest != digest_then):
                return other
        return None

    def add(self, definition: Definition, status: Status | None = None) -> Task:
        """Adds a task below its parent, which must be there already. Its dependencies need not be."""
        if status is None:
            status = GIVEN if definition.spec.done else Status()
            if status.given:
                self.changes.moves.append(Move(definition.id, status))
        parent = self.tasks[definition.parent] if definition.parent else None
        task = self.tasks[definition.id] = Task(definition.id, definition, status, parent)
        if parent:
            parent.children[task.id] = task
            task.inherits = parent if parent.hands_down else parent.inherits
        self.dormant.pop(task.id, None)
        self._spread(task, released=False)
        self._connect(task)
        return task

    def add_rows(self, fan_out: Task, rows: Rows) -> None:
        fan_out.rows, self.large[fan_out.id] = rows, fan_out
        self.changes.rows[fan_out.id] = None
        for place in range(min(FIRST_ROWS, rows.count)):
            self.make_row(fan_out, place, Status())

    def make_row(self, fan_out: Task, place: int, status: Status) -> Task:
        """Neither this nor `put_away` is a change that needs storing."""
        assert fan_out.rows
        if made := fan_out.children.get(fan_out.rows.id_of(place)):
            return made
        fan_out.rows.set_form(place, MADE)
        return self.add(fan_out.rows.definition(place), status)

    def put_away(self, row: Task, record: int = 0) -> None:
        """Packs a finished row whose status is in this record, or unmakes one that has not started."""
        assert row.parent
        assert row.parent.rows
        rows, place = row.parent.rows, row.definition.order
        rows.pack(place, row.status, record) if row.status.closed else rows.set_form(place, UNMADE)
        self._take_out(row)
        self._detach(row)

    def pass_over_rows(self, fan_out: Task, is_so: bool) -> None:
        """For the length of a pilot, lets a large fan-out finish without its unmade rows."""
        assert fan_out.rows
        fan_out.rows.is_passed_over = is_so
        self._unsettled.append(fan_out)

    def _drop_rows(self, fan_out: Task) -> None:
        fan_out.rows, fan_out.earlier_rows = None, fan_out.rows
        self.changes.rows[fan_out.id] = None
        del self.large[fan_out.id]

    def edit(self, task: Task, definition: Definition) -> None:
        """Replaces a definition and leaves the status alone."""
        released = task.releases_dependents
        self._disconnect(task)
        task.definition = definition
        for parent in (one for one in task.subtree() if one.children):
            inherits = parent if parent.hands_down else parent.inherits
            for child in parent.children.values():
                child.inherits = inherits
        self._spread(task, released)
        self._connect(task)

    def remove(self, root: Task, *, dormant: bool = False) -> None:
        """Takes a subtree out of the plan: for good, or to lie dormant with its status."""
        for task in [task for task in root.subtree() if task.rows] if dormant and self.large else ():
            self.reset(task)  # rows that are not tasks cannot lie dormant, and will be found by reuse
        for task in root.subtree():
            if task.status.state is State.RUNNING:
                self.fire(task, Event.CANCELLED)
        for task in root.subtree():
            if dormant:
                self.dormant[task.id] = (task.definition, task.status)
            else:
                self.changes.moves.append(Move(task.id, Status()))
            self._take_out(task)
            for dependent in self.dependents_of(task):
                dependent.unmet += task.releases_dependents
            if task.rows:
                self._drop_rows(task)
        self._detach(root)

    def _take_out(self, task: Task) -> None:
        self._disconnect(task)
        del self.tasks[task.id]
        self.startable.pop(task.id, None)
        self.pilots.discard(task.id)
        self._skipped.discard(task.id)

    def _detach(self, root: Task) -> None:
        if root.parent:
            del root.parent.children[root.id]
            root.parent.pending.pop(root.id, None)
            self._unsettled.append(root.parent)

    def retire(self, dormant: str) -> None:
        """Forgets a dormant task."""
        del self.dormant[dormant]
        self.changes.tasks[dormant] = None
        self.changes.moves.append(Move(dormant, Status()))

    def holds(self, task: Task) -> bool:
        return self.tasks.get(task.id) is task

    def dependents_of(self, task: Task) -> list[Task]:
        return list(self.dependents[task.id].values()) if task.id in self.dependents else []

    def fire(self, task: Task, event: Event, **status: Any) -> None:
        """Makes one transition, and sets the given fields of the status with it."""
        source = phase_of(task.status)
        target = TRANSITIONS.get((source, event))
        if target is None:
            raise BadTransition(f"`{task.id}` is {source}, so it cannot be {event}: {task.status}")
        if target is Phase.FINISH:
            target = Phase.COMPLETED if task.parent else Phase.READY
        if self.pilots:
            status.setdefault("is_pilot", self._comes_from_pilot(task, target))
        released = task.releases_dependents
        task.status = replace(task.status, **(STORED_AS[target] | status))
        self.changes.moves.append(Move(task.id, task.status, event, source))
        self._spread(task, released)

    def _comes_from_pilot(self, task: Task, target: Phase) -> bool:
        sources = [other for one in (task, *task.ancestors()) for other in one.definition.dependencies]
        sources += [task.parent.id] if task.parent and task.parent.status.skipped else ()
        sources += task.children if target in (Phase.READY, Phase.COMPLETED) else ()
        return target is not Phase.QUEUED and not self.pilots.isdisjoint(sources)

    def skip(self, root: Task, why: str, **status: Any) -> None:
        """Finishes a task, and all that is written below it, without running any of it."""
        self.fire(root, Event.RULED_OUT, result=NO_RESULT, detail=why, **status)
        for task in root.subtree():
            if task.status.state is State.QUEUED:
                self.fire(task, Event.RULED_OUT, result=NO_RESULT, detail=f"`{root.id}` was skipped")

    def annotate(self, task: Task, **status: Any) -> None:
        """Sets fields of the status that have no bearing on the state."""
        task.status = replace(task.status, **status)
        self.changes.moves.append(Move(task.id, task.status))

    def reset(self, root: Task) -> None:
        """Sends a task back to QUEUED, with its descendants and everything downstream."""
        self._invalidate([root], forced=root)

    def review(self, parent: Task) -> None:
        """Reopens a finished parent if its children are no longer those that it finished with."""
        status = parent.status
        is_assembled = status.finished and not (status.given or status.skipped or parent.rows)
        if (status.finished and parent.pending) or (is_assembled and status.result != result_of(parent, status.output)):
            self._invalidate(self._reopen(parent))

    def reconsider(self, task: Task) -> None:
        """Lets a task that has run out of rounds decide again, with the rounds that it has had."""
        if task.status.failed and task.is_between_rounds:
            self._reopen(task)

    def settle(self, also: Iterable[Task] = ()) -> None:
        """Applies the rules that follow from the state of the tree, until none applies."""
        self._unsettled.extend(also)
        while self._unsettled:
            task = self._unsettled.popleft()
            if self.holds(task):
                self._settle_one(task)

    def _settle_one(self, task: Task) -> None:
        status = task.status
        children_completed = bool(task.children) and not task.pending and not task.rows_to_start
        if task.runnable:
            if children_completed and not status.attempt:
                self.fire(task, Event.PROMOTED, result=result_of(task, status.output))
            elif self._skipped and (other := self._skipped_input(task.definition)):
                self.skip(task, f"it needs `{other}`, which was skipped")
            elif task.children and task.definition.opens_by_itself:
                self.fire(task, Event.OPENED)
            else:
                self.startable[task.id] = task
        elif status.waiting and children_completed:
            if task.rows:
                task.rows.leaves_out = task.rows.counts[UNMADE] > 0
            result = result_of(task, status.output)
            if task.definition.kind.has_rounds and not result.error:
                self.fire(task, Event.ROUND_ENDED)
            else:
                pilot = {"is_pilot": True} if task.rows and task.rows.leaves_out else {}
                self.fire(task, Event.CHILDREN_COMPLETED, result=result, **pilot)
        elif status.waiting and task.definition.kind.has_rows:
            self._tolerate(task)
        elif status.state is State.READY and (task.parent or (status.result and status.result.origin in self.accepted)):
            self.fire(task, Event.ACCEPTED)

    def _skipped_input(self, definition: Definition) -> str | None:
        """A skipped task that this one cannot do without. Where a template has steps, what those read is left to
        them: it is listed under `/id`."""
        if definition.spec.when or definition.implied:
            return None
        read = (other for name, other in definition.reads.items() if not (definition.spec.tasks and name[0] == "/"))
        return next(filter(self._skipped.__contains__, (*definition.needs.values(), *read)), None)

    def _tolerate(self, fan_out: Task) -> None:
        """Once only failed rows are left, and few enough, they are marked COMPLETED with their error. So is whatever
        inside them could not start. The fan-out then finishes by the ordinary rule."""
        for row in fan_outs.rows_to_tolerate(fan_out):
            for task in row.subtree():
                if task.status.state is State.QUEUED:
                    self.fire(task, Event.GIVEN_UP, reason=Reason.ERROR, detail="skipped after a failure in its row")
                if task.status.failed:
                    result = Result(digest("failed"), origin="", error=task.status.detail)
                    self.fire(task, Event.TOLERATED, reason=task.status.reason, result=result)

    def _invalidate(self, stale: list[Task], forced: Task | None = None) -> None:
        """Resets these tasks, and all that was built on them: dependents, children, and the dependents of each
        ancestor that had finished. Spawned children are removed, since the next attempt decides anew what to spawn.
        A task that the plan marks `done` is left alone, unless it is the one that a person `forced`."""
        seen: set[Task] = set()
        while stale:
            task = stale.pop()
            if self.holds(task) and self._has_lost_its_turn(task):
                stale += (other for gone in task.subtree() for other in self.dependents_of(gone))
                self.remove(task)
            if task in seen or not self.holds(task) or (task.status.given and task is not forced):
                continue
            seen.add(task)
            status = task.status
            if status.state is not State.QUEUED or task.is_between_rounds:  # otherwise nothing was built on it
                stale += self.dependents_of(task)
                for child in [child for child in task.children.values() if child.definition.spawned]:
                    stale += (other for gone in child.subtree() for other in self.dependents_of(gone))
                    self.remove(child)
                stale += task.children.values()
                if task.rows:
                    self._drop_rows(task)
            kept = Status(attempt=status.attempt)
            if status != kept:
                self.fire(task, Event.RESET, **{name: getattr(kept, name) for name in Status.__struct_fields__})
            stale += self._reopen(task.parent)

    def _has_lost_its_turn(self, task: Task) -> bool:
        """Whether it is a round that followed from a result which is gone."""
        if not (task.parent and task.parent.definition.kind.has_rounds and task.definition.order):
            return False
        before = self.tasks.get(task.definition.reads[PREVIOUS])
        return not (before and before.status.finished)

    def _reopen(self, parent: Task | None) -> list[Task]:
        """Puts back to WAIT the ancestors that had done with their children, and returns their dependents."""
        dependents: list[Task] = []
        while parent and (parent.status.finished or parent.is_between_rounds):
            if parent.status.skipped or (parent.status.finished and parent.status.reason):  # it never did its own work
                return [*dependents, parent]
            self.fire(parent, Event.REOPENED, result=None, given=False, detail="")
            if parent.rows:
                parent.rows.leaves_out = False
            dependents += self.dependents_of(parent)
            parent = parent.parent
        return dependents

    def _connect(self, task: Task) -> None:
        self._stable_ids.add(task.definition.stable_id)
        task.unmet = 0
        for other in task.definition.dependencies:
            self.dependents[other][task.id] = task
            task.unmet += not (other in self.tasks and self.tasks[other].releases_dependents)
        self._note(task)

    def _disconnect(self, task: Task) -> None:
        self._stable_ids.discard(task.definition.stable_id)
        for other in task.definition.dependencies:
            del self.dependents[other][task.id]
        self._note(task)

    def _note(self, task: Task) -> None:
        if not task.is_among_many:  # which has no definition of its own
            self.changes.tasks[task.id] = None
        self._shape, self.version = None, next(_versions)

    def _spread(self, task: Task, released: bool) -> None:
        """Updates the counters that depend on a task, and notes every task whose rules may now apply."""
        self._unsettled.append(task)
        status = task.status
        if status.is_pilot or self.pilots:
            (self.pilots.add if status.is_pilot else self.pilots.discard)(task.id)
        if status.state is State.SKIPPED or self._skipped:
            (self._skipped.add if status.skipped else self._skipped.discard)(task.id)
        if step := released - task.releases_dependents:
            for dependent in self.dependents_of(task):
                dependent.unmet += step
                if not dependent.unmet:
                    self._unsettled.append(dependent)
        if task.status.waiting:
            self._unsettled.extend(task.children.values())
        if parent := task.parent:
            if status.closed:
                parent.pending.pop(task.id, None)
            else:
                parent.pending[task.id] = task
            self._unsettled.append(parent)
        if task.definition.template_id:  # its row may just have come to an end
            self._unsettled.extend(fan_out for fan_out, _ in fan_outs.around(task, self.tasks))


def _last_first(tasks: Iterable[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: task.definition.order, reverse=True)
