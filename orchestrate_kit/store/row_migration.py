"""A part of the step to format 3. Before it, each row of most fan-outs had `task` records of its own.

Such a fan-out is given a `rows` record, with its first row as the template, and a block that points to the statuses
which its rows have. Nothing is rewritten, so the tree at the end of an earlier run can still be read as it was.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from duckdb import DuckDBPyConnection

from orchestrate_kit.store.tables import LAST_RECORD

Json = dict[str, Any]


def gather_rows(db: DuckDBPyConnection) -> None:
    specs = dict(db.execute("SELECT seq, data FROM all_others WHERE kind = 'spec'").fetchall())
    children: defaultdict[str, list[Json]] = defaultdict(list)
    kinds, moves = dict[str, str](), dict[str, tuple[int, int]]()
    for task, data, move, output in db.execute(
        """SELECT task, data, coalesce(move, 0), coalesce(output, 0)
           FROM (SELECT task, arg_max(data, seq) AS data FROM all_others WHERE kind = 'task' GROUP BY task)
           LEFT JOIN (SELECT task, max(seq) AS move, arg_max(output, seq) AS output FROM all_moves GROUP BY task)
           USING (task)"""
    ).fetchall():
        if definition := (record := json.loads(data)).get("definition"):
            definition |= {"spec": json.loads(specs[record["spec"]])} if record.get("spec") else {}
            kinds[task], moves[task] = definition["kind"], (move, output)
            children[task.rpartition("/")[0]].append(definition)
    for siblings in children.values():
        siblings.sort(key=lambda definition: definition.get("order", 0))
    fan_outs = (task for task, kind in kinds.items() if kind in ("fan-out", "level") and task in children)
    records = [record for task in fan_outs for record in _records_for(task, children, moves)]
    for last, time, _ in db.execute(f"FROM {LAST_RECORD}").fetchall() if records else ():
        appender = db.appender("journal")
        appender.append_rows(
            [
                (seq, time, kind, task, json.dumps(data), None)
                for seq, (kind, task, data) in enumerate(records, last + 1)
            ]
        )
        appender.flush()


def _records_for(
    fan_out: str, children: dict[str, list[Json]], moves: dict[str, tuple[int, int]]
) -> Iterator[tuple[str, str, Json]]:
    def written(task: Json) -> list[Json]:
        steps = (step for step in children.get(task["id"], ()) if not step.get("spawned"))
        return [task, *(one for step in steps for one in written(step))]

    rows = list(map(written, children[fan_out]))
    (row, *steps), tasks = rows[0], [task for tasks in rows for task in tasks]
    turns = [row["sample_place"] for row, *_ in rows if "sample_place" in row]
    yield "rows", fan_out, {"like": row, "steps": steps, "table": moves[fan_out][1], "turns": turns}
    names = [row["id"].rpartition("/")[2] for row, *_ in rows]
    stable_ids, kept = [task["lineage"] for task in tasks], [moves[task["id"]][0] for task in tasks]
    yield "block", fan_out, {"names": names, "lineages": stable_ids, "kept": kept}
    yield from (("task", task["id"], {"presence": "retired"}) for task in tasks)
