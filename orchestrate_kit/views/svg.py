"""A drawing surface for the charts. Its colours suit a light or a dark page."""

from dataclasses import dataclass, field
from html import escape

from orchestrate_kit.core.wording import printable
from orchestrate_kit.views.looks import GREY


@dataclass
class Chart:
    """A picture, and the same in words for where pictures cannot be shown."""

    width: float
    height: float
    words: str = ""
    elements: list[str] = field(default_factory=list)

    def add(self, tag: str, text: str = "", **attributes: object) -> None:
        pairs = (
            (name.replace("_", "-"), round(value, 1) if isinstance(value, float) else value)
            for name, value in attributes.items()
        )
        written = " ".join(f'{name}="{_escaped(str(value))}"' for name, value in pairs)
        self.elements.append(f"<{tag} {written}>{_escaped(text)}</{tag}>")

    def label(self, text: str, x: float, y: float, **attributes: object) -> None:
        self.add("text", text, **{"x": x, "y": y, "fill": GREY, **attributes})

    def legend(self, entries: dict[str, str], y: float) -> None:
        """Draws a legend in one line. `entries` maps each label to its colour."""
        x = 8.0
        for words, colour in entries.items():
            self.add("rect", x=x, y=y - 9, width=10, height=10, rx=2, fill=colour)
            self.label(words, x + 15, y)
            x += 34 + 6.6 * len(words)
        self.width = max(self.width, x)

    @property
    def svg(self) -> str:
        size = f'width="{self.width:.0f}" height="{self.height:.0f}" viewBox="0 0 {self.width:.0f} {self.height:.0f}"'
        font = 'font-family="system-ui, sans-serif" font-size="12"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(self.elements)}</svg>'

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return printable(self.words)


def _escaped(text: str) -> str:
    return escape(printable(text)).translate({0xFFFE: None, 0xFFFF: None})  # XML cannot hold these two
