"""Cheap copies of a large result, for when every row of one fan-out reads the whole of another."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from msgspec import json

from orchestrate_kit.store.values import Codec

if TYPE_CHECKING:
    import pandas as pd

_IMMUTABLE = (str, bytes, int, float, type(None), PurePath, date, Enum)


def copier(value: Any, codec: Codec) -> Callable[[], Any]:
    """Returns a function that makes a new copy of `value` on each call.

    Each copy can be changed freely, down to the lists in a table's cells, and no other copy is affected.
    """
    import pandas as pd

    if type(value) is dict and any(isinstance(part, pd.DataFrame) for part in value.values()):
        parts = {name: copier(part, codec) for name, part in value.items()}
        return lambda: {name: copy() for name, copy in parts.items()}
    if not isinstance(value, pd.DataFrame):
        return partial(codec.unpack, codec.pack(value))
    mutable = {
        place: _Cells(column.tolist(), codec)
        for place, (_, column) in enumerate(value.items())
        if column.dtype == object and not all(isinstance(cell, _IMMUTABLE) for cell in column)
    }
    copies_on_write = int(pd.__version__.partition(".")[0]) >= 3

    def copy() -> pd.DataFrame:
        frame = value.copy(deep=not copies_on_write)
        for place, cells in mutable.items():
            frame.isetitem(place, objects(cells.lend(frame)).array)
        return frame

    return copy


class _Cells:
    """Supplies copies of a column that holds lists, dicts or other mutable objects.

    Building such cells takes far longer than checking that nobody has changed them. So when a table is garbage
    collected its cells come back here, and are lent to another table if they are unchanged. Only cells that are stored
    as JSON are reused in this way.
    """

    def __init__(self, cells: list[Any], codec: Codec) -> None:
        self._codec, self._packed = codec, codec.pack(cells)
        self._returned: list[list[Any]] = []

    def lend(self, user: object) -> list[Any]:
        cells: list[Any] = self._unchanged() or self._codec.unpack(self._packed)
        if self._packed.codec == "json":
            weakref.finalize(user, self._returned.append, cells)
        return cells

    def _unchanged(self) -> list[Any] | None:
        with suppress(IndexError, TypeError, ValueError, RecursionError):
            cells = self._returned.pop()
            return cells if json.encode(cells) == self._packed.data else None
        return None


def objects(cells: list[Any]) -> "pd.Series[Any]":
    """A column that holds these very objects, even if they are lists of equal length."""
    import numpy as np
    import pandas as pd

    return pd.Series(np.fromiter(cells, dtype=object, count=len(cells)), dtype=object)
