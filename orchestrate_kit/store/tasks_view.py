"""The documented views `tasks` and `results`, which work out the tree from its records as `loading.py` does."""


def present_blocks(until: int) -> str:
    """SQL for the `block` records that list each fan-out's rows, just after the record numbered `until`."""
    return f"""(
        SELECT task AS fan_out, since, template, seq AS block, data FROM all_others JOIN (
            SELECT task, max(seq) AS since, from_json(arg_max(data, seq), '{{
                "like": {{"id": "VARCHAR", "kind": "VARCHAR"}}, "steps": [{{"id": "VARCHAR", "kind": "VARCHAR"}}],
                "states": ["VARCHAR"]
            }}') AS template FROM all_others WHERE kind = 'rows' AND seq <= {until} GROUP BY task
        ) USING (task) WHERE kind = 'block' AND seq BETWEEN since AND {until})"""


def tasks_in_rows(until: int = 2**62) -> str:
    """SQL for each task in those blocks, with its `slot` in its block and the `record` of its status, if it has one."""
    return f"""(
        WITH blocks AS (
            SELECT * EXCLUDE (data), list_prepend(template['like'], template['steps']) AS steps,
                unnest(from_json(data, '{{"names": ["VARCHAR"], "lineages": ["VARCHAR"], "kept": ["BIGINT"]}}'))
            FROM {present_blocks(until)}
        ), slots AS (
            SELECT fan_out, since, block, template, steps, names, unnest(lineages) AS stable_id, unnest(kept) AS kept,
                generate_subscripts(lineages, 1) - 1 AS slot
            FROM blocks
        ), named AS (
            SELECT *, slot % len(steps) + 1 AS step, fan_out || '/' || names[slot // len(steps) + 1] AS row_id,
                row_id || steps[step]['id'][length(steps[1]['id']) + 1:] AS id
            FROM slots
        )
        SELECT fan_out, block, slot, id, row_id, steps[step]['kind'] AS kind, stable_id,
            coalesce(template['states'][step], 'QUEUED') AS first_state,
            CASE WHEN moved > since THEN moved ELSE nullif(kept, 0) END AS record
        FROM named LEFT JOIN (
            SELECT task AS id, max(seq) AS moved FROM all_moves WHERE seq <= {until} GROUP BY task
        ) USING (id))"""


TASKS = f"""
    CREATE OR REPLACE VIEW tasks AS
    WITH moves AS (SELECT seq AS record, task, state, reason, output, status FROM all_moves), written AS (
        SELECT task AS id, seq, 0 AS slot, defined->>'$.definition.kind' AS kind,
            defined->>'$.definition.lineage' AS stable_id, 'QUEUED' AS first_state, record,
            NULL::VARCHAR AS fan_out, NULL::VARCHAR AS row_id, defined->>'presence' AS presence
        FROM (
            SELECT task, min(seq) AS seq, arg_max(data, seq) AS defined
            FROM all_others WHERE kind = 'task' GROUP BY task
        ) LEFT JOIN (SELECT task, max(record) AS record FROM moves GROUP BY task) USING (task)
    ), hidden AS (
        -- The fan-outs that have been dropped from the plan, or are inside a task that has.
        SELECT fan_out AS id FROM (SELECT DISTINCT task AS fan_out FROM all_others WHERE kind = 'rows')
        JOIN (SELECT id || '/' AS inside FROM written WHERE presence = 'dormant') ON starts_with(fan_out || '/', inside)
    ), in_rows AS (
        SELECT id, block AS seq, slot, kind, stable_id, first_state, record, fan_out, row_id FROM {tasks_in_rows()}
        WHERE fan_out NOT IN (SELECT id FROM hidden)
    ), standing AS (
        SELECT * EXCLUDE (state), coalesce(state, first_state) AS state,
            coalesce(state, first_state) IN ('READY', 'COMPLETED', 'SKIPPED') AS is_finished
        FROM (FROM written WHERE presence = 'live' UNION ALL BY NAME FROM in_rows) LEFT JOIN moves USING (record)
    ), shown AS (
        -- A fan-out can finish before its rows only in a pilot, which leaves those rows out.
        SELECT *, (fan_out IN (SELECT id FROM standing WHERE is_finished)
            AND row_id IN (SELECT id FROM standing WHERE NOT is_finished)) IS TRUE AS is_left_out
        FROM standing
    )
    SELECT id, nullif(regexp_extract(id, '^(.*)/', 1), '') AS parent, kind,
        CASE WHEN is_left_out THEN 'SKIPPED'
             WHEN state = 'COMPLETED' AND (status->>'$.result.error') != '' THEN 'TOLERATED' ELSE state END AS state,
        CASE WHEN NOT is_left_out THEN coalesce(reason, CASE state WHEN 'BLOCKED' THEN 'subtasks' END) END AS reason,
        CASE WHEN is_left_out THEN 'outside the pilot''s sample' ELSE status->>'detail' END AS detail,
        coalesce(attempts, 0) AS attempts, model, coalesce(cost, 0) AS cost, coalesce(seconds, 0) AS seconds,
        CASE WHEN NOT is_left_out THEN output END AS output,
        is_left_out OR (status->>'is_pilot') NOTNULL AS is_pilot
    FROM shown LEFT JOIN (
        SELECT stable_id, max(number) AS attempts, arg_max(model, seq) AS model, sum(seconds) AS seconds
        FROM all_attempts GROUP BY stable_id
    ) USING (stable_id)
    LEFT JOIN (SELECT stable_id, sum(cost) AS cost FROM all_charges GROUP BY stable_id) USING (stable_id)
    ORDER BY seq, slot;

    CREATE OR REPLACE VIEW results AS
    SELECT id AS task, data->>'preview' AS preview,
        (CASE data->>'codec' WHEN 'json' THEN decode(blob) END)::JSON AS value, is_pilot
    FROM tasks JOIN (SELECT seq, data, blob FROM all_outputs) ON seq = output;
"""
