"""The tree as lines of text: for terminals, and as the static copy that a notebook saves."""

from html import escape

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from orchestrate_kit.core.wording import printable
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.views.looks import GREY, LOOKS
from orchestrate_kit.views.outline import Folds, Gap, Outline, Row

Line = list[tuple[str, str]]  # pieces of text, each with its colour or ""

NAME_WIDTH = 40


def tree_lines(overview: Overview, limit: int = 60, width: int = 110) -> list[Line]:
    done, total = explain.progress(overview)
    lines: list[Line] = [
        [(printable(overview.name), ""), (f" · {done:,} of {total:,} done · {explain.spending(overview)}", GREY)]
    ]
    window = Outline(overview, Folds(), limit).window()
    cells = [_cells(row) for row in window if isinstance(row, Row)]
    widths = [min(NAME_WIDTH, max(map(cell_len, column))) for column in zip(*cells, strict=True)]
    for row in window:
        indent = "  " * row.depth
        if isinstance(row, Gap):
            lines.append([(_fit(f"{indent}… {row.text}", width), GREY)])
            continue
        look, (name, status, *figures) = LOOKS[row.status], map(_padded, _cells(row), widths)
        line = [
            (f"{indent}{look.glyph}", look.colour),
            (name[len(indent) + 1 :], ""),
            (status, look.colour),
            ("".join(figures), GREY),
        ]
        room = max(20, width - sum(cell_len(text) for text, _ in line))
        lines.append([*line, (_fit(row.note, room), GREY if row.is_quiet else "")])
    return lines


def _cells(row: Row) -> list[str]:
    return [f"{'  ' * row.depth}  {row.name}", str(row.status), row.model, row.attempts, row.time, row.cost]


def _padded(text: str, width: int) -> str:
    return set_cell_size(_fit(text, width), width + 2) if width else ""


def _fit(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def as_plain(lines: list[Line]) -> str:
    return "\n".join("".join(text for text, _ in line).rstrip() for line in lines)


def as_rich(lines: list[Line]) -> Text:
    return Text("\n", no_wrap=True, overflow="ellipsis").join(Text.assemble(*line) for line in lines)


def as_html(lines: list[Line], css_class: str = "") -> str:
    """Only `pre` and `span`, which every notebook viewer's sanitiser lets through."""
    body = "\n".join(
        "".join(
            f'<span style="color:{colour}">{escape(text)}</span>' if colour else escape(text) for text, colour in line
        )
        for line in lines
    )
    style = "white-space:pre;overflow-x:auto;line-height:1.4"
    return f'<pre class="{css_class} tex2jax_ignore" style="{style}">{body}</pre>'
