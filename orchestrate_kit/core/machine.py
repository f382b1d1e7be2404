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

A fan-out's rows are in the tree only while they are active: see `rows.py`.

The machine does no I/O. Everything that changes is noted in `changes`, for the store to commit in one piece.
"""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.children import result_of
from orchestrate_kit.core.graph import Shape
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.row_columns import RowColumns, texts
from orchestrate_kit.core.rows import RowSet, StatusReader
from orchestrate_kit.core.spec import PREVIOUS
from orchestrate_kit.core.task import GIVEN, NO_RESULT, Definition, Output, Reason, Result, State, Status, digest
from orchestrate_kit.core.transitions import STORED_AS, TRANSITIONS, BadTransition, Event, Phase, phase_of
from orchestrate_kit.core.tree import Task, Tasks, in_order, walk

_versions = count(uuid.uuid4().int >> 70)


class Move(Record, frozen=True):
    task: str
    status: Status
    event: Event | None = None  # None when the status changed and the state did not
    source: Phase | None = None


@dataclass
class Changes:
    tasks: dict[str, None] = field(default_factory=dict)  # ids that were added, edited or removed
    rows: dict[str, None] = field(default_factory=dict)  # ids of fan-outs whose rows came, went or were all reset
    moves: list[Move] = field(default_factory=list)
    touched_rows: dict[str, None] = field(default_factory=dict)  # ids of the rows in which a status changed


class Machine:
    def __init__(self, read_statuses: StatusReader = lambda records, stable_ids: {}) -> None:
        self.tasks, self.read_statuses = Tasks(), read_statuses
        self.size = 0  # how many tasks the plan has
        self._by_stable_id: dict[str, Task] = {}  # the active tasks
        self._row_places: dict[str, tuple[RowSet, int]] | None = None  # by stable id; it is made when first needed
        self.dormant: dict[str, tuple[Definition, Status]] = {}
        self.dormant_rows: dict[str, RowColumns] = {}  # by fan-out
        self.accepted: set[str] = set()  # the origins of results that a person accepted
        self.dependents: defaultdict[str, dict[str, Task]] = defaultdict(dict)
        self.startable: dict[str, Task] = {}  # due for an attempt, or with rows that are; the scheduler empties it
        self.passed_over: dict[str, None] = {}  # see `pass_over`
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
        """The active tasks, as they are shown: each parent before its children, and siblings by their `order`."""
        return list(walk(self.tasks.roots(), lambda parent: in_order(parent.active_children.values())))

    def every_task(self) -> Iterator[Task]:
        return walk(self.tasks.roots())

    def unfinished_definitions(self) -> Iterator[Definition]:
        """A fan-out's template stands for the rows that it has yet to start."""
        for task in self.tasks.values():
            if not task.status.finished:
                yield from (task.definition, *(task.rows.template if task.rows and task.rows_to_start else ()))

    def has_stable_id(self, stable_id: str) -> bool:
        return stable_id in self._by_stable_id or stable_id in self._places_of_rows()

    def with_stable_id(self, stable_id: str) -> Task | None:
        if (task := self._by_stable_id.get(stable_id)) or stable_id not in self._places_of_rows():
            return task
        rows, place = self._places_of_rows()[stable_id]
        return next(task for task in rows.at(place).active_subtree() if task.definition.stable_id == stable_id)

    def _places_of_rows(self) -> dict[str, tuple[RowSet, int]]:
        if self._row_places is None:
            self._row_places = {}
            for rows in self.tasks.row_sets():
                self._index_rows(rows)
        return self._row_places

    def _index_rows(self, rows: RowSet) -> None:
        if self._row_places is not None:
            for slot, stable_id in enumerate(texts(rows.columns.tasks["stable_id"].ravel())):
                self._row_places[stable_id] = (rows, slot // len(rows.template))

    def changed_lookup(self, output: Output | None) -> str | None:
        """A task whose result the agent that made this output asked for, and which has another result now."""
        for other, digest_then in output.consulted.items() if output else ():
            task = self.tasks.get(other)
            if task is None or (task.status.result and task.status.result.digest != digest_then):
                return other
        return None

    def add(self, definition: Definition, status: Status | None = None) -> Task:
        """Adds a task below its parent, which must be there already. Its dependencies need not be."""
        is_new, status = status is None, status or (GIVEN if definition.spec.done else Status())
        parent = self.activate(self.tasks[definition.parent]) if definition.parent else None
        task = Task(definition.id, definition, status, parent)
        if parent:
            parent.active_children[task.id], task.inherits = task, parent.source_of_inheritance
            task.is_in_template = parent.rows is not None or (parent.is_in_template and not definition.spawned)
        if status.given if is_new else task.is_in_template:  # a row has to know which record holds its status
            self.changes.moves.append(Move(task.id, status))
        self.size += not task.is_in_template
        self.dormant.pop(task.id, None)
        self._put_in(task)
        if (columns := self.dormant_rows.pop(task.id, None)) and is_new:
            self.changes.rows[task.id] = None
        elif columns:
            self.attach_rows(task, columns)
        return task

    def _put_in(self, task: Task) -> None:
        self.tasks[task.id] = task
        self._spread(task, released=False)
        self._connect(task)

    def edit(self, task: Task, definition: Definition) -> None:
        """Replaces a definition and leaves the status alone."""
        released = task.releases_dependents
        self._disconnect(task)
        task.definition = definition
        for parent in task.active_subtree():
            for child in parent.active_children.values():
                child.inherits = parent.source_of_inheritance
        self._spread(task, released)
        self._connect(task)

    def remove(self, root: Task, *, dormant: bool = False) -> None:
        """Takes a subtree out of the plan: for good, or to lie dormant with its status."""
        for task in root.active_subtree():
            if task.status.state is State.RUNNING:
                self.fire(task, Event.CANCELLED)
        for task in root.active_subtree():
            if dormant:
                self.dormant[task.id] = (task.definition, task.status)
            else:
                self.changes.moves.append(Move(task.id, Status()))
            self.size -= not task.is_in_template
            self._take_out(task)
            for dependent in self.dependents_of(task):
                dependent.unmet += task.releases_dependents
            if task.rows and dormant:
                self.dormant_rows[task.id] = self._detach_rows(task)
            elif task.rows:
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
            del root.parent.active_children[root.id]
            root.parent.pending.pop(root.id, None)
            self._unsettled.append(root.parent)

    def retire(self, dormant: str) -> None:
        """Forgets a dormant task."""
        del self.dormant[dormant]
        if self.dormant_rows.pop(dormant, None):
            self.changes.rows[dormant] = None
        self.changes.tasks[dormant] = None
        self.changes.moves.append(Move(dormant, Status()))

    def holds(self, task: Task) -> bool:
        """Whether this very task is in the tree, and active."""
        return dict.get(self.tasks, task.id) is task

    def dependents_of(self, task: Task) -> list[Task]:
        return list(self.dependents[task.id].values()) if task.id in self.dependents else []

    def fire(self, task: Task, event: Event, **status: Any) -> None:
        """Makes one transition, and sets the given fields of the status with it."""
        source = phase_of(self._touch(task).status)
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
        sources += task.active_children if target in (Phase.READY, Phase.COMPLETED) else ()
        return target is not Phase.QUEUED and not self.pilots.isdisjoint(sources)

    def skip(self, root: Task, why: str, **status: Any) -> None:
        """Finishes a task, and all that is written below it, without running any of it."""
        self.fire(root, Event.RULED_OUT, result=NO_RESULT, detail=why, **status)
        for task in root.active_subtree():
            if task.status.state is State.QUEUED:
                self.fire(task, Event.RULED_OUT, result=NO_RESULT, detail=f"`{root.id}` was skipped")

    def annotate(self, task: Task, **status: Any) -> None:
        """Sets fields of the status that have no bearing on the state."""
        task.status = replace(self._touch(task).status, **status)
        self.changes.moves.append(Move(task.id, task.status))
        if task.is_in_template and task.parent and task.parent.rows is None:  # the row's own record holds its form
            self.annotate(task.parent)

    def reset(self, root: Task) -> None:
        """Sends a task back to QUEUED, with its descendants and everything downstream."""
        self._invalidate([self.activate(root)], forced=root)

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
                task.rows.set_leaves_out(True)
            result = result_of(task, status.output)
            if task.definition.kind.has_rounds and not result.error:
                self.fire(task, Event.ROUND_ENDED)
            else:
                pilot = {"is_pilot": True} if task.rows and task.rows.columns.leaves_out else {}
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
            for task in row.active_subtree():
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
                stale += (other for gone in task.active_subtree() for other in self.dependents_of(gone))
                self.remove(task)
            if task in seen or not self.holds(task) or (task.status.given and task is not forced):
                continue
            seen.add(task)
            status = task.status
            if status.state is not State.QUEUED or task.is_between_rounds:  # otherwise nothing was built on it
                stale += self.dependents_of(task)
                for child in [child for child in task.active_children.values() if child.definition.spawned]:
                    stale += (other for gone in child.active_subtree() for other in self.dependents_of(gone))
                    self.remove(child)
                stale += task.active_children.values()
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
                parent.rows.set_leaves_out(False)
            dependents += self.dependents_of(parent)
            parent = parent.parent
        return dependents

    def _connect(self, task: Task) -> None:
        self._by_stable_id[task.definition.stable_id] = task
        task.unmet = 0
        for other in task.definition.dependencies:
            self.dependents[other][task.id] = task
            task.unmet += not ((found := dict.get(self.tasks, other)) and found.releases_dependents)
        self._note(task)

    def _disconnect(self, task: Task) -> None:
        self._by_stable_id.pop(task.definition.stable_id, None)
        for other in task.definition.dependencies:
            del self.dependents[other][task.id]
        self._note(task)

    def _note(self, task: Task) -> None:
        if not task.is_in_template:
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
            self._unsettled.extend(task.active_children.values())
        if parent := task.parent:
            if status.closed:
                parent.pending.pop(task.id, None)
            else:
                parent.pending[task.id] = task
            self._unsettled.append(parent)
        if task.definition.template_id:  # its row may just have come to an end
            self._unsettled.extend(fan_out for fan_out, _ in fan_outs.around(task, self.tasks))

    # Rows

    def attach_rows(self, fan_out: Task, columns: RowColumns) -> None:
        """Gives a fan-out rows that the store has already."""
        fan_out.rows = RowSet(fan_out, columns, self.read_statuses)
        self.size += columns.tasks.size
        self._index_rows(fan_out.rows)

    def add_rows(self, fan_out: Task, columns: RowColumns) -> None:
        self.attach_rows(fan_out, columns)
        self.changes.rows[fan_out.id], fan_out.earlier_rows = None, None

    def _detach_rows(self, fan_out: Task) -> RowColumns:
        assert fan_out.rows
        columns, fan_out.rows, self._row_places = fan_out.rows.columns, None, None
        self.size -= columns.tasks.size
        return columns

    def _drop_rows(self, fan_out: Task) -> None:
        self.changes.rows[fan_out.id], fan_out.earlier_rows = None, self._detach_rows(fan_out)

    def activate(self, task: Task) -> Task:
        """Brings the row that a task belongs to into the tree, if it is at rest. That needs no storing."""
        if task.is_at_rest and self.tasks.get(task.id) is task:
            row = next(one for one in (task, *task.ancestors()) if one.id == task.definition.row)
            assert row.parent
            assert row.parent.rows
            row.parent.rows.mark_active(row)
            row.parent.active_children[row.id] = row
            for one in row.active_subtree():
                one.is_at_rest = False
                self._put_in(one)
        return task

    def _touch(self, task: Task) -> Task:
        if task.is_in_template:
            self.changes.touched_rows[self.activate(task).definition.row or ""] = None
        return task

    def pass_over(self, row: Task) -> bool:
        """Puts to rest, at the next commit, a row that the run is not going to work on. Says whether it can rest."""
        if can_rest := bool(row.parent and row.parent.rows and row.parent.rows.form_for([*row.active_subtree()])):
            self.passed_over[row.id] = None
        return can_rest

    def rows_to_rest(self, changes: Changes) -> dict[Task, int]:
        """The rows that can rest once these changes are stored, with their forms.

        An unfinished row stays active if the scheduler has taken up its tasks, and has not passed over it.
        """
        found: dict[Task, int] = {}
        for row in filter(None, (dict.get(self.tasks, one) for one in changes.touched_rows | self.passed_over)):
            tasks = list(row.active_subtree())
            is_idle = row.status.closed or row.id in self.passed_over or any(one.id in self.startable for one in tasks)
            if is_idle and row.parent and row.parent.rows and (form := row.parent.rows.form_for(tasks)):
                found[row] = form
        self.passed_over.clear()
        return found

    def put_to_rest(self, row: Task, form: int, spent: float) -> None:
        """`spent` is all that its tasks have ever spent."""
        tasks, fan_out = list(row.active_subtree()), row.parent
        assert fan_out
        assert fan_out.rows
        if any(task.id in self.startable for task in tasks):
            self.startable[fan_out.id] = fan_out
        fan_out.rows.put_to_rest(tasks, form, spent)
        for task in tasks:
            self._take_out(task)
        del fan_out.active_children[row.id]
        if fan_out.pending.pop(row.id, None):
            self._unsettled.append(fan_out)

    @property
    def has_more_to_do(self) -> bool:
        """Whether the scheduler has yet to see what a commit did, by putting unfinished rows to rest."""
        return bool(self._unsettled or self.startable)

    def reset_rows(self, rows: RowSet, places: Sequence[int]) -> None:
        """Resets a group of rows that are alike, in one step. Rows that a pilot left out only come back."""
        if not rows.at(places[0]).is_at_rest:
            return self.reset(rows.at(places[0]))
        if not rows.at(places[0]).status.is_left_out:
            rows.columns.clear(places)
            rows.note_change()
            self.changes.rows[rows.fan_out.id] = None  # that voids the stored statuses, so active rows repeat theirs
            self.changes.moves += (
                Move(one.id, one.status) for one in rows.fan_out.active_subtree() if one.is_in_template
            )
        self._invalidate(self._reopen(rows.fan_out))
        self.startable[rows.fan_out.id] = rows.fan_out
        return None

    def repeat_row(self, row: Task, places: Sequence[int]) -> None:
        """For a dry run: lets some rows that have not begun end just as this one has."""
        if row.is_at_rest and row.parent and (rows := row.parent.rows):
            rows.columns.take(places, rows.columns, row.definition.order)
            rows.note_change()
            self._unsettled.append(row.parent)

    def finish_without_rows(self, rows: RowSet) -> None:
        """For the length of a pilot, lets a fan-out finish without the unfinished rows that are at rest."""
        rows.is_passed_over = True
        self._unsettled.append(rows.fan_out)
