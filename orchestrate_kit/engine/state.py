"""All that is known about a plan, in memory, and its way to and from the journal."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrate_kit.core.attempt import Transcript
from orchestrate_kit.core.ledger import Call, Cost, Ledger
from orchestrate_kit.core.machine import Changes, Machine
from orchestrate_kit.core.spec import Budget, Document, Settings
from orchestrate_kit.core.task import Definition, Files, Kind, Output, Status
from orchestrate_kit.engine.reuse import ReuseIndex
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import (
    AttemptRecord,
    Batched,
    BatchedRecord,
    Checkpoint,
    Decisions,
    DecisionsRecord,
    OutputRecord,
    PlanRecord,
    RunRecord,
    StatusRecord,
    TaskRecord,
    dump,
    parse,
)
from orchestrate_kit.store.values import Packed


@dataclass(frozen=True, slots=True)
class Tally:
    """A task's totals over its whole history."""

    attempts: int = 0
    seconds: float = 0.0
    model: str | None = None
    cost: float = 0.0


SMALL_VALUE = 120  # bytes
NO_TALLY = Tally()
NO_DECISIONS = Decisions()


class PlanState:
    """Each method changes memory and stages the matching records. `commit` makes them all durable."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        plan = self._newest("plan")
        self.plan = parse(PlanRecord, plan) if plan else PlanRecord(Settings(), {})
        self.machine = load_tree(journal)
        self.ledger = Ledger()
        self.reuse = ReuseIndex()
        self.tallies: dict[str, Tally] = {}
        self.runs: dict[int, RunRecord] = {}
        self.open_checkpoints: dict[int, tuple[str, Checkpoint]] = {}  # by attempt, each with its task
        self.batched: dict[str, Batched] = {}
        self._decisions: dict[str, Decisions] = {}
        self._serial = max((task.status.attempt for task in self.machine.tasks.values()), default=0)
        self._load_history()

    @property
    def settings(self) -> Settings:
        return self.plan.settings

    @property
    def budget(self) -> Budget:
        stands = self.plan.budget_for and self.plan.budget_for.model_dump() == self.settings.budget.model_dump()
        return self.plan.budget if self.plan.budget and stands else self.settings.budget

    @property
    def has_changes(self) -> bool:
        return self.journal.has_staged or self.machine.changes != Changes()

    def model_id(self, name: str) -> str:
        """The id that a tier stands for. Any other name is an id already."""
        return dict[str, str]([*self.plan.models.items(), *self.settings.models.items()]).get(name, name)

    @property
    def home(self) -> Path:
        return self.journal.path.parent

    def portable(self, path: Path) -> str:
        same_drive = path.anchor == self.home.anchor
        return Path(os.path.relpath(path, self.home) if same_drive else path).as_posix()

    def path(self, portable: str) -> Path:
        return Path(os.path.normpath(self.home / portable))

    def is_private(self, path: Path) -> bool:
        """Whether a file is a store, which no task may open."""
        return path.parent == self.home and ".duckdb" in path.name

    def set_checkpoint(self, task: str, checkpoint: Checkpoint) -> None:
        self._take_checkpoint(task, checkpoint)
        self.journal.stage("checkpoint", task, dump(checkpoint))

    def _take_checkpoint(self, task: str, checkpoint: Checkpoint) -> None:
        self.open_checkpoints[checkpoint.serial] = (task, checkpoint)
        if checkpoint.closed:
            del self.open_checkpoints[checkpoint.serial]

    def checkpoints(self, definition: Definition) -> list[Checkpoint]:
        """A task's checkpoints, each as it last was, oldest first."""
        rows = self.journal.query(
            "SELECT data FROM journal WHERE kind = 'checkpoint' AND contains(data, ?) ORDER BY seq", definition.lineage
        )
        return list({one.serial: one for one in (parse(Checkpoint, data) for (data,) in rows)}.values())

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def commit(self) -> None:
        """An event and all that `settle` derives from it are stored together."""
        machine, stage = self.machine, self.journal.stage
        machine.settle()
        changes, machine.changes = machine.changes, Changes()
        for task in changes.tasks:
            if task in machine.tasks:
                record = TaskRecord("live", machine.tasks[task].definition)
            elif task in machine.dormant:
                record = TaskRecord("dormant", machine.dormant[task][0])
            else:
                record = TaskRecord("retired")
            stage("task", task, dump(record))
        for move in changes.moves:
            stage("status", move.task, dump(StatusRecord(move.status, move.event, move.source)))
        self.journal.commit()

    def set_plan(self, plan: PlanRecord) -> None:
        if dump(plan) != dump(self.plan):
            self.plan = plan
            self.journal.stage("plan", None, dump(plan))

    def set_document(self, document: Document) -> None:
        if (data := dump(document)) != self._newest("document"):
            self.journal.stage("document", None, data)

    def document(self) -> Document:
        """The plan as it was written."""
        return parse(Document, self._newest("document") or "{}")

    def set_run(self, run: RunRecord) -> None:
        self.runs[run.number] = run
        self.ledger.seconds += run.seconds
        self.journal.stage("run", None, dump(run))

    def add_call(self, call: Call) -> None:
        self.ledger.record(call)
        self.journal.stage("reservation" if call.open else "charge", call.task, dump(call))
        if not call.open:
            tally = self.tallies.get(call.task, NO_TALLY)
            self.tallies[call.task] = replace(tally, cost=tally.cost + call.cost.usd)

    def add_output(self, task: str, record: OutputRecord, value: Packed) -> Output:
        seq = self.journal.stage("output", task, dump(record), value.data)
        self.reuse.add_output(record.key, seq, record.files)
        return output_of(seq, record, value)

    def output(self, seq: int) -> Output:
        return output_of(seq, *self.stored(seq))

    def stored(self, seq: int) -> tuple[OutputRecord, Packed]:
        data, blob = self.journal.output(seq)
        record = parse(OutputRecord, data)
        return record, Packed(record.codec, blob)

    def add_attempt(self, task: str, record: AttemptRecord, transcript: Transcript | None = None) -> None:
        entries = transcript.read() if transcript else None
        self.journal.stage("attempt", task, dump(record), json.dumps(entries).encode() if entries else None)
        self._count_attempt(task, record)

    def _count_attempt(self, task: str, record: AttemptRecord) -> None:
        self._serial = max(self._serial, record.serial)
        self.reuse.add_attempt(record)
        tally = self.tallies.get(task, NO_TALLY)
        self.tallies[task] = Tally(
            record.number or tally.attempts, tally.seconds + record.seconds, record.model or tally.model, tally.cost
        )

    def set_batched(self, key: str, batched: Batched | None) -> None:
        self._take_batched(record := BatchedRecord(key, batched))
        self.journal.stage("batched", None, dump(record))

    def _take_batched(self, record: BatchedRecord) -> None:
        self.batched.pop(record.key, None)
        if record.batched:
            self.batched[record.key] = record.batched

    def void(self, task: str, key: str) -> None:
        self.reuse.void(key, self.journal.stage("void", task, json.dumps(key)))

    def accept(self, task: str, origin: str) -> None:
        self.machine.accepted.add(origin)
        self.journal.stage("accept", task, json.dumps(origin))

    def decisions(self, definition: Definition) -> Decisions:
        return self._decisions.get(definition.lineage, NO_DECISIONS)

    def decide(self, definition: Definition, **decided: Any) -> None:
        """Any decision about a task, even one that changes no field, lets it be tried again after a failure."""
        record = DecisionsRecord(definition.lineage, replace(self.decisions(definition), **decided))
        self._take_decisions(record)
        self.journal.stage("decisions", definition.id, dump(record))

    def _take_decisions(self, record: DecisionsRecord) -> None:
        self._decisions[record.lineage] = record.decisions
        self.reuse.blocked.pop(record.lineage, None)

    def override(self, definition: Definition) -> int | None:
        """An override lapses if its task is edited into one whose result is assembled from others."""
        is_assembled = definition.subtasks or definition.kind is Kind.FAN_OUT
        return None if is_assembled else self.decisions(definition).override

    def _newest(self, kind: str) -> str | None:
        newest = "SELECT data FROM journal WHERE seq = (SELECT max(seq) FROM journal WHERE kind = ?)"
        return next((data for (data,) in self.journal.query(newest, kind)), None)

    def _load_history(self) -> None:
        query = self.journal.query
        self.runs = {run.number: run for run in (parse(RunRecord, data) for _, data in self._all("run"))}
        [(usd, tokens_in, tokens_out, saved, uncertain)] = query(
            "SELECT sum(cost), sum(input_tokens), sum(output_tokens), sum(saved), sum(cost) FILTER (uncertain) "
            "FROM calls"
        )
        unsettled = query(
            """SELECT data FROM journal WHERE kind = 'reservation'
               AND (data->>'number')::BIGINT NOT IN (SELECT call FROM calls)"""
        )
        self.ledger = Ledger(
            Cost(usd or 0.0, tokens_in or 0, tokens_out or 0, saved or 0.0),
            uncertain or 0.0,
            sum(run.seconds for run in self.runs.values()),
            {call.number: call for call in (parse(Call, data) for (data,) in unsettled)},
        )
        costs = dict(query("SELECT task, sum(cost) FROM calls GROUP BY task"))
        self.tallies = {task: Tally(cost=cost) for task, cost in costs.items()}
        self.machine.accepted = {json.loads(data) for _, data in self._all("accept")}
        for seq, kind, task, data, files in query(
            """SELECT seq, kind, task, CASE kind WHEN 'output' THEN data->>'key' ELSE data END,
                   CASE kind WHEN 'output' THEN data->>'files' END
               FROM journal WHERE kind IN ('output', 'attempt', 'void', 'decisions', 'checkpoint', 'batched')
               ORDER BY seq"""
        ):
            if kind == "output":
                self.reuse.add_output(data, seq, parse(Files, files) if files else None)
            elif kind == "attempt":
                self._count_attempt(task, parse(AttemptRecord, data))
            elif kind == "checkpoint":
                self._take_checkpoint(task, parse(Checkpoint, data))
            elif kind == "batched":
                self._take_batched(parse(BatchedRecord, data))
            elif kind == "void":
                self.reuse.void(json.loads(data), seq)
            else:
                self._take_decisions(parse(DecisionsRecord, data))

    def _all(self, kind: str) -> list[tuple[int, str]]:
        return self.journal.query("SELECT seq, data FROM journal WHERE kind = ? ORDER BY seq", kind)


def load_tree(journal: Journal, until: int | None = None) -> Machine:
    """The tree as it stands, or as it stood at an earlier record."""
    newest = """SELECT task, data FROM journal WHERE seq IN (
                    SELECT max(seq) FROM journal WHERE kind = ? AND seq <= ? GROUP BY task)
                ORDER BY length(task) - length(replace(task, '/', '')), seq"""  # parents first
    machine, last = Machine(), until or journal.next_seq
    statuses = dict(journal.query(newest, "status", last))
    for task, data in journal.query(newest, "task", last):
        record = parse(TaskRecord, data)
        status = parse(StatusRecord, statuses[task]).status if task in statuses else Status()
        if record.definition and record.presence == "live":
            machine.add(record.definition, status)
        elif record.definition:
            machine.dormant[task] = (record.definition, status)
    machine.changes = Changes()
    return machine


def output_of(seq: int, record: OutputRecord, value: Packed) -> Output:
    small = value.data.decode() if value.codec == "json" and len(value.data) <= SMALL_VALUE else ""
    return Output(
        seq, record.digest, record.preview, record.has_effects, record.consulted, record.run, small, record.files
    )
