"""A node of the tree of tasks, and the ways to walk and search that tree."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.row_columns import RowColumns
from orchestrate_kit.core.spec import CHECKER, COMBINE, Spec
from orchestrate_kit.core.task import CLOSED, FINISHED, Definition, Reason, State, Status, digest
from orchestrate_kit.core.wording import listing, suggest

if TYPE_CHECKING:
    from orchestrate_kit.core.rows import RowSet

T = TypeVar("T")
MOST_ROWS_SUGGESTED = 1000  # of each fan-out, when a name is misspelt


class Task(Struct, eq=False, weakref=True):
    """A node of the tree. Only the state machine changes it. For what *active* means, see `rows.py`."""

    id: str
    definition: Definition
    status: Status
    parent: "Task | None" = None
    active_children: "dict[str, Task]" = {}
    pending: "dict[str, Task]" = {}  # the active children that are not closed
    unmet: int = 0  # dependencies that do not yet let it start
    inherits: "Task | None" = None  # the nearest ancestor that hands anything down
    rows: "RowSet | None" = None  # of a fan-out
    earlier_rows: RowColumns | None = None  # those that it had when it was reset, some of which may still be good
    record: int = 0  # where the store keeps its status
    is_in_template: bool = False  # it is a row or a written step of one, so its fan-out's template defines it
    is_at_rest: bool = False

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
    def children(self) -> "Mapping[str, Task]":
        return self.active_children if self.rows is None else self.rows

    def adopt(self, child: "Task") -> None:
        self.active_children[child.id] = child
        if not child.status.closed:
            self.pending[child.id] = child

    @property
    def rows_to_start(self) -> int:
        """How many of its rows are unfinished, besides those in `pending`."""
        return 0 if self.rows is None else self.rows.to_start

    @property
    def children_left(self) -> int:
        return len(self.pending) + self.rows_to_start

    @property
    def cost(self) -> float:
        """What its result cost, with all that is below it."""
        cost, tasks = 0.0, [self]
        for task in tasks:  # grows while we read it
            cost += task.status.cost + (sum(task.rows.costs()) if task.rows else 0.0)
            tasks += () if task.rows else task.children.values()
        return cost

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

    @property
    def source_of_inheritance(self) -> "Task | None":
        """What its children's `inherits` is."""
        return self if self.hands_down else self.inherits

    def subtree(self) -> "Iterator[Task]":
        """Itself and its descendants, in the order in which they are shown."""
        return walk([self])

    def active_subtree(self) -> "Iterator[Task]":
        """Like `subtree`, without the rows that have not begun or have finished with nothing unusual about them."""
        stack = [self]
        while stack:
            task = stack.pop()
            yield task
            stack += reversed(task.active_children.values())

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

    def ordered_children(self) -> "Iterable[Task]":
        return self.rows.values() if self.rows else in_order(self.active_children.values())

    def parts(self) -> "list[Task]":
        """The children that its result is assembled from, in order."""
        return [child for child in self.ordered_children() if child.definition.name != CHECKER]


def in_order(siblings: Iterable[Task]) -> list[Task]:
    return sorted(siblings, key=lambda task: task.definition.order)


def walk(roots: Iterable[Task], below: Callable[[Task], Iterable[Task]] = Task.ordered_children) -> Iterator[Task]:
    """These tasks and all that are `below` them, each parent before its children."""
    stack = [iter(roots)]
    while stack:
        if (task := next(stack[-1], None)) is None:
            stack.pop()
            continue
        yield task
        if task.children:
            stack.append(iter(below(task)))


def unlike_children(parent: Task) -> Iterable[Task]:
    """For a `walk` that takes only one of each group of rows that are alike."""
    return [group.example for group in parent.rows.groups()] if parent.rows else parent.ordered_children()


def describe_each(roots: Iterable[Task], describe: Callable[[Task], T]) -> Iterator[tuple[str, T]]:
    """The id of each task that `walk` gives, with its description. Rows that are alike are described only once."""

    def describe_row(row: Task) -> list[tuple[str, T]]:
        return [(task.removeprefix(row.id), found) for task, found in describe_each([row], describe)]

    for task in walk(roots, lambda parent: () if parent.rows else parent.ordered_children()):
        yield task.id, describe(task)
        for row, described in zip(task.rows, task.rows.map(describe_row), strict=True) if task.rows else ():
            for path, found in described:
                yield row + path, found


class Tasks(dict[str, Task]):
    """A plan's tasks by id. Any task can be looked up, but going through it gives only the active ones."""

    def __missing__(self, task: str) -> Task:
        above, found = task, None
        while found is None and (above := above.rpartition("/")[0]):
            found = super().get(above)
        if found is None or found.rows is None:
            raise KeyError(task)
        for name in task.removeprefix(f"{above}/").split("/"):
            found = found.children[f"{found.id}/{name}"]
        return found

    def get(self, task: str, default: Any = None) -> Task | None:  # type: ignore[override]
        try:
            return self[task]
        except KeyError:
            return default  # type: ignore[no-any-return]

    def __contains__(self, task: object) -> bool:
        return isinstance(task, str) and self.get(task) is not None

    def roots(self) -> list[Task]:
        return in_order(task for task in self.values() if not task.parent)

    def row_sets(self) -> "list[RowSet]":
        return [task.rows for task in self.values() if task.rows is not None]

    def made_from(self, task: Task, is_left_out: Callable[[Task], bool] = lambda task: False) -> dict[Task, bool]:
        """A task and all that its result is made from, without the rows at rest of the fan-outs among them.

        Each has True if all of it counts, with its rows, and False if it is only the parent of one that does.
        """
        found, waiting = dict[Task, bool](), [task]
        while waiting:
            if found.get(one := waiting.pop()) or is_left_out(one):
                continue
            new = [each for each in (one, *one.ancestors()) if each not in found]
            found |= dict.fromkeys(new, False) | {one: True}
            waiting += one.active_children.values()
            waiting += (self[name] for each in new for name in each.definition.dependencies if name in self)
        return found

    def find(self, name: str) -> Task:
        """By its id, or by the end of its id if only one task has that."""
        name = unicodedata.normalize("NFC", str(name))
        if found := self.get(name):
            return found
        in_rows = (task for rows in self.row_sets() for task in rows.ids_ending_with(name))
        matches = list(dict.fromkeys(chain(in_rows, (task for task in self if task.endswith(f"/{name}")))))
        if len(matches) == 1:
            return self[matches[0]]
        if matches:
            raise PlanError(f"`{name}` could be {listing(matches)}. Give the full id.")
        parent, sets = self.get(name.rpartition("/")[0]), self.row_sets()
        near = parent.children if parent and parent.children else [task.id for task in self.roots()]
        in_rows = (row + path for rows in sets for row in islice(rows, MOST_ROWS_SUGGESTED) for path in rows.paths)
        hint = suggest(name, [*self, *in_rows]) or f" The tasks are {listing(near, 8, len(near))}."
        raise PlanError(f"There is no task `{name}`.{hint}")
