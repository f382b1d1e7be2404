"""The documented views `tasks` and `results`, which work out the tree from its records as `loading.py` does."""

TASKS = """
    CREATE OR REPLACE VIEW tasks AS
    WITH moves AS (
        SELECT seq, task, from_json(status, '{
            "state": "VARCHAR", "reason": "VARCHAR", "detail": "VARCHAR", "is_pilot": "BOOLEAN",
            "output": {"record": "BIGINT"}, "result": {"error": "VARCHAR"}
        }') AS status FROM all_moves
    ), newest AS (
        SELECT task, max(seq) AS moved, arg_max(status, seq) AS status FROM moves GROUP BY task
    ), large AS (
        SELECT task, max(seq) AS since, arg_max(data, seq)->>'$.like.kind' AS row_kind
        FROM all_others WHERE kind = 'rows' GROUP BY task
    ), listed AS (
        SELECT task AS id, nullif(regexp_extract(task, '^(.*)/', 1), '') AS parent, seq, 0 AS place,
            defined->>'$.definition.kind' AS kind, defined->>'$.definition.lineage' AS stable_id, 0 AS kept
        FROM (
            SELECT task, min(seq) AS seq, arg_max(data, seq) AS defined
            FROM all_others WHERE kind = 'task' GROUP BY task
        ) WHERE (defined->>'presence') = 'live'
        UNION ALL
        SELECT task || '/' || unnest(names), task, seq, generate_subscripts(names, 1), row_kind, unnest(lineages),
            unnest(kept)
        FROM (
            SELECT task, seq, row_kind,
                unnest(from_json(data, '{"names": ["VARCHAR"], "lineages": ["VARCHAR"], "kept": ["BIGINT"]}'))
            FROM all_others JOIN large USING (task) WHERE kind = 'block' AND seq > since
        )
    ), standing AS (
        SELECT id, parent, seq, place, kind, stable_id,
            CASE WHEN moved > coalesce(since, 0) THEN status ELSE kept_status END AS status,
            parent_state IN ('READY', 'COMPLETED') AND place > 0 AS is_past
        FROM listed LEFT JOIN newest ON task = id
        LEFT JOIN (SELECT seq AS kept, status AS kept_status FROM moves) USING (kept)
        LEFT JOIN (
            SELECT task AS parent, since, status['state'] AS parent_state FROM large LEFT JOIN newest USING (task)
        ) USING (parent)
    )
    SELECT id, parent, kind,
        CASE WHEN status['state'] = 'COMPLETED' AND status['result']['error'] != '' THEN 'TOLERATED'
            ELSE coalesce(status['state'], CASE WHEN is_past THEN 'SKIPPED' ELSE 'QUEUED' END) END AS state,
        status['reason'] AS reason,
        CASE WHEN is_past AND status ISNULL THEN 'outside the pilot''s sample' ELSE status['detail'] END AS detail,
        coalesce(attempts, 0) AS attempts, model, coalesce(cost, 0) AS cost, coalesce(seconds, 0) AS seconds,
        status['output']['record'] AS output, (status['is_pilot'] OR (is_past AND status ISNULL)) IS TRUE AS is_pilot
    FROM standing LEFT JOIN (
        SELECT stable_id, max(number) AS attempts, arg_max(model, seq) AS model, sum(seconds) AS seconds
        FROM all_attempts GROUP BY stable_id
    ) USING (stable_id)
    LEFT JOIN (SELECT stable_id, sum(cost) AS cost FROM all_charges GROUP BY stable_id) USING (stable_id)
    ORDER BY seq, place;

    CREATE OR REPLACE VIEW results AS
    SELECT id AS task, data->>'preview' AS preview,
        (CASE data->>'codec' WHEN 'json' THEN decode(blob) END)::JSON AS value, is_pilot
    FROM tasks JOIN (SELECT seq, data, blob FROM all_outputs) ON seq = output;
"""
