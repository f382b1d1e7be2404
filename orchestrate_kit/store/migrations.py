"""The store's schema, as an ordered list of steps. A store's format version is how many it has had.

A released step is never edited: add a new one. Use no indexes, sequences or function defaults, since
DuckDB has failed to replay them after a kill.
"""

from collections.abc import Callable

from duckdb import DuckDBPyConnection


def create_journal(db: DuckDBPyConnection) -> None:
    db.execute("""
        CREATE TABLE format (version INTEGER);
        INSERT INTO format VALUES (0);
        CREATE TABLE journal (seq BIGINT, time DOUBLE, kind VARCHAR, task VARCHAR, data VARCHAR, blob BLOB);

        CREATE VIEW calls AS
        SELECT (data->>'number')::BIGINT AS call, task, (data->>'attempt')::BIGINT AS serial,
            data->>'model' AS model,
            coalesce((data->>'$.cost.input_tokens')::BIGINT, 0) AS input_tokens,
            coalesce((data->>'$.cost.output_tokens')::BIGINT, 0) AS output_tokens,
            coalesce((data->>'$.cost.usd')::DOUBLE, 0) AS cost,
            coalesce((data->>'$.cost.saved')::DOUBLE, 0) AS saved,
            coalesce((data->>'uncertain')::BOOLEAN, false) AS uncertain
        FROM journal WHERE kind = 'charge';

        CREATE VIEW attempts AS
        WITH logged AS (
            SELECT task, data, time, (data->>'serial')::BIGINT AS serial FROM journal WHERE kind = 'attempt'
        ), charged AS (
            SELECT serial, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
                sum(cost) AS cost, bool_or(uncertain) AS uncertain
            FROM calls GROUP BY serial
        )
        SELECT serial, (data->>'run')::BIGINT AS run, task, (data->>'number')::BIGINT AS attempt,
            data->>'ending' AS status, data->>'reason' AS reason, data->>'detail' AS detail,
            data->>'model' AS model,
            coalesce(input_tokens, 0)::BIGINT AS input_tokens,
            coalesce(output_tokens, 0)::BIGINT AS output_tokens,
            coalesce(cost, 0) AS cost, coalesce(uncertain, false) AS uncertain,
            make_timestamp(((time - coalesce((data->>'seconds')::DOUBLE, 0)) * 1e6)::BIGINT) AS started,
            coalesce((data->>'seconds')::DOUBLE, 0) AS seconds
        FROM logged LEFT JOIN charged USING (serial) ORDER BY serial;

        CREATE VIEW events AS
        SELECT seq, make_timestamp((time * 1e6)::BIGINT) AS time, task, data->>'event' AS event,
            data->>'source' AS source, coalesce(data->>'$.status.state', 'QUEUED') AS state,
            data->>'$.status.reason' AS reason
        FROM journal WHERE kind = 'status' AND (data->>'event') IS NOT NULL ORDER BY seq;

        CREATE VIEW tasks AS
        WITH defined AS (
            SELECT task, arg_max(data, seq) AS data, min(seq) AS seq
            FROM journal WHERE kind = 'task' GROUP BY task
        ), latest AS (
            SELECT task, arg_max(data, seq) AS status FROM journal WHERE kind = 'status' GROUP BY task
        ), worked AS (
            SELECT task, count(attempt) AS attempts, sum(seconds) AS seconds, arg_max(model, serial) AS model
            FROM attempts GROUP BY task
        ), charged AS (
            SELECT task, sum(cost) AS cost FROM calls GROUP BY task
        )
        SELECT task AS id, nullif(regexp_extract(task, '^(.*)/', 1), '') AS parent,
            data->>'$.definition.kind' AS kind, coalesce(status->>'$.status.state', 'QUEUED') AS state,
            status->>'$.status.reason' AS reason, status->>'$.status.detail' AS detail,
            coalesce(attempts, 0) AS attempts, model, coalesce(cost, 0) AS cost,
            coalesce(seconds, 0) AS seconds, (status->>'$.status.output.record')::BIGINT AS output
        FROM defined
            LEFT JOIN latest USING (task) LEFT JOIN worked USING (task) LEFT JOIN charged USING (task)
        WHERE (data->>'presence') = 'live' ORDER BY seq;

        CREATE VIEW results AS
        SELECT id AS task, data->>'preview' AS preview,
            (CASE data->>'codec' WHEN 'json' THEN decode(blob) END)::JSON AS value
        FROM tasks JOIN (SELECT seq, data, blob FROM journal WHERE kind = 'output') ON seq = output;

        CREATE VIEW runs AS
        SELECT (data->>'number')::BIGINT AS run,
            make_timestamp((min((data->>'started')::DOUBLE) * 1e6)::BIGINT) AS started,
            coalesce(max((data->>'seconds')::DOUBLE), 0) AS seconds, max(data->>'outcome') AS outcome
        FROM journal WHERE kind = 'run' GROUP BY run ORDER BY run;
    """)


MIGRATIONS: list[Callable[[DuckDBPyConnection], None]] = [create_journal]


def migrate(db: DuckDBPyConnection, version: int) -> None:
    """Brings a store from `version` to the current format, all or nothing."""
    db.begin()
    for step in MIGRATIONS[version:]:
        step(db)
    db.execute("UPDATE format SET version = ?", [len(MIGRATIONS)])
    db.commit()
    db.execute("CHECKPOINT")  # a kill must not leave schema changes to be replayed from the log
