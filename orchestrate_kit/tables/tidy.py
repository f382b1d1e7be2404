"""A fan-out's table as a person gets it, with a plain value in each column wherever that can be."""

from collections.abc import Iterable
from typing import Any

from orchestrate_kit.values.row import fields_of


def flat_columns(step: str, cells: list[Any]) -> dict[str, list[Any]]:
    """If a step's results have fields: a column `step.field` for each, at any depth."""
    records = [None if cell is None else fields_of(cell) for cell in cells]
    if not all(record is not None or cell is None for cell, record in zip(cells, records, strict=True)):
        return {}
    columns: dict[str, list[Any]] = {}
    for field in dict.fromkeys(field for record in records for field in record or ()):
        name, inner = f"{step}.{field}", [(record or {}).get(field) for record in records]
        columns |= flat_columns(name, inner) or {name: inner}
    return columns


def is_spread(cells: Iterable[Any]) -> bool:
    """Whether the values of a grid's axis are rows of a table, whose columns the grid's table has too."""
    return all(map(fields_of, cells))
