"""A plan's tree in a notebook: widgets that follow the plan, and a static copy for the saved file.

Widgets die with their kernel, and JupyterLab then ignores their fallback. So the static copy is an
output of its own, which a style rule inside the widget hides for as long as the widget lives.

When a newer tree takes over, the copy goes back to showing the plan as it was when its own cell ended. So a saved
notebook reads in order and each tree agrees with the report below it.
"""

import threading
import time
import uuid
from contextlib import suppress

from IPython.display import display

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.views import text
from orchestrate_kit.views.board import Board
from orchestrate_kit.views.looks import GREY
from orchestrate_kit.views.pacing import Pacer

STATIC_EVERY = 2.0  # seconds, while a run is under way
_NOTHING = {"text/plain": ""}


class LiveTree:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._mark = f"ok-{uuid.uuid4().hex[:8]}"
        self._painting = threading.Lock()
        self._due = threading.Event()
        self._retired = False
        hide = f".{self._mark}, .jp-OutputArea-child:has(.{self._mark}) {{ display: none; }}"
        self.board = Board(plan, self.notice, hide)
        session_of(plan).watchers.add(self)
        with (pacer := Pacer()):
            overview = session_of(plan).overview()
            self.board.update(overview)
        self._running = overview.activity is not None
        self._static, self._static_at = self._static_copy(overview), time.monotonic()
        self._own, self._shows_own_run = self._static, self._running
        self._widget_output = display(self.board.widget._repr_mimebundle_() | _NOTHING, raw=True, display_id=True)
        self._static_output = display(self._static, raw=True, display_id=True)
        threading.Thread(target=self._follow, args=[pacer], name="orchestrate_kit tree", daemon=True).start()

    def _static_copy(self, overview: Overview) -> dict[str, str]:
        lines = text.tree_lines(overview)
        if overview.activity:
            lines.append([("Saved in mid-run. After a restart, %recover draws the plan as it is.", GREY)])
        return {"text/plain": text.as_plain(lines), "text/html": text.as_html(lines, self._mark)}

    def notice(self) -> None:
        self._due.set()

    def paint(self) -> None:
        with self._painting, suppress(PlanError):  # a store error is reported by the run or the command
            if self._retired:
                return
            self._running = False
            overview = session_of(self._plan).overview()
            self._running = overview.activity is not None
            self.board.update(overview)
            if not self._running or time.monotonic() - self._static_at > STATIC_EVERY:
                before, self._static, self._static_at = (self._static, self._static_copy(overview), time.monotonic())
                if self._static != before:
                    self._static_output.update(self._static, raw=True)
            if self._shows_own_run:
                self._own, self._shows_own_run = self._static, self._running

    def end_of_cell(self) -> None:
        self._shows_own_run = True
        self.paint()

    def _follow(self, pacer: Pacer) -> None:
        while not self._retired:
            self._due.wait(pacer.rest if self._running else None)
            self._due.clear()
            with pacer:
                self.paint()
            time.sleep(pacer.rest / 10)  # a burst of commands shares one paint

    def retire(self) -> None:
        """Leaves the static copy in the widget's place."""
        with self._painting:
            self._retired = True
        session_of(self._plan).watchers.discard(self)
        self.notice()
        self._widget_output.update(_NOTHING, raw=True)
        if self._own != self._static:
            self._static_output.update(self._own, raw=True)
        for widget in list(self.board.widgets()):
            widget.close()
