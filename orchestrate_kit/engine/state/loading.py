"""Reads a plan back from its journal. All but the reuse index comes from the newest records or from totals, so that
a long history does not make a plan slow to open."""

import json
from array import array
from collections.abc import Container, Iterator

from orchestrate_kit.core.ledger import Call, Cost, Ledger
from orchestrate_kit.core.machine import Changes, Machine
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.rows import FIRST_ROWS, MADE, UNMADE, Rows, can_be_packed
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Files, Status
from orchestrate_kit.core.typical_costs import Spending, TypicalCosts
from orchestrate_kit.engine.state.index import ReuseIndex
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.migrations import HAS_STATUS
from orchestrate_kit.store.records import (
    AttemptRecord,
    BlockRecord,
    DecisionsRecord,
    RowsRecord,
    Start,
    StartsRecord,
    StatusRecord,
    Tally,
    TaskRecord,
    parse,
)

SCRIPTED_CALLS = """(
    SELECT (data->>'number')::BIGINT FROM journal WHERE kind = 'reservation' AND contains(data, '"scripted":true')
    UNION
    SELECT (data->>'call')::BIGINT FROM journal WHERE kind = 'request' AND contains(data, '"source":"scripted"')
)"""
"""SQL for the numbers of the calls to the scripted API. In some stores only the request says so."""


def newest(journal: Journal, kind: str) -> str | None:
    sql = "SELECT data FROM journal WHERE seq = (SELECT max(seq) FROM journal WHERE kind = ?)"
    return next((data for (data,) in journal.query(sql, kind)), None)


def _newest_of_each_task(journal: Journal, which: str, until: int) -> Iterator[tuple[int, str, str]]:
    """Each task's newest record that meets the SQL condition `which`, up to the record `until`: seq, task and data."""
    return journal.stream(
        f"""SELECT seq, task, data FROM journal WHERE seq IN (
                SELECT max(seq) FROM journal WHERE {which} AND seq <= ? GROUP BY task)""",
        until,
    )


def load_tree(journal: Journal, until: int) -> Machine:
    """The task tree as it was just after the record numbered `until`."""
    machine, queued = Machine(), Status()
    records = {task: record for task, record in _task_records(journal, until) if record.definition}
    large, since = _large_fan_outs(journal, until)
    parents = {task.rpartition("/")[0] for task in records}
    statuses: dict[str, Status] = {}
    made: dict[str, list[int]] = {fan_out: [] for fan_out in large}  # the rows that have to be tasks
    for seq, task, status in _statuses(journal, until, large, since):
        fan_out, _, name = task.rpartition("/")
        if fan_out not in large:
            statuses[task] = status
        elif can_be_packed(place := large[fan_out].places[name], status) and task not in parents:
            large[fan_out].pack(place, status, seq)
        else:
            statuses[task] = status
            made[fan_out].append(place)
            large[fan_out].set_form(place, MADE)
    for task in sorted(records, key=lambda task: task.count("/")):  # parents first
        definition, status = records[task].definition, statuses.get(task, queued)
        assert definition
        if records[task].presence == "dormant":
            machine.dormant[task] = (definition, status)
            continue
        added = machine.add(definition, status)
        if rows := large.get(task):
            added.rows, machine.large[task], rows.leaves_out = rows, added, status.finished and rows.counts[UNMADE] > 0
            for place in sorted({*range(min(FIRST_ROWS, rows.count)), *made[task]}):
                machine.make_row(added, place, statuses.get(rows.id_of(place)) or rows.outline(place))
            vars(rows).pop("places", None)  # it is large, and seldom needed again
    machine.changes = Changes()
    return machine


def _task_records(journal: Journal, until: int) -> Iterator[tuple[str, TaskRecord]]:
    specs = {seq: parse(Spec, data) for seq, _, _, data in journal.records("spec")}
    for _, task, data in sorted(_newest_of_each_task(journal, "kind = 'task'", until)):
        record = parse(TaskRecord, data)
        if record.definition and record.spec:
            record = replace(record, definition=replace(record.definition, spec=specs[record.spec]))
        yield task, record


def _large_fan_outs(journal: Journal, until: int) -> tuple[dict[str, Rows], dict[str, int]]:
    """Their rows, all unmade but with the records that they kept. Also, when each last got or lost its rows."""
    large, since = dict[str, Rows](), dict[str, int]()
    for seq, task, data in list(_newest_of_each_task(journal, "kind = 'rows'", until)):
        since[task], record = seq, parse(RowsRecord, data)
        if record.like:
            names, stable_ids, kept = list[str](), list[str](), array("q")
            blocks = "SELECT data FROM journal WHERE kind = 'block' AND task = ? AND seq BETWEEN ? AND ? ORDER BY seq"
            for block in (parse(BlockRecord, data) for (data,) in journal.stream(blocks, task, seq, until)):
                names += block.names
                stable_ids += block.stable_ids
                kept.extend(block.kept or [0] * len(block.names))
            large[task] = Rows(record.like, record.table, names, stable_ids, record.shape)
            large[task].record = kept
    return large, since


def _statuses(
    journal: Journal, until: int, large: dict[str, Rows], since: dict[str, int]
) -> Iterator[tuple[int, str, Status]]:
    """Each task's latest status, after its record. The caller must mark each row in `large` as it comes."""
    started = {start.task: start for start in _latest_starts(journal, until)}
    for seq, task, data in _newest_of_each_task(journal, HAS_STATUS, until):
        if task in started and started[task].seq > seq:
            continue
        started.pop(task, None)
        if not since or seq > since.get(task.rpartition("/")[0], 0):
            yield seq, task, parse(StatusRecord, data).status
    for task, start in started.items():
        if start.seq > since.get(task.rpartition("/")[0], 0):
            yield start.seq, task, start.status
    for rows in large.values():
        places = [place for place in rows.where(UNMADE) if rows.record[place]]
        for place, (data, _) in zip(places, journal.read_many(rows.record[place] for place in places), strict=True):
            yield rows.record[place], rows.id_of(place), parse(StatusRecord, data).status


def _latest_starts(journal: Journal, until: int) -> Iterator[Start]:
    """Among them are all that are still under way."""
    for (data,) in journal.stream(
        """SELECT data FROM journal WHERE kind = 'starts' AND seq <= $1 AND seq >= (
               SELECT (data->>'oldest')::BIGINT FROM journal
               WHERE seq = (SELECT max(seq) FROM journal WHERE kind = 'starts' AND seq <= $1)) ORDER BY seq""",
        until,
    ):
        yield from parse(StartsRecord, data).starts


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
    for stable_id, usd, tokens_in, tokens_out, saved, uncertain, is_scripted, _ in journal.query(
        f"""SELECT stable_id, sum(cost), sum(input_tokens), sum(output_tokens), sum(saved), uncertain,
               call IN {SCRIPTED_CALLS} AS is_scripted, max(call) AS latest
           FROM calls
           LEFT JOIN (SELECT seq AS call, data->>'lineage' AS stable_id FROM journal WHERE kind = 'reservation')
           USING (call) GROUP BY stable_id, uncertain, is_scripted ORDER BY latest"""
    ):
        ledger.charge(Cost(usd, tokens_in, tokens_out, saved), uncertain, is_scripted)
        ledger.set_rehearsal(is_scripted)  # the latest call decides, until a run starts
        costs[stable_id] = costs.get(stable_id, 0.0) + usd
        tallies[stable_id] = replace(tallies.get(stable_id, Tally()), cost=costs[stable_id])
    # A call's number is the seq of its reservation.
    for (data,) in journal.query(
        "SELECT data FROM journal WHERE kind = 'reservation' AND seq NOT IN (SELECT call FROM calls)"
    ):
        ledger.record(parse(Call, data))
    return ledger, tallies, serial


def load_typical_costs(journal: Journal, large: Container[str]) -> TypicalCosts:
    """`large` has the ids of the large fan-outs."""
    typical = TypicalCosts()
    for task, model, is_scripted, usd, successes in journal.stream(
        f"""SELECT task, model, serial IN (SELECT serial FROM calls WHERE call IN {SCRIPTED_CALLS}) AS is_scripted,
               sum(cost), count(*) FILTER (status = 'DONE')
           FROM attempts WHERE model IS NOT NULL AND NOT uncertain AND attempt IS NOT NULL GROUP BY ALL"""
    ):
        typical.add_call(task, Spending(usd, is_scripted=is_scripted))
        typical.end_attempts(task, model, successes, task.rpartition("/")[0] in large)
    return typical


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
