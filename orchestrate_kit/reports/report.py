"""What a run gives back."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import json

from orchestrate_kit.core.attempt import Limit, Outcome
from orchestrate_kit.core.task import State
from orchestrate_kit.core.tree import Task, describe_each
from orchestrate_kit.core.wording import listing
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.overview import Overview

if TYPE_CHECKING:
    import pandas as pd


class LazyResults(Mapping[str, Any]):
    """Results by task id. Each is read from the store when it is asked for."""

    def __init__(self, overview: Overview, load: Callable[[Task], Any]) -> None:
        self._overview, self._load = overview, load

    def _find(self, task: object) -> Task | None:
        found = self._overview.tasks.get(task) if isinstance(task, str) else None
        return found if found and _has_result(found) else None

    def __getitem__(self, task: str) -> Any:
        if not (found := self._find(task)):
            raise KeyError(task)
        small = found.status.output.json if found.status.output and not found.children else ""
        return json.decode(small) if small and found.definition.kind.has_own_result else self._load(found)

    def __contains__(self, task: object) -> bool:
        return self._find(task) is not None

    def __iter__(self) -> Iterator[str]:
        return (task for task, has_one in describe_each(self._overview.tasks.roots(), _has_result) if has_one)

    def __len__(self) -> int:
        return sum(times for task, times in self._overview.census if _has_result(task))

    def __repr__(self) -> str:
        return f"<results of {listing(self, 8, len(self)) or 'no task yet'}>"


def _has_result(task: Task) -> bool:
    return task.has_result and task.definition.kind.has_result


class Report:
    """How a run ended and where it left the plan. Printing it says what to do next."""

    def __init__(self, overview: Overview, load: Callable[[Task], Any], log: Callable[[], "pd.DataFrame"]) -> None:
        self._overview, self._load, self._log = overview, load, log
        ended, activity = overview.ended, overview.activity
        self._why = ended.why if ended else ""
        self._before: Overview | None = None
        self.outcome: str = (
            ended.outcome if ended else Outcome.RUNNING if activity and not activity.stopping else Outcome.PAUSED
        )
        """`finished`, `deadlock`, `blocked`, `waiting`, `budget`, `aborted` or `paused`."""
        self.spent = overview.ledger.spent.usd
        """The plan's total in dollars, uncertain spend included."""

    @cached_property
    def results(self) -> Mapping[str, Any]:
        """Task id -> result, for finished tasks."""
        return LazyResults(self._overview, self._load)

    @property
    def blocked(self) -> dict[str, str]:
        """Task id -> reason, for failures and questions."""
        stuck = (task for task in self._overview.unfinished if task.status.state is State.BLOCKED)
        return {task.id: str(task.status.reason) for task in stuck if not task.status.waiting}

    @property
    def tolerated(self) -> dict[str, str]:
        """Task id -> error, for rows that failed within their fan-out's `tolerate`."""
        results = ((task.id, task.status.result) for task in self._overview.tasks.values())
        return {task: result.error for task, result in results if result and result.error}

    @property
    def remaining(self) -> list[str]:
        """The ids of unfinished tasks."""
        return list(self.causes)

    @property
    def causes(self) -> dict[str, str]:
        """Task id -> why it is not finished, in a line."""
        overview = self._overview

        def cause(task: Task) -> str:
            return "" if task.status.finished else overview.cause(task) or str(overview.status(task))

        return {task: why for task, why in describe_each(overview.tasks.roots(), cause) if why}

    @property
    def cycles(self) -> list[list[str]]:
        """The task ids of each dependency cycle."""
        return [cycle.tasks for cycle in self._overview.cycles]

    @property
    def log(self) -> "pd.DataFrame":
        """The plan's log, with one row for each attempt."""
        return self._log()

    @property
    def _can_step(self) -> bool:
        return self._why == Limit.STEP

    def _since(self, before: Overview) -> "Report":
        """Makes the report's text also say what has changed since `before`."""
        self._before = before
        return self

    def _text(self) -> explain.Text:
        return explain.summary(self._overview, Outcome(self.outcome), self._why, self._before)

    def __repr__(self) -> str:
        return repr(self._text())

    def _repr_html_(self) -> str:
        return self._text()._repr_html_()
