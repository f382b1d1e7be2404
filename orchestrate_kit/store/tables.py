"""The store's typed tables, and how records get into them.

Theory of operation

A commit appends records to one table, `journal`, because DuckDB takes as long again for each further table that a
commit touches. The journal is only an inbox. When enough records have gathered there they are *filed*: one transaction
copies each to the table for its kind, and empties the journal.

Each entry of `TABLES` is a query that turns the journal's records into rows. From it come a table `filed_NAME`, and a
view `all_NAME` of that table together with the records that are still in the journal. Everything reads those views, so
nothing depends on when records were filed.

A table has a column for each field that a query needs. It also keeps the whole record, as `data`, which is what Python
parses. So a record can gain a field without a change of format.
"""

from typing import NamedTuple


class Table(NamedTuple):
    kinds: tuple[str, ...]  # of the records whose `data` and `blob` it keeps
    rows: str  # a query of the journal


def _table(kinds: str, fields: str, columns: str, data: str = "data") -> Table:
    """`fields` gives the types of the JSON fields that `columns` takes from `r`, the parsed record.

    A store's file name is also a name in SQL, so `r.cost` would break a plan called `r`. Brackets are safe.
    """
    listed = tuple(kinds.split())
    return Table(
        listed,
        f"""SELECT seq, time, kind, task, {columns}, {data} AS data, blob
            FROM (SELECT *, from_json(data, '{{{fields}}}') AS r FROM journal WHERE kind IN {listed})""",
    )


_OUTPUTS = _table(
    "output",
    '"key": "VARCHAR", "reads": ["BIGINT"], "files": {"folder": "VARCHAR"}',
    """split_part(r['key'], ':', 1) AS work, split_part(r['key'], ':', -1) AS owner, r['reads'] AS reads,
       r['files'] NOTNULL AS has_files, coalesce(octet_length(blob), 0) + strlen(data) AS size""",
)

_VOIDS = Table(
    ("void",), "SELECT *, data->>'$' AS key, split_part(key, ':', -1) AS owner FROM journal WHERE kind = 'void'"
)

# Where the status that an attempt left starts: its fields come after the attempt's own. Text cannot contain this, since
# JSON escapes the quotes in text.
_STATUS_STARTS = """instr(data, ',"status":{')"""

_ATTEMPTS = _table(
    "attempt",
    """"lineage": "VARCHAR", "key": "VARCHAR", "serial": "BIGINT", "run": "BIGINT", "number": "BIGINT",
       "ending": "VARCHAR", "reason": "VARCHAR", "detail": "VARCHAR", "model": "VARCHAR", "seconds": "DOUBLE",
       "verdict": {"output": "BIGINT", "checks": "VARCHAR", "passed": "BOOLEAN"},
       "reads": ["BIGINT"], "check_reads": ["BIGINT"]""",
    """r['lineage'] AS stable_id, split_part(r['key'], ':', 1) AS work, contains(r['key'], ':') AS is_in_row,
       r['serial'] AS serial, r['run'] AS run, r['number'] AS number,
       r['ending'] AS ending, r['reason'] AS reason, r['detail'] AS detail, r['model'] AS model,
       coalesce(r['seconds'], 0) AS seconds, r['verdict']['output'] AS output, r['verdict']['checks'] AS checks,
       r['verdict']['passed'] AS passed, r['reads'] AS reads, r['check_reads'] AS check_reads""",
    data=f"if({_STATUS_STARTS} > 0, left(data, {_STATUS_STARTS} - 1) || '}}', data)",
)

_CALLS = _table(
    "reservation charge",
    """"lineage": "VARCHAR", "number": "BIGINT", "attempt": "BIGINT", "model": "VARCHAR", "uncertain": "BOOLEAN",
       "scripted": "BOOLEAN",
       "cost": {"input_tokens": "BIGINT", "output_tokens": "BIGINT", "usd": "DOUBLE", "saved": "DOUBLE"}""",
    """r['lineage'] AS stable_id, r['number'] AS call, r['attempt'] AS serial, r['model'] AS model,
       coalesce(r['cost']['input_tokens'], 0) AS input_tokens, coalesce(r['cost']['output_tokens'], 0) AS output_tokens,
       coalesce(r['cost']['usd'], 0) AS cost, coalesce(r['cost']['saved'], 0) AS saved,
       r['uncertain'] IS TRUE AS uncertain, r['scripted'] IS TRUE AS is_scripted""",
)

_MESSAGES = _table(
    "request reply tool resample",
    '"lineage": "VARCHAR", "call": "BIGINT", "source": "VARCHAR", "is_scripted": "BOOLEAN", "copy_of": "VARCHAR"',
    """r['lineage'] AS stable_id, r['call'] AS call, r['source'] AS source, r['is_scripted'] IS TRUE AS is_scripted,
       r['copy_of'] AS copy_of""",
)

_DECISIONS = _table(
    "decisions",
    '"lineage": "VARCHAR", "decisions": {"override": "BIGINT", "dropped": "BIGINT"}',
    "r['lineage'] AS stable_id, r['decisions']['override'] AS override, r['decisions']['dropped'] AS dropped",
)

_LABELS = _table(
    "label",
    '"lineage": "VARCHAR", "row": {"name": "VARCHAR"}, "part": "VARCHAR", "value": "JSON", "by": "VARCHAR"',
    "r['lineage'] AS stable_id, r['row']['name'] AS unit, r['part'] AS part, r['value'] AS value, r['by'] AS person",
)

# Every status that a task has had. One that an attempt left has the attempt's `seq`.
_MOVES = Table(
    (),
    f"""SELECT seq, time, task, event, source, coalesce(form, 0) AS form, coalesce(s['state'], 'QUEUED') AS state,
            s['reason'] AS reason, s['output']['record'] AS output, coalesce(s['cost'], 0) AS cost,
            s['result']['digest'] AS digest, s['result']['origin'] AS origin,
            coalesce(s['result']['effects'], '') AS effects, status::VARCHAR AS status
        FROM (SELECT *, from_json(status, '{{
            "state": "VARCHAR", "reason": "VARCHAR", "cost": "DOUBLE", "output": {{"record": "BIGINT"}},
            "result": {{"digest": "VARCHAR", "origin": "VARCHAR", "effects": "VARCHAR"}}
        }}') AS s FROM (
            SELECT seq, time, task, unnest(from_json(data, '{{
                "event": "VARCHAR", "source": "VARCHAR", "form": "BIGINT", "status": "JSON"
            }}'))
            FROM journal WHERE kind = 'status' OR (kind = 'attempt' AND {_STATUS_STARTS} > 0)
            UNION ALL
            SELECT one['seq'], time, one['task'], 'dispatched', 'QUEUED', 0, one['status'] FROM (
                SELECT time, unnest(from_json(data, '{{
                    "starts": [{{"seq": "BIGINT", "task": "VARCHAR", "status": "JSON"}}]
                }}')['starts']) AS one FROM journal WHERE kind = 'starts'
            )
        ))""",
)

TABLES = {
    "outputs": _OUTPUTS,
    "voids": _VOIDS,
    "attempts": _ATTEMPTS,
    "calls": _CALLS,
    "messages": _MESSAGES,
    "decisions": _DECISIONS,
    "labels": _LABELS,
    "moves": _MOVES,
}
_TABLE_OF = {kind: name for name, table in TABLES.items() for kind in table.kinds}
TABLES["others"] = Table((), f"FROM journal WHERE kind NOT IN {(*_TABLE_OF, 'status', 'starts')}")

CREATE = "CREATE TABLE last_filed (seq BIGINT, time DOUBLE, kind VARCHAR);" + "".join(
    f"""CREATE TABLE filed_{name} AS {table.rows} WITH NO DATA;
        CREATE VIEW all_{name} AS FROM filed_{name} UNION ALL {table.rows};"""
    for name, table in TABLES.items()
)

LAST_RECORD = "(SELECT seq, time, kind FROM journal UNION ALL FROM last_filed ORDER BY seq DESC LIMIT 1)"

FILE = f"""
    {"".join(f"INSERT INTO filed_{name} {table.rows};" for name, table in TABLES.items())}
    INSERT INTO last_filed {LAST_RECORD};
    DELETE FROM last_filed WHERE seq < (SELECT max(seq) FROM last_filed);
    DELETE FROM journal;
"""
"""The statements that file the journal's records. They must be run in one transaction."""


def view_of(kind: str) -> str:
    """The view that has the records of this kind. Statuses are not kept as records, but as rows of `all_moves`."""
    return f"all_{_TABLE_OF.get(kind, 'others')}"
