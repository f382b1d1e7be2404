"""Shortens names to fit a column, so that they can still be told apart."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from rich.cells import cell_len

from orchestrate_kit.core.wording import printable

CONTEXT = 3  # characters that are kept before the place where names differ


def short_names(names: Iterable[str], cells: int) -> dict[str, str]:
    """A long name loses its middle. Names that would then look alike keep the part in which they differ, and are
    numbered if even that is not enough."""
    short = {name: _without_middle(printable(name), cells) for name in names}
    for alike in _clashes(short):
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False))
        start = max(0, len(list(shared)) - CONTEXT)
        short |= {name: _start_of("…" * bool(start) + printable(name[start:]), cells) for name in alike}
    for alike in _clashes(short):
        for number, name in enumerate(alike, 1):
            short[name] = _start_of(short[name], cells - len(mark := f" ({number})")) + mark
    return short


def _clashes(short: dict[str, str]) -> list[list[str]]:
    shared = [label for label, count in Counter(short.values()).items() if count > 1]
    return [[name for name in short if short[name] == label] for label in shared]


def _without_middle(name: str, cells: int) -> str:
    if cell_len(name) <= cells:
        return name
    end = _first_cells(name[::-1], cells // 2)[::-1]
    return _start_of(name, cells - cell_len(end)) + end


def _start_of(name: str, cells: int) -> str:
    return name if cell_len(name) <= cells else _first_cells(name, cells - 1) + "…"


def _first_cells(text: str, cells: int) -> str:
    end = 0
    while end < len(text) and cell_len(text[: end + 1]) <= cells:
        end += 1
    return text[:end]
