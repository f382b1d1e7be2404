"""A value as text for a prompt or a command: whole, and the same each time."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.wording import printable, shorten

MISSING = "(missing)"
COST_COLUMN = "task_cost"


def is_missing(value: object) -> bool:
    pandas = if_imported("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return True
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, missing: str = MISSING) -> str:
    """Tables become CSV and other structures JSON. Nothing is shortened."""
    try:
        plain = _plain(value, _csv)
        if plain is None:
            return missing
        return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except RecursionError:
        raise PlanError(f"This {type(value).__name__} is nested too deeply to be written as text.") from None


def as_data(value: Any) -> Any:
    """The same value in JSON's types, with a table as a list of records."""
    return _plain(
        value,
        lambda table: as_data(table.reset_index(drop=_is_numbered(table), allow_duplicates=True).to_dict("records")),
    )


def _plain(value: Any, table: Callable[[Any], Any]) -> Any:
    if is_missing(value):
        return None
    if isinstance(value, Enum):
        return _plain(value.value, table)
    if isinstance(value, str | int | float):
        return str(value) if value in (math.inf, -math.inf) else value
    if callable(value):
        raise PlanError(f"`{getattr(value, '__name__', type(value).__name__)}` is a function or a class, not a value.")
    pandas = if_imported("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        return table(pandas.DataFrame(value))
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(type(value), "to_pandas"):
        return _plain(value.to_pandas(), table)
    elif hasattr(type(value), "tolist") and getattr(getattr(value, "dtype", None), "kind", "") not in ("M", "m"):
        return _plain(value.tolist(), table)
    elif not any({"__repr__", "__str__"} & vars(kind).keys() for kind in type(value).__mro__[:-1]):
        # The default text holds an address, which would make every restart look like an edit.
        value = value if isinstance(value, Iterable) else getattr(value, "__dict__", {})
    if isinstance(value, Mapping):
        return {as_text(key): _plain(item, table) for key, item in type(value).items(value)}
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, table) for item in value), key=str)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [_plain(item, table) for item in value]
    return str(value)


def _is_numbered(table: Any) -> bool:
    """Whether its index says nothing about its rows."""
    return bool(table.index.names == [None] and table.index.dtype.kind in "iu")


def _csv(table: Any) -> str:
    # What a row cost is our own bookkeeping, and would make a prompt differ from run to run.
    table = table.drop(columns=COST_COLUMN) if COST_COLUMN in table.columns else table
    numbered = _is_numbered(table) and table.shape[1] > 1  # with one column, the numbers may be what is counted
    cells = table.astype(object).map(lambda cell: as_text(cell, missing=""))
    return str(cells.to_csv(index=not numbered, lineterminator="\n")).removesuffix("\n")


def preview(value: Any) -> str:
    """A line that stands for a result in views, which must never load the result itself."""
    if hasattr(type(value), "shape") and getattr(value, "ndim", 0) > 0:
        return f"{type(value).__name__} {' x '.join(map(str, value.shape))}"
    if isinstance(value, list | tuple) and len(value) > 100:
        return f"{type(value).__name__} of {len(value):,}"
    try:
        return printable(shorten(value if isinstance(value, str) else repr(value), 160))
    except Exception:
        return type(value).__name__
