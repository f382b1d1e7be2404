"""The rows of a fan-out: their values, names and row ids."""

import dataclasses
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from functools import cached_property
from itertools import islice, product
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.spec import MAX_TASKS, RESERVED_NAME
from orchestrate_kit.core.wording import listing, shorten, suggest
from orchestrate_kit.engine.values import foreign
from orchestrate_kit.engine.values.text import BOOKKEEPING, as_text, is_missing

_STORED_AS = {"row_ids": "samples"}


class Row(dict[Any, Any]):
    """A row of a table. Its columns are both keys and attributes. Stored results may refer to this class."""

    def __getattribute__(self, name: str) -> Any:
        """A column comes before a method of the same name."""
        return self[name] if name in self and not name.startswith("__") else super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the row has no column `{name}`.{suggest(name, map(str, self))}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (Row.to_dict(self),)

    def to_dict(self) -> dict[Any, Any]:
        return dict(dict.items(self))


@dataclasses.dataclass
class Table:
    """A fan-out's own output. It is stored as the dict of these fields."""

    source: Any  # a DataFrame or a list
    names: list[str] = dataclasses.field(default_factory=list)
    row_ids: list[str] = dataclasses.field(default_factory=list)  # each row's lasting identity
    key: str | None = None
    combinations: bool = False
    fields: list[str] = dataclasses.field(default_factory=list)  # the output type's; used if no row has a result
    index: Any = None  # if the rows came from a Series: its index (its values are in `source`)

    @cached_property
    def items(self) -> list[Any]:
        if isinstance(self.source, list):
            return [Row(item) for item in self.source] if self.combinations else self.source
        index = self.source.index
        columns = {name: index.get_level_values(level).tolist() for level, name in enumerate(index.names) if name}
        columns |= {name: _cells(column) for name, column in self.source.items() if name not in BOOKKEEPING}
        return [Row({name: cells[place] for name, cells in columns.items()}) for place in range(len(index))]

    def part(self, rows: slice) -> "Table":
        source = self.source[rows] if isinstance(self.source, list) else self.source.iloc[rows].copy()
        index = None if self.index is None else self.index[rows]
        return dataclasses.replace(self, source=source, names=self.names[rows], row_ids=self.row_ids[rows], index=index)

    def stored(self) -> dict[str, Any]:
        fields = {_STORED_AS.get(one.name, one.name): getattr(self, one.name) for one in dataclasses.fields(self)}
        return {name: value for name, value in fields.items() if name != "index" or value is not None}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Table":
        return cls(row_ids=stored.pop(_STORED_AS["row_ids"]), **stored)


def _cells(column: Any) -> list[Any]:
    """A column's cells as a list, with whole numbers restored to ints if a missing value made pandas use floats.

    Otherwise one missing value would change every other row.
    """
    cells: list[Any] = column.tolist()
    if column.dtype == "float64" and column.hasnans and all(cell != cell or cell.is_integer() for cell in cells):
        return [int(cell) if cell == cell else cell for cell in cells]
    return cells


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a record-like value."""
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return Row.to_dict(value) if isinstance(value, Row) else value if isinstance(value, Mapping) else None


def table_of(value: Any) -> Table:
    """Makes a Table from the value of `for_each`. Raises PlanError if that cannot be read as rows."""
    pandas = if_imported("pandas")
    foreign.refuse_if_unread(value)
    if pandas and isinstance(value, pandas.Series):
        is_plain = value.index.names == [None] and value.index.equals(pandas.RangeIndex(len(value)))
        return Table(_listed(value), index=None if is_plain else value.index)
    if isinstance(value, Mapping):
        lists = {str(name): _listed(values) for name, values in value.items()}
        _check_count(math.prod(map(len, lists.values())))
        return Table([dict(zip(lists, values, strict=True)) for values in product(*lists.values())], combinations=True)
    if not (pandas and isinstance(value, pandas.DataFrame)):
        return Table(_listed(value))
    _check_count(len(value))
    if value.columns.has_duplicates:
        twice = listing(map(str, value.columns[value.columns.duplicated()]))
        raise PlanError(f"the table has more than one column called {twice}. Rename or drop one.")
    return Table(value)


def _listed(value: Any) -> list[Any]:
    foreign.refuse_if_unread(value)
    if isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "shape", None) != ():
        _check_count(len(value))
    if (records := foreign.records_of(value)) is not None:
        return records if foreign.is_dataset(value) else list(map(Row, records))
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        hint = " If it comes from an agent, give that task `output: list[str]`." if isinstance(value, str) else ""
        raise PlanError(f"rows come from a DataFrame or a list, not from {shorten(repr(value), 40)}.{hint}")
    if hasattr(value, "columns"):
        pandas = if_imported("pandas")
        if not (pandas and isinstance(value, pandas.DataFrame)) and not hasattr(value, "to_pandas"):
            raise PlanError(f"the rows of a {type(value).__name__} cannot be read. Convert it to a pandas DataFrame.")
        return table_of(value.to_pandas() if hasattr(type(value), "to_pandas") else value).items
    cells = foreign.cells_of(value) or (value.tolist() if hasattr(value, "tolist") else value)
    items = list(islice(cells, MAX_TASKS + 1))
    _check_count(len(items))
    return sorted(items, key=as_text) if isinstance(value, set | frozenset) else items


def _check_count(rows: int) -> None:
    if rows > MAX_TASKS:
        raise PlanError(f"there are more rows than the limit of {MAX_TASKS:,} tasks.")


def name_rows(table: Table, key: str | None, each: str) -> list[str]:
    """Each row's name, which is the last part of its task id. Raises PlanError if `key` is missing or repeated."""
    if key is None:
        seen: Counter[str] = Counter()
        names = []
        for label in map(_safe, _labels(table)):
            seen[label] += 1
            names.append(label if seen[label] == 1 else f"{label}#{seen[label]}")
        return names
    names = [_safe(_key(item, key, each, place)) for place, item in enumerate(table.items)]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise PlanError(
            f"`{key}` has duplicate values ({listing(twice)}). Drop the duplicates, or choose another `key`."
        )
    return names


def _labels(table: Table) -> Iterable[str]:
    if table.combinations and table.source:
        factors = [_factor_labels(name, [item[name] for item in table.source]) for name in table.source[0]]
        return (",".join(labels[place] for labels in factors) for place in range(len(table.source)))
    index = table.index if isinstance(table.source, list) else table.source.index
    if index is None:
        return map(str, range(len(table.source)))
    return (",".join(map(_label, label)) if isinstance(label, tuple) else _label(label) for label in index)


def _label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else as_text(value)


def _factor_labels(name: str, values: list[Any]) -> list[str]:
    """A `name=value` label for each row. Values that would not read well in an id, such as rows of a table, are
    numbered instead.
    """
    if all(isinstance(value, str | int | float) and len(str(value)) <= 40 for value in values):
        return [f"{name}={value}" for value in values]
    places: dict[int, int] = {}
    return [f"{name}={places.setdefault(id(value), len(places))}" for value in values]


def _key(item: Any, key: str, each: str, place: int) -> str:
    fields = {str(name): value for name, value in (fields_of(item) or {each: item}).items()}
    if key not in fields:
        hint = suggest(key, fields) or f" The columns are {listing(fields, 12)}."
        raise PlanError(f"there is no column `{key}` to use as `key`.{hint}")
    if is_missing(fields[key]) or not _label(fields[key]).strip():
        raise PlanError(f"`{key}` is missing in row {place}. Fill it in, or choose another `key`.")
    return _label(fields[key])


def _safe(label: str) -> str:
    """Percent-encodes a label so that it can be the last part of an id."""
    pattern = rf"[%/#\x00-\x1f\x7f-\x9f\ud800-\udfff]|^\s|\s$|^(?={re.escape(RESERVED_NAME)}$)."
    return re.sub(pattern, lambda found: f"%{ord(found[0]):02X}", unicodedata.normalize("NFC", label)) or "%"
