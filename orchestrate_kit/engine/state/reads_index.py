"""What each stored output read, and which task last wrote each file."""

from array import array
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.reads import ReadIds, Reads
from orchestrate_kit.core.task import digest
from orchestrate_kit.store import lookup
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import AttemptRecord, dump, parse

T = TypeVar("T")


class Writer(NamedTuple):
    stable_id: str
    shared_id: str
    attempt: int  # its serial number
    how: str  # as in `Reads.wrote`


class ByOutput(Generic[T]):
    """Like a dict by output record, for values that many outputs share. A million rows take a few megabytes."""

    def __init__(self) -> None:
        self._places = array("I")  # by record: 0, or one more than the place of its value
        self._values: list[T] = []
        self._place_of: dict[T, int] = {}

    def set(self, outputs: Sequence[int], value: T) -> None:
        if (place := self._place_of.setdefault(value, len(self._values) + 1)) > len(self._values):
            self._values.append(value)
        places = self._places
        places.frombytes(bytes(places.itemsize * max(0, max(outputs) + 1 - len(places))))
        for output in outputs:
            places[output] = place

    def get(self, output: int, default: T) -> T:
        place = self._places[output] if output < len(self._places) else 0
        return self._values[place - 1] if place else default

    def where(self, is_wanted: Callable[[T], bool]) -> list[int]:
        """The outputs whose values are wanted."""
        wanted = {place for value, place in self._place_of.items() if is_wanted(value)}
        return [output for output, place in enumerate(self._places) if place in wanted] if wanted else []


class ReadsIndex:
    """It must be told of each record that has reads, as that is staged."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.parts: dict[int, Reads] = {}  # by record
        self.of_work = ByOutput[ReadIds]()
        self.of_checks = ByOutput[tuple[str, ReadIds]]()  # the latest checks that read anything, and what
        self.kept: dict[int, list[ReadIds]] = {}  # by output: as things stood each time that a person kept it
        self.writers: dict[str, Writer] = {}  # by path
        self.latest_attempt: dict[str, int] = {}  # by stable id, for tasks that have written files
        self._ids: dict[str, int] = {}  # by a hash of the record's data
        if journal.next_seq > 1:
            self._load()

    def _load(self) -> None:
        for seq, _, _, data in self._journal.records("reads"):
            self.parts[seq], self._ids[digest(data)] = parse(Reads, data), seq
        if not self.parts:
            return
        for reads, outputs in lookup.reads_of_outputs(self._journal):
            self.of_work.set(outputs, tuple(reads))
        with_writes = tuple(seq for seq, reads in self.parts.items() if reads.wrote)
        for data in lookup.attempts_with_reads(self._journal, with_writes):
            self.add_attempt(parse(AttemptRecord, data))
        for checks, reads, outputs in lookup.reads_of_checks(self._journal):
            self.of_checks.set(outputs, (checks, tuple(reads)))

    def store(self, reads: Reads) -> int:
        """Stages a record, unless the store has the same one already."""
        if (key := digest(data := dump(reads))) not in self._ids:
            self._ids[key] = self._journal.stage("reads", None, data)
            self.parts[self._ids[key]] = reads
        return self._ids[key]

    def add_output(self, output: int, reads: ReadIds) -> None:
        if reads:
            self.of_work.set([output], reads)

    def add_attempt(self, attempt: AttemptRecord) -> None:
        verdict = attempt.verdict
        if attempt.ending is Ending.REUSED:  # a failure that still stands
            return
        if attempt.ending is Ending.KEPT and verdict:
            self.kept.setdefault(verdict.output, []).append(attempt.reads)
            return
        if verdict and attempt.reads:
            self.add_output(verdict.output, attempt.reads)
        if verdict and attempt.check_reads:
            self.of_checks.set([verdict.output], (verdict.checks, attempt.check_reads))
        for reads in self.each((*attempt.reads, *attempt.check_reads)):
            for path, how in reads.wrote.items():
                self.writers[path] = Writer(attempt.stable_id, reads.writer, attempt.serial, how)
        if attempt.reads and (attempt.stable_id in self.latest_attempt or self.has_writes(attempt.reads)):
            self.latest_attempt[attempt.stable_id] = attempt.serial

    def each(self, ids: ReadIds) -> list[Reads]:
        """Cleaning a store removes those that only old attempts refer to."""
        return [self.parts[one] for one in ids if one in self.parts]

    def has_writes(self, ids: ReadIds) -> bool:
        return any(reads.wrote for reads in self.each(ids))

    def files_read_and_written(self) -> set[str]:
        return {path for reads in self.parts.values() for path in (*reads.files, *reads.probes) if path in self.writers}
