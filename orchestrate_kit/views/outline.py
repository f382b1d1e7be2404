"""Which rows of the tree to show, and what each says. Every view of the tree draws these."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.core.wording import printable, shorten
from orchestrate_kit.reports.explain import dollars, duration
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.looks import LOOKS

LARGE = 12  # a parent with more children shows only the first few, the most urgent first
FIRST_FEW = 6
MORE_AT_A_TIME = 30
MAX_INDENT = 10
_URGENCY = {status: place for place, status in enumerate(DisplayStatus)}
_GATE = _URGENCY[DisplayStatus.QUESTION]
_ACTIVE = _URGENCY[DisplayStatus.RUNNING]


@dataclass
class Folds:
    """What a person has chosen to see."""

    opened: dict[str, bool] = field(default_factory=dict)
    extra: Counter[str] = field(default_factory=Counter)  # more children to show, by parent
    query: str = ""
    first: int = 0  # the number of rows above the window


@dataclass(frozen=True)
class Row:
    task: str
    name: str
    depth: int
    status: DisplayStatus
    is_open: bool | None  # None if it has no children
    critical: bool
    gate: bool  # whether others wait for a person to accept it
    model: str
    attempts: str
    time: str
    cost: str
    note: str
    is_quiet: bool  # whether the note is only information, such as a result's preview, and so is dimmed


@dataclass(frozen=True)
class Gap:
    """Stands for rows that are not shown: a parent's other children, or those outside the window."""

    depth: int
    text: str
    parent: str | None = None
    scroll: int = 0


def counts_text(statuses: Iterable[DisplayStatus]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]:,} {LOOKS[status].words}" for status in DisplayStatus if counts[status])


class Outline:
    def __init__(self, overview: Overview, folds: Folds, limit: int) -> None:
        self._overview, self._folds, self._limit = overview, folds, limit
        statuses, gates = overview.statuses, set(overview.gates)
        self._urgency = {
            task: _GATE if task in gates else _URGENCY[statuses[task.id]] for task in overview.tasks.values()
        }
        self._cost: Counter[Task] = Counter()
        self._matches = self._matching(folds.query.strip().casefold())
        for task in reversed(overview.tasks.values()):
            if cost := overview.tally(task).cost:
                self._cost[task] += cost  # type: ignore[assignment]
            if parent := task.parent:
                self._cost[parent] += self._cost[task]
                self._urgency[parent] = min(self._urgency[parent], self._urgency[task])
        self._critical = critical_tasks(overview)

    def _matching(self, query: str) -> set[Task] | None:
        """The tasks whose id, display status or error holds every word of the query, and their ancestors."""
        if not query:
            return None
        found: set[Task] = set()
        for task in reversed(self._overview.tasks.values()):
            status = self._overview.statuses[task.id]
            text = f"{task.id} {status} {LOOKS[status].words} {task.status.detail}".casefold()
            if task in found or all(word in text for word in query.split()):
                found.update(filter(None, (task, task.parent)))
        return found

    def window(self) -> list[Row | Gap]:
        """At most `limit` rows, however large the plan."""
        everything = list(self._walk(all_open=True, most=self._limit + 1))
        if len(everything) > self._limit:
            everything = list(self._walk(all_open=False))
        page = self._limit - 2
        first = (
            min(self._folds.first, max(0, len(everything) - 1) // page * page) if len(everything) > self._limit else 0
        )
        shown = everything[first : first + page] if len(everything) > self._limit else everything
        below = [item[0] for item in everything[first + len(shown) :] if not isinstance(item, Gap)]
        rows = [item if isinstance(item, Gap) else self._row(*item) for item in shown]
        if first:
            rows.insert(0, Gap(0, f"{first:,} more above", scroll=first - page))
        if first + len(shown) < len(everything):
            rows.append(Gap(0, self._more(below, "more below"), scroll=first + page))
        return rows

    def _more(self, tasks: list[Task], words: str) -> str:
        return (
            f"{len(tasks):,} {words}: {counts_text(self._overview.statuses[task.id] for task in tasks)}"
            if tasks
            else words
        )

    def _walk(self, all_open: bool, most: int | None = None) -> Iterator[tuple[Task, int, bool | None] | Gap]:
        def walk() -> Iterator[tuple[Task, int, bool | None] | Gap]:
            roots = self._ordered([task for task in self._overview.tasks.values() if not task.parent], self._limit)
            stack: list[tuple[Task, int] | Gap] = [(task, 0) for task in reversed(roots)]
            while stack:
                if isinstance(item := stack.pop(), Gap):
                    yield item
                    continue
                task, depth = item
                by_default = all_open or self._matches is not None or self._urgency[task] <= _ACTIVE
                is_open = self._folds.opened.get(task.id, by_default) if task.children else None
                yield task, depth, is_open
                if is_open:
                    stack += reversed(self._children(task, depth + 1))

        return islice(walk(), most)

    def _ordered(self, tasks: list[Task], large: int) -> list[Task]:
        tasks = tasks if self._matches is None else [task for task in tasks if task in self._matches]
        return sorted(tasks, key=self._urgency.__getitem__) if len(tasks) > large else tasks

    def _children(self, parent: Task, depth: int) -> list[tuple[Task, int] | Gap]:
        children = self._ordered(list(parent.children.values()), LARGE)
        shown = FIRST_FEW + self._folds.extra[parent.id] if len(children) > LARGE else len(children)
        items: list[tuple[Task, int] | Gap] = [(child, depth) for child in children[:shown]]
        if children[shown:]:
            items.append(Gap(min(depth, MAX_INDENT), self._more(children[shown:], "more"), parent.id))
        return items

    def _row(self, task: Task, depth: int, is_open: bool | None) -> Row:
        overview, tally, status = (self._overview, self._overview.tally(task), self._overview.statuses[task.id])
        live = overview.activity.live.get(task.id) if overview.activity else None
        attempts = live.number if live else tally.attempts
        seconds = live.seconds if live else tally.seconds
        cause = overview.cause(task) if status is not DisplayStatus.WAITING else ""
        note = cause.removeprefix("asks: ").removeprefix("error: ") or self._summary(task)
        return Row(
            task.id,
            printable(task.definition.name),
            min(depth, MAX_INDENT),
            status,
            is_open,
            task.id in self._critical,
            status is DisplayStatus.READY and task.spec.gate,
            printable(short_model((live and live.model) or tally.model) or _KIND_WORDS.get(task.definition.kind, "")),
            f"×{attempts}" if attempts > 1 else "",
            duration(seconds) if attempts else "",
            dollars(self._cost[task]) if self._cost[task] else "",
            printable(shorten(note.replace("`", "") if cause else note, 240)),
            is_quiet=not cause or (status is DisplayStatus.QUEUED and task.id not in overview.obstacles),
        )

    def _summary(self, task: Task) -> str:
        source = task.source if task.status.finished else task
        if source.children:
            return counts_text(self._overview.statuses[child] for child in source.children)
        if task.status.given:
            return "marked done in the plan"
        return source.status.output.preview if source.status.output and source.definition.kind.has_result else ""


_KIND_WORDS: dict[Kind, str] = {kind: kind.value for kind in Kind if kind is not Kind.GROUP}


def short_model(model: str | None) -> str:
    return (model or "").rpartition("claude-")[2]


def critical_tasks(overview: Overview) -> set[str]:
    """The tasks on the critical path, or none once the whole plan is finished."""
    return set(overview.shape.schedule.critical_path) if overview.unfinished else set()
