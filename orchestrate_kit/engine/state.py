"""All that is known about a plan, in memory, and its way to and from the journal."""

import json
from dataclasses import dataclass, replace

from orchestrate_kit.core.attempt import Transcript
from orchestrate_kit.core.ledger import Call, Cost, Ledger
from orchestrate_kit.core.machine import Changes, Machine
from orchestrate_kit.core.spec import Budget, Document, Settings
from orchestrate_kit.core.task import Output, Status
from orchestrate_kit.engine.reuse import ReuseIndex
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import (
    AttemptRecord,
    OutputRecord,
    OverrideRecord,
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


NO_TALLY = Tally()


class PlanState:
    """Each method changes memory and stages the matching records. `commit` makes them all durable."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.plan = PlanRecord(Settings(), {})
        self.machine = Machine()
        self.ledger = Ledger()
        self.reuse = ReuseIndex()
        self.tallies: dict[str, Tally] = {}
        self.runs: dict[int, RunRecord] = {}
        self.overrides: dict[str, OverrideRecord] = {}
        self._serial = 0
        self._load_tree()
        self._load_history()
        self._load_decisions()

    @property
    def settings(self) -> Settings:
        return self.plan.settings

    @property
    def budget(self) -> Budget:
        return self.plan.budget or self.settings.budget

    @property
    def has_changes(self) -> bool:
        return self.journal.has_staged or self.machine.changes != Changes()

    def model_id(self, name: str) -> str:
        """The id that a tier stands for. Any other name is an id already."""
        return dict[str, str]([*self.plan.models.items(), *self.settings.models.items()]).get(name, name)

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

    def add_output(self, task: str, record: OutputRecord, value: Packed) -> int:
        seq = self.journal.stage("output", task, dump(record), value.data)
        self.reuse.add_output(record.key, seq)
        return seq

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
        if record.key:
            self.reuse.add_attempt(record.lineage, record.key, record.verdict)
        tally = self.tallies.get(task, NO_TALLY)
        self.tallies[task] = Tally(
            record.number or tally.attempts,
            tally.seconds + record.seconds,
            record.model or tally.model,
            tally.cost,
        )

    def void(self, task: str, key: str) -> None:
        self.reuse.void(key, self.journal.stage("void", task, json.dumps(key)))

    def accept(self, task: str, origin: str) -> None:
        self.machine.accepted.add(origin)
        self.journal.stage("accept", task, json.dumps(origin))

    def set_override(self, task: str, override: OverrideRecord) -> None:
        self._apply_override(override)
        self.journal.stage("override", task, dump(override))

    def _apply_override(self, override: OverrideRecord) -> None:
        self.overrides[override.lineage] = override
        if override.output is None:
            del self.overrides[override.lineage]

    def _newest(self, kind: str) -> str | None:
        newest = "SELECT data FROM journal WHERE seq = (SELECT max(seq) FROM journal WHERE kind = ?)"
        return next((data for (data,) in self.journal.query(newest, kind)), None)

    def _load_tree(self) -> None:
        if plan := self._newest("plan"):
            self.plan = parse(PlanRecord, plan)
        newest = """SELECT task, data FROM journal WHERE seq IN (
                        SELECT max(seq) FROM journal WHERE kind = ? GROUP BY task)
                    ORDER BY length(task) - length(replace(task, '/', '')), seq"""  # parents first
        statuses = dict(self.journal.query(newest, "status"))
        for task, data in self.journal.query(newest, "task"):
            record = parse(TaskRecord, data)
            status = parse(StatusRecord, statuses[task]).status if task in statuses else Status()
            self._serial = max(self._serial, status.attempt)
            if record.definition and record.presence == "live":
                self.machine.add(record.definition, status)
            elif record.definition:
                self.machine.dormant[task] = (record.definition, status)
        self.machine.changes = Changes()

    def _load_history(self) -> None:
        query = self.journal.query
        self.runs = {run.number: run for run in (parse(RunRecord, data) for _, data in self._all("run"))}
        [(usd, tokens_in, tokens_out, uncertain)] = query(
            "SELECT sum(cost), sum(input_tokens), sum(output_tokens), sum(cost) FILTER (uncertain) FROM calls"
        )
        unsettled = query(
            """SELECT data FROM journal WHERE kind = 'reservation'
               AND (data->>'number')::BIGINT NOT IN (SELECT call FROM calls)"""
        )
        self.ledger = Ledger(
            Cost(usd or 0.0, tokens_in or 0, tokens_out or 0),
            uncertain or 0.0,
            sum(run.seconds for run in self.runs.values()),
            {call.number: call for call in (parse(Call, data) for (data,) in unsettled)},
        )
        costs = dict(query("SELECT task, sum(cost) FROM calls GROUP BY task"))
        self.tallies = {task: Tally(cost=cost) for task, cost in costs.items()}
        for task, data in query("SELECT task, data FROM journal WHERE kind = 'attempt' ORDER BY seq"):
            self._count_attempt(task, parse(AttemptRecord, data))
        for seq, key in query("SELECT seq, data->>'key' FROM journal WHERE kind = 'output' ORDER BY seq"):
            self.reuse.add_output(key, seq)

    def _load_decisions(self) -> None:
        self.machine.accepted = {json.loads(data) for _, data in self._all("accept")}
        for seq, data in self._all("void"):
            self.reuse.void(json.loads(data), seq)
        for _, data in self._all("override"):
            self._apply_override(parse(OverrideRecord, data))

    def _all(self, kind: str) -> list[tuple[int, str]]:
        return self.journal.query("SELECT seq, data FROM journal WHERE kind = ? ORDER BY seq", kind)


def output_of(seq: int, record: OutputRecord) -> Output:
    return Output(seq, record.digest, record.preview, record.has_effects, record.consulted, record.run)
