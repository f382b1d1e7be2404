"""A value as text for a prompt or a command: whole, and the same each time."""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.agent.attachments import media_type
from orchestrate_kit.core import foreign
from orchestrate_kit.core.columns import COST_COLUMN, SOURCE_COLUMN
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import printable, shorten

MISSING = "(missing)"
BOOKKEEPING = (COST_COLUMN, SOURCE_COLUMN)  # no part of a row, since they would make it differ from run to run
MOST_BITS = 2000  # Python may refuse to write, and JSON readers to read, a whole number with over 640 digits
PREVIEW_ROWS, PREVIEW_COLUMNS, PREVIEW_CELL = 10, 8, 30  # the last is in characters

Images = dict[str, Any]  # the name that stands in a text for an image -> a Pillow image, or the bytes of a file


def is_missing(value: object) -> bool:
    pandas = if_imported("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return True
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, missing: str = MISSING, images: Images | None = None) -> str:
    """Tables become CSV and other structures JSON. Nothing is shortened.

    An image is written as a name that depends on its content, and is added to `images` under that name.
    """
    return _Writer({} if images is None else images).text(value, missing)


def as_data(value: Any) -> Any:
    """The same value in JSON's types, with a table as a list of records."""
    return _DataWriter({}).plain(value)


class _Writer:
    def __init__(self, images: Images) -> None:
        self._images = images

    def text(self, value: Any, missing: str = MISSING) -> str:
        try:
            plain = self.plain(value)
            if plain is None:
                return missing
            return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        except RecursionError:
            raise PlanError(f"This {type(value).__name__} is nested too deeply to be written as text.") from None

    def plain(self, value: Any) -> Any:
        """The value in JSON's types."""
        if is_missing(value):
            return None
        if isinstance(value, Enum):
            return self.plain(value.value)
        if isinstance(value, int) and value.bit_length() > MOST_BITS:
            return f"{Decimal(value):f}"
        if isinstance(value, str | int | float):
            return str(value) if value in (math.inf, -math.inf) else value
        if callable(value):
            name = getattr(value, "__name__", type(value).__name__)
            raise PlanError(f"`{name}` is a function or a class, not a value.")
        if type(value) not in (list, dict, tuple):
            value = self._unwrapped(value)
        if isinstance(value, Mapping):
            return {self.text(key): self.plain(item) for key, item in type(value).items(value)}
        if isinstance(value, set | frozenset):
            return sorted(map(self.plain, value), key=str)
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            return list(map(self.plain, value))
        # An address would make every restart look like an edit.
        return value if isinstance(value, str | int | float | None) else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))

    def _unwrapped(self, value: Any) -> Any:
        """An object of some library as text, as a number, or as a container whose items have yet to be written."""
        foreign.refuse_if_unread(value)
        if foreign.is_image(value) or (isinstance(value, bytes) and (media_type(value) or "").startswith("image")):
            is_file = isinstance(value, bytes)
            content = value if is_file else (value.mode, value.size, value.getpalette(), value.tobytes())
            self._images[name := f"[image {digest(content)[:12]}]"] = value
            return name
        if (table := _as_pandas(value)) is not None:
            return self.table(table)
        if isinstance(value, BaseModel):
            return value.model_dump()
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(type(value), "to_pandas"):
            return self.plain(value.to_pandas())
        if hasattr(type(value), "tolist") and getattr(getattr(value, "dtype", None), "kind", "") not in ("M", "m"):
            return self.plain(value.tolist())
        if not any({"__repr__", "__str__"} & vars(kind).keys() for kind in type(value).__mro__[:-1]):
            return value if isinstance(value, Iterable) else getattr(value, "__dict__", {})
        return value

    def table(self, table: Any) -> Any:
        table = table.loc[:, ~table.columns.get_level_values(0).isin(BOOKKEEPING)]
        numbered = _is_numbered(table) and table.shape[1] > 1  # with one column, the numbers may be what is counted
        cells = table.astype(object).map(lambda cell: self.text(cell, missing=""))
        return str(cells.to_csv(index=not numbered, lineterminator="\n")).removesuffix("\n")


class _DataWriter(_Writer):
    def table(self, table: Any) -> Any:
        return self.plain(table.reset_index(drop=_is_numbered(table), allow_duplicates=True).to_dict("records"))


def _as_pandas(value: Any) -> Any:
    """Any library's table or column as a DataFrame with the same cells. None for other values."""
    pandas = if_imported("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        return pandas.DataFrame(value)
    if (records := foreign.records_of(value)) is not None:
        columns = getattr(value, "column_names", None) or value.columns
    elif (cells := foreign.cells_of(value)) is not None:
        columns = [getattr(value, "name", 0)]
        records = [{columns[0]: cell} for cell in cells]
    else:
        return None
    import pandas as pd

    return pd.DataFrame(records, columns=None if records else columns, dtype=object)


def _is_numbered(table: Any) -> bool:
    """Whether a table's index is only unnamed integers, and so says nothing about its rows."""
    return bool(table.index.names == [None] and table.index.dtype.kind in "iu")


def preview(value: Any) -> str:
    """What stands for a result in views, which must never load the result itself.

    It is one line. That of a table is followed by its first rows, with tabs between their cells.
    """
    if shape := _shape_of(value):
        lines = [f"{type(value).__name__} {' x '.join(map(str, shape))}"]
        with suppress(Exception):  # its cells may be any objects at all
            lines += ["\t".join(row) for row in _first_rows(value, shape)]
        return "\n".join(lines)
    if isinstance(value, list | tuple) and len(value) > 100:
        return f"{type(value).__name__} of {len(value):,}"
    try:
        return printable(shorten(value if isinstance(value, str) else repr(value), 160))
    except Exception:
        return type(value).__name__


def _shape_of(value: Any) -> tuple[int, ...]:
    is_table = foreign.is_a(value, "polars", "DataFrame", "Series") or foreign.is_a(value, "pyarrow", "Table")
    return tuple(value.shape) if is_table or (hasattr(type(value), "shape") and getattr(value, "ndim", 0) > 0) else ()


def _first_rows(value: Any, shape: tuple[int, ...]) -> list[list[str]]:
    """The top left corner of a table or an array, with a table's column names and index."""
    if len(shape) > 2:
        return []
    top = value.head(PREVIEW_ROWS) if hasattr(type(value), "head") else value[:PREVIEW_ROWS]
    if (table := _as_pandas(top)) is not None:
        corner = table.iloc[:, :PREVIEW_COLUMNS]
        rows = [["", *corner.columns], *corner.itertuples(name=None)]
    else:
        rows = top[:, :PREVIEW_COLUMNS].tolist() if shape[1:] else [[cell] for cell in top.tolist()]
    more_columns = ["…"] if shape[1:] and shape[1] > PREVIEW_COLUMNS else []
    more_rows = [["…"]] if shape[0] > PREVIEW_ROWS else []
    return [[printable(shorten(str(cell), PREVIEW_CELL)) for cell in row] + more_columns for row in rows] + more_rows


def as_any_data(value: Any) -> Any:
    """Like `as_data`, but it never refuses: a function, say, or a value that refers to itself, is given as its repr."""
    try:
        return as_data(value)
    except (PlanError, RecursionError):
        return safe_repr(value)


def safe_repr(value: Any) -> str:
    try:
        return repr(value)
    except RecursionError:
        return f"<a {type(value).__name__} that refers to itself or is nested too deeply>"
