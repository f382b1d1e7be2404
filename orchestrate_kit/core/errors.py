"""The errors that a user can mend, and the wording that they share."""

import difflib
from collections.abc import Iterable


class PlanError(Exception):
    """Something is wrong with a plan or a call, and the message says what to do about it."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, which would only list our own frames."""
        return [f"PlanError: {printable(str(self))}"]


class PlanWarning(UserWarning):
    """The plan works, but perhaps not as its author expects."""


class MissingName(PlanError):
    """A function, class or variable that the plan uses is not defined at the moment."""

    def __init__(self, name: str, hint: str = "") -> None:
        super().__init__(name, hint)
        self.name = name
        self.hint = hint

    def __str__(self) -> str:
        return f"`{self.name}` is not defined.{self.hint}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the closest choice; empty if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    closest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean `{by_folded[closest[0]]}`?" if closest else ""


def listing(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """Spells out what a terminal would obey (escapes) or UTF-8 cannot hold (lone surrogates)."""
    if text.isprintable():
        return text
    return text.replace("\r\n", "\n").translate(_CONTROLS).encode(errors="backslashreplace").decode()


def sentence(text: str) -> str:
    """With a full stop, unless it has one or ends in something quoted, such as a traceback."""
    return text if text.endswith((".", "?", "!")) or "\n" in text else f"{text}."


def shorten(text: str, width: int) -> str:
    """The start of `text` on one line."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"
