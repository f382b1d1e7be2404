"""One browser's view of the live tree: the part of an outline that it has asked for, as JSON's types."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from msgspec import to_builtins

from orchestrate_kit.client import SessionClient
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import FAILURES, Reason
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.api.queries import ReadHistory, ReadResultPage
from orchestrate_kit.engine.read.history import History
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views import detail
from orchestrate_kit.views.numbered_lines import NumberedLines
from orchestrate_kit.views.outline import MAX_INDENT, Folds, Line, Outline

ROWS_AT_ONCE = 90


class Wanted(Record, frozen=True):
    """What the browser wants to show. It owns all of this, and says so whenever any of it changes."""

    folds: Folds = Folds()
    first: int = 0  # the number of lines above those to send
    cards: int = 3
    chosen: str | None = None
    page: int = 0  # of the chosen task's result


class Panel:
    def __init__(self, session: SessionClient) -> None:
        self.wanted = Wanted()
        self._session = session
        self._listed: tuple[Outline, Folds, NumberedLines] | None = None
        self._had_cards: set[str] = set()
        # Each keeps its latest answer. Their last argument changes whenever that answer may have.
        self._history: Callable[[str, Hashable], History] = lru_cache(1)(
            lambda task, _: session.send(ReadHistory(task))
        )
        self._result: Callable[[str, int, Hashable], Any] = lru_cache(1)(lambda task, page, _: self._read(task, page))

    def sections(self, outline: Outline, can_read: bool) -> dict[str, Any]:
        """Unless `can_read`, another process may be using the store, so nothing is read from it."""
        numbered, wanted = self._numbered(outline), self.wanted
        first = max(0, min(wanted.first, numbered.total - ROWS_AT_ONCE))
        lines = numbered.between(first, first + ROWS_AT_ONCE)
        overview, shown = outline.overview, [_row(outline, line) for line in lines]
        chosen, above = overview.tasks.get(wanted.chosen or ""), numbered.ancestors(first)
        return {
            "cards": self._cards(overview),
            "rows": {
                "total": numbered.total,
                "first": first,
                "shown": shown,
                "above": above,
                "query": wanted.folds.query,
            },
            "pane": chosen and _pane(overview, chosen),
            "record": self._record(overview, chosen) if chosen and can_read else None,
        }

    def _cards(self, overview: Overview) -> dict[str, Any]:
        asking = [task for task in overview.unfinished if task.status.reason is Reason.QUESTION]
        waiting = [*asking, *(task for task in overview.gates if task.id not in overview.stale)]
        shown = [_card(overview, task) for task in waiting[: self.wanted.cards]]
        self._had_cards.update(card["task"] for card in shown)
        # A card that others have pushed off the page stays there while it has text in it.
        beyond = [task.id for task in waiting[self.wanted.cards :] if task.id in self._had_cards]
        return {"total": len(waiting), "shown": shown, "beyond": beyond}

    def _numbered(self, outline: Outline) -> NumberedLines:
        if not self._listed or self._listed[:2] != (outline, self.wanted.folds):
            self._listed = (outline, self.wanted.folds, NumberedLines(outline.lines(self.wanted.folds)))
        return self._listed[2]

    def _record(self, overview: Overview, task: Task) -> dict[str, Any]:
        """What the store holds about a task. It is a section of its own, so it is not sent again while text streams."""
        is_partial = task.definition.kind.has_rows and task.status.output
        progress = (
            hash((task.children_left, *(row.status.state for row in task.active_children.values())))
            if is_partial
            else 0
        )
        try:
            parts = detail.settled_parts(task, self._history(task.id, (task.version, task.status.detail)), False)
        except PlanError as error:
            parts = [detail.Part("", [("error", str(error))])]
        has_result = (task.has_result and task.definition.kind.has_result and not task.status.skipped) or is_partial
        result = self._result(task.id, self.wanted.page, (task.version, progress)) if has_result else None
        return {"task": task.id, "parts": to_builtins(parts), "result": result}

    def _read(self, task: str, page: int) -> Any:
        try:
            return to_builtins(self._session.send(ReadResultPage(task, page)))
        except PlanError as error:  # such as a class that has not been defined again
            return {"page": 0, "pages": 1, "text": f"It cannot be read. {error}"}


def _row(outline: Outline, line: Line) -> dict[str, Any]:
    where = {"level": line.depth, "indent": min(line.depth, MAX_INDENT), "place": line.place, "siblings": line.siblings}
    if line.left_out is not None:
        return {**where, "task": line.task.id, "more": outline.more([line])}
    task = line.task.rows.at(line.rows[0]) if line.rows and line.task.rows else line.task
    is_open = (False if task.children else None) if line.rows else line.is_open
    return {**where, "task": task.id, "isOpen": is_open, **to_builtins(outline.row(task))}


def _decidable(overview: Overview, task: Task, with_retry: bool) -> dict[str, Any]:
    """What the buttons for one task need: which of them apply, and the version to send with a click."""
    status = overview.status(task)
    has_run = task.status.finished and not task.status.skipped
    can_retry = has_run and not task.children
    offered = {
        "accept": status is DisplayStatus.READY,
        "retry": with_retry and (can_retry or any(one.status.reason in FAILURES for one in task.active_subtree())),
        "answer": status is DisplayStatus.QUESTION,
        "reject": has_run,
    }
    return {"task": task.id, "seen": task.version, "actions": [name for name, applies in offered.items() if applies]}


def _card(overview: Overview, task: Task) -> dict[str, Any]:
    source = task.source
    if task.status.reason is Reason.QUESTION:
        words = {"question": task.status.detail}
    else:
        parts = f"{len(source.children):,} {source.definition.kind.child_noun}s"
        words = {"preview": parts if source.children or not source.status.output else source.status.output.headline}
    return _decidable(overview, task, with_retry=False) | words


def _pane(overview: Overview, task: Task) -> dict[str, Any]:
    status = overview.status(task)
    is_plain = task.status.finished or task.status.failed or status is DisplayStatus.RUNNING
    return _decidable(overview, task, with_retry=True) | {
        "status": status,
        "facts": detail.facts_of(overview, task),
        "why": "" if is_plain and status is not DisplayStatus.STALE else explain.why(overview, task),
        "live": to_builtins(detail.live_part(overview, task)),
    }
