"""The queries behind reuse: the past of many tasks at once, and the few facts that concern all tasks.

An output's key is `work:stable id` inside a fan-out, and elsewhere only `work`, a hash that covers the stable id. The
last part of a key is its *owner*. Records are looked up by owner, and a stable id is the owner of its task's records.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import json

from orchestrate_kit.core.reads import ReadIds
from orchestrate_kit.store.journal import Journal

PREFIX = 4  # characters; hashes are returned in groups that start alike, which Python can search without parsing them
RECORDS_IN_A_PART = 1_000_000


def records_of(journal: Journal, owners: list[str]) -> Iterator[tuple[str, int, str, str, bool]]:
    """All that bears on reuse for these owners, and for the owners of the keys that their attempts had, in order.

    Yields the owner, seq, kind and data, and whether the record is an output with files. The data of an output or a
    void is only its key. An attempt whose key has an owner of its own comes twice, once for each owner.
    """
    journal.file_if_many()
    return journal.stream(
        """WITH asked AS (SELECT unnest(?::JSON::VARCHAR[]) AS owner), wanted AS (
               FROM asked UNION SELECT work FROM all_attempts WHERE NOT is_in_row AND stable_id IN (FROM asked)
           )
           SELECT owner, seq, kind, if(owner = work, work, work || ':' || owner), folder NOTNULL
           FROM all_outputs WHERE owner IN (FROM wanted)
           UNION ALL SELECT owner, seq, kind, key, false FROM all_voids WHERE owner IN (FROM wanted)
           UNION ALL SELECT stable_id, seq, kind, data, false FROM all_attempts WHERE stable_id IN (FROM asked)
           UNION ALL SELECT work, seq, kind, data, false FROM all_attempts WHERE NOT is_in_row AND work IN (FROM wanted)
           UNION ALL SELECT stable_id, seq, kind, data, false FROM all_decisions WHERE stable_id IN (FROM asked)
           UNION ALL SELECT stable_id, seq, kind, data, false
           FROM all_messages WHERE kind != 'request' AND stable_id IN (FROM asked)
           ORDER BY seq""",
        json.encode(owners).decode(),
    )


def tallies(journal: Journal, stable_ids: list[str]) -> list[tuple[str, int, float, str | None]]:
    """The stable id, attempts, seconds and latest model of each of these tasks that has had an attempt."""
    journal.file_if_many()
    return journal.query(
        """SELECT stable_id, coalesce(arg_max(number, seq), 0), sum(seconds), arg_max(model, seq) FROM all_attempts
           WHERE stable_id IN (SELECT unnest(?::JSON::VARCHAR[])) GROUP BY stable_id""",
        json.encode(stable_ids).decode(),
    )


def neighbours(journal: Journal, stable_id: str, distance: int) -> list[str]:
    """The stable ids of the attempts that are at most `distance` serial numbers from the task's latest."""
    sql = """SELECT stable_id FROM all_attempts
             WHERE abs(serial - (SELECT max(serial) FROM all_attempts WHERE stable_id = ?)) <= ?"""
    return [one for (one,) in journal.query(sql, stable_id, distance)]


def _in_groups(journal: Journal, texts: str) -> dict[str, bytearray]:
    """The values of the query's column `text`, by their first `PREFIX` characters. Each is followed by a space.

    A large store is read in parts, to bound DuckDB's memory. The query must give the texts whose first character has
    the remainder `$2` when divided by `$1`.
    """
    sql = f"SELECT left(text, {PREFIX}), string_agg(text || ' ', '') FROM ({texts}) GROUP BY 1"
    parts = min(1 + journal.next_seq // RECORDS_IN_A_PART, 8)
    groups = (group for part in range(parts) for group in journal.stream(sql, parts, part))
    return {prefix: bytearray(group, "ascii") for prefix, group in groups}


def owners(journal: Journal) -> dict[str, bytearray]:
    """Every owner that has a past, in groups."""
    return _in_groups(
        journal,
        """SELECT DISTINCT text FROM (
               SELECT stable_id AS text FROM all_attempts UNION ALL SELECT work FROM all_attempts WHERE NOT is_in_row
               UNION ALL SELECT owner FROM all_outputs UNION ALL SELECT owner FROM all_voids
               UNION ALL SELECT stable_id FROM all_messages WHERE kind != 'request'
           ) WHERE unicode(text) % $1 = $2""",
    )


def passed_row_keys(journal: Journal) -> dict[str, bytearray]:
    """Each key under which a row's output has passed its checks, in groups, as `work:stable id:seq of first pass`."""
    return _in_groups(
        journal,
        """SELECT concat_ws(':', work, stable_id, min(seq)) AS text FROM all_attempts
           WHERE passed AND is_in_row AND ending != 'EXPANDED' AND unicode(work) % $1 = $2 GROUP BY work, stable_id""",
    )


def heirs(journal: Journal) -> dict[int, str]:
    """For each output that several rows have had: the stable id of the last, or "" if that row has voided it since."""
    sql = """WITH passes AS NOT MATERIALIZED (FROM all_attempts WHERE passed AND is_in_row), latest AS (
                 SELECT output, max(seq) AS passed_at, arg_max(stable_id, seq) AS heir,
                     arg_max(work || ':' || stable_id, seq) AS key
                 FROM passes WHERE output IN (
                     SELECT output FROM passes GROUP BY output HAVING min(hash(stable_id)) != max(hash(stable_id))
                 ) GROUP BY output
             )
             SELECT output, if(voided_at > passed_at, '', heir) FROM latest
             LEFT JOIN (SELECT key, max(seq) AS voided_at FROM all_voids GROUP BY key) USING (key)"""
    return dict(journal.query(sql))


def outputs_with_files(journal: Journal) -> Iterator[tuple[int, str, str]]:
    """The seq, stable id and data of each output that has files, in the order in which they first passed checks."""
    return journal.stream(
        """SELECT seq, stable_id, data FROM all_outputs JOIN (
               SELECT output AS seq, min(seq) AS passed_at, arg_min(stable_id, seq) AS stable_id FROM all_attempts
               WHERE passed AND output IN (SELECT seq FROM all_outputs WHERE folder NOTNULL) GROUP BY output
           ) USING (seq) WHERE folder NOTNULL ORDER BY passed_at"""
    )


def copied_replies(journal: Journal) -> set[str]:
    """The ids of the replies that were taken from other plans' records."""
    return {one for (one,) in journal.stream("SELECT copy_of FROM all_messages WHERE copy_of NOTNULL")}


def _with_outputs(journal: Journal, sql: str) -> Iterator[Any]:
    """The query's last column is a JSON list of outputs, since that is the quickest way to fetch many numbers."""
    return ((*values, json.decode(outputs)) for *values, outputs in journal.stream(sql))


def reads_of_outputs(journal: Journal) -> Iterator[tuple[list[int], list[int]]]:
    """Each list of `reads` records that outputs have, with those outputs."""
    return _with_outputs(journal, "SELECT reads, to_json(list(seq)) FROM all_outputs WHERE reads NOTNULL GROUP BY 1")


def reads_of_checks(journal: Journal) -> Iterator[tuple[str, list[int], list[int]]]:
    """The fingerprint of some checks, what they read, and the outputs for which they are the last to read anything."""
    return _with_outputs(
        journal,
        """SELECT checks, check_reads, to_json(list(output)) FROM all_attempts WHERE seq IN (
               SELECT max(seq) FROM all_attempts
               WHERE check_reads NOTNULL AND output NOTNULL AND ending NOT IN ('REUSED', 'KEPT') GROUP BY output
           ) GROUP BY ALL""",
    )


def attempts_with_reads(journal: Journal, with_writes: ReadIds) -> Iterator[str]:
    """The data of the attempts that list their work's reads themselves, or whose checks have any of `with_writes`."""
    sql = """SELECT data FROM all_attempts WHERE seq IN (
                 SELECT seq FROM all_attempts WHERE reads NOTNULL OR ending = 'KEPT' AND check_reads NOTNULL
                 UNION ALL SELECT seq FROM (SELECT seq, unnest(check_reads) AS part FROM all_attempts)
                 WHERE part IN (SELECT unnest(?::JSON::BIGINT[]))
             ) ORDER BY seq"""
    return (data for (data,) in journal.stream(sql, str(list(with_writes))))
