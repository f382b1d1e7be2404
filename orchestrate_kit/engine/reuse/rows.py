"""Finds which of a fan-out's rows are stale, and carries over those that are not when the fan-out gets new rows.

Both check one row in place of all that are like it, where `inputs/shared.py` allows that. It is only a short cut: any
other row is checked by itself, or looked up like any other task when its turn comes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.row_columns import RowColumns
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.task import Output
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.shared import shared_digest
from orchestrate_kit.engine.reuse.staleness import has_other_code, staleness
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.fingerprint.hashes import is_same_data
from orchestrate_kit.values.table import Table

MOVES_BETWEEN_COMMITS = 10_000


class Stale(NamedTuple):
    task: Task
    reason: str
    rows: RowSet | None = None
    places: Sequence[int] = ()  # if set, the task stands for its counterparts in all these rows

    def ids(self) -> Iterator[str]:
        return _counterparts(self.task, self.rows, self.places) if self.rows else iter([self.task.id])

    def tasks(self) -> Iterator[Task]:
        if not (rows := self.rows):
            return iter([self.task])
        step = rows.paths.index(_path_in_row(self.task))
        return (rows.step(place, step) for place in self.places)


def stale_tasks(context: RunContext) -> Iterator[Stale]:
    """The caller may reset tasks as it goes."""
    machine = context.state.machine
    for task in list(machine.tasks.values()):
        if machine.holds(task) and (reason := staleness(task, context)):
            yield Stale(task, reason)
        if machine.holds(task) and task.rows:
            yield from stale_rows(task.rows, context)


def reasons_by_id(found: Iterable[Stale]) -> dict[str, str]:
    return {task: stale.reason for stale in found for task in stale.ids()}


def reset_stale_tasks(context: RunContext) -> list[Stale]:
    """What is downstream is reset too, and costs nothing unless its inputs turn out different."""
    state, machine, found = context.state, context.state.machine, []
    for stale in stale_tasks(context):
        found.append(stale)
        if stale.rows and (stale.task.status.is_left_out or len(stale.rows.template) == 1):
            machine.reset_rows(stale.rows, stale.places)
            continue
        for task in stale.tasks():
            machine.reset(task)
            if len(machine.changes.moves) > MOVES_BETWEEN_COMMITS:  # which lets the rows rest again
                state.commit()
    machine.settle()
    return found


def stale_rows(rows: RowSet, context: RunContext) -> Iterator[Stale]:
    """Leaves out the rows that `active_subtree` has, which the caller checks with all other tasks."""
    if left_out := [group for group in rows.groups() if group.example.status.is_left_out and group.example.is_at_rest]:
        places = sorted(place for group in left_out for place in group.places)
        yield Stale(left_out[0].example, staleness(left_out[0].example, context) or "", rows, places)
    suspects = _suspects(rows, context)
    for example, places in rows.groups(apart=dict.fromkeys(suspects, True)):
        if not example.is_at_rest or example.status.is_left_out:
            continue
        found = None if places[0] in suspects else _shared_verdict(rows, places, context)
        yield from found or ()
        for place in places if found is None else ():
            yield from _stale_in_row(rows, place, context)


def _stale_in_row(rows: RowSet, place: int, context: RunContext) -> Iterator[Stale]:
    for step in range(len(rows.template)):  # the row is looked up anew for each, since the caller may have reset it
        if rows.fan_out.rows is rows and (reason := staleness(task := rows.step(place, step), context)):
            yield Stale(task, reason)


def _suspects(rows: RowSet, context: RunContext) -> set[int]:
    """The places of the rows that no other can stand for, since something is known about their very outputs."""
    outputs = context.rechecker.outputs_in_doubt() | set(context.state.reuse.passed_between_rows)
    return set(rows.places_with(outputs)) if outputs else set()


def _shared_verdict(rows: RowSet, places: list[int], context: RunContext) -> list[Stale] | None:
    """What is stale in all these rows, judging by the first. None if they may differ."""
    found = []
    for task in rows.at(places[0]).subtree():
        status, inputs = task.status, Inputs(task, context)
        reason, shared = staleness(task, context), status.fingerprint.shared if status.fingerprint else ""
        if reason and has_other_code(inputs):
            found.append(Stale(task, reason, rows, places))
        elif reason or shared is None or _saw_a_change(task, context):
            return None
        elif missing := context.unchecked.get(task.id):
            context.unchecked |= dict.fromkeys(_counterparts(task, rows, places), missing)
        elif status.fingerprint and shared != shared_digest(inputs):
            return None
    return found


def _saw_a_change(task: Task, context: RunContext) -> bool:
    """Whether one of the notebook's values changed in the middle of a run that had a part in this task."""
    runs, status = context.state.runs, task.status
    return any(run in runs and runs[run].changed for run in (status.run, status.output and status.output.run))


def _path_in_row(task: Task) -> str:
    return task.id.removeprefix(task.definition.row or "")


def _counterparts(task: Task, rows: RowSet, places: Sequence[int]) -> Iterator[str]:
    path = _path_in_row(task)
    return (rows.id_of(place) + path for place in places)


def carry_over(fan_out: Task, output: Output, columns: RowColumns, context: RunContext) -> None:
    """Gives a fan-out's new rows the statuses that they had before it was reset, where those are still up to date."""
    old = fan_out.earlier_rows
    if not old or old.template != columns.template or context.is_in_doubt(fan_out):
        return
    try:
        places, old_places = _unchanged_items(columns, old, context)
    except PlanError:  # the class of the earlier items is gone
        return
    columns.take(places, old, old_places)
    status = fan_out.status
    fan_out.status, fan_out.rows = replace(status, output=output), RowSet(fan_out, columns, context.state.read_statuses)
    try:  # the rows have to be looked at where they will be
        outdated = list(_not_to_carry(fan_out.rows, context))
    finally:
        fan_out.status, fan_out.rows = status, None
    columns.clear(outdated)


def _not_to_carry(rows: RowSet, context: RunContext) -> Iterator[int]:
    suspects, unchecked, context.unchecked = _suspects(rows, context), context.unchecked, {}
    for example, places in rows.groups(apart=dict.fromkeys(suspects, True)):
        if example.status.closed:
            holds = places[0] not in suspects and _shared_verdict(rows, places, context) == [] and not context.unchecked
            yield from () if holds and _has_the_same_skips(example, context) else places
    context.unchecked = unchecked


def _has_the_same_skips(row: Task, context: RunContext) -> bool:
    """Whether a task outside the row neither made the state machine skip a part of it, nor would do so now."""
    tasks = context.state.machine.tasks
    for task in row.subtree():
        skipped = [tasks[other] for other in task.definition.dependencies if tasks[other].status.skipped]
        is_skipped_by_another = task.status.skipped and not task.status.fingerprint
        if any(not other.definition.is_inside(row.id) for other in skipped):
            return False
        if is_skipped_by_another and not (skipped or (task.parent and task.parent.status.skipped)):
            return False
    return True


def _unchanged_items(new: RowColumns, old: RowColumns, context: RunContext) -> tuple[list[int], list[int]]:
    """The new and the old places of the rows that had finished, and whose items are as they were."""
    places, old_places = new.matches(old)
    if len(new.template) > 1 or _sees_its_id(old, old_places, context):
        is_same = [new.names[place] == old.names[there] for place, there in zip(places, old_places, strict=True)]
        places, old_places = ([*compress(one, is_same)] for one in (places, old_places))
    if new.table != old.table:
        is_same = _same_items(context.results.table(new.table), places, context.results.table(old.table), old_places)
        places, old_places = ([*compress(one, is_same)] for one in (places, old_places))
    return places, old_places


def _sees_its_id(old: RowColumns, places: list[int], context: RunContext) -> bool:
    records = old.tasks["record"][places[:1], 0].tolist()
    fingerprints = (status.fingerprint for status in context.state.read_statuses(records, []).values())
    return any(not one or not one.work or "id" in one.work or "id" in one.checks for one in fingerprints)


def _same_items(now: Table, places: list[int], before: Table, old_places: list[int]) -> list[bool]:
    def same(item_now: Callable[[int], object], item_before: Callable[[int], object]) -> Iterator[bool]:
        return map(is_same_data, map(item_now, places), map(item_before, old_places))

    if not (now.columns and is_same_data(list(now.columns), list(before.columns))):
        return list(same(now.item, before.item))
    pairs = zip(now.columns.values(), before.columns.values(), strict=True)
    return list(map(all, zip(*(same(cells.__getitem__, old.__getitem__) for cells, old in pairs), strict=True)))
