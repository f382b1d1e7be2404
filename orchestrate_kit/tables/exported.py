"""The notebook's data as JSON in an export, and back. Reading it runs no code, so a stranger's export is safe."""

import json
from contextlib import suppress
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.store.values import is_json
from orchestrate_kit.values.text import as_data


def encoded(value: Any) -> dict[str, Any] | None:
    """A value as JSON, or None if it would not come back the same. A tuple or a range comes back as a list."""
    plain = list(value) if type(value) in (tuple, range) else value
    if is_json(plain):
        return {"json": plain}
    pandas = if_imported("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        with suppress(PlanError, TypeError, ValueError):
            levels = (value.index.get_level_values(level) for level in range(value.index.nlevels))
            data: dict[str, Any] = {"index": list(map(_column, levels))}
            if value.ndim == 1:
                data["series"] = _column(value)
            else:
                data["columns"] = [_column(column) for _, column in value.items()]
            if value.equals(decoded(json.loads(json.dumps(data)))):
                return data
    return None


def _column(column: Any) -> dict[str, Any]:
    found = {"name": column.name, "dtype": str(column.dtype), "cells": as_data(column.tolist())}
    if found["dtype"] == "category":
        found |= {"categories": as_data(column.dtype.categories.tolist()), "ordered": column.dtype.ordered}
    return found


def decoded(data: dict[str, Any]) -> Any:
    """The reverse of `encoded`. Raises KeyError, TypeError or ValueError for any other data."""
    if "json" in data:
        return data["json"]
    import pandas as pd

    def series(column: dict[str, Any]) -> Any:
        is_categorical = "categories" in column
        dtype = pd.CategoricalDtype(column["categories"], column["ordered"]) if is_categorical else column["dtype"]
        return pd.Series(column["cells"], name=column["name"], dtype=dtype)

    levels = list(map(series, data["index"]))
    index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0])
    if "series" in data:
        return series(data["series"]).set_axis(index)
    return pd.DataFrame({column["name"]: series(column) for column in data["columns"]}).set_axis(index)
