"""Two runs side by side. Records are never changed, so the tree at the end of any run can be read back."""

from collections.abc import Iterator
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.loading import load_tree
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store import queries


class Comparison(Record, frozen=True):
    runs: list[int]
    rows: list[tuple[Any, ...]]  # for each task that differs: its id, the change, both results and both costs
    results: int  # how many there are in either run
    worth: list[float]  # what each run's results cost to make
    spent: list[float]  # by each run itself


class _Held(Record, frozen=True, gc=False):
    """A task's result at the end of one run."""

    task: str
    digest: str
    output: int  # 0 if it has none, as when it was skipped
    cost: float


def compare(context: RunContext, before: int | None, after: int | None) -> Comparison:
    state, results, rows = context.state, context.results, []
    runs = _chosen(state, before, after)
    if min(runs) <= state.plan.cleaned_after:
        raise PlanError(
            f"The plan was cleaned after run {state.plan.cleaned_after}, so only later runs can be compared."
        )
    old, worth, count = dict(_results_at(state, runs[0])), [0.0, 0.0], 0
    worth[0] = sum(one.cost for one in old.values())
    pairs: list[tuple[str, _Held | None, _Held | None]] = []
    for stable_id, now in _results_at(state, runs[1]):
        then, count = old.pop(stable_id, None), count + 1
        worth[1] += now.cost
        if not then or then.digest != now.digest:
            pairs.append((now.task, then, now))
    pairs += ((then.task, then, None) for then in old.values())

    def value(held: _Held | None) -> Any:
        try:
            return results.stored(held.output) if held and held.output else None
        except PlanError:  # its class is gone or has changed
            return state.output(held.output).preview if held else None

    for task, *pair in pairs:
        change = "changed" if all(pair) else "added" if pair[1] else "removed"
        rows.append((task, change, *map(value, pair), *(one.cost if one else None for one in pair)))
    spent = queries.spent_by_run(state.journal)
    return Comparison(runs, rows, count + len(old), worth, [spent.get(run, 0) for run in runs])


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
    active = [run for run in queries.spent_by_run(state.journal) if run in ended]
    return (active if len(active) > 1 else ended)[-2:]


def _results_at(state: PlanState, run: int) -> Iterator[tuple[str, _Held]]:
    """The tasks that have a result of their own, by stable id, so that a row that moved is matched with itself."""
    for task in load_tree(state.journal, queries.end_of_run(state.journal, run), state.read_statuses).every_task():
        definition, status = task.definition, task.status
        if status.result and task.has_own_result and not task.children:
            output = status.output.record if status.output else 0
            yield definition.stable_id, _Held(task.id, status.result.digest, output, status.cost)
