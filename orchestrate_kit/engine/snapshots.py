"""A plan at one moment, as plain data that any thread may read and that could be sent to another process."""

from collections.abc import Iterable, Iterator
from itertools import islice

from orchestrate_kit.core.attempt import Outcome, Transcript
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.ledger import Ledger
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.row_columns import RowColumns
from orchestrate_kit.core.rows import RowSet, StatusReader
from orchestrate_kit.core.spec import Budget
from orchestrate_kit.core.task import Definition, Status
from orchestrate_kit.core.tree import Task, Tasks
from orchestrate_kit.store.records import Tally

ROWS_TO_SHOW = 40


class TaskState(Record, frozen=True):
    definition: Definition
    status: Status
    unmet: int  # dependencies that do not yet let it start
    rows: RowColumns | None = None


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
    """The active tasks, each parent before its children, with the totals of the whole plan."""

    tasks: list[TaskState]
    version: int  # changes whenever a task is added, edited or removed
    tallies: dict[str, Tally]  # by stable id, for these tasks and those in `row_statuses`
    budget: Budget
    ledger: Ledger
    activity: Activity | None
    ended: Ended | None
    limits: Options = Options()  # that a `StartRun` with no options would keep to
    failure: str = ""  # the error that ended the latest run, if it did not end in an orderly way
    row_statuses: dict[int, Status] = {}  # by record, for the rows that are likeliest to be shown


def states_of(tasks: Iterable[Task]) -> list[TaskState]:
    return [
        TaskState(one.definition, one.status, one.unmet, one.rows.columns.copy() if one.rows else None) for one in tasks
    ]


def rows_to_show(tasks: Iterable[Task]) -> Iterator[Task]:
    """The tasks of each fan-out's first rows, and of one row from each group. With those in a snapshot, it can be
    summed up and its tree drawn with no further command."""
    for rows in (task.rows for task in tasks if task.rows):
        for row in (*islice(rows.values(), ROWS_TO_SHOW), *(group.example for group in rows.groups())):
            yield from row.subtree() if row.is_at_rest else ()


def tree_from(states: Iterable[TaskState], read_statuses: StatusReader) -> Tasks:
    """The tasks by id, linked to those of their parents and children that are among them."""
    tasks = Tasks()
    for one in states:
        parent = dict.get(tasks, one.definition.parent or "")
        task = tasks[one.definition.id] = Task(one.definition.id, one.definition, one.status, parent, unmet=one.unmet)
        task.rows = RowSet(task, one.rows, read_statuses) if one.rows else None
        if parent:
            parent.adopt(task)
    return tasks
