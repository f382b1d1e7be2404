"""A plan at one moment, as plain data that any thread may read and that could be sent to another process."""

from collections.abc import Iterable

from orchestrate_kit.core.attempt import Outcome, Transcript
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.ledger import Ledger
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.rows import Rows
from orchestrate_kit.core.spec import Budget
from orchestrate_kit.core.task import Definition, Status
from orchestrate_kit.core.tree import Task
from orchestrate_kit.store.records import Tally


class TaskState(Record, frozen=True):
    definition: Definition
    status: Status
    unmet: int  # dependencies that do not yet let it start
    rows: Rows | None = None


class Live(Record, frozen=True):
    """An attempt under way."""

    seconds: float
    number: int
    model: str | None
    transcript: Transcript
    waits_for: str


class Activity(Record, frozen=True):
    """The run under way."""

    elapsed: float
    concurrency: int
    stopping: bool
    trouble: str
    held: dict[str, str]
    live: dict[str, Live]
    process: int


class Ended(Record, frozen=True):
    """The run that has just ended."""

    outcome: Outcome
    why: str
    held: dict[str, str]
    warnings: list[str]
    is_outdated: bool = False  # an edit or a decision since then may have removed the reason why it ended


class Snapshot(Record, frozen=True):
    """One page of the tasks, each parent before its children, with the totals of the whole plan. Rows that are not made
    are not among the tasks."""

    tasks: list[TaskState]
    total: int  # the number of tasks on all pages
    version: int  # changes whenever a task is added, edited or removed
    tallies: dict[str, Tally]  # by stable id, for the tasks on this page
    budget: Budget
    ledger: Ledger
    activity: Activity | None
    ended: Ended | None
    limits: Options = Options()  # that a `StartRun` with no options would keep to
    failure: str = ""  # the error that ended the latest run, if it did not end in an orderly way


def states_of(tasks: Iterable[Task]) -> list[TaskState]:
    return [TaskState(task.definition, task.status, task.unmet, task.rows and task.rows.copy()) for task in tasks]


def tree_from(states: Iterable[TaskState]) -> dict[str, Task]:
    """The tasks by id, linked to those of their parents and children that are among them."""
    tasks: dict[str, Task] = {}
    for one in states:
        parent = tasks.get(one.definition.parent or "")
        task = tasks[one.definition.id] = Task(one.definition.id, one.definition, one.status, parent, {}, {}, one.unmet)
        task.rows = one.rows
        if parent:
            parent.children[task.id] = task
            if not one.status.closed:
                parent.pending[task.id] = task
    return tasks
