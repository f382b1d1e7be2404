"""Which stored output, if any, a task can take instead of doing its work.

Outputs are filed under a key made of the task's stable id and its fingerprint, never under the order of
calls. Checks are not part of the key: each output has its own verdict under each set of checks.
"""

import posixpath
from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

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


class Left(NamedTuple):
    """What the plan last wrote to a file: the content's hash, the output record, and the task that wrote it."""

    content: str
    output: int
    stable_id: str


class ReuseIndex:
    """Finds stored outputs by key. Records must be added in journal order, whether they are new or being loaded."""

    def __init__(self) -> None:
        self.latest_key: dict[str, str] = {}  # by stable id: the key of the task's latest attempt that had one
        self.blocked: dict[str, AttemptRecord] = {}  # by stable id: the attempt that left the task failed or asking
        self.tables: defaultdict[str, dict[int, None]] = defaultdict(dict)  # by stable id: row tables, latest last
        self.files_left: dict[str, Left] = {}  # by path: what the plan last wrote there
        self.scripted: dict[str, tuple[str, ...]] = {}  # by stable id: that of its latest attempt, unless it is empty
        self._files: dict[int, Files] = {}  # by output record, until that output passes its checks
        self._newest: dict[str, int] = {}
        self._void_before: dict[str, int] = {}
        self._passed: dict[tuple[str, str], Candidate] = {}
        self._failed: set[tuple[int, str]] = set()
        self._kin: defaultdict[str, dict[str, None]] = defaultdict(dict)  # the keys of rows that did the same work
        self._holder: dict[int, str] = {}  # the stable id of the row that last used an output

    def add_output(self, key: str, record: int, files: Files | None) -> None:
        self._newest[key] = record
        if files:
            self._files[record] = files

    def add_attempt(self, attempt: AttemptRecord) -> None:
        stable_id, key, verdict = attempt.stable_id, attempt.key, attempt.verdict
        if attempt.ending is not Ending.SKIPPED:
            self.blocked.pop(stable_id, None)
        if attempt.blocks:
            self.blocked[stable_id] = attempt
        if key:
            self.latest_key[stable_id] = key
        if attempt.scripted:
            self.scripted[stable_id] = attempt.scripted
        elif attempt.ending not in (Ending.CANCELLED, Ending.LOST):
            self.scripted.pop(stable_id, None)
        if verdict is None:
            return
        if not verdict.passed:
            self._failed.add((verdict.output, verdict.checks))
            return
        self._passed[key, verdict.checks] = Candidate(verdict.output, True, attempt.spent, attempt.scripted)
        self._newest.setdefault(key, verdict.output)
        if files := self._files.pop(verdict.output, None):
            for name, content in files.hashes.items():
                self.files_left[posixpath.normpath(posixpath.join(files.folder, name))] = Left(
                    content, verdict.output, stable_id
                )
        if attempt.ending is Ending.EXPANDED:
            self.tables[stable_id].pop(verdict.output, None)
            self.tables[stable_id][verdict.output] = None
        elif ":" in key:
            self._kin[key.partition(":")[0]][key] = None
            self._holder[verdict.output] = stable_id

    def unblock(self, stable_id: str) -> None:
        self.blocked.pop(stable_id, None)

    def void(self, key: str, record: int) -> None:
        """Stops the outputs stored so far under this key from being reused, because a person wants a new attempt."""
        self._void_before[key] = record
        self._holder.pop(self._newest.get(key, 0), None)

    def newest(self, key: str) -> int | None:
        return self._newest.get(key)

    def find(self, key: str, checks: str) -> Candidate | None:
        """The output to reuse for a key, if there is one. Outputs from before a `void` are ignored.

        An output that has passed these checks is preferred. Otherwise the newest is offered for checking, unless it has
        already failed them.
        """
        floor = self._void_before.get(key, 0)
        if (passed := self._passed.get((key, checks))) and passed.output > floor:
            return passed
        newest = self._newest.get(key, 0)
        return Candidate(newest, False) if newest > floor and (newest, checks) not in self._failed else None

    def inherit(self, key: str, checks: str, live: Container[str], untried: dict[str, list[str]]) -> Candidate | None:
        """For a row that has no output of its own, finds the output of a deleted row with the same fingerprint.

        It never takes the output of a row whose stable id is in `live`: identical rows are independent samples.
        `untried` holds the keys that have not been considered yet. It lasts for a run, so that each earlier row is
        considered once.
        """
        work = key.partition(":")[0]
        if work not in self._kin or key in self._newest or key in self._void_before:
            return None
        if work not in untried:
            untried[work] = list(reversed(self._kin[work]))
        while untried[work]:
            candidate = self.find(untried[work].pop(), checks)
            if candidate and candidate.output in self._holder and self._holder[candidate.output] not in live:
                return candidate
        return None
