"""What each stored output read, and which task last wrote each file."""

from typing import NamedTuple

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.reads import ReadIds, Reads
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import digest
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import AttemptRecord, dump, parse


class Writer(NamedTuple):
    stable_id: str
    shared_id: str
    attempt: int  # its serial number
    how: str  # as in `Reads.wrote`


class _WithReads(Record, frozen=True):
    """The one field of an output that we need."""

    reads: ReadIds = ()


class ReadsIndex:
    """Records must be added in journal order, whether they are new or being loaded."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.parts: dict[int, Reads] = {}  # by record
        self.of_work: dict[int, ReadIds] = {}  # by output
        self.of_checks: dict[int, tuple[str, ReadIds]] = {}  # by output: the latest checks that read anything, and what
        self.kept: dict[int, list[ReadIds]] = {}  # by output: as things stood each time that a person kept it
        self.writers: dict[str, Writer] = {}  # by path
        self.latest_attempt: dict[str, int] = {}  # by stable id, for tasks that have written files
        self._ids: dict[str, int] = {}  # by a hash of the record's data
        self._shared: dict[ReadIds, ReadIds] = {}  # so that a million rows with the same reads hold one tuple
        if journal.next_seq > 1:
            self._load()

    def _load(self) -> None:
        for seq, _, _, data in self._journal.records("reads"):
            self.parts[seq], self._ids[digest(data)] = parse(Reads, data), seq
        for seq, kind, _, data in self._journal.records("output", "attempt") if self.parts else ():
            if kind == "output":
                self.add_output(seq, parse(_WithReads, data).reads)
            elif (attempt := parse(AttemptRecord, data)).reads or attempt.check_reads:
                self.add_attempt(attempt)

    def store(self, reads: Reads) -> int:
        """Stages a record, unless the store has the same one already."""
        if (key := digest(data := dump(reads))) not in self._ids:
            self._ids[key] = self._journal.stage("reads", None, data)
            self.parts[self._ids[key]] = reads
        return self._ids[key]

    def add_output(self, output: int, reads: ReadIds) -> None:
        if reads:
            self.of_work[output] = self._shared.setdefault(reads, reads)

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
            self.of_checks[verdict.output] = (verdict.checks, attempt.check_reads)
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
