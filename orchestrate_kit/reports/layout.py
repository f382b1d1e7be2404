"""Lays out a report's lines, some of which are the rows of a table, as plain text or as HTML.

The HTML has no `<pre>`: JupyterLab breaks its lines in mid-word, and spaces line up only where every letter is equally
wide. It uses only tags that sanitisers let through.
"""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby, zip_longest

from rich.cells import cell_len

from orchestrate_kit.core.wording import printable

Cells = tuple[str, ...]
Line = str | Cells
WIDEST_COLUMN = 40  # a longer cell pushes the rest of its own row along, and not that of every row
WRAPS = "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere"
_CELL = "text-align:left;vertical-align:baseline;padding:0 0 0 2ch;border:none;max-width:none;unicode-bidi:isolate"
_CODE_FONT = "font-family:var(--jp-code-font-family, monospace), monospace;font-size:13px"


def as_plain(lines: Iterable[Line]) -> str:
    """Rows are indented, and those that follow each other are padded into columns."""
    return "\n".join(block if isinstance(block, str) else _padded(block) for block in _blocks(lines))


def as_html(lines: Iterable[Line]) -> str:
    return "".join(
        f'<div style="{WRAPS}">{escape(block) or "<br>"}</div>' if isinstance(block, str) else _table(block)
        for block in _blocks(lines)
    )


def as_output(lines: Iterable[Line]) -> str:
    """As HTML that looks like a cell's printed output."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{_CODE_FONT};line-height:1.4">{as_html(lines)}</div>'


def lines_of_preview(preview: str) -> list[Line]:
    """An output's preview is one line, which for a table is followed by rows with tabs between their cells."""
    headline, *rows = preview.split("\n")
    return [headline, *(tuple(row.split("\t")) for row in rows)]


def _blocks(lines: Iterable[Line]) -> list[str | list[Cells]]:
    blocks: list[str | list[Cells]] = []
    for is_text, alike in groupby(lines, lambda line: isinstance(line, str)):
        if is_text:
            blocks += (printable(str(line)) for line in alike)
        else:
            blocks.append([tuple(map(printable, row)) for row in alike])
    return blocks


def _padded(rows: Sequence[Cells]) -> str:
    widths = [min(WIDEST_COLUMN, max(map(cell_len, column))) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join(
        "".join(f"  {cell}{' ' * (width - cell_len(cell))}" for cell, width in zip(row, widths, strict=False)).rstrip()
        for row in rows
    )


def _table(rows: Sequence[Cells]) -> str:
    def cell(text: str) -> str:
        wrapping = WRAPS if cell_len(text) > WIDEST_COLUMN else "white-space:pre"
        return f'<td style="{_CELL};{wrapping}">{escape(text)}</td>'

    body = "".join(f'<tr style="background:none;border:none">{"".join(map(cell, row))}</tr>' for row in rows)
    return f'<table style="margin:0;border:none;font-size:inherit;table-layout:auto;color:inherit">{body}</table>'
