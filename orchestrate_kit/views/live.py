"""A plan's tree in a notebook: one widget that follows the plan, and a static copy for the saved file.

A widget dies with its kernel, and JupyterLab then ignores its fallback. So the static copy is an output of its own,
which the widget hides for as long as it hears from the kernel.

When a newer tree takes over, the copy goes back to showing the plan as it was when its own cell ended. So a saved
notebook reads in order and each tree agrees with the report below it.
"""

import threading
import time
import uuid
from contextlib import suppress
from importlib.resources import files
from typing import Any

from anywidget import AnyWidget
from IPython.display import display
from traitlets import Unicode

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.report import Report
from orchestrate_kit.views import comms
from orchestrate_kit.views.board import Board, Scene
from orchestrate_kit.views.freshness import NotebookEdits, OtherProcesses
from orchestrate_kit.views.outline import Outline
from orchestrate_kit.views.pacer import Pacer
from orchestrate_kit.views.saved import HIDE_MISSING_WIDGET, StaticCopy

STATIC_EVERY = 2.0  # seconds, while a run is under way
LOOK_EVERY = 1.0  # seconds, for changes by other processes
TRY_AGAIN_EVERY = 10.0  # seconds, to read a store that could not be read


class TreeWidget(AnyWidget):
    _esm = files(__package__).joinpath("tree.js").read_text("utf-8")
    _css = files(__package__).joinpath("tree.css").read_text("utf-8")
    mark = Unicode().tag(sync=True)


class LiveTree:
    """One thread follows the plan and another answers browsers, so that scrolling never waits for a snapshot."""

    def __init__(self, plan: Plan, kernel: Any) -> None:
        self._session, self._kernel = session_of(plan), kernel
        self._painting, self._due = threading.Lock(), threading.Event()
        self._is_retired = False
        self._report: Report | None = None
        self._was_interrupted = False
        self._session.watchers.add(self)
        with (pacer := Pacer()):
            self._scene = Scene(Outline(self._session.overview()))
        self._others, self._edits = OtherProcesses(self._session), NotebookEdits(self._session, self._is_running)

        self._widget = TreeWidget(mark=f"ok-{uuid.uuid4().hex[:8]}")
        self._board = Board(self._session, self._scene, self._widget.send, self._after_click)
        self._static = StaticCopy(self._session, self._widget.mark)
        self._static.renew(self._scene)
        self._static_at = time.monotonic()
        self._copy_at_cell_end, self._shows_own_run = self._static.bundle, self._is_running
        self._shown = comms.ShownWidget(self._widget, kernel, self._board.receive)
        self._static_output = display(self._as_output(self._static.bundle), raw=True, display_id=True)
        threading.Thread(target=self._follow, args=[pacer], name="orchestrate_kit tree", daemon=True).start()

    @property
    def _is_running(self) -> bool:
        return self._scene.outline.overview.activity is not None and not self._scene.doubt

    def _as_output(self, copy: dict[str, str]) -> dict[str, str]:
        return copy | {"text/html": copy["text/html"] + HIDE_MISSING_WIDGET.format(mark=self._widget.mark)}

    def notice(self) -> None:
        self._due.set()

    def keep_up(self) -> None:
        comms.read_stream(self._kernel)

    def paint(self, report: Report | None = None) -> None:
        """Draws the plan as it is now. Pass a `report` that has just been made, to save working out its overview."""
        with self._painting:
            if self._is_retired:
                return
            scene = self._look(report)
            if scene.doubt or not scene.outline.overview.activity or time.monotonic() - self._static_at > STATIC_EVERY:
                self._static_at = time.monotonic()
                if self._static.renew(scene):
                    self._static_output.update(self._as_output(self._static.bundle), raw=True)
            self._scene = replace(scene, saved=self._static.version)
            if self._shows_own_run:
                self._copy_at_cell_end, self._shows_own_run = self._static.bundle, self._is_running
            self._board.show(self._scene)

    def _look(self, report: Report | None) -> Scene:
        try:
            overview = self._edits.marked(report._overview if report else self._session.overview())
        except PlanError as error:
            return replace(self._scene, doubt=str(error))
        shown = self._report._overview if self._report else overview
        is_old = shown is not overview and (shown.outcome != overview.outcome or shown.counts != overview.counts)
        return Scene(
            Outline(overview), notices=self._edits.notices, report_is_old=is_old, was_interrupted=self._was_interrupted
        )

    def end_of_run(self, report: Report | None, was_interrupted: bool) -> None:
        """Called when a cell has stopped waiting for a run, and is about to print this report."""
        self._report, self._was_interrupted, self._shows_own_run = report, was_interrupted, True
        self.paint(report)

    def report_as_html(self, report: Report) -> str | None:
        """Gives the report below the tree a CSS class, so that the widget can hide it once the plan has moved on."""
        if report is not self._report:
            return None
        return f'<div class="{self._widget.mark}-report">{report._repr_html_()}</div>'

    def after_cell(self) -> None:
        if not self._scene.doubt and self._edits.check(self._scene.outline.overview):
            self.paint()

    def _after_click(self) -> None:
        """Draws the plan again. If the click started nothing, it first looks for stale results to show."""
        with suppress(PlanError):
            if not (overview := self._session.overview()).activity:
                self._edits.check(overview, has_cause=True)
        self.paint()

    def _follow(self, pacer: Pacer) -> None:
        painted = time.monotonic()
        while not self._is_retired:
            is_due = self._due.wait(min(pacer.rest, LOOK_EVERY) if self._is_running else LOOK_EVERY)
            age = time.monotonic() - painted
            if self._is_running:
                is_due |= age >= pacer.rest
                self._board.beat()
            else:
                is_due |= self._others.have_changed() or (bool(self._scene.doubt) and age > TRY_AGAIN_EVERY)
            if is_due:
                time.sleep(min(pacer.rest / 10, LOOK_EVERY))  # a burst of commands shares one paint
                self._due.clear()
                with pacer:
                    self.paint()
                painted = time.monotonic()

    def retire(self) -> None:
        """Leaves the static copy in the widget's place."""
        with self._painting:
            self._is_retired = True
        self._session.watchers.discard(self)
        self.notice()
        if self._copy_at_cell_end != self._static.bundle:
            self._static_output.update(self._as_output(self._copy_at_cell_end), raw=True)
        self._widget.send({"isRetired": True})
        self._shown.close()
