"""Reads a plan back from its journal. All but the reuse index comes from the newest records or from totals, so that
a long history does not make a plan slow to open."""

import json
from collections.abc import Iterator

from orchestrate_kit.core.ledger import Call, Cost, Ledger
from orchestrate_kit.core.machine import Changes, Machine
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.task import Files, Status
from orchestrate_kit.engine.state.index import ReuseIndex
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import AttemptRecord, DecisionsRecord, StatusRecord, Tally, TaskRecord, parse


def newest(journal: Journal, kind: str) -> str | None:
    sql = "SELECT data FROM journal WHERE seq = (SELECT max(seq) FROM journal WHERE kind = ?)"
    return next((data for (data,) in journal.query(sql, kind)), None)


def _newest_of_each_task(journal: Journal, kind: str, until: int) -> Iterator[tuple[str, str]]:
    """Each task's newest record of this kind up to the record `until`, as (task, data), in journal order."""
    return journal.stream(
        """SELECT task, data FROM journal WHERE seq IN (
               SELECT max(seq) FROM journal WHERE kind = ? AND seq <= ? GROUP BY task) ORDER BY seq""",
        *(kind, until),
    )


def load_tree(journal: Journal, until: int) -> Machine:
    """The task tree as it was just after the record numbered `until`."""
    machine, queued = Machine(), Status()
    statuses = {task: parse(StatusRecord, data).status for task, data in _newest_of_each_task(journal, "status", until)}
    records = {task: parse(TaskRecord, data) for task, data in _newest_of_each_task(journal, "task", until)}
    for task in sorted(records, key=lambda task: task.count("/")):  # parents first
        record, status = records[task], statuses.get(task, queued)
        if record.definition and record.presence == "live":
            machine.add(record.definition, status)
        elif record.definition:
            machine.dormant[task] = (record.definition, status)
    machine.changes = Changes()
    return machine


def load_accounts(journal: Journal) -> tuple[Ledger, dict[str, Tally], int]:
    """The ledger, the tally for each stable id, and the highest serial number of any attempt."""
    ledger, tallies, serial = Ledger(), {}, 0
    costs: dict[str, float] = {}
    for (data,) in journal.stream(
        """SELECT data FROM journal WHERE seq IN (
               SELECT max(seq) FROM journal WHERE kind = 'attempt' GROUP BY data->>'lineage')"""
    ):
        record = parse(AttemptRecord, data)
        tallies[record.stable_id], serial = record.tally, max(serial, record.serial)
    for stable_id, usd, tokens_in, tokens_out, saved, uncertain in journal.query(
        """SELECT stable_id, sum(cost), sum(input_tokens), sum(output_tokens), sum(saved), uncertain
           FROM calls
           LEFT JOIN (SELECT seq AS call, data->>'lineage' AS stable_id FROM journal WHERE kind = 'reservation')
           USING (call) GROUP BY stable_id, uncertain"""
    ):
        ledger.spent += (cost := Cost(usd, tokens_in, tokens_out, saved))
        ledger.uncertain += cost if uncertain else Cost()
        costs[stable_id] = costs.get(stable_id, 0.0) + usd
        tallies[stable_id] = replace(tallies.get(stable_id, Tally()), cost=costs[stable_id])
    # A call's number is the seq of its reservation.
    for (data,) in journal.query(
        "SELECT data FROM journal WHERE kind = 'reservation' AND seq NOT IN (SELECT call FROM calls)"
    ):
        ledger.record(parse(Call, data))
    return ledger, tallies, serial


class _Filed(Record, frozen=True):
    """The part of an output record that the index needs."""

    key: str
    files: Files | None = None


def load_reuse(journal: Journal) -> ReuseIndex:
    index = ReuseIndex()
    for seq, kind, _, data in journal.records("output", "attempt", "void", "decisions"):
        if kind == "output":
            filed = parse(_Filed, data)
            index.add_output(filed.key, seq, filed.files)
        elif kind == "attempt":
            index.add_attempt(parse(AttemptRecord, data))
        elif kind == "void":
            index.void(json.loads(data), seq)
        else:
            index.unblock(parse(DecisionsRecord, data).stable_id)
    return index
