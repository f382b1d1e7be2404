"""Which rows the tree has, in what order, and what each says. Every view of the tree draws these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.task import FAILURES, SCRIPTED
from orchestrate_kit.core.tree import Task, describe_each
from orchestrate_kit.core.wording import printable, shorten
from orchestrate_kit.reports.explain import dollars, duration, rounds_so_far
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
    opened_in_filter: dict[str, bool] = {}  # replaces `opened` under a query, so that no earlier fold hides a match


class Line(NamedTuple):
    """A place in the tree. It is cheap to make, since most are never on the screen."""

    task: Task
    depth: int
    place: int  # among its siblings, from 1
    siblings: int
    is_open: bool | None = None  # None if it has no children
    left_out: Counter[DisplayStatus] | None = None  # if set, the line stands for the other children of `task`
    rows: Sequence[int] = ()  # if set, this is a line for each of these rows of `task`, all folded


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
    remark: str  # the note without the preview of its result
    is_quiet: bool  # whether the note is only information, such as a result's preview, and so is dimmed


class _Matches(NamedTuple):
    tasks: set[str]  # but for rows
    rows: Mapping[RowSet, list[int]]  # their places


class Outline:
    def __init__(self, overview: Overview) -> None:
        self.overview, self._roots = overview, overview.tasks.roots()
        self._urgencies = dict.fromkeys((task.id for task in overview.gates), _URGENCY[DisplayStatus.QUESTION])
        self._sampled: dict[Task, int] = {}  # the fan-outs that have stopped half-way, and their ancestors
        self._summaries: dict[Task, str] = {}
        self._known_urgencies: dict[str, int] = {}
        for task, _ in reversed(overview.census):  # children first, so that depth is no limit
            self._urgency(task)
            finished = len(task.children) - task.children_left if task.rows and not overview.activity else 0
            if finished and (task.rows_to_start or any(row.runnable for row in task.pending.values())):
                self._sampled |= dict.fromkeys(task.ancestors(), 0) | {task: finished}

    def _urgency(self, task: Task) -> int:
        """That of the most urgent task in or below it. Lower is more urgent."""
        if (found := self._known_urgencies.get(task.id)) is None:
            own = self._urgencies.get(task.id, _URGENCY.get(self.overview.status(task), _NOT_URGENT))
            below = (self._urgency(group.example) for group in self.overview.groups(task)) if task.children else ()
            found = self._known_urgencies[task.id] = min([own, *below])
        return found

    def lines(self, folds: Folds) -> Iterator[Line]:
        matches = self._matching(folds.query.casefold().split()) if folds.query.strip() else None
        is_small = next(islice(self._walk(Folds(), None, all_open=True), SMALL, None), None) is None
        return self._walk(folds, matches, all_open=is_small or matches is not None)

    def _text_of(self, task: Task) -> str:
        status = self.overview.status(task)
        return f"{status} {LOOKS[status].words} {task.status.detail}".casefold()

    @cached_property
    def _searched(self) -> list[tuple[str, str]]:
        return list(describe_each(self._roots, self._text_of))

    def _matching(self, words: list[str]) -> _Matches:
        """The tasks whose id, display status or error holds every word, and their ancestors."""
        left = self._searched
        for word in words:
            left = [entry for entry in left if word in entry[1] or word in entry[0].casefold()]
        found = level = {task for task, _ in left}
        while level := {task.rpartition("/")[0] for task in level} - found:
            found = found | level
        sets = (rows for rows in self.overview.tasks.row_sets() if rows.fan_out.id in found)
        return _Matches(found, {rows: [place for place, row in enumerate(rows) if row in found] for rows in sets})

    def _shown_below(
        self, parent: Task | None, folds: Folds, matches: _Matches | None
    ) -> tuple[list[Task | Sequence[int]], int]:
        """The children to show, with stretches of folded rows among them, and how many children there are."""
        is_whole = not parent or matches is not None or parent.id in folds.whole
        most = None if is_whole or not parent else max(FIRST_FEW, min(self._sampled.get(parent, 0), MOST_SAMPLED))
        if parent and parent.rows:
            return self._shown_rows(parent.rows, folds, matches, most)
        tasks = list(parent.children.values()) if parent else self._roots
        tasks = [task for task in tasks if matches is None or task.id in matches.tasks]
        is_large = len(tasks) > (LARGE if parent else SMALL)
        return [*(sorted(tasks, key=self._urgency)[:most] if is_large else tasks)], len(tasks)

    def _shown_rows(
        self, rows: RowSet, folds: Folds, matches: _Matches | None, most: int | None
    ) -> tuple[list[Task | Sequence[int]], int]:
        places: Sequence[int] = range(len(rows)) if matches is None else matches.rows.get(rows, [])
        if (count := len(places)) <= LARGE:
            return [*map(rows.at, places)], count
        groups, by_urgency = self.overview.groups(rows.fan_out), defaultdict[int, list[int]](list)
        for example, alike in groups:
            by_urgency[self._urgency(example)] += alike[:most]
        wanted = set(places) if matches is not None else places
        places = [at for urgency in sorted(by_urgency) for at in sorted(by_urgency[urgency]) if at in wanted][:most]
        opened = folds.opened if matches is None else folds.opened_in_filter
        unfolded = {*places[:SMALL], *(alike[0] for _, alike in groups if not alike[1:2])}
        unfolded.update(place for row in opened if (place := rows.place_of(row)) is not None)
        shown: list[Task | Sequence[int]] = []
        for is_unfolded, some in groupby(places, unfolded.__contains__):
            stretch = list(some)
            shown += map(rows.at, stretch) if is_unfolded else [stretch]
        return shown, count

    def _walk(self, folds: Folds, matches: _Matches | None, all_open: bool) -> Iterator[Line]:
        opened = folds.opened if matches is None else folds.opened_in_filter

        def below(parent: Task | None, depth: int) -> Iterator[Line]:
            (shown, count), place = self._shown_below(parent, folds, matches), 1
            for one in shown:
                if isinstance(one, Task):
                    is_open = opened.get(one.id, all_open or self._starts_open(one)) if one.children else None
                    yield Line(one, depth, place, count, is_open)
                elif parent:
                    yield Line(parent, depth, place, count, rows=one)
                place += 1 if isinstance(one, Task) else len(one)
            if parent and place <= count:
                listed = Counter(self.overview.status(one) for one in shown if isinstance(one, Task))
                yield Line(parent, depth, place, count, left_out=self._counts(parent) - listed)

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
        return self._urgency(task) <= _URGENCY[DisplayStatus.RUNNING] or task in self._sampled

    def more(self, lines: Iterable[Line]) -> str:
        """The words that stand for the tasks of lines which are not shown."""
        counts: Counter[DisplayStatus] = Counter()
        for line in lines:
            if line.left_out is None:
                counts[self.overview.status(line.task)] += 1
            else:
                counts += line.left_out
        return f"{counts.total():,} more: {_in_words(counts)}"

    def _counts(self, parent: Task) -> Counter[DisplayStatus]:
        counts: Counter[DisplayStatus] = Counter()
        for example, places in self.overview.groups(parent):
            counts[self.overview.status(example)] += len(places)
        return counts

    def row(self, task: Task) -> Row:
        overview = self.overview
        tally, status, cost = overview.tally(task), overview.status(task), overview.cost(task)
        live = overview.activity.live.get(task.id) if overview.activity else None
        attempts, seconds = (live.number, live.seconds) if live else (tally.attempts, tally.seconds)
        cause = overview.cause(task) if status not in (DisplayStatus.WAITING, DisplayStatus.PILOT) else ""
        cause = cause.removeprefix("asks: ").removeprefix("error: ").replace("`", "")
        rounds = "" if task.status.reason in FAILURES else rounds_so_far(task)  # a loop's error counts them already
        is_gate = status is DisplayStatus.READY and task.spec.gate
        is_scripted = task.status.output and task.status.output.is_scripted
        return Row(
            printable(task.definition.name),
            status,
            task.id in self._critical,
            is_gate,
            printable(
                SCRIPTED
                if is_scripted
                else short_model((live and live.model) or tally.model) or _KIND_WORDS.get(task.definition.kind, "")
            ),
            f"×{attempts}" if attempts > 1 else "",
            duration(seconds) if attempts else "",
            dollars(cost) if cost else "",
            _note(rounds, cause, self._summary(task) if is_gate or not cause else ""),
            _note(rounds, cause),
            is_quiet=not cause
            or (status in (DisplayStatus.QUEUED, DisplayStatus.SKIPPED) and task.id not in overview.obstacles),
        )

    @cached_property
    def _critical(self) -> set[str]:
        return set(self.overview.schedule.critical_path) if self.overview.unfinished else set()

    def _summary(self, task: Task) -> str:
        source = task.source if task.status.finished else task
        if task.definition.kind is Kind.LOOP and source.children:  # what the steps of its last round gave
            steps = source.parts() if task.status.finished else []
            return ", ".join(f"{step.definition.name}: {said}" for step in steps if (said := self._summary(step)))
        if source.children:
            if source not in self._summaries:
                self._summaries[source] = _in_words(self._counts(source))
            return self._summaries[source]
        if task.status.given:
            return "marked done in the plan"
        return source.status.output.headline if source.status.output and source.definition.kind.has_result else ""


def _note(*parts: str) -> str:
    return printable(shorten(" · ".join(filter(None, parts)), 240))


def _in_words(counts: Counter[DisplayStatus]) -> str:
    return ", ".join(f"{counts[status]:,} {LOOKS[status].words}" for status in DisplayStatus if counts[status])


def short_model(model: str | None) -> str:
    return (model or "").rpartition("claude-")[2]
