"""A node of the tree of tasks, and the ways to walk and search that tree."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.rows import Rows
from orchestrate_kit.core.spec import CHECKER, COMBINE, Spec
from orchestrate_kit.core.task import CLOSED, FINISHED, Definition, Reason, State, Status, digest
from orchestrate_kit.core.wording import listing, suggest


class Task(Struct, eq=False):
    """A node of the live tree. Only the state machine changes it."""

    id: str
    definition: Definition
    status: Status
    parent: "Task | None" = None
    children: "dict[str, Task]" = {}
    pending: "dict[str, Task]" = {}  # children that are not closed
    unmet: int = 0  # dependencies that do not yet let it start
    inherits: "Task | None" = None  # the nearest ancestor that hands anything down
    rows: Rows | None = None  # of a large fan-out, whose `children` are only the rows that are made
    earlier_rows: Rows | None = None  # those that it had when it was reset, some of which may still be good

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    @property
    def spec(self) -> Spec:
        return self.definition.spec

    @property
    def runnable(self) -> bool:
        is_due = not self.unmet and self.status.state is State.QUEUED
        return is_due and (self.parent is None or self.parent.status.waiting)

    @property
    def child_count(self) -> int:
        return self.rows.count if self.rows else len(self.children)

    @property
    def rows_to_start(self) -> int:
        """How many of its rows can start, and are not tasks yet."""
        return self.rows.to_start if self.rows else 0

    @property
    def children_left(self) -> int:
        return len(self.pending) + self.rows_to_start

    @property
    def is_among_many(self) -> bool:
        """Whether it is a row of a large fan-out."""
        return self.parent is not None and self.parent.rows is not None

    def row(self, place: int, status: Status | None = None) -> "Task":
        """A row of a large fan-out. One that is not made is given as a task outside the tree, which is only for
        reading, and has only an outline of its status unless that is given."""
        assert self.rows
        if made := self.children.get(self.rows.id_of(place)):
            return made
        definition = self.rows.definition(place)
        return Task(definition.id, definition, status or self.rows.outline(place), self, inherits=self)

    @property
    def releases_dependents(self) -> bool:
        state = self.status.state
        return state in FINISHED and (not self.definition.spec.gate or state in CLOSED)

    @property
    def has_result(self) -> bool:
        return self.status.result is not None and not self.status.result.error

    @property
    def has_partial_result(self) -> bool:
        """It has no result, but that would be a dict of its written subtasks' results, and some of those are there."""
        names = self.definition.subtasks
        if self.has_result or not names or COMBINE in names:
            return False
        return any(part.has_result or part.has_partial_result for part in self.parts())

    @property
    def has_own_result(self) -> bool:
        """Its result is its own output: from its own work, or set by a person in place of a loop's or a reduce's."""
        kind = self.definition.kind
        is_replaced = kind.has_rounds and not self.children and self.status.output is not None
        return self.has_result and (kind.has_own_result or is_replaced)

    @property
    def owner(self) -> "Task":
        """The task whose prompt, checks and names it uses: itself, or the one that it was added to."""
        return self.parent.owner if self.definition.implied and self.parent else self

    @property
    def is_between_rounds(self) -> bool:
        """Its rounds so far have completed, and it has yet to start another or has failed to."""
        status = self.status
        return bool(self.children) and self.definition.kind.has_rounds and not (status.waiting or status.finished)

    @property
    def version(self) -> str:
        """Changes with each attempt, state and result, so that a click can say which of them the person saw."""
        status = self.status
        origin = status.result and status.result.origin
        return digest(self.definition.stable_id, status.attempt, str(status.state), str(status.reason), origin)

    def is_running(self, serial: int) -> bool:
        return self.status.state is State.RUNNING and self.status.attempt == serial

    @property
    def is_stuck(self) -> bool:
        """Whether its subtree holds a failure, and nothing that could still go on.

        Tasks start roughly in order, so we look at the last ones first. While a fan-out runs, that answers at once.
        """
        failed, unfinished = False, [iter([self])]
        while unfinished:
            if (task := next(unfinished[-1], None)) is None:
                unfinished.pop()
                continue
            unfinished.append(reversed(task.pending.values()))
            status = task.status
            if task.runnable or task.rows_to_start or status.state is State.RUNNING or status.reason is Reason.QUESTION:
                return False
            if (status.waiting and not task.pending) or status.state is State.READY:
                return False  # `settle` has yet to reach it
            failed |= status.failed
        return failed

    def ancestors(self) -> "Iterator[Task]":
        """From its parent outwards."""
        task = self.parent
        while task:
            yield task
            task = task.parent

    def contributing_ancestors(self) -> "Iterator[Task]":
        """The ancestors that hand anything down to it, from the nearest outwards. Passing over the others keeps a
        function that spawns itself a thousand deep from taking quadratic time."""
        task = self.inherits
        while task:
            yield task
            task = task.inherits

    @property
    def hands_down(self) -> bool:
        """Whether its descendants take anything from it: inputs, a goal, effects, a folder or a limit."""
        definition, spec = self.definition, self.definition.spec
        if not definition.kind.runs_in_chunks or definition.needs or definition.reads or definition.subtasks:
            return True
        has_folder = any(one.spec.workspace or one.spec.tools for one in (self, *self.contributing_ancestors()))
        return bool(has_folder or spec.produces or spec.concurrency)

    def subtree(self) -> "Iterator[Task]":
        """Itself and its descendants, each parent before its children."""
        stack = [self]
        while stack:
            task = stack.pop()
            yield task
            stack += reversed(task.children.values())

    @property
    def source(self) -> "Task":
        """The task whose result is this one's: itself, or as far down as `final_part` leads."""
        task = self
        while final := task.final_part:
            task = final
        return task

    @property
    def final_part(self) -> "Task | None":
        """The task below it that gives its result, if one does: `combine`, the last round, or the last group."""
        kind = self.definition.kind
        if not kind.has_rounds:
            return None if kind.has_rows else self.children.get(f"{self.id}/{COMBINE}")
        last = self.children.get(f"{self.id}/{len(self.children)}")
        return next(iter(last.children.values()), None) if last and kind is Kind.REDUCE else last

    def parts(self) -> "list[Task]":
        """The children that its result is assembled from, in order."""
        children = (child for child in self.children.values() if child.definition.name != CHECKER)
        return sorted(children, key=lambda child: child.definition.order)


def with_every_row(roots: Iterable[Task]) -> Iterator[Task]:
    """These tasks and all below them, in the order in which they are shown, with the rows that are not made."""
    stack = [iter(roots)]
    while stack:
        if (task := next(stack[-1], None)) is None:
            stack.pop()
            continue
        yield task
        if task.rows:
            stack.append(map(task.row, range(task.rows.count)))
        elif task.children:
            stack.append(iter(sorted(task.children.values(), key=lambda child: child.definition.order)))


def locate_row(tasks: Mapping[str, Task], task: str) -> tuple[Task, int] | None:
    """The large fan-out and the place of the row with this id, if there is one."""
    parent, _, name = task.rpartition("/")
    fan_out = tasks.get(parent)
    return (fan_out, fan_out.rows.places[name]) if fan_out and fan_out.rows and name in fan_out.rows.places else None


def task_or_row(tasks: Mapping[str, Task], task: str) -> Task | None:
    """By its full id, even if it is a row that is not made."""
    if task in tasks:
        return tasks[task]
    return found[0].row(found[1]) if (found := locate_row(tasks, task)) else None


def find_task(tasks: Mapping[str, Task], name: str) -> Task:
    """By its id, or by the end of its id if only one task has that."""
    name = unicodedata.normalize("NFC", str(name))
    if name in tasks:
        return tasks[name]
    matches = [task for task in tasks if task.endswith(f"/{name}")]
    if len(matches) == 1:
        return tasks[matches[0]]
    if matches:
        raise PlanError(f"`{name}` could be {listing(matches)}. Give the full id.")
    parent = tasks.get(name.rpartition("/")[0])
    near = [task.id for task in tasks.values() if task.parent is parent] or [task for task in tasks if "/" not in task]
    hint = suggest(name, tasks) or f" The tasks are {listing(near, 8)}."
    raise PlanError(f"There is no task `{name}`.{hint}")
