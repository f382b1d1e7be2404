"""What one task has done so far, as far as that decides what it can reuse. It is built from its records, in order.

Checks are not part of an output's key: each output has its own verdict under each set of checks.

A model's reply is kept under a hash of its request. It stays usable after its attempt was interrupted, and also after
it succeeded, since an edit may leave the request as it was. A failed attempt, `retry` and `reject` all call for a new
sample, so they end that. A tool's answer is usable only until the conversation has come to an end, of any kind.

The replies to a task's own code outlast a failure too, since that is most often a bug which an edit will mend. Only a
result that fails its checks calls for new ones. Those are kept beside the old, as the next `sample`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Reason
from orchestrate_kit.store.records import NO_TALLY, AttemptRecord, ReplyRecord, ResampleRecord, Tally, ToolRecord

Message = ReplyRecord | ToolRecord | ResampleRecord
OF_CODE = "code:"  # how the key of a reply to a task's own code starts
_INTERRUPTED = (Ending.CANCELLED, Ending.LOST, Ending.TIMEOUT)


class Candidate(NamedTuple):
    output: int
    passed: bool  # if False, the current checks have yet to be run on the output
    cost: float = 0.0
    scripted: tuple[str, ...] = ()  # as in the attempt that passed it
    has_failed: bool = False  # the current checks, as things stood then


class Pass(Record, frozen=True, gc=False):
    """An output has passed some checks."""

    output: int
    checks: str | None = None
    cost: float = 0.0
    scripted: tuple[str, ...] = ()


class Outputs(Struct, gc=False):
    """The outputs under one key, and their verdicts."""

    newest: int = 0
    void_before: int = 0  # a person has refused the outputs before this record
    has_new_files: bool = False  # the newest has files, and has yet to pass any checks
    latest: Pass | None = None
    by_checks: tuple[Pass, ...] = ()  # the last pass of each earlier set of checks
    replaced: tuple[Pass, ...] = ()  # the last pass of each earlier output, oldest first
    failed: frozenset[tuple[int, str]] = frozenset()  # outputs, each with the checks that it failed

    def add_verdict(self, attempt: AttemptRecord) -> None:
        assert attempt.verdict
        output, checks, before = attempt.verdict.output, attempt.verdict.checks, self.latest
        if not attempt.verdict.passed:
            self.failed |= {(output, checks)}
            return
        if self.failed:
            self.failed -= {(output, checks)}
        if before and before.checks != checks:
            self.by_checks = (*(one for one in self.by_checks if one.checks != before.checks), before)
        is_back = False
        if before and before.output != output:
            is_back = any(one.output == output for one in self.replaced)
            self.replaced = (*(one for one in self.replaced if one.output != output), before)
        if is_back or not self.newest or attempt.ending is Ending.KEPT:
            self.newest = output
        self.has_new_files &= self.newest != output
        self.latest = Pass(output, checks, attempt.spent or 0.0, attempt.scripted)

    def has_passed(self, output: int) -> bool:
        return any(one and one.output == output for one in (self.latest, *self.by_checks, *self.replaced))

    def candidates(self, checks: str) -> Iterator[Candidate]:
        """The outputs that have not been refused, best first.

        First is the one that has passed these checks, and then the newest. Any others were made from other versions of
        the files that the work reads.
        """
        best = [one for one in (self.latest, *self.by_checks) if one and one.checks == checks][:1]
        newest = [] if best and best[0].output == self.newest else [Pass(self.newest)]
        for one in (*best, *newest, *reversed(self.replaced)):
            if one.output > self.void_before:
                has_failed = (one.output, checks) in self.failed
                yield Candidate(one.output, one.checks == checks and not has_failed, one.cost, one.scripted, has_failed)


class Kept(Struct):
    """What a task's earlier attempts left for the next."""

    replies: dict[str, int] = {}  # record numbers, by the reply's key
    tools: dict[int, ToolRecord] = {}  # by record number
    finished_at: int = 0  # the record of the task's latest success; replies before it are part of a finished result
    refused_until: int = 0  # a person wants no reply to an attempt up to this serial number
    sample: int = 0  # which set of replies to its code went into its latest result
    failed_checks: dict[str, int] = {}  # how many results have failed since then, by the key of the task's work

    def add(self, seq: int, record: Message | AttemptRecord) -> None:
        is_wanted = record.serial > self.refused_until
        if isinstance(record, ReplyRecord):
            if record.key and is_wanted:
                self.replies[record.key] = seq
        elif isinstance(record, ToolRecord):
            if is_wanted:
                self.tools[seq] = record
        elif isinstance(record, ResampleRecord):
            self.replies, self.tools, self.refused_until = {}, {}, record.serial
            self.sample, self.failed_checks = 0, {}
        elif self.replies and record.number:  # an attempt with no number did no work
            if record.ending is Ending.DONE:
                self.tools, self.finished_at = {}, seq
                self.sample, self.failed_checks = self.sample + self.failed_checks.get(record.key, 0), {}
            elif record.ending not in _INTERRUPTED or (record.verdict and not record.verdict.passed):
                self.replies, self.tools = {key: n for key, n in self.replies.items() if key.startswith(OF_CODE)}, {}
                if record.reason is Reason.VALIDATION:
                    self.failed_checks[record.key] = self.failed_checks.get(record.key, 0) + 1


class Past(Struct, gc=False):
    """The past of a stable id or, outside fan-outs, of a key: `store/lookup.py` says which has the outputs."""

    outputs: dict[str, Outputs] = {}  # by key
    tally: Tally = NO_TALLY  # `PlanState.tally` brings its cost up to date
    latest_key: str = ""  # of the latest attempt that had one
    blocked: AttemptRecord | None = None  # the attempt that left the task failed or asking
    scripted: tuple[str, ...] = ()  # as in its latest attempt
    tables: tuple[int, ...] = ()  # the outputs that have been a fan-out's rows, latest last
    kept: Kept | None = None

    def under(self, key: str) -> Outputs:
        if (found := self.outputs.get(key)) is None:
            found = self.outputs[key] = Outputs()
        return found

    def add_output(self, seq: int, key: str, has_files: bool) -> None:
        outputs = self.under(key)
        outputs.newest, outputs.has_new_files = seq, has_files

    def add_attempt(self, seq: int, attempt: AttemptRecord) -> None:
        """Notes all but its verdict, which belongs to its key."""
        self.tally, self.latest_key = attempt.tally, attempt.key or self.latest_key
        if attempt.blocks or attempt.ending is not Ending.SKIPPED:
            self.blocked = attempt if attempt.blocks else None
        if attempt.scripted or attempt.ending not in (Ending.CANCELLED, Ending.LOST):
            self.scripted = attempt.scripted
        if attempt.ending is Ending.EXPANDED and (verdict := attempt.verdict):
            self.tables = (*(table for table in self.tables if table != verdict.output), verdict.output)
        if self.kept:
            self.kept.add(seq, attempt)

    def add_message(self, seq: int, message: Message) -> None:
        self.kept = self.kept or Kept()
        self.kept.add(seq, message)
