"""The queries that read the tree of tasks back, as it was just after the record numbered `until`."""

from collections.abc import Iterable, Iterator

from orchestrate_kit.core.task import Status
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import BlockRecord, parse


def newest_of_each_task(journal: Journal, kind: str, until: int) -> list[tuple[int, str, str]]:
    """The seq, task and data of each task's newest `task` or `rows` record, in order."""
    return journal.query(
        """SELECT seq, task, data FROM all_others WHERE kind = $1 AND seq IN (
               SELECT max(seq) FROM all_others WHERE kind = $1 AND seq <= $2 GROUP BY task) ORDER BY seq""",
        *(kind, until),
    )


def blocks(journal: Journal, fan_out: str, since: int, until: int) -> Iterator[BlockRecord]:
    """The rows that follow the fan-out's `rows` record numbered `since`."""
    sql = "SELECT data FROM all_others WHERE kind = 'block' AND task = ? AND seq BETWEEN ? AND ? ORDER BY seq"
    return (parse(BlockRecord, data) for (data,) in journal.stream(sql, fan_out, since, until))


def latest_statuses(journal: Journal, until: int) -> Iterator[tuple[int, str, Status]]:
    """Each task's latest status, after its seq and the task's id."""
    sql = """SELECT seq, task, status FROM all_moves
             WHERE seq IN (SELECT max(seq) FROM all_moves WHERE seq <= ? GROUP BY task)"""
    return ((seq, task, parse(Status, status)) for seq, task, status in journal.stream(sql, until))


def statuses_at(journal: Journal, seqs: Iterable[int]) -> Iterator[Status]:
    """The statuses with these record numbers, in the order given. None of them may be the start of an attempt."""
    not_starts = "(FROM all_moves WHERE event IS DISTINCT FROM 'dispatched')"
    return (parse(Status, status) for (status,) in journal.rows_at(seqs, "status", not_starts))
