"""The kinds of record in the journal. Their fields are the store's format: rename none."""

import json
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, TypeVar, cast

from pydantic import TypeAdapter

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.ledger import Call
from orchestrate_kit.core.spec import Budget, Keys, Settings, Spec
from orchestrate_kit.core.task import Definition, Files, Fingerprint, Reason, Status
from orchestrate_kit.core.transitions import Event, Phase

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class PlanRecord:
    settings: Settings
    models: dict[str, str]  # the default model ids at the time of the first definition
    budget: Budget | None = None  # set by `--budget`
    budget_for: Budget | None = None  # the written budget that it stands in for


@dataclass(frozen=True, slots=True)
class TaskRecord:
    presence: Literal["live", "dormant", "retired"]
    definition: Definition | None = None


@dataclass(frozen=True, slots=True)
class StatusRecord:
    status: Status
    event: Event | None = None
    source: Phase | None = None


@dataclass(frozen=True, slots=True)
class OutputRecord:
    """What some work gave, valid or not. The value is the record's blob."""

    key: str  # its task's lineage and fingerprint
    codec: str
    digest: str
    preview: str
    run: int = 0
    has_effects: bool = False
    consulted: dict[str, str] = field(default_factory=dict)
    spawns: dict[str, Spec] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None  # so that a later difference can be named
    files: Files | None = None
    text: str | None = None  # what a typed value was parsed from


@dataclass(frozen=True, slots=True)
class Verdict:
    output: int
    checks: str  # the fingerprint of the checks that it was given to
    passed: bool


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    """An attempt that has ended. Its transcript is the record's blob."""

    serial: int
    run: int
    ending: Ending
    number: int | None = None  # among its task's attempts; a free attempt has none
    reason: Reason | None = None
    detail: str = ""
    model: str | None = None
    seconds: float = 0.0
    lineage: str = ""
    key: str = ""
    verdict: Verdict | None = None
    spent: float = 0.0  # on this attempt and those that led to it
    blocks: str = ""  # if it left its task failed or asking: the conditions under which it did


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A folder as it was before an attempt. Until it is closed, the attempt's changes may have to be undone."""

    serial: int
    lineage: str
    folder: str
    before: str  # a snapshot
    private: bool = False
    discarded: tuple[str, ...] = ()  # snapshots of what was undone
    changes: tuple[str, ...] = ()
    closed: bool = False


@dataclass(frozen=True, slots=True)
class Batched:
    """A request in a batch whose reply no attempt has used yet."""

    batch: str
    call: Call


@dataclass(frozen=True, slots=True)
class BatchedRecord:
    key: str
    batched: Batched | None = None


@dataclass(frozen=True, slots=True)
class RunRecord:
    number: int
    started: float
    seconds: float = 0.0
    outcome: str | None = None
    changed: tuple[str, ...] = ()  # notebook names that changed while it ran


@dataclass(frozen=True, slots=True)
class Decisions:
    """All that a person has said about one task. It outlives resets, and follows a row that moves."""

    answers: tuple[tuple[str, str], ...] = ()
    rejections: tuple[str, ...] = ()
    override: int | None = None  # an output record
    override_inputs: str = ""  # what the task had been given when it was overridden
    dropped: int | None = None  # the parent's output record from whose spawns it was dropped


@dataclass(frozen=True, slots=True)
class DecisionsRecord:
    lineage: str
    decisions: Decisions


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dump(record: Any) -> str:
    # A plan key that is written with its default value still overrides `defaults`, so it must be kept.
    has_keys = isinstance(record, Keys | PlanRecord | TaskRecord | OutputRecord)
    return _adapter(record.__class__).dump_json(record, exclude_unset=has_keys, exclude_defaults=not has_keys).decode()


def parse(kind: type[R], data: str) -> R:
    adapter = _adapter(cast(Any, kind))
    # pydantic's parser is the faster, but stops at a depth of 200.
    record: R = adapter.validate_json(data) if data.count("{") < 100 else adapter.validate_python(json.loads(data))
    return record
