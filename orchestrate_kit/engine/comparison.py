"""Two runs side by side. The journal is append-only, so the tree at the end of any run can be read back."""

from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Task
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.loading import load_tree
from orchestrate_kit.engine.state.plan_state import PlanState


class Comparison(Record, frozen=True):
    runs: list[int]
    rows: list[tuple[Any, ...]]  # for each task that differs: its id, the change, both results and both costs
    results: int  # how many there are in either run
    worth: list[float]  # what each run's results cost to make
    spent: list[float]  # by each run itself


def compare(context: RunContext, before: int | None, after: int | None) -> Comparison:
    state, results, rows = context.state, context.results, []
    runs = _chosen(state, before, after)
    if min(runs) <= state.plan.cleaned_after:
        raise PlanError(
            f"The plan was cleaned after run {state.plan.cleaned_after}, so only later runs can be compared."
        )
    old, new = (_results_at(state, run) for run in runs)

    def value(task: Task | None) -> Any:
        try:
            return results.own(task) if task else None
        except PlanError:  # its class is gone or has changed
            return task.status.output.preview if task and task.status.output else None

    for stable_id, task in (old | new).items():
        pair = old.get(stable_id), new.get(stable_id)
        if len({one.status.result.digest if one and one.status.result else None for one in pair}) > 1:
            change = "changed" if all(pair) else "added" if stable_id in new else "removed"
            rows.append((task.id, change, *map(value, pair), *(one.status.cost if one else None for one in pair)))
    spent = dict(state.journal.query("SELECT run, sum(cost) FROM attempts GROUP BY run"))
    worth = [sum(task.status.cost for task in tasks.values()) for tasks in (old, new)]
    return Comparison(runs, rows, len(new | old), worth, [spent.get(run, 0) for run in runs])


def _chosen(state: PlanState, before: int | None, after: int | None) -> list[int]:
    ended = [run.number for run in state.runs.values() if run.outcome]
    if before is not None and after is not None:
        if unknown := [run for run in (before, after) if run not in ended]:
            raise PlanError(f"No run {unknown[0]} has ended. `%plan sql FROM runs` lists them.")
        return [before, after]
    if (before, after) != (None, None):
        raise PlanError("Give two run numbers, or none.")
    if len(ended) < 2:
        raise PlanError("There is nothing to compare until the plan has been run twice.")
    active = [run for (run,) in state.journal.query("SELECT DISTINCT run FROM attempts ORDER BY run") if run in ended]
    return (active if len(active) > 1 else ended)[-2:]


def _results_at(state: PlanState, run: int) -> dict[str, Task]:
    """The tasks that have a result of their own, by stable id, so that a row that moved is matched with itself."""
    [(end,)] = state.journal.query(
        "SELECT max(seq) FROM journal WHERE kind = 'run' AND (data->>'number') = ?", str(run)
    )
    tasks = load_tree(state.journal, end).in_order()
    own = (task for task in tasks if not task.children and task.definition.kind.has_own_result)
    return {task.definition.stable_id: task for task in own if task.has_result}
