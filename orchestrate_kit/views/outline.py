"""Which rows the tree has, in what order, and what each says. Every view of the tree draws these."""

import copy
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.rows import MADE
from orchestrate_kit.core.task import FAILURES, SCRIPTED
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import printable, shorten
from orchestrate_kit.engine.snapshots import TaskState
from orchestrate_kit.reports.explain import dollars, duration, rounds_so_far
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.store.records import Tally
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
    left_out: list[Task] | None = None  # if set, the line stands for these children of `task`, and its unmade rows
    rows: Sequence[int] = ()  # if set, this is a line for each of these rows of `task`, which are not made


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
    tasks: set[Task]
    rows: Mapping[Task | None, list[int]]  # the places of those that are not made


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
            self._cost[parent] = overview.own_cost(parent) + sum(map(self._cost_of, children))
            if urgencies := [self._urgency[one] for one in (parent, *children) if one in self._urgency]:
                self._urgency[parent] = min(urgencies)
            finished = parent.child_count - parent.children_left
            can_be_sample = finished and parent.definition.kind.has_rows and not overview.activity
            if can_be_sample and (parent.rows_to_start or any(row.runnable for row in parent.pending.values())):
                self._sampled |= dict.fromkeys(parent.ancestors(), 0) | {parent: finished}

    def with_rows(self, states: Iterable[TaskState], tallies: Mapping[str, Tally]) -> "Outline":
        """For saying what the lines of these rows say."""
        other = copy.copy(self)
        other.overview = self.overview.with_rows(states, tallies)
        return other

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

    def _matching(self, words: list[str]) -> _Matches:
        """The tasks whose id, display status or error holds every word, and their ancestors."""
        rows: dict[Task | None, list[int]] = {
            task: places for task in self.overview.large if (places := self._matching_rows(task, words))
        }
        left = self._searched
        for word in words:
            left = [entry for entry in left if word in entry[1]]
        found = level = {task for task, _ in left} | set(filter(None, rows))
        while level := {task.parent for task in level if task.parent} - found:
            found = found | level
        return _Matches(found, rows)

    def _matching_rows(self, fan_out: Task, words: list[str]) -> list[int]:
        rows, prefix = self.overview.large[fan_out], f"{fan_out.id}/".casefold()
        places, forms = rows.not_made(), rows.counts.keys() - {MADE}
        for word in (word for word in words if word not in prefix):
            shown = {form: self.overview.status_of_form(fan_out, form) for form in forms}
            by_status = {form for form, status in shown.items() if word in f"{status} {LOOKS[status].words}"}
            places = [at for at in places if rows.form[at] in by_status or word in prefix + rows.names[at].casefold()]
        return places

    def _shown_below(
        self, parent: Task | None, folds: Folds, matches: _Matches | None
    ) -> tuple[list[Task | Sequence[int]], int, list[Task]]:
        """The children to show, with stretches of rows among them; how many there are; and the tasks left out."""
        tasks = list(parent.children.values()) if parent else self._roots
        is_whole = not parent or matches is not None or parent.id in folds.whole
        if matches is not None:
            tasks, rows = [task for task in tasks if task in matches.tasks], matches.rows.get(parent, [])
            count = len(tasks) + len(rows)
        else:
            rows = parent.rows.not_made() if parent and parent.rows and is_whole else []
            count = parent.child_count if parent else len(tasks)
        if count <= (LARGE if parent else SMALL):
            return list(_interleaved(tasks, rows)), count, []
        urgent = sorted(filter(self._urgency.__contains__, tasks), key=self._urgency.__getitem__)
        calm = [task for task in tasks if task not in self._urgency] if urgent else tasks
        if is_whole or not parent:
            return [*urgent, *_interleaved(calm, rows)], count, []
        shown, tasks = max(FIRST_FEW, min(self._sampled.get(parent, 0), MOST_SAMPLED)), urgent + calm
        return [*tasks[:shown]], count, tasks[shown:]

    def _walk(self, folds: Folds, matches: _Matches | None, all_open: bool) -> Iterator[Line]:
        opened = folds.opened if matches is None else folds.opened_in_filter

        def below(parent: Task | None, depth: int) -> Iterator[Line]:
            (shown, count, left_out), place = self._shown_below(parent, folds, matches), 1
            for one in shown:
                if isinstance(one, Task):
                    is_open = opened.get(one.id, all_open or self._starts_open(one)) if one.children else None
                    yield Line(one, depth, place, count, is_open)
                elif parent:
                    yield Line(parent, depth, place, count, rows=one)
                place += 1 if isinstance(one, Task) else len(one)
            if parent and place <= count:
                yield Line(parent, depth, place, count, left_out=left_out)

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

    def more(self, lines: Iterable[Line]) -> str:
        """The words that stand for the tasks of lines which are not shown."""
        counts: Counter[DisplayStatus] = Counter()
        for line in lines:
            if line.left_out is None:
                counts[self.overview.statuses[line.task.id]] += 1
            else:
                counts += self._counts(line.task, line.left_out)
        return f"{counts.total():,} more: {_in_words(counts)}"

    def _counts(self, parent: Task, children: Iterable[Task]) -> Counter[DisplayStatus]:
        return Counter(self.overview.statuses[task.id] for task in children) + self.overview.counts_of_rows(parent)

    def row(self, task: Task) -> Row:
        overview = self.overview
        tally, status, cost = overview.tally(task), overview.statuses[task.id], self._cost_of(task)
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
                self._summaries[source] = _in_words(self._counts(source, source.children.values()))
            return self._summaries[source]
        if task.status.given:
            return "marked done in the plan"
        return source.status.output.headline if source.status.output and source.definition.kind.has_result else ""


def _note(*parts: str) -> str:
    return printable(shorten(" · ".join(filter(None, parts)), 240))


def _interleaved(tasks: list[Task], rows: Sequence[int]) -> Iterator[Task | Sequence[int]]:
    """The tasks, with the stretches of rows that belong between them."""
    done = 0
    for task in tasks:
        if rows and (end := bisect(rows, task.definition.order)) > done:
            yield rows[done:end]
            done = end
        yield task
    if done < len(rows):
        yield rows[done:]


def _in_words(counts: Counter[DisplayStatus]) -> str:
    return ", ".join(f"{counts[status]:,} {LOOKS[status].words}" for status in DisplayStatus if counts[status])


def short_model(model: str | None) -> str:
    return (model or "").rpartition("claude-")[2]
