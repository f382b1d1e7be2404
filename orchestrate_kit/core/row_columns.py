"""A fan-out's rows as plain data: one template, and a few numbers for each row. `rows.py` has the theory."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import GIVEN, Definition, Reason, State, Status, digest

ACTIVE, NOT_BEGUN = 0, -1  # two forms; that of any other row is positive if it has finished, and otherwise negative

_HASH = "S20"
_OF_A_ROW = [("form", "i8"), ("cost", "f8"), ("spent", "f8"), ("digest", _HASH), ("origin", _HASH), ("effects", _HASH)]
_OF_A_TASK = [("stable_id", _HASH), ("record", "i8"), ("output", "i8")]


class RowColumns(Struct):
    template: Sequence[Definition]
    """The tasks of any one row: the row itself, and then its steps, each parent before its children."""
    table: int
    """The record of the fan-out's own output, which holds the rows' items."""
    names: list[str]
    shape: Sequence[int]  # of a grid
    rows: Any
    """A NumPy record for each row: its form, the cost and identity of its result, and all that it has spent."""
    tasks: Any
    """A NumPy record for each row and each task of the template: its stable id, and where its status and output are."""
    turns: Sequence[int] = ()
    """Each row's place in the order in which a sample takes them, if that does not follow from `shape`."""
    leaves_out: bool = False
    """A pilot has finished the fan-out without its unfinished rows, which count as skipped until the next run."""

    @classmethod
    def new(
        cls, template: Sequence[Definition], table: int, names: list[str], shape: Sequence[int], stable_ids: Any
    ) -> "RowColumns":
        """Rows that have not begun. `stable_ids` has those of each row's tasks in turn."""
        import numpy as np

        rows, tasks = np.zeros(len(names), _OF_A_ROW), np.zeros((len(names), len(template)), _OF_A_TASK)
        flat = stable_ids if isinstance(stable_ids, np.ndarray) else np.fromiter(stable_ids, _HASH, tasks.size)
        rows["form"], tasks["stable_id"] = NOT_BEGUN, flat.reshape(tasks.shape)
        return cls(template, table, names, shape, rows, tasks)

    @property
    def first_statuses(self) -> list[Status]:
        """Those of a row that has not begun. A row that only holds steps has nothing to wait for, so it starts open."""
        row, *steps = [GIVEN if step.spec.done else Status() for step in self.template]
        return [Status(State.BLOCKED, Reason.SUBTASKS) if steps and self.template[0].opens_by_itself else row, *steps]

    def copy(self) -> "RowColumns":
        rows, tasks = (one.view("u1").copy().view(one.dtype) for one in (self.rows, self.tasks))  # quicker as bytes
        return replace(self, rows=rows, tasks=tasks)

    def put(
        self, place: int, form: int, statuses: Sequence[Status], records: Sequence[int], spent: float = 0.0
    ) -> None:
        """Notes a row at rest, from the statuses of its tasks and the records that hold those."""
        result = statuses[0].result
        identity = (result.digest, result.origin, result.effects) if result else ("", "", "")
        self.rows[place] = (form, sum([status.cost for status in statuses]), spent, *identity)
        tasks = self.tasks[place]
        tasks["record"], tasks["output"] = records, [one.output.record if one.output else 0 for one in statuses]

    def take(self, places: Sequence[int], other: "RowColumns", from_places: Sequence[int] | int) -> None:
        """Gives these rows the statuses of some rows of `other`. They keep their own ids and spending."""
        for column in ("form", "cost", "digest", "origin", "effects"):
            self.rows[column][places] = other.rows[column][from_places]
        for column in ("record", "output"):
            self.tasks[column][places] = other.tasks[column][from_places]

    def matches(self, earlier: "RowColumns") -> tuple[list[int], list[int]]:
        """The places, here and there, of the rows that had finished among the `earlier` ones."""
        import numpy as np

        ids, old_ids = self.tasks["stable_id"][:, 0], earlier.tasks["stable_id"][:, 0]
        old_places, shared = np.full(len(ids), -1), min(len(ids), len(old_ids))
        stayed = (ids[:shared] == old_ids[:shared]).nonzero()[0]  # most do, and sorting is slow
        old_places[stayed] = stayed
        moved, left = (old_places < 0).nonzero()[0], np.delete(np.arange(len(old_ids)), stayed)
        _, here, there = np.intersect1d(ids[moved], old_ids[left], assume_unique=True, return_indices=True)
        old_places[moved[here]] = left[there]
        places = ((old_places >= 0) & (earlier.rows["form"][old_places] > 0)).nonzero()[0]
        return places.tolist(), old_places[places].tolist()

    def clear(self, places: Sequence[int]) -> None:
        """Makes these rows as if they had not begun."""
        self.rows["form"][places], self.rows["cost"][places] = NOT_BEGUN, 0
        self.tasks["record"][places] = self.tasks["output"][places] = 0


def texts(column: Any) -> Iterator[str]:
    """The cells of a column of hashes. They are decoded a few at a time, since a million texts take much memory."""
    for first in range(0, len(column), 10_000):
        yield from map(bytes.decode, column[first : first + 10_000].tolist())


def form_of(template: Sequence[Definition], statuses: Sequence[Status]) -> int:
    """A number that is the same for rows whose tasks have come equally far, in the same runs and in the same way.

    It is ACTIVE for a row that cannot rest, because it is under way or holds something that is looked for by walking
    the tree: a failure, a question, an override, files, or a result that an agent asked for.
    """
    facts: list[object] = []
    for definition, status in zip(template, statuses, strict=True):
        output, fingerprint = status.output, status.fingerprint
        if status.state is State.QUEUED:
            is_plain = status == Status(attempt=status.attempt)
        else:
            is_plain = (status.closed and not status.reason) or status.reason is Reason.SUBTASKS
        is_plain = is_plain and not status.is_pilot and (status.skipped or not status.detail)
        if not is_plain or (output and (output.files or output.consulted or definition.kind.is_template)):
            return ACTIVE
        run = status.run or (status.closed and -status.attempt)  # a dry run has no number, and its rows are not alike
        origin = output and (output.run, output.has_effects, output.source, output.is_scripted)
        facts.append((status.state.value, run, fingerprint and (fingerprint.shared,), origin))
    return _number_for(tuple(facts)) * (1 if statuses[0].closed else -1)


@lru_cache(maxsize=256)
def _number_for(facts: object) -> int:
    return int(digest(facts)[:15], 16) + 2
