"""Which stored output, if any, a task can take instead of doing its work.

Outputs are filed under a key made of the task's stable id and its fingerprint, never under the order of
calls. Checks are not part of the key: each output has its own verdict under each set of checks.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

from msgspec import Struct

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.task import Definition, Files, Fingerprint, digest
from orchestrate_kit.store.records import AttemptRecord


def key_of(definition: Definition, fingerprint: Fingerprint) -> str:
    """The key that a task's output is stored under.

    Inside a fan-out it is `work:stable id`, and rows that do the same work share the part before the colon.
    """
    work = digest(definition.shared_id, sorted(fingerprint.work.items()))
    return f"{work}:{definition.stable_id}" if definition.template_id else work


def checks_of(fingerprint: Fingerprint) -> str:
    return digest(sorted(fingerprint.checks.items())) if fingerprint.checks else ""


def conditions_of(definition: Definition, fingerprint: Fingerprint) -> str:
    """A hash of everything that can affect whether a task fails. A failed task is not run again while this is
    unchanged.
    """
    spec = definition.spec
    limits = (spec.timeout, spec.retries, spec.max_tokens, repr(spec.decompose), *[True] * (spec.rollback == "end"))
    return digest(key_of(definition, fingerprint), checks_of(fingerprint), limits)


class Candidate(NamedTuple):
    output: int
    passed: bool  # if False, the current checks have yet to be run on the output
    cost: float = 0.0
    scripted: tuple[str, ...] = ()  # as in the attempt that passed it
    has_failed: bool = False  # the current checks, as things stood then


class Left(NamedTuple):
    """What the plan last wrote to a file: the content's hash, the output record, and the task that wrote it."""

    content: str
    output: int
    stable_id: str


class _Filed(Struct, gc=False):
    """What is known of one key. There is one of these for every row, so it is kept small."""

    key: str
    newest: int = 0  # the latest output
    void_before: int = 0
    checks: str | None = None  # the checks that were last passed. The rest is a Candidate's fields, for that pass.
    passed: int = 0
    cost: float = 0.0
    scripted: tuple[str, ...] = ()


class ReuseIndex:
    """Finds stored outputs by key. Records must be added in journal order, whether they are new or being loaded."""

    def __init__(self) -> None:
        self.latest_key: dict[str, str] = {}  # by stable id: the key of the task's latest attempt that had one
        self.blocked: dict[str, AttemptRecord] = {}  # by stable id: the attempt that left the task failed or asking
        self.tables: defaultdict[str, dict[int, None]] = defaultdict(dict)  # by stable id: row tables, latest last
        self.files_left: dict[str, Left] = {}  # by path: what the plan last wrote there
        self.scripted: dict[str, tuple[str, ...]] = {}  # by stable id: that of its latest attempt, unless it is empty
        self._files: dict[int, Files] = {}  # by output record, until that output passes its checks
        self._filed: dict[str, _Filed] = {}
        self._passed_before: dict[str, dict[str, _Filed]] = {}  # by key and checks, for all but the latest checks
        self._replaced: dict[str, dict[int, _Filed]] = {}  # by key and output: passes that a later output has replaced
        self._failed: set[tuple[int, str]] = set()
        self._first_kin: dict[str, str] = {}  # by work: the key of the first row that did it
        self._other_kin: defaultdict[str, dict[str, None]] = defaultdict(dict)  # and those of the others
        self._taken_by: dict[int, str] = {}  # outputs that a row has inherited, with its stable id; "" if voided

    def _entry(self, key: str) -> _Filed:
        return self._filed.get(key) or self._filed.setdefault(key, _Filed(key))

    def add_output(self, key: str, record: int, files: Files | None) -> None:
        self._entry(key).newest = record
        if files:
            self._files[record] = files

    def add_attempt(self, attempt: AttemptRecord) -> None:
        stable_id, verdict = attempt.stable_id, attempt.verdict
        if attempt.ending is not Ending.SKIPPED:
            self.blocked.pop(stable_id, None)
        if attempt.blocks:
            self.blocked[stable_id] = attempt
        if attempt.key:
            self.latest_key[stable_id] = self._entry(attempt.key).key  # the same string, held once
        if attempt.scripted:
            self.scripted[stable_id] = attempt.scripted
        elif attempt.ending not in (Ending.CANCELLED, Ending.LOST):
            self.scripted.pop(stable_id, None)
        if verdict and verdict.passed:
            self._add_pass(attempt, verdict.output, verdict.checks)
            self._failed.discard((verdict.output, verdict.checks))
        elif verdict:
            self._failed.add((verdict.output, verdict.checks))

    def _add_pass(self, attempt: AttemptRecord, output: int, checks: str) -> None:
        filed, stable_id = self._entry(attempt.key), attempt.stable_id
        if filed.checks is not None and filed.checks != checks:
            self._passed_before.setdefault(filed.key, {})[filed.checks] = copy(filed)
        is_inherited, is_back = not filed.newest, False
        if filed.passed and filed.passed != output:
            replaced = self._replaced.setdefault(filed.key, {})
            replaced[filed.passed], is_back = copy(filed), replaced.pop(output, None) is not None
        filed.newest = output if is_back or is_inherited or attempt.ending is Ending.KEPT else filed.newest
        filed.checks, filed.passed = checks, filed.newest if filed.newest == output else output
        filed.cost, filed.scripted = attempt.spent or 0.0, attempt.scripted
        if files := self._files.pop(output, None):
            for name, content in files.hashes.items():
                path = posixpath.normpath(posixpath.join(files.folder, name))
                self.files_left[path] = Left(content, output, stable_id)
        work, is_in_a_row, _ = filed.key.partition(":")
        if attempt.ending is Ending.EXPANDED:
            self.tables[stable_id].pop(output, None)
            self.tables[stable_id][output] = None
        elif is_in_a_row:
            if self._first_kin.setdefault(work, filed.key) != filed.key:
                self._other_kin[work][filed.key] = None
            if is_inherited or output in self._taken_by:
                self._taken_by[output] = stable_id

    def unblock(self, stable_id: str) -> None:
        self.blocked.pop(stable_id, None)

    def void(self, key: str, record: int) -> None:
        """Stops the outputs stored so far under this key from being reused, because a person wants a new attempt."""
        (filed := self._entry(key)).void_before = record
        if self.heir_of(filed.newest) in ("", key.partition(":")[2]):  # otherwise the output is another row's by now
            self._taken_by[filed.newest] = ""

    def heir_of(self, output: int) -> str:
        """For an output that has passed from one row to another, the stable id of the last to use it. Else empty."""
        return self._taken_by.get(output, "")

    def newest(self, key: str) -> int | None:
        return (filed.newest or None) if (filed := self._filed.get(key)) else None

    def candidates(self, key: str, checks: str) -> Iterator[Candidate]:
        """The outputs under a key, best first. Outputs from before a `void` are left out.

        First is the one that has passed these checks, and then the newest. Any others were made from other versions of
        the files that the work reads.
        """
        if not (filed := self._filed.get(key)):
            return
        passed = filed if filed.checks == checks else self._passed_before.get(key, {}).get(checks)
        newest = [] if passed and passed.passed == filed.newest else [_Filed(key, passed=filed.newest)]
        for one in (*filter(None, [passed]), *newest, *reversed(self._replaced.get(key, {}).values())):
            if one.passed > filed.void_before:
                has_failed = (one.passed, checks) in self._failed
                yield Candidate(one.passed, one.checks == checks and not has_failed, one.cost, one.scripted, has_failed)

    def latest_pass(self, stable_id: str) -> Candidate | None:
        """The output that a task had last, under whatever key, unless a person has asked for a new one since."""
        filed = self._filed.get(self.latest_key.get(stable_id, ""))
        is_usable = filed and filed.passed > filed.void_before
        return Candidate(filed.passed, True, filed.cost, filed.scripted) if filed and is_usable else None

    def find(self, key: str, checks: str) -> Candidate | None:
        """The best of those, unless it has failed these checks."""
        best = next(self.candidates(key, checks), None)
        return None if best and best.has_failed else best

    def inherit(
        self, key: str, checks: str, is_live: Callable[[str], bool], untried: dict[str, list[str]]
    ) -> Candidate | None:
        """For a row that has no output of its own, finds the output of a deleted row with the same fingerprint.

        It never takes the output of a row whose stable id `is_live`: identical rows are independent samples.
        `untried` holds the keys that have not been considered yet. It lasts for a run, so that each earlier row is
        considered once.
        """
        work, own = key.partition(":")[0], self._filed.get(key)
        if work not in self._first_kin or (own and (own.newest or own.void_before)):
            return None
        if work not in untried:
            untried[work] = [*reversed(self._other_kin.get(work, {})), self._first_kin[work]]
        while untried[work]:
            candidate = self.find(other := untried[work].pop(), checks)
            if candidate and (holder := self._holder(candidate.output, other)) and not is_live(holder):
                return candidate
        return None

    def _holder(self, output: int, key: str) -> str:
        """The stable id of the row that last used an output which is filed under this key. Empty if none has."""
        passes = (self._filed[key], *self._passed_before.get(key, {}).values())
        return self._taken_by.get(output, key.partition(":")[2] * any(one.passed == output for one in passes))
