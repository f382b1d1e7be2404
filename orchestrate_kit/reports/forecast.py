"""Estimates the time and money that the rest of a plan will take, from what similar tasks have taken so far."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from orchestrate_kit.core import fan_outs, graph
from orchestrate_kit.core.rows import MADE, UNMADE, Rows
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task
from orchestrate_kit.reports.overview import DisplayStatus, Overview, is_unit
from orchestrate_kit.store.records import Tally


def peer_groups(definition: Definition) -> list[Hashable]:
    """Keys for the groups of similar tasks that this one belongs to, the most similar first."""
    spec = definition.spec
    alike: list[Hashable] = [(definition.kind, str(spec.python), spec.model or spec.complexity)]
    return [fan_outs.peer_group(definition), *alike]


class Experience:
    """The measured costs and durations of finished work."""

    def __init__(self, tasks: Iterable[Task], tallies: Mapping[str, Tally]) -> None:
        self._costs: defaultdict[Hashable, list[float]] = defaultdict(list)
        self._seconds: defaultdict[Hashable, list[float]] = defaultdict(list)
        for task in tasks:
            if task.status.output and (tally := tallies.get(task.definition.stable_id)) and tally.attempts:
                for group in peer_groups(task.definition):
                    self._costs[group].append(task.status.cost)
                    self._seconds[group].append(tally.seconds / tally.attempts)
        self._means = {group: (fmean(costs), fmean(self._seconds[group])) for group, costs in self._costs.items()}

    def typical(self, definition: Definition) -> tuple[float, float] | None:
        """The mean dollars and seconds of the most similar tasks that have run, or None if none has."""
        return next((self._means[group] for group in peer_groups(definition) if group in self._means), None)


@dataclass(frozen=True)
class Forecast:
    seconds: float
    usd: float | None  # None if some remaining agent task has no similar finished task to estimate from


def forecast(overview: Overview, concurrency: int) -> Forecast:
    """Estimates what is left. It leaves out tasks that are stuck, and subtasks and rows that do not exist yet."""
    experience, live = (
        Experience(overview.tasks.values(), overview.tallies),
        overview.activity.live if overview.activity else {},
    )
    seconds: dict[str, float] = {}
    usd: float | None = 0.0
    for task in overview.unfinished:
        moving = (
            overview.statuses[task.id] in (DisplayStatus.QUEUED, DisplayStatus.RUNNING)
            and task.id not in overview.obstacles
        )
        if moving and is_unit(task):
            typical = experience.typical(task.definition)
            is_measured = typical and (task.definition.template_id or task.spec.estimate is None)
            expected = typical[1] if typical and is_measured else graph.estimate(task.definition)
            seconds[task.id] = max(0.0, expected - (live[task.id].seconds if task.id in live else 0.0))
            if usd is not None and (typical or task.spec.prompt or task.definition.kind.is_template):
                usd = usd + typical[0] if typical else None
    in_rows = 0.0
    for fan_out, rows in overview.large.items():
        typical = experience.typical(rows.like)
        each = rows.seconds / rows.timed if rows.timed else typical[1] if typical else graph.estimate(rows.like)
        in_rows += each * fan_out.rows_to_start
        if usd is not None and fan_out.rows_to_start and (typical or rows.like.spec.prompt):
            usd = usd + _mean_cost(rows, typical[0]) * fan_out.rows_to_start if typical else None
    critical = sum(seconds.get(task, 0.0) for task in overview.shape.schedule.critical_path)
    return Forecast(max(critical, (sum(seconds.values()) + in_rows) / concurrency, *seconds.values()), usd)


def _mean_cost(rows: Rows, otherwise: float) -> float:
    packed = rows.count - rows.counts[UNMADE] - rows.counts[MADE]
    return sum(rows.cost) / packed if packed else otherwise
