"""Reuses the rows of a large fan-out in bulk, when it has been reset and most of them would come out as they were.

This is only a short cut. A row that is not carried over is made into a task, and is looked up like any other.
"""

from collections.abc import Callable, Iterator

from orchestrate_kit.core.record import replace
from orchestrate_kit.core.rows import FIRST_ROWS, Rows
from orchestrate_kit.core.task import Output, Status
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.kinds.registry import KINDS
from orchestrate_kit.engine.reuse.staleness import why_unusable
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.fingerprint.hashes import is_same_data
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.store.tree import statuses_at


def carry_over(fan_out: Task, output: Output, rows: Rows, context: RunContext) -> None:
    """Packs those of the new `rows` that were packed before, whose items are the same, and for which all else is."""
    old, like = fan_out.earlier_rows, rows.like
    if not old or not KINDS[like.kind].differs_only_by_row(like.spec) or context.is_in_doubt(fan_out):
        return
    expanded = replace(fan_out, status=Status(output=output), rows=rows)  # as its rows will see it
    labels: dict[int, set[str] | None] = {}  # by form: those of its rows' fingerprints, if these still hold
    try:
        for place, there in _unchanged_items(rows, old, context):
            if context.rechecker.may_be_stale(old.output[there]):
                continue
            if (form := old.form[there]) not in labels:
                [status] = statuses_at(context.state.journal, [old.record[there]])
                labels[form] = _labels_if_unchanged(expanded.row(place, status), context)
            if (found := labels[form]) is not None and (rows.names[place] == old.names[there] or "id" not in found):
                rows.take(place, old, there)
    except StoreError:
        raise
    except Exception:  # such as a name that is missing; the rows will say so themselves
        return


def _unchanged_items(rows: Rows, old: Rows, context: RunContext) -> Iterator[tuple[int, int]]:
    """The new and old places of the packed rows whose items are as they were."""
    is_same = (lambda *_: True) if rows.table == old.table else _comparer(rows, old, context)
    were = {old.stable_ids[there]: there for there in old.packed() if old.output[there]}
    for place in range(FIRST_ROWS, rows.count):
        if (there := were.get(rows.stable_ids[place])) is not None and is_same(place, there):
            yield place, there


def _comparer(rows: Rows, old: Rows, context: RunContext) -> Callable[[int, int], bool]:
    now, before = context.results.table(rows.table), context.results.table(old.table)
    if not (now.columns and is_same_data(list(now.columns), list(before.columns))):
        return lambda place, there: is_same_data(now.item(place), before.item(there))
    pairs = list(zip(now.columns.values(), before.columns.values(), strict=True))
    return lambda place, there: all(is_same_data(cells[place], cells_before[there]) for cells, cells_before in pairs)


def _labels_if_unchanged(row: Task, context: RunContext) -> set[str] | None:
    now = KINDS[row.definition.kind].fingerprint(Inputs(row, context))
    assert row.status.output
    if now != row.status.fingerprint or why_unusable(row, row.status.output, now, context, is_held=False):
        return None
    return {*now.work, *now.checks}
