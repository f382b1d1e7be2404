"""A plan's calls as the lines of `requests.jsonl`."""

import json
from collections.abc import Iterator
from typing import Any

from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store import queries


def calls_made(state: PlanState) -> Iterator[dict[str, Any]]:
    """`task` is the id that the caller has now. `result_of` is the task whose present result the reply went into, and
    `original_of` the task whose own result it went into before a person overrode that."""
    ids, results, originals = dict[str, str](), dict[int, str](), dict[int, str]()
    for task in state.machine.every_task() if queries.has_requests(state.journal) else ():
        ids[task.definition.stable_id] = task.id
        results |= dict.fromkeys(_calls_of(task, state), task.id)
        originals |= dict.fromkeys(_overridden_calls_of(task, state), task.id)
    for row in queries.requests(state.journal):
        yield _line(row, ids, results, originals)


def latest_call(state: PlanState, task: Task) -> dict[str, Any] | None:
    """The last of the calls that made its result or, if it has none, of all that it has made."""
    calls, journal = _calls_of(task, state), state.journal
    rows = queries.request(journal, calls[-1]) if calls else queries.latest_request(journal, task.definition.stable_id)
    ids = {task.definition.stable_id: task.id}
    return _line(rows[0], ids, dict.fromkeys(calls, task.id), {}) if rows else None


def _calls_of(task: Task, state: PlanState) -> tuple[int, ...]:
    return state.stored(output.record)[0].calls if (output := task.status.output) and output.source else ()


def _overridden_calls_of(task: Task, state: PlanState) -> tuple[int, ...]:
    key = state.override(task.definition) and state.reuse.of(task.definition.stable_id).latest_key
    return state.stored(output)[0].calls if key and (output := state.reuse.newest(key)) else ()


def _line(
    call: dict[str, Any], ids: dict[str, str], results: dict[int, str], originals: dict[int, str]
) -> dict[str, Any]:
    return {
        "task": ids.get(call["stable_id"], call["task"]),
        **{name: call[name] for name in ("attempt", "serial", "is_judge", "model", "source", "api", "url", "error")},
        "result_of": results.get(call["call"]),
        "original_of": originals.get(call["call"]),
        **{name: bool(call[name]) for name in ("is_scripted", "is_read_without_thinking")},
        "time": f"{call['time']:%Y-%m-%dT%H:%M:%S.%f}Z",
        "request": json.loads(call["request"]),
        "reply": call["reply"] and json.loads(call["reply"]),
    }
