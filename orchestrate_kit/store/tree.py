"""The queries that read the tree of tasks back, as it was just after the record numbered `until`."""

from collections.abc import Iterable, Iterator
from typing import Any

from orchestrate_kit.core.task import Status
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import BlockRecord, parse
from orchestrate_kit.store.tasks_view import present_blocks, tasks_in_rows


def newest_of_each_task(journal: Journal, kind: str, until: int) -> list[tuple[int, str, str]]:
    """The seq, task and data of each task's newest `task` or `rows` record, in order."""
    return journal.query(
        """SELECT seq, task, data FROM all_others WHERE kind = $1 AND seq IN (
               SELECT max(seq) FROM all_others WHERE kind = $1 AND seq <= $2 GROUP BY task) ORDER BY seq""",
        *(kind, until),
    )


def latest_statuses(journal: Journal, until: int) -> dict[str, Status]:
    """For the tasks that have a definition of their own, which rows do not."""
    sql = """SELECT task, status FROM all_moves WHERE seq IN (
                 SELECT max(seq) FROM all_moves
                 WHERE seq <= ? AND task IN (SELECT task FROM all_others WHERE kind = 'task') GROUP BY task)"""
    return {task: parse(Status, status) for task, status in journal.stream(sql, until)}


def statuses_at(journal: Journal, seqs: Iterable[int]) -> Iterator[Status]:
    """The statuses with these record numbers, in the order given."""
    return (parse(Status, status) for (status,) in journal.rows_at(seqs, "status", "all_moves"))


def blocks(journal: Journal, until: int) -> Iterator[tuple[str, int, BlockRecord]]:
    """The present rows of every fan-out, a block at a time and in order, each after its fan-out and its own seq."""
    found = journal.stream(f"SELECT fan_out, block, data FROM {present_blocks(until)} ORDER BY block")
    return ((fan_out, seq, parse(BlockRecord, data)) for fan_out, seq, data in found)


def row_statuses(journal: Journal, until: int) -> dict[str, Any]:
    """NumPy columns with what `RowColumns` keeps of the status of each of the `tasks_in_rows` that has one.

    `result` is its digest, origin and effects, each padded to 20 characters.
    """
    return journal.columns(
        f"""SELECT block, slot, record, form, coalesce(output, 0) AS output, cost,
                if(form = 0, '', rpad(digest, 20, chr(0)) || rpad(origin, 20, chr(0)) || effects) AS result
            FROM {tasks_in_rows(until)} JOIN all_moves ON seq = record"""
    )
