"""The live tree's widgets, put together: the header, the controls, the rows and the detail pane."""

from collections.abc import Callable, Iterator
from importlib.resources import files

from ipywidgets import HTML, HBox, Text, VBox, Widget

from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Reason
from orchestrate_kit.engine.commands import Start
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.views import markup
from orchestrate_kit.views.controls import WINDOW, Card, Pane, RowWindow, button, show, styled
from orchestrate_kit.views.outline import MORE_AT_A_TIME, Folds, Gap, Outline, Row

CARDS = 3


class Board:
    """`repaint` is called when a click has changed what should be shown."""

    def __init__(self, plan: Plan, repaint: Callable[[], None], extra_css: str = "") -> None:
        self._plan, self._repaint = plan, repaint
        self._folds = Folds()
        self._chosen: str | None = None
        self._header, self._refusal = HTML(), HTML()
        self._pause = button("Pause", lambda: self._act(plan.pause))
        self._resume = button("Resume", lambda: self._act(self._go_on), "primary")
        self._filter = styled(Text(placeholder="Filter by name, state or error"), "ok-filter")
        self._filter.observe(self._on_filter, "value")
        self._cards = [Card(plan, self._decide) for _ in range(CARDS)]
        self._rows = RowWindow(self._on_row)
        self._pane = Pane(plan, self._decide)
        css = files(__package__).joinpath("tree.css").read_text("utf-8")
        style = HTML(f"<style>{css}{extra_css}</style>")
        show(style, False)
        controls = styled(HBox([self._pause, self._resume, self._filter]), "ok-controls")
        cards = (card.widget for card in self._cards)
        self.widget = styled(
            VBox([style, self._header, controls, self._refusal, *cards, self._rows.widget, self._pane.widget]),
            "ok-root",
        )

    def update(self, overview: Overview) -> None:
        running = overview.activity and not overview.activity.stopping
        self._header.value = markup.header(overview)
        show(self._pause, running)
        can_go_on = overview.activity or any(task.runnable for task in overview.unfinished)
        show(self._resume, can_go_on and not running)
        self._resume.description = "Resume" if overview.tallies else "Run"
        self._rows.update(Outline(overview, self._folds, WINDOW).window(), self._chosen)
        self._update_cards(overview)
        self._pane.update(overview, overview.tasks.get(self._chosen or ""))

    def _update_cards(self, overview: Overview) -> None:
        """Gives cards to the questions and gates. A task keeps its card, so half-typed text never moves to another."""
        asking = [task for task in overview.unfinished if task.status.reason is Reason.QUESTION]
        wanting = {task.id: task for task in (*asking, *overview.gates)}
        kept = [wanting.pop(card.task or "", None) for card in self._cards]
        others = iter(wanting.values())
        for card, task in zip(self._cards, kept, strict=True):
            card.update(overview, task or next(others, None))

    def _on_filter(self, change: dict[str, str]) -> None:
        self._folds.query, self._folds.first = change["new"], 0
        self._repaint()

    def _on_row(self, row: Row | Gap, on_arrow: bool) -> None:
        if isinstance(row, Gap) and row.parent:
            self._folds.extra[row.parent] += MORE_AT_A_TIME
        elif isinstance(row, Gap):
            self._folds.first = row.scroll
        elif on_arrow and row.is_open is not None:
            self._folds.opened[row.task] = not row.is_open
            del self._folds.extra[row.task]
        else:
            self._chosen = None if row.task == self._chosen else row.task
        self._repaint()

    def _act(self, action: Callable[[], object]) -> bool:
        try:
            action()
        except PlanError as error:
            self._refusal.value = markup.refusal(str(error))
            return False
        self._refusal.value = ""
        return True

    def _decide(self, decision: Callable[[], object]) -> bool:
        """Carries out a person's decision, and resumes a run that had stopped only because it needed a person."""

        def decide() -> None:
            decision()
            overview = session_of(self._plan).overview()
            if (
                overview.ended
                and overview.ended.outcome in (Outcome.WAITING, Outcome.BLOCKED)
                and any(task.runnable for task in overview.unfinished)
            ):
                self._go_on()

        return self._act(decide)

    def _go_on(self) -> None:
        session_of(self._plan).send(Start())

    def widgets(self) -> Iterator[Widget]:
        found = [self.widget]
        for widget in found:
            found += getattr(widget, "children", ())
            yield from filter(None, (widget, widget.layout, getattr(widget, "style", None)))
