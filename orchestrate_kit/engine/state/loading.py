"""Reads the tree of tasks back from the newest records, so that a long history does not make a plan slow to open."""

from collections.abc import Container, Iterator
from itertools import groupby
from typing import Any

from orchestrate_kit.core.machine import Changes, Machine
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.row_columns import ACTIVE, NOT_BEGUN, RowColumns, form_of
from orchestrate_kit.core.rows import RowSet, StatusReader
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition, Status
from orchestrate_kit.core.tree import Task
from orchestrate_kit.store import tree
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import RowsRecord, TaskRecord, parse

STATUSES_AT_ONCE = 100_000


def load_tree(journal: Journal, until: int, read_statuses: StatusReader) -> Machine:
    """The task tree as it was just after the record numbered `until`."""
    machine = Machine(read_statuses)
    records = {task: record for task, record in _task_records(journal, until) if record.definition}
    row_sets, statuses = _row_sets(journal, until), tree.latest_statuses(journal, until)
    parents = {one.definition.row for one in records.values() if one.definition}

    def add(definition: Definition, status: Status, record: int, is_dormant: bool) -> None:
        if is_dormant:
            machine.dormant[definition.id] = (definition, status)
            task = Task(definition.id, definition, status)
        else:
            task = machine.add(definition, status)
            task.record = record
        if not (columns := row_sets.pop(definition.id, None)):
            return
        unusual = list(_rows_to_activate(RowSet(task, columns, read_statuses), parents))
        columns.leaves_out = status.finished and bool((columns.rows["form"] < 0).any())
        if is_dormant:
            machine.dormant_rows[task.id] = columns
        else:
            machine.attach_rows(task, columns)
        for one in unusual:
            add(*one, is_dormant)

    for task in sorted(records, key=lambda task: task.count("/")):  # parents first
        definition = records[task].definition
        assert definition
        add(definition, statuses.get(task, Status()), 0, records[task].presence == "dormant")
    machine.changes = Changes()
    return machine


def copy_of(original: Machine, read_statuses: StatusReader) -> Machine:
    """What `load_tree` would give for a tree whose changes are all committed. It is far quicker for many rows."""
    machine = Machine(read_statuses)
    for task in original.in_order():
        copy = machine.add(task.definition, task.status)
        copy.record, copy.earlier_rows = task.record, task.earlier_rows
        if task.rows:
            machine.attach_rows(copy, task.rows.columns.copy())
    machine.dormant = dict(original.dormant)
    machine.dormant_rows = {task: columns.copy() for task, columns in original.dormant_rows.items()}
    machine.changes = Changes()
    return machine


def _rows_to_activate(rows: RowSet, parents: Container[str | None]) -> Iterator[tuple[Definition, Status, int]]:
    """Works out the forms that the store does not have, and yields the tasks of the rows that cannot rest.

    `parents` has the ids of the rows that hold tasks besides those of the template.
    """
    columns = rows.columns
    is_unknown = (columns.rows["form"] == NOT_BEGUN) & columns.tasks["record"].any(axis=1)
    for place in is_unknown.nonzero()[0].tolist():
        statuses, records = rows.statuses(place), columns.tasks["record"][place].tolist()
        form = ACTIVE if rows.id_of(place) in parents else form_of(rows.template, statuses)
        columns.put(place, form, statuses, records)
        if form == ACTIVE:
            yield from zip(rows.definitions(place), statuses, records, strict=True)


def _task_records(journal: Journal, until: int) -> Iterator[tuple[str, TaskRecord]]:
    specs = {seq: parse(Spec, data) for seq, _, _, data in journal.records("spec")}
    for _, task, data in tree.newest_of_each_task(journal, "task", until):
        record = parse(TaskRecord, data)
        if record.definition and record.spec:
            record = replace(record, definition=replace(record.definition, spec=specs[record.spec]))
        yield task, record


def _row_sets(journal: Journal, until: int) -> dict[str, RowColumns]:
    """Each fan-out's rows. Those that have finished plainly have their forms, and all others are left as NOT_BEGUN."""
    records = {task: parse(RowsRecord, data) for _, task, data in tree.newest_of_each_task(journal, "rows", until)}
    if not any(record.like for record in records.values()):
        return {}
    import numpy as np

    found, row_sets = tree.row_records(journal, until), {}
    by_block = found["block"].argsort(kind="stable")
    for fan_out, some in groupby(tree.blocks(journal, until), key=lambda block: block[0]):
        record, names, stable_ids, starts = records[fan_out], list[str](), [], dict[int, int]()
        assert record.like
        for _, seq, block in some:
            starts[seq] = len(names) * (1 + len(record.steps))
            names += block.names
            stable_ids.append(np.array(block.stable_ids, "S"))
        template = [record.like, *record.steps]
        columns = RowColumns.new(template, record.table, names, record.shape, np.concatenate(stable_ids))
        row_sets[fan_out], columns.turns = columns, record.turns
        for seq, start in starts.items():
            first, end = found["block"].searchsorted([seq, seq + 1], sorter=by_block)
            slots = by_block[first:end]
            columns.tasks["record"].flat[found["slot"][slots] + start] = found["record"][slots]
    _fill(journal, list(row_sets.values()))
    return row_sets


def _fill(journal: Journal, row_sets: list[RowColumns]) -> None:
    """Fills in the columns from the statuses whose records they have.

    A query serves many small fan-outs together, or a part of a large one.
    """
    import numpy as np

    in_each = [columns.tasks["record"].ravel() for columns in row_sets]
    records, starts = np.concatenate(in_each), np.cumsum([0, *map(len, in_each)])
    in_order = records.argsort(kind="stable")[(records == 0).sum() :]
    for first in range(0, len(in_order), STATUSES_AT_ONCE):
        slots = in_order[first : first + STATUSES_AT_ONCE]
        found, by_slot = tree.brief_statuses(journal, records[slots].tolist()), slots.argsort()
        for columns, start, part in zip(
            row_sets, starts, np.split(by_slot, slots[by_slot].searchsorted(starts[1:-1])), strict=False
        ):
            _fill_slots(columns, slots[part] - start, {name: column[part] for name, column in found.items()})


def _fill_slots(columns: RowColumns, slots: Any, found: dict[str, Any]) -> None:
    """`slots` are the places of some tasks among all those of a fan-out's rows, and `found` has their statuses."""
    import numpy as np

    places, steps = divmod(slots, len(columns.template))
    columns.tasks["output"][places, steps] = found["output"]
    np.add.at(columns.rows["cost"], places, found["cost"])
    has_form = found["form"] != 0
    columns.rows["form"][places[has_form]] = found["form"][has_form]
    results = found["result"][has_form].astype("S60").view("S20").reshape(-1, 3)
    for name, column in zip(("digest", "origin", "effects"), results.T, strict=True):
        columns.rows[name][places[has_form]] = column
