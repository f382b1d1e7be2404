"""Makes a store smaller, renames it or deletes it, while its lock is held.

DuckDB does not give the space of deleted rows back. So what is kept is copied to a new file, which then takes the old
one's place in one step. A kill at any moment leaves one whole store or the other.
"""

from pathlib import Path
from typing import NamedTuple

from orchestrate_kit.store.database import connect, failure_of
from orchestrate_kit.store.journal import Journal


class Cuts(NamedTuple):
    """Record numbers."""

    removed: list[int]
    without_verdict: list[int]  # attempts, which also lose their transcripts
    without_status: list[int]  # attempts whose ending is no task's present status
    without_spans: list[int]  # requests that stay only for the text that others share


def size_of(cuts: Cuts, journal: Journal) -> int:
    """Roughly how many bytes of the file the cuts would free."""
    [(cut, whole)] = journal.query(
        """SELECT coalesce(sum(length(data) + size) FILTER (seq IN (SELECT unnest($1::BIGINT[]))), 0)
               + coalesce(sum(size) FILTER (seq IN (SELECT unnest($2::BIGINT[]))), 0), sum(length(data) + size)
           FROM (SELECT seq, data, coalesce(octet_length(blob), 0) AS size FROM journal)""",
        *cuts[:2],
    )
    return int(journal.path.stat().st_size * cut / whole)


def compact(journal: Journal, cuts: Cuts) -> None:
    """Closes the journal. All that it has staged must have been committed."""
    path, new = journal.path, journal.path.with_name(f"{journal.path.name}.cleaning")
    _remove_all(new)  # left by a kill
    try:
        connect(new).close()
        journal.query(f"""ATTACH '{str(new).replace("'", "''")}' AS "the new file" """)
        journal.query(
            """INSERT INTO "the new file".journal
               SELECT seq, time, kind, task,
                   CASE WHEN is_bare OR is_past OR is_text THEN json_merge_patch(
                       data,
                       CASE WHEN is_bare THEN '{"verdict": null}' ELSE '{}' END,
                       CASE WHEN is_past THEN '{"status": null, "event": null, "source": null}' ELSE '{}' END,
                       CASE WHEN is_text THEN '{"spans": []}' ELSE '{}' END
                   )::VARCHAR ELSE data END,
                   CASE WHEN NOT is_bare THEN blob END
               FROM (SELECT *, seq IN (SELECT unnest($2::BIGINT[])) AS is_bare,
                         seq IN (SELECT unnest($3::BIGINT[])) AS is_past,
                         seq IN (SELECT unnest($4::BIGINT[])) AS is_text
                     FROM journal WHERE seq NOT IN (SELECT unnest($1::BIGINT[]))) ORDER BY seq""",
            *cuts,
        )
        journal.query('CHECKPOINT "the new file"; DETACH "the new file"; CHECKPOINT')
        with connect(new):  # its lock keeps others out until the old file, whose log has the same name, is closed
            new.replace(path)
            journal.close()
    except OSError as error:
        raise failure_of(path, error) from error
    finally:
        _remove_all(new)


def rename(journal: Journal, new: Path) -> None:
    journal.query("CHECKPOINT")
    journal.path.rename(new)
    journal.close()


def delete(journal: Journal) -> None:
    journal.query("CHECKPOINT")
    journal.path.unlink()
    journal.close()
    for suffix in ("log", "cleaning"):
        _remove_all(journal.path.with_name(f"{journal.path.name}.{suffix}"))


def _remove_all(store: Path) -> None:
    for suffix in ("", ".wal", ".new"):
        store.with_name(store.name + suffix).unlink(missing_ok=True)
