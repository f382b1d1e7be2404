"""What the store knows of one task's attempts and result. Reading it runs no stored code."""

import json
from dataclasses import dataclass
from pathlib import Path

from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.folders import folder_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store import queries
from orchestrate_kit.store.records import AttemptRecord, Decisions


@dataclass(frozen=True)
class PastAttempt:
    record: AttemptRecord
    cost: float
    input_tokens: int
    output_tokens: int
    transcript: list[tuple[str, str]]
    discarded: tuple[str, ...] = ()  # its file changes, if they were not kept


@dataclass(frozen=True)
class History:
    task: str
    attempts: list[PastAttempt]  # oldest first
    decisions: Decisions
    folder: Path | None  # where its files are
    result: str | None  # in full if it is stored as JSON, and otherwise its preview


def history_of(state: PlanState, task: Task) -> History:
    """Attempts are found by stable id, so a row that has moved keeps its own."""
    undone = {one.serial: one.changes for one in state.checkpoints(task.definition)}
    attempts = [
        PastAttempt(
            record,
            cost.usd,
            cost.input_tokens,
            cost.output_tokens,
            [tuple(entry) for entry in json.loads(transcript or "[]")],
            undone.get(record.serial, ()),
        )
        for record, transcript, cost in queries.attempts_of(state.journal, task.definition.stable_id)
    ]
    return History(
        task.id, attempts, state.decisions(task.definition), folder_of(task, state), result_text(state, task.source)
    )


def result_text(state: PlanState, task: Task) -> str | None:
    output = task.status.output
    if not output or task.children or not task.has_own_result:
        return None
    packed = state.stored(output.record)[1]
    if packed.codec != "json":
        return output.preview
    value = json.loads(packed.data)
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
