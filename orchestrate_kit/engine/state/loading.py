"""Reads the tree of tasks back from the store. `saving.py` writes it."""

from array import array
from collections.abc import Iterator

from orchestrate_kit.core.machine import Changes, Machine
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.rows import FIRST_ROWS, MADE, UNMADE, Rows, can_be_packed
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Status
from orchestrate_kit.store import tree
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import RowsRecord, TaskRecord, parse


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
    for _, task, data in tree.newest_of_each_task(journal, "task", until):
        record = parse(TaskRecord, data)
        if record.definition and record.spec:
            record = replace(record, definition=replace(record.definition, spec=specs[record.spec]))
        yield task, record


def _large_fan_outs(journal: Journal, until: int) -> tuple[dict[str, Rows], dict[str, int]]:
    """Their rows, all unmade but with the records that they kept. Also, when each last got or lost its rows."""
    large, since = dict[str, Rows](), dict[str, int]()
    for seq, task, data in tree.newest_of_each_task(journal, "rows", until):
        since[task], record = seq, parse(RowsRecord, data)
        if record.like:
            names, stable_ids, kept = list[str](), list[str](), array("q")
            for block in tree.blocks(journal, task, seq, until):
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
    for seq, task, status in tree.latest_statuses(journal, until):
        if not since or seq > since.get(task.rpartition("/")[0], 0):
            yield seq, task, status
    for rows in large.values():
        places = [place for place in rows.where(UNMADE) if rows.record[place]]
        kept = tree.statuses_at(journal, (rows.record[place] for place in places))
        for place, status in zip(places, kept, strict=True):
            yield rows.record[place], rows.id_of(place), status
