"""Pickles a notebook's functions for another process, so that their tracebacks still show their lines."""

import io
import linecache
import marshal
from types import CodeType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def notebook_cells() -> dict[str, object]:
    """The `linecache` entries of the notebook's cells. Cells are not files, so another process cannot read them."""
    return {name: entry for name, entry in list(linecache.cache.items()) if entry[1:2] == (None,)}
