"""Which rows `--sample N` lets work: in each fan-out, the first N that are not skipped.

Only the driver can evaluate a `when`, so the scheduler learns that a row is skipped by trying it. In a sampled run the
queue therefore offers rows in the order in which a sample takes them. When a row's turn comes, all those before it
have been skipped or not, and can be counted.
"""

from collections.abc import Mapping

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.tree import Task


def turn_of(row: Task) -> int:
    """A row's place in the order in which a sample takes the rows of its fan-out."""
    definition = row.definition
    return definition.order if definition.sample_place is None else definition.sample_place


def turns_of(task: Task, tasks: Mapping[str, Task]) -> tuple[int, ...]:
    """The turns of the rows around a task, from the outermost inwards."""
    return tuple(turn_of(row) for _, row in fan_outs.around(task, tasks))[::-1]


class Sample:
    def __init__(self, size: int | None, tasks: Mapping[str, Task]) -> None:
        """With no `size`, every row is in it."""
        self._size, self._tasks = size, tasks
        self._counts: dict[str, _Count] = {}  # by fan-out

    def row_outside(self, task: Task) -> Task | None:
        """The outermost row around a task that is not in the sample. Ask only when the task's turn has come."""
        rows = fan_outs.around(task, self._tasks) if self._size else ()
        for fan_out, row in reversed([pair for pair in rows if pair[0].definition.kind.has_rows]):
            count = self._counts.get(fan_out.id) or self._counts.setdefault(fan_out.id, _Count(fan_out))
            count.go_on(until=turn_of(row), most=self._size or 0)
            if self._is_full_before(fan_out, turn_of(row)):
                return row
        return None

    def is_full_before(self, rows: RowSet, place: int) -> bool:
        """Whether the rows that have been counted so far show that the row in this place is not in the sample."""
        return bool(self._counts) and self._is_full_before(rows.fan_out, rows.turns[place] if rows.turns else place)

    def _is_full_before(self, fan_out: Task, turn: int) -> bool:
        count = self._counts.get(fan_out.id)
        return count is not None and count.taken == self._size and count.seen <= turn

    def forget(self, fan_out: Task) -> None:
        """For a fan-out that has been given new rows."""
        self._counts.pop(fan_out.id, None)


class _Count:
    """How many of a fan-out's rows have been seen, in a sample's order, and how many of those were not skipped."""

    def __init__(self, fan_out: Task) -> None:
        self.seen = self.taken = 0
        rows = fan_out.rows
        assert rows
        self._rows = map(rows.at, rows.in_sample_order)

    def go_on(self, until: int, most: int) -> None:
        while self.seen < until and self.taken < most and (row := next(self._rows, None)):
            self.seen += 1
            self.taken += not row.status.skipped and not _has_only_skipped_steps(row)


def _has_only_skipped_steps(row: Task) -> bool:
    return row.definition.kind.holds_tasks and bool(steps := row.parts()) and all(one.status.skipped for one in steps)
