"""The queries that read the tree of tasks back, as it was just after the record numbered `until`."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import json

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


def row_records(journal: Journal, until: int) -> dict[str, Any]:
    """NumPy columns with the `block`, the `slot` and the status `record` of each task in a row that has a status."""
    return journal.columns(f"SELECT block, slot, record FROM {tasks_in_rows(until)} WHERE record NOTNULL")


def brief_statuses(journal: Journal, seqs: list[int]) -> dict[str, Any]:
    """NumPy columns with what `RowColumns` keeps of the statuses with these record numbers, which must be in order.

    `result` is a status's digest, origin and effects, the first two padded to 20 characters.
    """
    padded = " || ".join(f"{name} || repeat(chr(0), 20 - strlen({name}))" for name in ("digest", "origin"))
    return journal.columns(
        f"""SELECT form, coalesce(output, 0) AS output, cost, if(form = 0, '', {padded} || effects) AS result
            FROM all_moves WHERE seq BETWEEN ? AND ? AND seq IN (SELECT unnest(?::JSON::BIGINT[])) ORDER BY seq""",
        *(seqs[0], seqs[-1], json.encode(seqs).decode()),
    )
