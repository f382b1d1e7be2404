"""The tree as a table of text: for terminals, and as the static copy that a notebook saves."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from html import escape
from itertools import islice
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import printable
from orchestrate_kit.reports import explain, layout
from orchestrate_kit.reports.layout import Line
from orchestrate_kit.views.looks import GREY, LOOKS
from orchestrate_kit.views.outline import MAX_INDENT, Folds, Outline
from orchestrate_kit.views.short_names import short_names

NAME_WIDTH = 40
NARROWEST_NOTE = 20
Piece = tuple[str, str]  # text, and its colour or ""


class Entry(NamedTuple):
    """One line. It has no cells if it stands for tasks that are not shown."""

    depth: int
    glyph: Piece
    cells: list[Piece]
    note: Piece
    result: Sequence[Line] = ()  # goes below the note


class TextTree:
    """`whole_result` may give a task's result, which then replaces its preview. `remarks` go below the tasks."""

    def __init__(
        self,
        outline: Outline,
        limit: int = 60,
        whole_result: Callable[[Task], Sequence[Line]] = lambda task: (),
        remarks: Sequence[str] = (),
    ) -> None:
        overview, lines = outline.overview, outline.lines(Folds())
        done, total = explain.progress(overview)
        self._name, self._remarks = printable(overview.name), list(map(printable, remarks))
        self._facts = f" · {done:,} of {total:,} done · {explain.spending(overview)}"
        self._entries: list[Entry] = []
        for line in islice(lines, limit - 1):
            depth = min(line.depth, MAX_INDENT)
            if line.left_out is not None:
                self._entries.append(Entry(depth, ("…", GREY), [], (outline.more([line]), GREY)))
                continue
            row = outline.row(line.task)
            look, figures = LOOKS[row.status], ((text, GREY) for text in (row.model, row.attempts, row.time, row.cost))
            cells = [(row.name, ""), (str(row.status), look.colour), *figures]
            result = whole_result(line.task)
            note = (row.remark if result else row.note, GREY if row.is_quiet else "")
            self._entries.append(Entry(depth, (look.glyph, look.colour), cells, note, result))
        if below := list(lines):
            self._entries.append(Entry(0, ("…", GREY), [], (outline.more(below), GREY)))

    def _lines(self, width: int | None) -> list[list[Piece]]:
        """Pads the cells into columns. With a `width`, notes are cut to fit it."""
        sizes = [
            [cell_len(text) + (0 if place else 2 * entry.depth) for place, (text, _) in enumerate(entry.cells)]
            for entry in self._entries
            if entry.cells
        ]
        widths = [min(NAME_WIDTH, max(column)) for column in zip(*sizes, strict=True)]
        names = [cells[0][0] for _, _, cells, *_ in self._entries if cells]
        short = cache(partial(short_names, names))  # by the room that there is
        lines = [[(self._name, ""), (self._facts, GREY)]]
        for depth, (glyph, colour), cells, (note, note_colour), result in self._entries:
            line = [(f"{'  ' * depth}{glyph} ", colour)]
            for place, (text, colour) in enumerate(cells):
                room = widths[place] - (0 if place else 2 * depth)
                shown = _fit(text, room) if place else short(room)[text]
                line.append((set_cell_size(shown, room + 2) if room else "", colour))
            taken = sum(cell_len(text) for text, _ in line)
            note = "\n".join(filter(None, [note, layout.as_plain(result)]))
            note = _fit(note, max(NARROWEST_NOTE, width - taken)) if width else note.replace("\n", "\n" + " " * taken)
            lines.append([*line, (note, note_colour)])
        return lines + [[(remark, GREY)] for remark in self._remarks]

    def as_plain(self, width: int | None = None) -> str:
        return "\n".join("".join(text for text, _ in line).rstrip() for line in self._lines(width))

    def as_rich(self, width: int) -> Text:
        return Text("\n", no_wrap=True, overflow="ellipsis").join(Text.assemble(*line) for line in self._lines(width))

    def as_html(self, css_class: str = "") -> str:
        """A table, whose columns line up in any font and script. It uses only tags that sanitisers let through."""
        rows, cell = [], "text-align:left;vertical-align:baseline;padding:2px 14px 2px 0;border:none;max-width:none"
        for depth, glyph, cells, note, result in self._entries:
            lead = "\N{EM SPACE}" * depth + _coloured(glyph) + "\N{NO-BREAK SPACE}"
            if not cells:
                rows.append(f'<td colspan="7" style="{cell}">{lead}{_coloured(note)}</td>')
                continue
            name, *facts = cells
            wraps = "normal" if cell_len(name[0]) > NAME_WIDTH else "nowrap"
            rows.append(
                f'<td style="{cell};white-space:{wraps};overflow-wrap:anywhere">{lead}{_apart(name[0])}</td>'
                + "".join(f'<td style="{cell};white-space:nowrap">{_coloured(one)}</td>' for one in facts)
                + f'<td style="{cell};{layout.WRAPS};min-width:14em">'
                + f"{_coloured(note)}{layout.as_html(result)}</td>"
            )
        body = "".join(f'<tr style="background:none;border:none">{row}</tr>' for row in rows)
        return (
            f'<div class="{css_class} tex2jax_ignore mathjax_ignore" style="font-size:13px;overflow-x:auto">'
            f"<div><b>{_apart(self._name)}</b>{_coloured((self._facts, GREY))}</div>"
            f'<table style="margin:4px 0;font-size:13px;table-layout:auto">{body}</table>'
            + "".join(f"<div>{_coloured((remark, GREY))}</div>" for remark in self._remarks)
            + "</div>"
        )


def _fit(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _apart(name: str) -> str:
    """A name in Arabic or Hebrew runs from right to left, without reordering what is beside it."""
    return f'<span style="unicode-bidi:plaintext">{escape(name)}</span>'


def _coloured(piece: Piece) -> str:
    text, colour = piece
    return f'<span style="color:{colour}">{escape(text)}</span>' if colour and text else escape(text)
