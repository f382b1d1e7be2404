"""The parts of the live tree that take clicks. Each is made once and then only updated."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from ipywidgets import HTML, Box, Button, ButtonStyle, GridBox, HBox, Layout, Text, VBox, Widget

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import FAILURES, Task
from orchestrate_kit.engine.decisions import Answer, Reject
from orchestrate_kit.engine.history import History
from orchestrate_kit.engine.queries import ReadHistory
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views import detail, markup
from orchestrate_kit.views.outline import Gap, Row

WINDOW = 36  # rows
ROW_HEIGHT = 26  # pixels, as in tree.css
DOUBLE_CLICK = 0.5  # seconds

Decide = Callable[[Callable[[], object]], bool]  # carries out a decision, and says whether it was taken


def styled(widget: Widget, *classes: str) -> Widget:
    for name in classes:
        widget.add_class(name)
    return widget


def show(widget: Widget, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def button(label: str, on_click: Callable[[], object], style: str = "") -> Button:
    made = Button(description=label, button_style=style)
    made.on_click(lambda _: on_click())
    return made


class RowWindow:
    """The visible rows of the tree.

    A widget for each row would take seconds to draw, so all rows are one piece of HTML, under a fixed grid of
    transparent buttons.
    """

    def __init__(self, on_click: Callable[[Row | Gap, bool], None]) -> None:
        self._window: Sequence[Row | Gap] = ()
        self._on_click = on_click
        self._html = HTML()
        layout, style = Layout(), ButtonStyle()
        self._buttons = [Button(layout=layout, style=style) for _ in range(2 * WINDOW)]
        for place, hit in enumerate(self._buttons):
            hit.on_click(partial(self._clicked, place))
        self._hits = styled(GridBox(self._buttons), "ok-hits")
        self.widget = styled(Box([self._html, self._hits]), "ok-tree")

    def _clicked(self, place: int, _: Button) -> None:
        if place // 2 < len(window := self._window):
            self._on_click(window[place // 2], place % 2 == 0)

    def update(self, window: Sequence[Row | Gap], chosen: str | None) -> None:
        self._window = window
        self._html.value = markup.rows(window, chosen)
        self._hits.layout.height = f"{len(window) * ROW_HEIGHT}px"
        for place, row in enumerate(window):  # for screen readers
            self._buttons[2 * place + 1].description = row.task[-80:] if isinstance(row, Row) else "more"


def _insist(plan: Plan, command: type[Answer | Reject], task: str, text: str) -> None:
    """Sends an answer or a rejection, and sends it again if the session ignored it as a repeat.

    The session takes repeated words for a notebook cell that is being run again. A click is never that.
    """
    session = session_of(plan)
    if session.send(command(task, text)) and (unchanged := session.send(command(task, text))):
        raise PlanError(unchanged)


class Decisions:
    """The buttons for one task. Each calls the method of Plan that its verb calls."""

    def __init__(self, plan: Plan, decide: Decide, *, with_retry: bool) -> None:
        self.task = ""
        self._carry_out = decide
        self._last = ("", 0.0)  # the task that was last decided on, and when
        self._text = Text()
        self._buttons = {
            "answer": button("Answer", partial(self._send, partial(_insist, plan, Answer)), "primary"),
            "accept": button("Accept", lambda: self._decide(partial(plan.accept, self.task)), "success"),
            "reject": button("Reject", partial(self._send, partial(_insist, plan, Reject))),
            "retry": button("Retry", lambda: self._decide(partial(plan.retry, self.task))),
        }
        self._with_retry = with_retry
        self._text.on_msg(self._on_key)
        answer, accept, reject, retry = self._buttons.values()
        self.widget = styled(HBox([accept, retry, self._text, answer, reject]), "ok-controls")

    def _on_key(self, _: Widget, content: dict[str, str], __: object) -> None:
        if content.get("event") == "submit":
            self._buttons["reject" if self._buttons["answer"].layout.display else "answer"].click()

    def _decide(self, decision: Callable[[], object]) -> bool:
        task, when = self._last
        if task and task != self.task and time.monotonic() - when < DOUBLE_CLICK:
            return False  # the second half of a double click, on a card that has gone on to another task
        self._last = (self.task, time.monotonic())
        return self._carry_out(decision)

    def _send(self, method: Callable[[str, str], None]) -> None:
        if self._decide(partial(method, self.task, self._text.value)):
            self._text.value = ""

    def update(self, overview: Overview, task: Task) -> None:
        if task.id != self.task:
            self.task, self._text.value = task.id, ""
        status = overview.statuses[task.id]
        can_retry = task.status.finished and not task.children
        offered = {
            "answer": status is DisplayStatus.QUESTION,
            "accept": status is DisplayStatus.READY,
            "reject": task.status.finished,
            "retry": self._with_retry and (can_retry or any(one.status.reason in FAILURES for one in task.subtree())),
        }
        for name, one in self._buttons.items():
            show(one, offered[name])
        self._text.placeholder = "Your answer" if offered["answer"] else "To reject it, say what is wrong"
        show(self._text, offered["answer"] or offered["reject"])
        show(self.widget, any(offered.values()))


class Card:
    """A question or a gate, above the tree where it cannot be missed."""

    def __init__(self, plan: Plan, decide: Decide) -> None:
        self.task: str | None = None
        self._html, self._decisions = HTML(), Decisions(plan, decide, with_retry=False)
        self.widget = styled(VBox([self._html, self._decisions.widget]), "ok-card")
        show(self.widget, False)

    def update(self, overview: Overview, task: Task | None) -> None:
        self.task = task.id if task else None
        if task:
            self._html.value = markup.request(overview, task)
            self._decisions.update(overview, task)
        show(self.widget, task)


class Pane:
    """The details of the selected task.

    Streaming output has a widget of its own, so that updating it does not reset which other sections are unfolded.
    """

    def __init__(self, plan: Plan, decide: Decide) -> None:
        self._plan = plan
        self._title, self._streaming, self._settled = HTML(), HTML(), HTML()
        self._decisions = Decisions(plan, decide, with_retry=True)
        self._history: tuple[object, History] | None = None
        body = styled(VBox([self._streaming, self._settled]), "ok-scroll")
        self.widget = styled(VBox([self._title, self._decisions.widget, body]), "ok-pane")
        show(self.widget, False)

    def update(self, overview: Overview, task: Task | None) -> None:
        if task:
            version = (task.id, task.status)
            if not self._history or self._history[0] != version:
                self._history = (version, session_of(self._plan).send(ReadHistory(task.id)))
            live = detail.live_part(overview, task)
            self._title.value = markup.title(overview, task)
            self._streaming.value = markup.streaming(live) if live else ""
            self._settled.value = markup.parts(detail.settled_parts(task, self._history[1]), opened=0 if live else 1)
            self._decisions.update(overview, task)
        show(self.widget, task)
