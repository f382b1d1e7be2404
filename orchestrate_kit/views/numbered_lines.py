"""Finds the lines of an outline by their numbers, although one `Line` may stand for a million rows."""

from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate

from orchestrate_kit.views.outline import Line


class NumberedLines:
    def __init__(self, lines: Iterable[Line]) -> None:
        self._lines = list(lines)
        self._starts = list(accumulate((len(line.rows) or 1 for line in self._lines), initial=0))
        self.total = self._starts[-1]

    def _at(self, number: int) -> Line:
        line = self._lines[index := bisect(self._starts, number) - 1]
        offset = number - self._starts[index]
        return line._replace(place=line.place + offset, rows=[line.rows[offset]]) if line.rows else line

    def between(self, first: int, end: int) -> list[Line]:
        """Each stands for at most one row."""
        return list(map(self._at, range(first, min(end, self.total))))

    def ancestors(self, number: int) -> list[int]:
        """The numbers of a line's ancestors, outermost first, so that a key can go to one that is off the screen."""
        found: list[int] = []
        depth = self._at(number).depth if self.total else 0
        while depth:
            number -= self._at(number).place  # each of its earlier siblings has at least one line
            while self._at(number).depth > depth:
                number -= 1
            if self._at(number).depth < depth:
                found.append(number)
                depth -= 1
        return found[::-1]
