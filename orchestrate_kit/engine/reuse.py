"""Which stored output, if any, a task can take instead of doing its work.

Outputs are filed under a key made of the task's lineage and its fingerprint, never under the order of
calls. Checks are not part of the key: each output has its own verdict under each set of checks.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrate_kit.core.task import Definition, Fingerprint, digest
from orchestrate_kit.store.records import Verdict


def key_of(definition: Definition, fingerprint: Fingerprint) -> str:
    return digest(definition.lineage, sorted(fingerprint.work.items()))


def checks_of(fingerprint: Fingerprint) -> str:
    return digest(sorted(fingerprint.checks.items())) if fingerprint.checks else ""


class Candidate(NamedTuple):
    output: int
    passed: bool  # otherwise it has yet to meet these checks
    cost: float = 0.0


@dataclass
class ReuseIndex:
    latest_key: dict[str, str] = field(default_factory=dict)  # by lineage: what it last worked on
    _newest: dict[str, int] = field(default_factory=dict)
    _void_before: dict[str, int] = field(default_factory=dict)
    _passed: dict[tuple[str, str], Candidate] = field(default_factory=dict)
    _failed: set[tuple[int, str]] = field(default_factory=set)

    def add_output(self, key: str, record: int) -> None:
        self._newest[key] = record

    def add_attempt(self, lineage: str, key: str, verdict: Verdict | None) -> None:
        self.latest_key[lineage] = key
        if verdict and verdict.passed:
            self._passed[key, verdict.checks] = Candidate(verdict.output, True, verdict.cost)
        elif verdict:
            self._failed.add((verdict.output, verdict.checks))

    def void(self, key: str, record: int) -> None:
        """A person wants a new attempt, so nothing stored under this key until now is to be used again."""
        self._void_before[key] = record

    def newest(self, key: str) -> int | None:
        return self._newest.get(key)

    def find(self, key: str, checks: str) -> Candidate | None:
        floor = self._void_before.get(key, 0)
        if (passed := self._passed.get((key, checks))) and passed.output > floor:
            return passed
        newest = self._newest.get(key, 0)
        return Candidate(newest, False) if newest > floor and (newest, checks) not in self._failed else None
