"""The table in which a person labels rows. `review.js` is the browser's side.

The browser sends each label as it is given, and shows it as saved only when we answer that it is committed.
"""

from html import escape
from importlib.resources import files
from typing import Any

from anywidget import AnyWidget
from IPython.display import display
from msgspec import convert
from traitlets import Dict, List

from orchestrate_kit.client import SessionClient
from orchestrate_kit.core.columns import CANNOT_TELL
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.wording import printable
from orchestrate_kit.engine.api.reviews import SetLabel, Sheet, SheetRow
from orchestrate_kit.engine.read.labels.questions import Value
from orchestrate_kit.values.text import as_text
from orchestrate_kit.views.comms import ShownWidget
from orchestrate_kit.views.saved import HIDE_MISSING_WIDGET

_MARK = "ok-closed-review"
SENT_AT_ONCE = 20_000  # characters of a cell. The browser asks for the rest when it comes to the row.


class _Message(Record, frozen=True):
    view: str
    number: int
    row: int
    text: str | None  # the label, which is empty to take one back. None asks for the row's whole text.


class _Widget(AnyWidget):
    _esm = files(__package__).joinpath("review.js").read_text("utf-8")
    _css = "".join(files(__package__).joinpath(name).read_text("utf-8") for name in ("tree.css", "review.css"))
    sheet: Any = Dict().tag(sync=True)
    labels: Any = List().tag(sync=True)


class Review:
    def __init__(self, session: SessionClient, sheet: Sheet, kernel: Any) -> None:
        self._session, self._sheet = session, sheet
        self._widget = _Widget(sheet=_as_shown(sheet), labels=[_text(row.label) for row in sheet.rows])
        self._shown = ShownWidget(self._widget, kernel, self._answer)
        words = printable(f"A review of {sheet.task}. Run this cell to open it.")  # hidden while the widget is there
        html = f'<p class="{_MARK}">{escape(words)}</p>{HIDE_MISSING_WIDGET.format(mark=_MARK)}'
        display({"text/plain": words, "text/html": html}, raw=True)

    def _answer(self, content: object) -> None:
        message = convert(content, _Message)
        if message.text is None:
            reply = {"row": message.row, "whole": _as_shown_row(self._sheet.rows[message.row])}
        else:
            reply = {"answers": message.number, "refusal": self._save(message.row, message.text)}
        self._widget.send({"view": message.view, **reply})

    def _save(self, place: int, text: str) -> str:
        """Stores a row's label. Returns why it was refused, or "" if it was stored."""
        sheet, labels = self._sheet, list(self._widget.labels)
        try:
            value, cannot_tell = sheet.question.checked(text), sheet.question.is_cannot_tell(text)
            labels[place] = CANNOT_TELL if cannot_tell else _text(value)
            skipped = [sheet.rows[at].row for at in passed_over(labels, place)] if sheet.is_random else []
            about = (sheet.stable_id, sheet.rows[place].row, sheet.question.part, value, sheet.by)
            how = (sheet.units * sheet.is_random, cannot_tell, skipped, sheet.rows[place].fields)
            self._session.send(SetLabel(*about, *how))
        except PlanError as error:
            return printable(str(error))
        self._widget.labels = labels
        return ""

    def close(self) -> None:
        """Call this when the same review is opened again, since this widget would not show the new one's labels."""
        self._shown.close()


def passed_over(labels: list[str], place: int) -> list[int]:
    """The places of the blank rows between the answer before this row and this row, which is among them if it is blank.

    Blank rows after the last answer are not passed over: a sample that stops early is only a smaller one.
    """
    if not any(labels[place:]):
        return []
    start = next((before + 1 for before in reversed(range(place)) if labels[before]), 0)
    return [at for at in range(start, place + 1) if not labels[at]]


def _text(value: Value | None) -> str:
    return printable(as_text(value, missing=""))


def _as_shown_row(row: SheetRow, longest: int | None = None) -> dict[str, Any]:
    return {
        "fields": [[printable(name), printable(text[:longest])] for name, text in row.fields.items()],
        "answers": [[printable(answer[:longest]), times] for answer, times in row.answers.items()],
        "isCut": longest is not None and any(len(text) > longest for text in (*row.fields.values(), *row.answers)),
    }


def _as_shown(sheet: Sheet) -> dict[str, Any]:
    return {
        "title": printable(f"{sheet.task} · {sheet.question.part}".removesuffix(" · ")),
        "by": printable(sheet.by),
        "units": sheet.units,
        "isRandom": sheet.is_random,
        "choices": list(map(_text, sheet.question.choices)),
        "cannotTell": CANNOT_TELL if sheet.question.is_cannot_tell(CANNOT_TELL) else None,
        "hidden": list(map(printable, sheet.hidden)),
        "warnings": [printable(warning).replace("`", "") for warning in sheet.warnings],
        "rows": [_as_shown_row(row, SENT_AT_ONCE) for row in sheet.rows],
    }
