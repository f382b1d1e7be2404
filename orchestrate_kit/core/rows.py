"""The rows of a large fan-out, as columns.

Theory of operation

A task takes several kilobytes, so a million rows cannot all be tasks. A fan-out with more than `MANY_ROWS` rows, each
of which is a single task, therefore has a `Rows`. Each of its rows is in one of three conditions:

- *Unmade*: it is queued, and exists only as a name. The scheduler makes it into a task when the run comes to it.
- *Made*: it is an ordinary task among its fan-out's children. Rows stay so if they fail, spawn, leave files or were
  overridden. So do the first few, which the tree shows.
- *Packed*: it has finished, and there is nothing more to it than an output. A few numbers stand for it, among them that
  of the record which holds its whole status. It is made again if a person names it.

All rows share one definition. When the fan-out is reset, they all go at once.
"""

import copy
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.sampling import sample_places
from orchestrate_kit.core.task import LEFT_OUT, NO_RESULT, Definition, Output, Result, State, Status

MANY_ROWS = 1000
FIRST_ROWS = 40  # these are always made
DIGEST_BYTES = 10
UNMADE, MADE = 0, 1  # in the column `form`; any other number is that of a packed row's Form
_QUEUED = Status()
_LEFT_OUT = Status(State.SKIPPED, detail=LEFT_OUT, result=NO_RESULT, is_pilot=True)


class Form(Record, frozen=True):
    """What many packed rows have in common."""

    state: State
    run: int = 0  # in which they ended
    made_in: int = 0  # the run that made their outputs
    has_effects: bool = False
    source: str = ""
    is_scripted: bool = False


def can_be_packed(place: int, status: Status) -> bool:
    """For a row that has no children."""
    if place < FIRST_ROWS or not status.closed or status.reason or status.is_pilot:
        return False
    output = status.output
    return status.skipped or bool(output and not (status.detail or output.files or output.consulted))


class Rows:
    def __init__(
        self, like: Definition, table: int, names: list[str], stable_ids: list[str], shape: Sequence[int]
    ) -> None:
        """`like` is the definition of any row. `table` is the record of the fan-out's output, with this `shape`."""
        self.like, self.table, self.names, self.stable_ids, self.shape = like, table, names, stable_ids, shape
        self.count, self._prefix = len(names), f"{like.parent}/"
        self.is_passed_over = False  # the pilot under way will not run the unmade rows
        self.leaves_out = False  # the fan-out has finished without them, so they count as skipped
        self.forms = [Form(State.QUEUED), Form(State.RUNNING)]
        self.counts = Counter({UNMADE: self.count})  # by form
        self._numbers: dict[Form, int] = {}
        self.form = array("I", [UNMADE]) * self.count
        self.record = array("q", [0]) * self.count  # of its status
        self.output = array("q", [0]) * self.count
        self.cost = array("d", [0]) * self.count  # as in its status
        self.spent = array("d", [0]) * self.count  # as in its tally, for any row that is not made
        self._digests = bytearray(DIGEST_BYTES * self.count)
        self.seconds, self.timed = 0.0, 0  # the total time of some attempts, and how many: enough for a forecast

    def copy(self) -> Self:
        """For a snapshot. Names and ids never change, so they are shared."""
        other = copy.copy(self)
        for column in ("forms", "counts", "_numbers", "form", "record", "output", "cost", "spent", "_digests"):
            setattr(other, column, copy.copy(getattr(self, column)))
        return other

    @lazy
    def places(self) -> dict[str, int]:
        """By name."""
        return {name: place for place, name in enumerate(self.names)}

    @lazy
    def stable_id_set(self) -> frozenset[str]:
        return frozenset(self.stable_ids)

    @lazy
    def _sample_places(self) -> Sequence[int]:
        return array("q", sample_places(self.shape))

    @property
    def to_start(self) -> int:
        """How many unmade rows the fan-out is waiting for."""
        return 0 if self.leaves_out or self.is_passed_over else self.counts[UNMADE]

    def where(self, *forms: int) -> Iterator[int]:
        """The places of the rows that have one of these forms. Each row is looked at only when its turn comes."""
        return (place for place, form in enumerate(self.form) if form in forms)

    def packed(self) -> Iterator[int]:
        return (place for place, form in enumerate(self.form) if form > MADE)

    def not_made(self) -> list[int]:
        return [place for place, form in enumerate(self.form) if form != MADE]

    def id_of(self, place: int) -> str:
        return self._prefix + self.names[place]

    def definition(self, place: int) -> Definition:
        task, sampled = self.id_of(place), self._sample_places[place] if self._sample_places else None
        return replace(
            self.like, id=task, row=task, stable_id=self.stable_ids[place], order=place, sample_place=sampled
        )

    def digest(self, place: int) -> str:
        return self._digests[place * DIGEST_BYTES : (place + 1) * DIGEST_BYTES].hex()

    def result(self, place: int) -> Result | None:
        """Of a row that is not made."""
        if not (output := self.output[place]):
            return NO_RESULT if self.leaves_out or self.form[place] != UNMADE else None
        origin = str(output)
        return Result(self.digest(place), origin, origin if self.forms[self.form[place]].has_effects else "")

    def outline(self, place: int) -> Status:
        """The status of a row that is not made, less what only the store has, such as its fingerprint."""
        if self.form[place] == UNMADE:
            return _LEFT_OUT if self.leaves_out else _QUEUED
        form, result, output = self.forms[self.form[place]], self.result(place), None
        if result and (record := self.output[place]):
            origin = (form.source, form.is_scripted)
            output = Output(record, result.digest, "", form.has_effects, {}, form.made_in, "", None, *origin)
        return Status(form.state, run=form.run, cost=self.cost[place], output=output, result=result)

    def set_form(self, place: int, form: int) -> None:
        self.counts[self.form[place]] -= 1
        self.counts[form] += 1
        self.form[place] = form
        if form <= MADE:
            self.record[place] = self.output[place] = 0

    def pack(self, place: int, status: Status, record: int) -> None:
        if output := status.output:
            form = Form(status.state, status.run, output.run, output.has_effects, output.source, output.is_scripted)
            self._digests[place * DIGEST_BYTES : (place + 1) * DIGEST_BYTES] = bytes.fromhex(output.digest)
        else:
            form = Form(status.state, status.run)
        self.set_form(place, self._number_of(form))
        self.record[place], self.output[place], self.cost[place] = record, output.record if output else 0, status.cost

    def take(self, place: int, other: "Rows", there: int) -> None:
        """Makes a row the same as a packed row of `other`."""
        self.set_form(place, self._number_of(other.forms[other.form[there]]))
        self.record[place], self.output[place] = other.record[there], other.output[there]
        self.cost[place], here, there = other.cost[there], place * DIGEST_BYTES, there * DIGEST_BYTES
        self._digests[here : here + DIGEST_BYTES] = other._digests[there : there + DIGEST_BYTES]

    def _number_of(self, form: Form) -> int:
        if (number := self._numbers.get(form)) is None:
            number = self._numbers[form] = len(self.forms)
            self.forms.append(form)
        return number
