"""A fan-out's table as it would be without a person's overrides."""

from typing import Any

from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import Reason, Result, State, Status
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.history import history_of
from orchestrate_kit.engine.reuse.resolving import DueTask, Earlier, Resolved
from orchestrate_kit.engine.state.context import RunContext


def overridden_rows(fan_out: Task, tools: RunContext) -> list[Task]:
    return [
        row for row in fan_out.children.values() if any(tools.state.override(one.definition) for one in row.subtree())
    ]


def original_table(fan_out: Task, tools: RunContext) -> Any:
    """An overridden row has what its own work gave for its present inputs, if anything. Raises PlanError."""
    own = {row.id: replace(row, status=_own_status(row, tools), children={}) for row in overridden_rows(fan_out, tools)}
    unnamed = replace(fan_out.status, result=None)  # or it would be taken from the cache, as the table with overrides
    return tools.results.of(replace(fan_out, status=unnamed, children=fan_out.children | own))


def _own_status(row: Task, tools: RunContext) -> Status:
    if not tools.state.override(row.definition):
        return Status(State.BLOCKED, Reason.ERROR, "a step of this row was overridden, so it has no result of its own")
    found = (due := DueTask(row, tools)).stored()
    if (isinstance(found, Resolved) and not found.children) or (isinstance(found, Earlier) and not found.unvalidated):
        cost, output = found.cost if isinstance(found, Resolved) else 0.0, found.output
        return Status(State.COMPLETED, cost=cost, output=output, result=Result(output.digest, str(output.record)))
    tried = [one.record for one in history_of(tools.state, row).attempts if one.record.key == due.key]
    if tried and tried[-1].blocks:
        return Status(State.BLOCKED, tried[-1].reason, tried[-1].detail, cost=tried[-1].spent)
    return Status()
