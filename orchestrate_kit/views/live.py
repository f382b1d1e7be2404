"""A plan's tree in a notebook: a widget that follows the plan, and a static copy for the saved file."""

import threading
import time
import uuid
from contextlib import suppress

import ipywidgets
from IPython.display import display

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.plan import Plan
from orchestrate_kit.views import text
from orchestrate_kit.views.pacing import Pacer


class LiveTree:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._mark = f"ok-{uuid.uuid4().hex[:8]}"
        self._widget = ipywidgets.HTML()
        self._painting = threading.Lock()
        self._due = threading.Event()
        self._retired = False
        self._widget_output = display(
            {**self._widget._repr_mimebundle_(), "text/plain": ""}, raw=True, display_id=True
        )
        self._static_output = display(self._draw(), raw=True, display_id=True)
        plan._session.watchers.add(self)
        threading.Thread(target=self._follow, name="orchestrate_kit tree", daemon=True).start()

    def _draw(self) -> dict[str, str]:
        overview = self._plan._overview()
        lines = text.tree_lines(overview)
        self._widget.value = f"<style>.{self._mark} {{display: none}}</style>{text.as_html(lines)}"
        if overview.activity:
            self._due.set()
        return {"text/plain": text.as_plain(lines), "text/html": text.as_html(lines, self._mark)}

    def notice(self) -> None:
        self._due.set()

    def paint(self) -> None:
        with self._painting, suppress(PlanError):
            if not self._retired:
                self._static_output.update(self._draw(), raw=True)

    def _follow(self) -> None:
        pacer = Pacer()
        while self._due.wait() and not self._retired:
            self._due.clear()
            with pacer:
                self.paint()
            time.sleep(pacer.rest)

    def retire(self) -> None:
        with self._painting:
            self._retired = True
        self._due.set()
        self._widget_output.update({"text/plain": ""}, raw=True)
        self._widget.close()
