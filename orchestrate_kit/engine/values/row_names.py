"""The name of each row of a fan-out, which is the last part of its task's id."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import RESERVED_NAME
from orchestrate_kit.core.wording import listing, suggest
from orchestrate_kit.engine.values.rows import Table, fields_of
from orchestrate_kit.engine.values.text import as_text, is_missing


def name_rows(table: Table, key: str | None, each: str) -> list[str]:
    """Each row's name, which is the last part of its task id. Raises PlanError if `key` is missing or repeated."""
    if key is None:
        names, seen = list(map(_safe, _labels(table))), Counter[str]()
        for place, label in enumerate(names) if len(set(names)) < len(names) else ():
            seen[label] += 1
            names[place] = label if seen[label] == 1 else f"{label}#{seen[label]}"
        return names
    if table.combinations and table.source:
        names = list(map(_safe, _keyed_combinations(table, key)))
    else:
        names = [_safe(_key(item, key, each, place)) for place, item in enumerate(table.items)]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise PlanError(
            f"`{key}` has duplicate values ({listing(twice)}). Drop the duplicates, or choose another `key`."
        )
    return names


def _labels(table: Table) -> Iterable[str]:
    if table.combinations and table.source:
        return _combinations(table, {})
    index = table.index if isinstance(table.source, list) else table.source.index
    if index is None:
        return map(str, range(len(table.source)))
    return (",".join(map(key_text, label)) if isinstance(label, tuple) else key_text(label) for label in index)


def _combinations(table: Table, keyed: dict[str, list[str]]) -> list[str]:
    """`keyed` has the labels of the axis that `key` is a column of."""
    axes = [keyed.get(axis) or _factor_labels(axis, _shown(table, axis)) for axis in table.source[0]]
    return [",".join(labels[place] for labels in axes) for place in range(len(table.source))]


def _shown(table: Table, axis: str) -> list[Any]:
    return table.labels.get(axis) or [item[axis] for item in table.source]


def _keyed_combinations(table: Table, key: str) -> list[str]:
    """`key` is an axis, `axis.column`, or a column that only one axis has."""
    first = table.source[0]
    if key in first:
        keys = [_key({key: cell}, key, "", place) for place, cell in enumerate(_shown(table, key))]
        return keys if len(set(keys)) == len(keys) else _combinations(table, {})
    columns = {f"{axis}.{name}": (axis, str(name)) for axis in first for name in fields_of(first[axis]) or ()}
    found = [key] if key in columns else [path for path, (_, name) in columns.items() if name == key]
    if found[1:]:
        raise PlanError(f"`key` could be {listing(found)}. Write one of those.")
    if not found:
        hint = suggest(key, [*first, *columns]) or f" The columns are {listing([*first, *columns], 12)}."
        raise PlanError(f"there is no column `{key}` to use as `key`.{hint}")
    axis, column = columns[found[0]]
    labels = [f"{axis}={_key(item[axis], column, '', place)}" for place, item in enumerate(table.source)]
    return _combinations(table, {axis: labels})


def key_text(value: Any) -> str:
    if type(value) is int and abs(value) < 2**63:
        return str(value)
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
    if is_missing(fields[key]) or not key_text(fields[key]).strip():
        raise PlanError(f"`{key}` is missing in row {place}. Fill it in, or choose another `key`.")
    return key_text(fields[key])


def _safe(label: str) -> str:
    """Percent-encodes a label so that it can be the last part of an id."""
    if label.isascii() and label.isalnum():
        return label
    pattern = rf"[%/#\x00-\x1f\x7f-\x9f\ud800-\udfff]|^\s|\s$|^(?={re.escape(RESERVED_NAME)}$)."
    return re.sub(pattern, lambda found: f"%{ord(found[0]):02X}", unicodedata.normalize("NFC", label)) or "%"
