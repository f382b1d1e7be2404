"""Two runs side by side. The journal is append-only, so the tree at the end of any run can be read back."""

from typing import TYPE_CHECKING, Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.core.wording import counted
from orchestrate_kit.engine.state.loading import load_tree
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.state.results import Results, has_result
from orchestrate_kit.reports.explain import dollars
from orchestrate_kit.store.values import Codec

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["change", "before", "after", "cost_before", "cost_after"]


def compare(state: PlanState, codec: Codec, before: int | None, after: int | None) -> "pd.DataFrame":
    """A row for each task whose result differs. `attrs["summary"]` has the totals."""
    import pandas as pd

    runs = _chosen(state, before, after)
    old, new = (_results_at(state, run) for run in runs)
    results, ids, rows = Results(state, codec), [], []

    def value(task: Task | None) -> Any:
        try:
            return results.own(task) if task else None
        except PlanError:  # its class is gone or has changed
            return task.status.output.preview if task and task.status.output else None

    for stable_id, task in (old | new).items():
        pair = old.get(stable_id), new.get(stable_id)
        if len({one.status.result.digest if one and one.status.result else None for one in pair}) > 1:
            ids.append(task.id)
            change = "changed" if all(pair) else "added" if stable_id in new else "removed"
            rows.append((change, *map(value, pair), *(one.status.cost if one else None for one in pair)))
    table = pd.DataFrame(rows, pd.Index(ids, name="id"), COLUMNS)
    spent = dict(state.journal.query("SELECT run, sum(cost) FROM attempts GROUP BY run"))
    worth = [dollars(sum(task.status.cost for task in tasks.values())) for tasks in (old, new)]
    table.attrs["summary"] = (
        f"Run {runs[0]} → run {runs[1]}: {len(table):,} of {counted(len(new | old), 'result')} differ. "
        f"The results cost {worth[0]} → {worth[1]} to make; the runs themselves spent "
        f"{dollars(spent.get(runs[0], 0))} and {dollars(spent.get(runs[1], 0))}."
    )
    return table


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
    """The tasks that have a result of their own, by stable_id, so that a row that moved is matched with itself."""
    [(end,)] = state.journal.query(
        "SELECT max(seq) FROM journal WHERE kind = 'run' AND (data->>'number') = ?", str(run)
    )
    tasks = load_tree(state.journal, end).snapshot().values()
    own = (task for task in tasks if not task.children and task.definition.kind not in (Kind.FAN_OUT, Kind.CHECK))
    return {task.definition.stable_id: task for task in own if has_result(task)}
