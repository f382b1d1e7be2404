"""Which rows the tree has, in what order, and what each says. Every view of the tree draws these."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import SCRIPTED, Kind, Task
from orchestrate_kit.core.wording import printable, shorten
from orchestrate_kit.reports.explain import dollars, duration
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.looks import LOOKS

SMALL = 36  # rows. A tree that is no larger starts unfolded, and keeps the order in which it was written.
LARGE = 12  # a parent with more children shows only the first few, the most urgent first
FIRST_FEW = 6
MOST_SAMPLED = 20  # finished rows that are shown of a fan-out which has stopped half-way
MAX_INDENT = 10
_CALM = (
    DisplayStatus.WAITING,
    DisplayStatus.READY,
    DisplayStatus.QUEUED,
    DisplayStatus.COMPLETED,
    DisplayStatus.SKIPPED,
    DisplayStatus.PILOT,
)
_URGENCY = {status: place for place, status in enumerate(DisplayStatus) if status not in _CALM}
_NOT_URGENT = len(DisplayStatus)
_KIND_WORDS: dict[Kind, str] = {kind: kind.value for kind in Kind if kind is not Kind.GROUP}


class Folds(Record, frozen=True):
    """What a person has chosen to see."""

    opened: dict[str, bool] = {}
    whole: frozenset[str] = frozenset()  # the large parents of which every child is wanted
    query: str = ""


class Line(NamedTuple):
    """A place in the tree. It is cheap to make, since most are never on the screen."""

    task: Task
    depth: int
    place: int  # among its siblings, from 1
    siblings: int
    is_open: bool | None = None  # None if it has no children
    left_out: list[Task] | None = None  # if set, the line stands for these children of `task`


class Row(Record, frozen=True):
    """What a line says."""

    name: str
    status: DisplayStatus
    critical: bool
    gate: bool  # whether others wait for a person to accept it
    model: str
    attempts: str
    time: str
    cost: str
    note: str
    is_quiet: bool  # whether the note is only information, such as a result's preview, and so is dimmed


class Outline:
    def __init__(self, overview: Overview) -> None:
        self.overview = overview
        self._roots = [task for task in overview.tasks.values() if not task.parent]
        self._urgency = {
            overview.tasks[task]: _URGENCY[status] for task, status in overview.statuses.items() if status in _URGENCY
        } | dict.fromkeys(overview.gates, _URGENCY[DisplayStatus.QUESTION])
        self._sampled: dict[Task, int] = {}  # the fan-outs that have stopped half-way, and their ancestors
        self._cost: dict[Task, float] = {}
        self._summaries: dict[Task, str] = {}
        for parent in (task for task in reversed(overview.tasks.values()) if task.children):
            children = parent.children.values()
            self._cost[parent] = overview.tally(parent).cost + sum(map(self._cost_of, children))
            if urgencies := [self._urgency[one] for one in (parent, *children) if one in self._urgency]:
                self._urgency[parent] = min(urgencies)
            finished = len(children) - len(parent.pending)
            can_be_sample = finished and parent.definition.kind.has_rows and not overview.activity
            if can_be_sample and any(row.runnable for row in parent.pending.values()):
                self._sampled |= dict.fromkeys(parent.ancestors(), 0) | {parent: finished}

    def _cost_of(self, task: Task) -> float:
        return self._cost[task] if task.children else self.overview.tally(task).cost

    def lines(self, folds: Folds) -> Iterator[Line]:
        matches = self._matching(folds.query.casefold().split()) if folds.query.strip() else None
        is_small = next(islice(self._walk(Folds(), None, all_open=True), SMALL, None), None) is None
        return self._walk(folds, matches, all_open=is_small or matches is not None)

    @cached_property
    def _searched(self) -> list[tuple[Task, str]]:
        statuses, words = self.overview.statuses, {status: f"{status} {look.words}" for status, look in LOOKS.items()}
        return [
            (task, f"{task.id} {words[statuses[task.id]]} {task.status.detail}".casefold())
            for task in self.overview.tasks.values()
        ]

    def _matching(self, words: list[str]) -> set[Task]:
        """The tasks whose id, display status or error holds every word, and their ancestors."""
        left = self._searched
        for word in words:
            left = [entry for entry in left if word in entry[1]]
        found = level = {task for task, _ in left}
        while level := {task.parent for task in level if task.parent} - found:
            found = found | level
        return found

    def _walk(self, folds: Folds, matches: set[Task] | None, all_open: bool) -> Iterator[Line]:
        def below(parent: Task | None, depth: int) -> Iterator[Line]:
            tasks = list(parent.children.values()) if parent else self._roots
            tasks = tasks if matches is None else [task for task in tasks if task in matches]
            shown = count = len(tasks)
            if count > (LARGE if parent else SMALL):
                urgent = sorted(filter(self._urgency.__contains__, tasks), key=self._urgency.__getitem__)
                tasks = urgent + [task for task in tasks if task not in self._urgency] if urgent else tasks
                if parent and matches is None and parent.id not in folds.whole:
                    shown = max(FIRST_FEW, min(self._sampled.get(parent, 0), MOST_SAMPLED))
            for place, task in enumerate(islice(tasks, shown), 1):
                is_open = folds.opened.get(task.id, all_open or self._starts_open(task)) if task.children else None
                yield Line(task, depth, place, count, is_open)
            if parent and shown < count:
                yield Line(parent, depth, shown + 1, count, left_out=tasks[shown:])

        stack = [below(None, 0)]
        while stack:
            for line in stack[-1]:
                yield line
                if line.is_open:
                    stack.append(below(line.task, line.depth + 1))
                    break
            else:
                stack.pop()

    def _starts_open(self, task: Task) -> bool:
        return self._urgency.get(task, _NOT_URGENT) <= _URGENCY[DisplayStatus.RUNNING] or task in self._sampled

    def more(self, tasks: list[Task]) -> str:
        """The words that stand for tasks which are not shown."""
        return f"{len(tasks):,} more: {self._counts(task.id for task in tasks)}"

    def _counts(self, tasks: Iterable[str]) -> str:
        counts = Counter(map(self.overview.statuses.__getitem__, tasks))
        return ", ".join(f"{counts[status]:,} {LOOKS[status].words}" for status in DisplayStatus if counts[status])

    def row(self, task: Task) -> Row:
        overview = self.overview
        tally, status, cost = overview.tally(task), overview.statuses[task.id], self._cost_of(task)
        live = overview.activity.live.get(task.id) if overview.activity else None
        attempts, seconds = (live.number, live.seconds) if live else (tally.attempts, tally.seconds)
        cause = overview.cause(task) if status not in (DisplayStatus.WAITING, DisplayStatus.PILOT) else ""
        note = cause.removeprefix("asks: ").removeprefix("error: ").replace("`", "") or self._summary(task)
        is_scripted = task.status.output and task.status.output.is_scripted
        return Row(
            printable(task.definition.name),
            status,
            task.id in self._critical,
            status is DisplayStatus.READY and task.spec.gate,
            printable(
                SCRIPTED
                if is_scripted
                else short_model((live and live.model) or tally.model) or _KIND_WORDS.get(task.definition.kind, "")
            ),
            f"×{attempts}" if attempts > 1 else "",
            duration(seconds) if attempts else "",
            dollars(cost) if cost else "",
            printable(shorten(note, 240)),
            is_quiet=not cause
            or (status in (DisplayStatus.QUEUED, DisplayStatus.SKIPPED) and task.id not in overview.obstacles),
        )

    @cached_property
    def _critical(self) -> set[str]:
        return set(self.overview.shape.schedule.critical_path) if self.overview.unfinished else set()

    def _summary(self, task: Task) -> str:
        source = task.source if task.status.finished else task
        if source.children:
            if source not in self._summaries:
                self._summaries[source] = self._counts(source.children)
            return self._summaries[source]
        if task.status.given:
            return "marked done in the plan"
        return source.status.output.preview if source.status.output and source.definition.kind.has_result else ""


def short_model(model: str | None) -> str:
    return (model or "").rpartition("claude-")[2]
