"""The kernel's side of the live tree's conversation with browsers. `tree.js` is the other side.

A tree can be on several screens at once, and each of these views has an id. A view says what it `Wants` to show, and
from then on is sent each section of that whenever it changes. A `Click` carries all that the command needs, and is
answered when it has been carried out or refused.

A page that is closed or reloaded does not say so. So when a new view appears we forget the others, and call the roll.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import convert

from orchestrate_kit.client import SessionClient
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.wording import printable
from orchestrate_kit.views.clicks import NOT_RESUMED, Click, Clicks
from orchestrate_kit.views.header import header
from orchestrate_kit.views.looks import LOOKS
from orchestrate_kit.views.outline import Outline
from orchestrate_kit.views.panel import Panel, Wanted


class Wants(Record, frozen=True, tag=str.lower):
    view: str
    number: int
    wanted: Wanted
    everything: bool = False  # it has missed a message, so send the sections that have not changed too


class Scene(Record, frozen=True):
    """All that there is to show at one moment."""

    outline: Outline
    doubt: str = ""  # why the outline may no longer be true
    notices: tuple[str, ...] = ()
    saved: int = 0  # counts the versions of the static copy, so that a browser can tell when its own is behind
    report_is_old: bool = False
    was_interrupted: bool = False  # so the report stands in place of a traceback


class _View:
    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.sent: dict[str, Any] = {}
        self.messages = 0


class Board:
    """Keeps each view of one tree up to date. `refresh` is called after a click, and must call `show` again."""

    def __init__(
        self, session: SessionClient, scene: Scene, send: Callable[[dict[str, Any]], None], refresh: Callable[[], None]
    ) -> None:
        self._session, self._scene, self._send, self._refresh = session, scene, send, refresh
        self._clicks = Clicks(session)
        self._header: tuple[Scene, dict[str, Any]] | None = None
        self._views: dict[str, _View] = {}
        self._heard: set[str] = set()  # every view that has sent a message
        self._sending = threading.Lock()

    def show(self, scene: Scene) -> None:
        if self._views:
            self._header_of(scene)  # slow for a large plan, so it is done before requests have to wait for us
        with self._sending:
            self._scene = scene
            for name in self._views:
                self._update(name)

    def beat(self) -> None:
        """Tells the views that the kernel is alive."""
        if self._views:
            self._send({})

    def receive(self, content: object) -> None:
        message: Wants | Click = convert(content, Wants | Click)
        name, is_new = message.view, message.view not in self._heard
        self._heard.add(name)
        if isinstance(message, Click):
            refusal = printable(self._clicks.carry_out(message))
            self._refresh()
            is_saved = not refusal or refusal.startswith(NOT_RESUMED)
            self._send({"view": name, "answers": message.number, "refusal": refusal, "isSaved": is_saved})
            return
        with self._sending:
            if is_new and self._views:
                self._views.clear()
                self._send({"rollCallBy": name})
            if name not in self._views or message.everything:
                self._views[name] = _View(Panel(self._session))
            self._views[name].panel.wanted = message.wanted
            self._update(name, answers=message.number)

    def _header_of(self, scene: Scene) -> dict[str, Any]:
        if not (made := self._header) or made[0] is not scene:
            overview = scene.outline.overview
            top = header(overview, scene.doubt, None if scene.doubt else self._clicks.rest_of(overview))
            made = self._header = (scene, top | {"messages": [*top["messages"], *scene.notices]})
        return made[1]

    def _update(self, name: str, answers: int = 0) -> None:
        view, scene = self._views[name], self._scene
        outputs = {"saved": scene.saved, "reportIsOld": scene.report_is_old, "wasInterrupted": scene.was_interrupted}
        sections = {
            "looks": {status: look._asdict() for status, look in LOOKS.items()},
            "header": self._header_of(scene),
            "outputs": outputs,
        }
        with suppress(PlanError):  # rows that are not in the snapshot need the store, which another process may hold
            sections |= view.panel.sections(scene.outline, can_read=not scene.doubt)
        changed = {key: value for key, value in sections.items() if view.sent.get(key, ...) != value}
        if changed or answers:
            view.sent, view.messages = sections, view.messages + 1
            self._send({"view": name, "number": view.messages, "answers": answers, "sections": _printable(changed)})


def _printable(value: Any) -> Any:
    """Spells out control characters and lone surrogates in every text, since the kernel could not send the latter."""
    if isinstance(value, dict):
        return {str(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return printable(str(value)) if isinstance(value, str) else value
