"""Chance in a template. A draw is worked out from the plan's seed, so it is the same each time that it is needed.

The filters `random`, `shuffle` and `balanced` draw in this way. So do calls that a template makes to the functions of
`random` and `numpy.random`, and to pandas' `sample`. We cannot seed the chance inside any other function without
disturbing the tasks that run in other threads, so an expression that varies by itself is refused.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.task import digest
from orchestrate_kit.fingerprint.hashes import digest_of
from orchestrate_kit.values.table import table_of
from orchestrate_kit.values.text import as_text

MOST_REPEATS, SECONDS_OF_REPEATS = 32, 0.05  # when we test whether an expression varies; there is always one repeat
ITEMS_COMPARED = 1000  # of an iterator, which may be endless


@dataclass
class Draws:
    """The series of draws that one template makes for one task. Published studies rely on it, so never change how a
    draw is worked out."""

    origin: Callable[[], object] = tuple  # gives all that the series depends on, and is called only for a draw
    steady: set[str] | None = None  # the expressions that are known not to vary; None if they are not to be tested
    count: int = 0
    turn: Callable[[Sequence[str]], tuple[object, int]] = lambda within: ((), 0)
    """For `balanced`: what the row's stratum draws by, and the row's number in it. See `tables/blocks.py`."""

    def below(self, limit: int) -> int:
        self.count += 1
        return int(digest(self.origin(), self.count), 16) % limit

    def choice(self, options: Any) -> Any:
        """One of the items of a list or a set, the values of a dict, or the rows of a table."""
        options = list(options.values()) if isinstance(options, Mapping) else options
        table = None if isinstance(options, Sequence) else table_of(options)
        if not (length := len(table.source if table else options)):
            raise PlanError("there is nothing to draw from")
        place = self.below(length)
        return table.part(slice(place, place + 1)).item(0) if table else options[place]

    def shuffled(self, options: Any) -> list[Any]:
        items, salt = _items_of(options), self.below(2**64)
        return [items[place] for place in sorted(range(len(items)), key=lambda place: digest(salt, place))]

    def balanced(self, options: Any, within: str | Sequence[str] = ()) -> Any:
        """Like `choice`, but each block of as many rows as there are options gets them all, in an order of its own."""
        if not (items := _items_of(options)):
            raise PlanError("there is nothing to draw from")
        self.count += 1
        stratum, number = self.turn([within] if isinstance(within, str) else within)
        block, place = divmod(number, len(items))
        return items[sorted(range(len(items)), key=lambda item: digest(stratum, self.count, block, item))[place]]

    def seeded(self, function: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Turns a call that would draw from a library's shared generator into one that draws from this series."""
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if owner is None:
            return function, keywords
        if owner is getattr(random.random, "__self__", None):
            return getattr(random.Random(self.below(2**64)), name), keywords
        if (numpy_random := if_imported("numpy.random")) and owner is numpy_random.rand.__self__:
            return getattr(numpy_random.RandomState(self.below(2**32)), name), keywords
        if name == "sample" and function.__module__.startswith("pandas.") and keywords.get("random_state") is None:
            return function, keywords | {"random_state": self.below(2**32)}
        return function, keywords


def _items_of(options: Any) -> list[Any]:
    return list(options.values() if isinstance(options, Mapping) else table_of(options).items)


def refuse_if_varying(value: Any, again: Callable[[], Any]) -> None:
    """Raises PlanError if `again`, which evaluates an expression with the same draws, does not give `value`."""

    def comparable(result: Any) -> Any:
        return list(islice(result, ITEMS_COMPARED)) if isinstance(result, Iterator) else result

    first = comparable(again()) if isinstance(value, Iterator) else value
    content, deadline = digest_of(first), time.monotonic() + SECONDS_OF_REPEATS
    for _ in range(MOST_REPEATS):
        other = comparable(again())
        if digest_of(other) != content and as_text(other) != as_text(first):
            raise PlanError(
                "the value is another one each time, so no result could be kept. To draw at random, use `| random`, "
                "`| shuffle` or a table's `.sample()`. For anything else, work the value out in a task of its own"
            )
        if time.monotonic() > deadline:
            return


def in_a_fixed_order(value: Any) -> Any:
    """A set of texts has another order in each process, so it is sorted. Any other value is left as it is."""
    varies = isinstance(value, set | frozenset) and not all(isinstance(item, int | float) for item in value)
    return sorted(value, key=as_text) if varies else value
