"""Estimates the time and money that the rest of a plan will take, from what has been measured so far."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

from orchestrate_kit.core import fan_outs, graph
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import unlike_children, walk
from orchestrate_kit.engine.snapshots import ROWS_TO_SHOW
from orchestrate_kit.reports.explain import dollars
from orchestrate_kit.reports.overview import DisplayStatus, Overview, is_unit


def peer_groups(definition: Definition) -> list[Hashable]:
    """Keys for the groups of similar tasks that this one belongs to, the most similar first."""
    spec = definition.spec
    alike: list[Hashable] = [(definition.kind, str(spec.python), spec.model or spec.complexity)]
    return [fan_outs.peer_group(definition), *alike]


class Experience:
    """The measured costs and durations of finished work."""

    def __init__(self, overview: Overview) -> None:
        self._ledger = overview.ledger
        self._models: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)
        seconds: defaultdict[Hashable, list[float]] = defaultdict(list)
        first_rows = (row for rows in overview.tasks.row_sets() for row in islice(rows.values(), ROWS_TO_SHOW))
        for task in dict.fromkeys((*dict(overview.census), *walk(first_rows, unlike_children))):
            if task.status.output and (tally := overview.tally(task)).attempts:
                for group in (groups := peer_groups(task.definition)):
                    seconds[group].append(tally.seconds / tally.attempts)
                if tally.model:
                    self._models[groups[0]][tally.model] += 1
        self._seconds = {group: fmean(each) for group, each in seconds.items()}

    def seconds(self, definition: Definition) -> float | None:
        """The mean of the most similar tasks that have run, or None if none has."""
        return next((self._seconds[group] for group in peer_groups(definition) if group in self._seconds), None)

    def usd(self, definition: Definition) -> float | None:
        """The measured cost from which `preview` estimates too, for the models that its finished counterparts in other
        rows have used. It is None if it may call a model, and there is no such measure."""
        spec, ledger = definition.spec, self._ledger
        if not (spec.asks_model or (definition.kind.is_template and spec.tasks)):
            return 0.0
        known = [
            (mean, count)
            for model, count in self._models.get(fan_outs.peer_group(definition), Counter()).items()
            if (mean := ledger.typical.mean(definition, model, ledger.is_rehearsal))
        ]
        return fmean([mean for mean, _ in known], [count for _, count in known]) if known else None


@dataclass(frozen=True)
class Forecast:
    seconds: float
    usd: float  # for the tasks whose cost has been measured
    is_whole: bool  # no other task that is left calls a model

    @property
    def money(self) -> str:
        """As in "about $0.20". It is empty if there is no measure to go by."""
        return f"{'about' if self.is_whole else 'over'} {dollars(self.usd)}" if self.usd else ""


def forecast(overview: Overview, concurrency: int) -> Forecast:
    """Estimates what is left. It leaves out tasks that are stuck, and subtasks and rows that do not exist yet."""
    experience, live = Experience(overview), overview.activity.live if overview.activity else {}
    seconds: dict[str, float] = {}
    costs: list[float | None] = []
    total = 0.0
    for task, times in ((task, times) for task, times in overview.census if not task.status.finished):
        moving = (
            overview.status(task) in (DisplayStatus.QUEUED, DisplayStatus.RUNNING) and task.id not in overview.obstacles
        )
        if moving and is_unit(task):
            typical = experience.seconds(task.definition)
            if typical is None or not (task.definition.template_id or task.spec.estimate is None):
                typical = graph.estimate(task.definition)
            seconds[task.id] = max(0.0, typical - (live[task.id].seconds if task.id in live else 0.0))
            costs.append((usd := experience.usd(task.definition)) and usd * times)
            total += seconds[task.id] * times
    critical = sum(seconds.get(task, 0.0) for task in overview.schedule.critical_path)
    longest = max(critical, total / concurrency, *seconds.values())
    return Forecast(longest, sum(filter(None, costs)), is_whole=None not in costs)
