"""The views that the manual documents. Their columns are a promise to users. `tasks` is in `tasks_view.py`."""

# The charges, of which the uncertain ones are scaled by the first `reconciled` record that follows them.
_CHARGES = """
    CREATE OR REPLACE VIEW all_charges AS
    SELECT call, task, serial, model, (input_tokens * scale)::BIGINT AS input_tokens,
        (output_tokens * scale)::BIGINT AS output_tokens, cost * scale AS cost, saved,
        uncertain AND share IS NULL AS uncertain, stable_id, is_scripted
    FROM (SELECT *, CASE WHEN uncertain THEN coalesce(share, 1) ELSE 1 END AS scale FROM (
        SELECT *, list_filter(bills, lambda bill: bill['at'] > seq)[1]['share'] AS share
        FROM all_calls, (
            SELECT list({'at': seq, 'share': (data->>'share')::DOUBLE} ORDER BY seq) AS bills
            FROM all_others WHERE kind = 'reconciled'
        ) WHERE kind = 'charge'
    ));
    CREATE OR REPLACE VIEW calls AS SELECT * EXCLUDE (stable_id, is_scripted) FROM all_charges;
"""

_ATTEMPTS = """
    CREATE OR REPLACE VIEW attempts AS
    SELECT serial, run, task, number AS attempt, ending AS status, reason, detail, model,
        coalesce(input_tokens, 0) AS input_tokens, coalesce(output_tokens, 0) AS output_tokens,
        coalesce(cost, 0) AS cost, uncertain IS TRUE AS uncertain,
        make_timestamp(((time - seconds) * 1e6)::BIGINT) AS started, seconds
    FROM all_attempts LEFT JOIN (
        SELECT serial, sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
            sum(cost) AS cost, bool_or(uncertain) AS uncertain
        FROM all_charges GROUP BY serial
    ) USING (serial) ORDER BY serial;
"""

_EVENTS = """
    CREATE OR REPLACE VIEW events AS
    SELECT seq, make_timestamp((time * 1e6)::BIGINT) AS time, task, event, source, state, reason
    FROM all_moves WHERE event NOTNULL ORDER BY seq;
"""

_RUNS = """
    CREATE OR REPLACE VIEW runs AS
    SELECT (data->>'number')::BIGINT AS run,
        make_timestamp((min((data->>'started')::DOUBLE) * 1e6)::BIGINT) AS started,
        coalesce(max((data->>'seconds')::DOUBLE), 0) AS seconds, max(data->>'outcome') AS outcome
    FROM all_others WHERE kind = 'run' GROUP BY run ORDER BY run;
"""

_REQUESTS = """
    CREATE OR REPLACE VIEW requests AS
    WITH asked AS (
        SELECT seq, task, time, call, source, unnest(from_json(data, '{
            "serial": "BIGINT", "attempt": "BIGINT", "api": "VARCHAR", "url": "VARCHAR", "is_judge": "BOOLEAN",
            "spans": "BIGINT[][]", "text": "VARCHAR"
        }')) FROM all_messages WHERE kind = 'request'
    ), whole AS (
        SELECT call, string_agg(substr(text, span[2] + 1, span[3]), '' ORDER BY place) AS request
        FROM (SELECT call, unnest(spans) AS span, generate_subscripts(spans, 1) AS place FROM asked)
        JOIN (SELECT seq, text FROM asked) ON seq = span[1] GROUP BY call
    ), answered AS (
        SELECT call, decode(blob) AS reply, data->>'model' AS model, source AS came_from, data->>'error' AS error
        FROM all_messages WHERE kind = 'reply'
    )
    SELECT task, attempt, request, reply, model, coalesce(came_from, source) AS source, error,
        is_judge IS TRUE AS is_judge, api, url, make_timestamp((time * 1e6)::BIGINT) AS time, call, serial
    FROM asked JOIN whole USING (call) LEFT JOIN answered USING (call) ORDER BY call;
"""

VIEWS = _CHARGES + _ATTEMPTS + _EVENTS + _RUNS + _REQUESTS
