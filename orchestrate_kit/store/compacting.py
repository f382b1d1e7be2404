"""Makes a store smaller, renames it or deletes it, while its lock is held.

DuckDB does not give the space of deleted rows back. So what is kept is copied to a new file, which then takes the old
one's place in one step. A kill at any moment leaves one whole store or the other.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrate_kit.store.database import connect, failure_of
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.tables import LAST_RECORD, TABLES


class Cuts(NamedTuple):
    """Record numbers."""

    removed: list[int]
    without_verdict: list[int]  # attempts, which also lose their transcripts
    without_spans: list[int]  # requests that stay only for the text that others share
    moves: list[int]  # statuses, which are listed apart because one can have the number of its attempt


def _among(seqs: list[int]) -> str:
    return f"seq IN (SELECT unnest('{seqs}'::JSON::BIGINT[]))"


def definition_records(journal: Journal) -> Iterator[tuple[int, str, str, str, bool, bool]]:
    """The records that a later one of the same kind and task supersedes, in order.

    Yields the seq, kind and task, the data of one that defines tasks, and whether it is the newest and the first.
    """
    return journal.stream(
        """SELECT seq, kind, task, CASE WHEN kind IN ('task', 'rows', 'block') THEN data END,
               seq = max(seq) OVER alike, seq = min(seq) OVER alike
           FROM all_others WHERE kind IN ('task', 'rows', 'block', 'plan', 'document', 'receipt')
           WINDOW alike AS (PARTITION BY kind, task) ORDER BY seq"""
    )


def moves(journal: Journal) -> Iterator[tuple[int, str, bool]]:
    """The seq and task of every status, and whether it is the task's newest."""
    return journal.stream("SELECT seq, task, seq = max(seq) OVER (PARTITION BY task) FROM all_moves")


def size_of(cuts: Cuts, journal: Journal) -> int:
    """Roughly how many bytes of the file the cuts would free."""
    records = " UNION ALL ".join(f"SELECT seq, data, blob FROM all_{name}" for name in TABLES if name != "moves")
    [(cut, whole)] = journal.query(
        f"""SELECT sum(cut), sum(size) FROM (
                SELECT if({_among(cuts.removed)}, size, if({_among(cuts.without_verdict)}, blob_size, 0)) AS cut, size
                FROM (SELECT seq, coalesce(octet_length(blob), 0) AS blob_size, strlen(data) + blob_size AS size
                      FROM ({records}))
                UNION ALL SELECT if({_among(cuts.moves)}, strlen(status), 0), strlen(status) FROM all_moves)"""
    )
    return int(journal.path.stat().st_size * cut / whole)


def _kept_rows(table: str, cuts: Cuts) -> str:
    """A query for what is kept of a table."""
    rows = f"FROM all_{table} WHERE NOT {_among(cuts.moves if table == 'moves' else cuts.removed)}"
    if table == "attempts":
        emptied = ", ".join(f"if(is_cut, NULL, {name}) AS {name}" for name in ("output", "checks", "passed", "blob"))
        shortened, patch = cuts.without_verdict, '{"verdict": null}'
    elif table == "messages":
        emptied, shortened, patch = "", cuts.without_spans, '{"spans": []}'
    else:
        return f"{rows} ORDER BY seq"
    return f"""SELECT * EXCLUDE (is_cut) REPLACE (if(is_cut, json_merge_patch(data, '{patch}')::VARCHAR, data) AS data,
                   {emptied})
               FROM (SELECT *, {_among(shortened)} AS is_cut {rows}) ORDER BY seq"""


def compact(journal: Journal, cuts: Cuts) -> None:
    """Closes the journal. All that it has staged must have been committed."""
    path, new = journal.path, journal.path.with_name(f"{journal.path.name}.cleaning")
    _remove_all(new)  # left by a kill
    try:
        connect(new).close()
        journal.query(f"""ATTACH '{str(new).replace("'", "''")}' AS "the new file" """)
        for table in TABLES:
            journal.query(f'INSERT INTO "the new file".filed_{table} {_kept_rows(table, cuts)}')
        journal.query(f'INSERT INTO "the new file".last_filed {LAST_RECORD}')
        journal.query('CHECKPOINT "the new file"; DETACH "the new file"; CHECKPOINT')
        with connect(new):  # its lock keeps others out until the old file, whose log has the same name, is closed
            new.replace(path)
            journal.close(may_file=False)
    except OSError as error:
        raise failure_of(path, error) from error
    finally:
        _remove_all(new)


def rename(journal: Journal, new: Path) -> None:
    journal.query("CHECKPOINT")
    journal.path.rename(new)
    journal.close(may_file=False)


def delete(journal: Journal) -> None:
    journal.query("CHECKPOINT")
    journal.path.unlink()
    journal.close(may_file=False)
    for suffix in ("log", "cleaning"):
        _remove_all(journal.path.with_name(f"{journal.path.name}.{suffix}"))


def _remove_all(store: Path) -> None:
    for suffix in ("", ".wal", ".new"):
        store.with_name(store.name + suffix).unlink(missing_ok=True)
