"""The store's schema, as an ordered list of steps. A store's format version is how many it has had.

A released step is never edited: add a new one. Use no indexes, sequences or function defaults, since
DuckDB has failed to replay them after a kill.
"""

from collections.abc import Callable

from duckdb import DuckDBPyConnection

_JOURNAL = """
    CREATE TABLE format (version INTEGER);
    INSERT INTO format VALUES (0);
    CREATE TABLE journal (seq BIGINT, time DOUBLE, kind VARCHAR, task VARCHAR, data VARCHAR, blob BLOB);
"""

# The store's file name is also a name in SQL. So `cost.usd` would break a plan called `cost`, and brackets are used.
_CALLS = """
    CREATE VIEW calls AS
    SELECT number AS call, task, attempt AS serial, model,
        coalesce(cost['input_tokens'], 0) AS input_tokens, coalesce(cost['output_tokens'], 0) AS output_tokens,
        coalesce(cost['usd'], 0) AS cost, coalesce(cost['saved'], 0) AS saved, uncertain IS TRUE AS uncertain
    FROM (SELECT task, unnest(from_json(data, '{
        "number": "BIGINT", "attempt": "BIGINT", "model": "VARCHAR", "uncertain": "BOOLEAN",
        "cost": {"input_tokens": "BIGINT", "output_tokens": "BIGINT", "usd": "DOUBLE", "saved": "DOUBLE"}
    }')) FROM journal WHERE kind = 'charge');
"""

_ATTEMPTS = """
    CREATE VIEW attempts AS
    SELECT a.serial, a.run, task, a.number AS attempt, a.ending AS status, a.reason, a.detail, a.model,
        coalesce(input_tokens, 0) AS input_tokens, coalesce(output_tokens, 0) AS output_tokens,
        coalesce(cost, 0) AS cost, uncertain IS TRUE AS uncertain,
        make_timestamp(((time - coalesce(a.seconds, 0)) * 1e6)::BIGINT) AS started, coalesce(a.seconds, 0) AS seconds
    FROM (SELECT task, time, from_json(data, '{
        "serial": "BIGINT", "run": "BIGINT", "number": "BIGINT", "ending": "VARCHAR", "reason": "VARCHAR",
        "detail": "VARCHAR", "model": "VARCHAR", "seconds": "DOUBLE"
    }') AS a FROM journal WHERE kind = 'attempt')
    LEFT JOIN (
        SELECT serial AS charged, sum(input_tokens)::BIGINT AS input_tokens,
            sum(output_tokens)::BIGINT AS output_tokens, sum(cost) AS cost, bool_or(uncertain) AS uncertain
        FROM calls GROUP BY serial
    ) ON a.serial = charged
    ORDER BY a.serial;
"""

_EVENTS = """
    CREATE VIEW events AS
    SELECT seq, make_timestamp((time * 1e6)::BIGINT) AS time, task, data->>'event' AS event,
        data->>'source' AS source, coalesce(data->>'$.status.state', 'QUEUED') AS state,
        data->>'$.status.reason' AS reason
    FROM journal WHERE kind = 'status' AND (data->>'event') IS NOT NULL ORDER BY seq;
"""

_TASKS = """
    CREATE VIEW tasks AS
    SELECT task AS id, nullif(regexp_extract(task, '^(.*)/', 1), '') AS parent,
        defined->>'$.definition.kind' AS kind, coalesce(status->>'$.status.state', 'QUEUED') AS state,
        status->>'$.status.reason' AS reason, status->>'$.status.detail' AS detail,
        coalesce((attempt->>'$.tally.attempts')::BIGINT, 0) AS attempts, attempt->>'$.tally.model' AS model,
        coalesce(cost, 0) AS cost, coalesce((attempt->>'$.tally.seconds')::DOUBLE, 0) AS seconds,
        (status->>'$.status.output.record')::BIGINT AS output
    FROM (
        SELECT task, min(seq) AS seq, arg_max(data, seq) FILTER (kind = 'task') AS defined,
            arg_max(data, seq) FILTER (kind = 'status') AS status
        FROM journal WHERE kind IN ('task', 'status') GROUP BY task
    ) LEFT JOIN (
        SELECT data->>'lineage' AS lineage, arg_max(data, seq) FILTER (kind = 'attempt') AS attempt,
            sum((data->>'$.cost.usd')::DOUBLE) FILTER (kind = 'charge') AS cost
        FROM journal WHERE kind IN ('attempt', 'charge') GROUP BY lineage
    ) ON lineage = (defined->>'$.definition.lineage')
    WHERE (defined->>'presence') = 'live' ORDER BY seq;
"""

_RESULTS = """
    CREATE VIEW results AS
    SELECT id AS task, data->>'preview' AS preview,
        (CASE data->>'codec' WHEN 'json' THEN decode(blob) END)::JSON AS value
    FROM tasks JOIN (SELECT seq, data, blob FROM journal WHERE kind = 'output') ON seq = output;
"""

_RUNS = """
    CREATE VIEW runs AS
    SELECT (data->>'number')::BIGINT AS run,
        make_timestamp((min((data->>'started')::DOUBLE) * 1e6)::BIGINT) AS started,
        coalesce(max((data->>'seconds')::DOUBLE), 0) AS seconds, max(data->>'outcome') AS outcome
    FROM journal WHERE kind = 'run' GROUP BY run ORDER BY run;
"""

_REQUESTS = """
    CREATE VIEW requests AS
    WITH asked AS (
        SELECT seq, task, time, unnest(from_json(data, '{
            "call": "BIGINT", "serial": "BIGINT", "attempt": "BIGINT", "source": "VARCHAR", "api": "VARCHAR",
            "url": "VARCHAR", "is_judge": "BOOLEAN", "spans": "BIGINT[][]", "text": "VARCHAR"
        }')) FROM journal WHERE kind = 'request'
    ), whole AS (
        SELECT call, string_agg(substr(text, span[2] + 1, span[3]), '' ORDER BY place) AS request
        FROM (SELECT call, unnest(spans) AS span, generate_subscripts(spans, 1) AS place FROM asked)
        JOIN (SELECT seq, text FROM asked) ON seq = span[1] GROUP BY call
    ), answered AS (
        SELECT (data->>'call')::BIGINT AS call, decode(blob) AS reply, data->>'model' AS model,
            data->>'source' AS came_from, data->>'error' AS error
        FROM journal WHERE kind = 'reply'
    )
    SELECT task, attempt, request, reply, model, coalesce(came_from, source) AS source, error,
        is_judge IS TRUE AS is_judge, api, url, make_timestamp((time * 1e6)::BIGINT) AS time, call, serial
    FROM asked JOIN whole USING (call) LEFT JOIN answered USING (call) ORDER BY call;
"""


# The charges, of which the uncertain ones are scaled by the first `reconciled` record that follows them.
_RECONCILED_CHARGES = """(
    SELECT task, c['number'] AS call, c['attempt'] AS serial, c['model'] AS model, c['lineage'] AS lineage,
        (coalesce(c['cost']['input_tokens'], 0) * scale)::BIGINT AS input_tokens,
        (coalesce(c['cost']['output_tokens'], 0) * scale)::BIGINT AS output_tokens,
        coalesce(c['cost']['usd'], 0) * scale AS cost, coalesce(c['cost']['saved'], 0) AS saved,
        c['uncertain'] IS TRUE AND share IS NULL AS uncertain
    FROM (SELECT *, CASE WHEN c['uncertain'] THEN coalesce(share, 1) ELSE 1 END AS scale FROM (
        SELECT task, from_json(data, '{
            "number": "BIGINT", "attempt": "BIGINT", "model": "VARCHAR", "lineage": "VARCHAR", "uncertain": "BOOLEAN",
            "cost": {"input_tokens": "BIGINT", "output_tokens": "BIGINT", "usd": "DOUBLE", "saved": "DOUBLE"}
        }') AS c, list_filter(bills, lambda bill: bill['at'] > seq)[1]['share'] AS share
        FROM journal, (
            SELECT list({'at': seq, 'share': (data->>'share')::DOUBLE} ORDER BY seq) AS bills
            FROM journal WHERE kind = 'reconciled'
        ) WHERE kind = 'charge'
    ))
)"""

HAS_STATUS = """(kind = 'status' OR (kind = 'attempt' AND contains(data, '"status":{')))"""

_STATUS = """"status": {
    "state": "VARCHAR", "reason": "VARCHAR", "detail": "VARCHAR", "is_pilot": "BOOLEAN", "output": {"record": "BIGINT"}
}"""
_STATE = "status['state']"

# From format 3 on, the view `tasks` has the same state as `Status.shown_state`.
_STATUS_WITH_ERROR = _STATUS.removesuffix("}") + """, "result": {"error": "VARCHAR"}}"""
_SHOWN_STATE = f"if({_STATE} = 'COMPLETED' AND status['result']['error'] != '', 'TOLERATED', {_STATE})"


def _moves(status: str) -> str:
    """Every status that a task has had, whichever kind of record holds it. `status` lists the fields to read."""
    return f"""(
    SELECT seq, time, task, unnest(from_json(data, '{{"event": "VARCHAR", "source": "VARCHAR", {status}}}'))
    FROM journal WHERE {HAS_STATUS}
    UNION ALL
    SELECT one['seq'], time, one['task'], 'dispatched', 'QUEUED', one['status'] FROM (
        SELECT time, unnest(from_json(data->'starts', '[{{"seq": "BIGINT", "task": "VARCHAR", {status}}}]')) AS one
        FROM journal WHERE kind = 'starts'
    )
)"""


def _tasks_view(status: str, state: str) -> str:
    """`state` is the expression for the column of that name."""
    return f"""
    CREATE OR REPLACE VIEW tasks AS
    WITH moves AS {_moves(status)}, newest AS (
        SELECT task, max(seq) AS moved, arg_max(status, seq) AS status FROM moves GROUP BY task
    ), large AS (
        SELECT task, max(seq) AS since, arg_max(data, seq)->>'$.like.kind' AS row_kind
        FROM journal WHERE kind = 'rows' GROUP BY task
    ), listed AS (
        SELECT task AS id, nullif(regexp_extract(task, '^(.*)/', 1), '') AS parent, seq, 0 AS place,
            defined->>'$.definition.kind' AS kind, defined->>'$.definition.lineage' AS lineage, 0 AS kept
        FROM (
            SELECT task, min(seq) AS seq, arg_max(data, seq) AS defined FROM journal WHERE kind = 'task' GROUP BY task
        ) WHERE (defined->>'presence') = 'live'
        UNION ALL
        SELECT task || '/' || unnest(names), task, seq, generate_subscripts(names, 1), row_kind, unnest(lineages),
            unnest(kept)
        FROM (
            SELECT task, seq, row_kind,
                unnest(from_json(data, '{{"names": ["VARCHAR"], "lineages": ["VARCHAR"], "kept": ["BIGINT"]}}'))
            FROM journal JOIN large USING (task) WHERE kind = 'block' AND seq > since
        )
    ), standing AS (
        SELECT id, parent, seq, place, kind, lineage,
            CASE WHEN moved > coalesce(since, 0) THEN status ELSE kept_status END AS status,
            parent_state IN ('READY', 'COMPLETED') AND place > 0 AS is_past
        FROM listed LEFT JOIN newest ON task = id
        LEFT JOIN (SELECT seq AS kept, status AS kept_status FROM moves) USING (kept)
        LEFT JOIN (
            SELECT task AS parent, since, status['state'] AS parent_state FROM large LEFT JOIN newest USING (task)
        ) USING (parent)
    )
    SELECT id, parent, kind, coalesce({state}, CASE WHEN is_past THEN 'SKIPPED' ELSE 'QUEUED' END) AS state,
        status['reason'] AS reason,
        CASE WHEN is_past AND status ISNULL THEN 'outside the pilot''s sample' ELSE status['detail'] END AS detail,
        coalesce(tally['attempts'], 0) AS attempts, tally['model'] AS model, coalesce(cost, 0) AS cost,
        coalesce(tally['seconds'], 0) AS seconds, status['output']['record'] AS output,
        (status['is_pilot'] OR (is_past AND status ISNULL)) IS TRUE AS is_pilot
    FROM standing LEFT JOIN (
        SELECT lineage, arg_max(tally, seq) AS tally FROM (
            SELECT seq, unnest(from_json(data, '{{
                "lineage": "VARCHAR", "tally": {{"attempts": "BIGINT", "model": "VARCHAR", "seconds": "DOUBLE"}}
            }}')) FROM journal WHERE kind = 'attempt'
        ) GROUP BY lineage
    ) USING (lineage)
    LEFT JOIN (SELECT lineage, sum(cost) AS cost FROM {_RECONCILED_CHARGES} GROUP BY lineage) USING (lineage)
    ORDER BY seq, place;
"""


_FORMAT_2_VIEWS = f"""
    CREATE OR REPLACE VIEW calls AS SELECT call, * EXCLUDE (call, lineage) FROM {_RECONCILED_CHARGES};

    CREATE OR REPLACE VIEW events AS
    SELECT seq, make_timestamp((time * 1e6)::BIGINT) AS time, task, event, source,
        coalesce(status['state'], 'QUEUED') AS state, status['reason'] AS reason
    FROM {_moves(_STATUS)} WHERE event NOTNULL ORDER BY seq;

    {_tasks_view(_STATUS, _STATE)}

    CREATE OR REPLACE VIEW results AS
    SELECT id AS task, data->>'preview' AS preview,
        (CASE data->>'codec' WHEN 'json' THEN decode(blob) END)::JSON AS value, is_pilot
    FROM tasks JOIN (SELECT seq, data, blob FROM journal WHERE kind = 'output') ON seq = output;
"""


def create_journal(db: DuckDBPyConnection) -> None:
    db.execute("".join([_JOURNAL, _CALLS, _ATTEMPTS, _EVENTS, _TASKS, _RESULTS, _RUNS]))


def to_format_2(db: DuckDBPyConnection) -> None:
    db.execute(_REQUESTS + _FORMAT_2_VIEWS)


def to_format_3(db: DuckDBPyConnection) -> None:
    db.execute(_tasks_view(_STATUS_WITH_ERROR, _SHOWN_STATE))


MIGRATIONS: list[Callable[[DuckDBPyConnection], None]] = [create_journal, to_format_2, to_format_3]


def migrate(db: DuckDBPyConnection, version: int) -> None:
    """Brings a store from `version` to the current format, all or nothing."""
    db.begin()
    for step in MIGRATIONS[version:]:
        step(db)
    db.execute("UPDATE format SET version = ?", [len(MIGRATIONS)])
    db.commit()
    db.execute("CHECKPOINT")  # a kill must not leave schema changes to be replayed from the log
