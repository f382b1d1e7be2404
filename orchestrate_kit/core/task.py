"""A task is a definition, which says what it is, and a status, which says how far it has come."""

import hashlib
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct, field

from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import CHECKER, COMBINE, Spec


def digest(*parts: object) -> str:
    """A short hash of values whose repr is exact: strings, numbers and containers of them."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


class State(StrEnum):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    BLOCKED = "BLOCKED"
    READY = "READY"
    COMPLETED = "COMPLETED"


_FINISHED = (State.READY, State.COMPLETED)


class Reason(StrEnum):
    SUBTASKS = "subtasks"
    QUESTION = "question"
    VALIDATION = "validation"
    AGENT = "agent"
    ERROR = "error"
    CONTEXT = "context"
    TIMEOUT = "timeout"
    LOST = "lost"


FAILURES = frozenset(Reason) - {Reason.SUBTASKS, Reason.QUESTION}


class Kind(StrEnum):
    AGENT = "agent"
    PYTHON = "python"
    SHELL = "shell"
    GROUP = "group"
    FAN_OUT = "fan-out"
    CHECK = "check"


def kind_of(spec: Spec) -> Kind:
    if spec.for_each is not None:
        return Kind.FAN_OUT
    if spec.prompt is not None:
        return Kind.AGENT
    if spec.python is not None:
        return Kind.PYTHON
    return Kind.GROUP if spec.shell is None else Kind.SHELL


class Definition(Record, frozen=True):
    id: str
    kind: Kind
    spec: Spec  # with the plan's defaults; only a fan-out keeps its `tasks`
    stable_id: str = field(name="lineage")  # what results are filed under: like the id, but it follows a row that moves
    order: int = 0  # its place among its siblings
    subtasks: tuple[str, ...] = ()  # the names of its declared children
    spawned: bool = False  # made by its parent's attempt, so retired when the parent is reset
    implied: bool = field(
        default=False, name="closing"
    )  # a last child that the engine added: it works to its parent's goal and checks
    row: str | None = None  # the nearest fan-out row that it is, or is inside
    needs: dict[str, str] = {}  # name as written in `needs` -> id
    reads: dict[str, str] = {}  # name in `{{ }}` or a parameter -> id
    template_id: str = field(
        default="", name="family"
    )  # inside a fan-out: the stable_id that it shares with its counterparts in other rows

    @property
    def parent(self) -> str | None:
        return self.id.rpartition("/")[0] or None

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def is_row(self) -> bool:
        return self.row == self.id

    @property
    def dependencies(self) -> list[str]:
        """Reading an ancestor gives that ancestor's own output, which creates no dependency."""
        read = [other for other in self.reads.values() if not self.is_inside(other)] if self.reads else ()
        return list(dict.fromkeys((*self.needs.values(), *read)))

    def is_inside(self, other: str) -> bool:
        return self.id.startswith(other + "/")


class Fingerprint(Record, frozen=True):
    """What made a result, as hashes by label, so that a difference can be named."""

    work: dict[str, str]
    checks: dict[str, str] = {}
    sources: dict[str, str] = {}  # what `{{ }}` drew on; it only explains


class Result(Record, frozen=True):
    """The identity of a result. The value itself stays in the store."""

    digest: str  # equal values have equal digests
    origin: str  # which outputs it was made from: an accept belongs to this
    effects: str = ""  # changes with its files, and whenever work that may have unseen effects runs again
    error: str = ""  # a failure inside it that its fan-out tolerated


class Files(Record, frozen=True):
    """The files that are part of a result."""

    folder: str  # relative to the store, so that a project can be moved
    hashes: dict[str, str]  # empty for a file that was removed
    changes: tuple[str, ...] = ()


class Output(Record, frozen=True):
    """What a task's own work gave."""

    record: int  # where the store keeps the value
    digest: str
    preview: str
    has_effects: bool = False
    consulted: dict[str, str] = {}  # id -> digest, given through `need_context`
    run: int = 0
    json: str = ""  # a small value is kept here too, which saves a trip to the store
    files: Files | None = None

    @property
    def effects(self) -> str:
        if self.files:
            return digest(sorted(self.files.hashes.items()))
        return str(self.record) if self.has_effects else ""


class Status(Record, frozen=True):
    state: State = State.QUEUED
    reason: Reason | None = None
    detail: str = ""  # the error or the question
    attempt: int = 0  # the plan-wide serial number of its latest attempt
    run: int = 0  # the run that started that attempt
    cost: float = 0.0  # dollars that went into this result, retries included
    failures: int = 0
    losses: int = 0
    feedback: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()  # what it asked for through `need_context`
    fingerprint: Fingerprint | None = None
    output: Output | None = None
    result: Result | None = None
    given: bool = False  # marked `done` in the plan

    @property
    def finished(self) -> bool:
        return self.state in _FINISHED

    @property
    def waiting(self) -> bool:
        return self.reason is Reason.SUBTASKS

    @property
    def failed(self) -> bool:
        """It failed and holds others up. A tolerated failure keeps its reason but is COMPLETED."""
        return self.state is State.BLOCKED and self.reason in FAILURES


class Task(Struct, eq=False):
    """A node of the live tree. Only the state machine changes it."""

    id: str
    definition: Definition
    status: Status
    parent: "Task | None" = None
    children: "dict[str, Task]" = {}
    pending: "dict[str, Task]" = {}  # children that are not COMPLETED
    unmet: int = 0  # dependencies that do not yet let it start
    inherits: "Task | None" = None  # the nearest ancestor that hands anything down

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
    def releases_dependents(self) -> bool:
        state = self.status.state
        return state in _FINISHED and (not self.definition.spec.gate or state is State.COMPLETED)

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
        if definition.kind is not Kind.PYTHON or definition.needs or definition.reads or definition.subtasks:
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
        """The task whose result is this one's: itself, or as far down as `combine` children lead."""
        task = self
        while combine := task.children.get(f"{task.id}/{COMBINE}"):
            task = combine
        return task

    def parts(self) -> "list[Task]":
        """The children that its result is assembled from, in order."""
        children = (child for child in self.children.values() if child.definition.name != CHECKER)
        return sorted(children, key=lambda child: child.definition.order)
