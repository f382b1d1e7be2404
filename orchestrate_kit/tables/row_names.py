"""The name of each row of a fan-out, which is the last part of its task's id."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.key_types import RESERVED_NAME, Key
from orchestrate_kit.core.spec import key_columns
from orchestrate_kit.core.wording import listing, suggest
from orchestrate_kit.fingerprint.hashes import digest_of
from orchestrate_kit.values.row import Row, fields_of
from orchestrate_kit.values.table import Table
from orchestrate_kit.values.text import as_text, is_missing

StandIns = Callable[[list[Any]], list[str]]  # gives a short text for each of an axis's values


def name_rows(table: Table, key: Key | None, each: str) -> list[str]:
    """Each row's name, which is the last part of its task id. Raises PlanError if `key` does not tell rows apart."""
    if key is None:
        return _numbered_if_repeated(list(map(_safe, _labels(table))))
    columns = key_columns(key)
    if table.combinations and table.source:
        _refuse_axes_without_a_key(table, columns)
        names = list(map(_safe, _keyed_combinations(table, columns, _by_position)))
    else:
        names = [_safe(_key(item, columns, each, place)) for place, item in enumerate(table.items)]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise PlanError(
            f"`{', '.join(columns)}` has duplicate values ({listing(twice)}). Drop the duplicates, or choose another "
            "`key`, which may be a list of columns."
        )
    return names


def names_by_content(table: Table) -> list[str]:
    """For a grid with a `key`: names for its rows that do not depend on the order of any axis."""
    if not table.source:
        return []
    return _numbered_if_repeated(_keyed_combinations(table, key_columns(table.key), _by_content))


def keyed_axes(table: Table, columns: Sequence[str]) -> dict[str, list[str]]:
    """The axes of a grid that `key` names, each with those of its columns that it names. Raises PlanError.

    Each part of a key is an axis, `axis.column`, or a column that only one axis has.
    """
    first, axes = table.source[0], dict[str, list[str]]()
    known = {f"{axis}.{name}": (axis, str(name)) for axis in first for name in fields_of(first[axis]) or ()}
    for key in columns:
        if key in first:
            axes.setdefault(key, [])
            continue
        found = [key] if key in known else [path for path, (_, name) in known.items() if name == key]
        if found[1:]:
            raise PlanError(f"`key` could be {listing(found)}. Write `key: [{', '.join(found)}]`.")
        if not found:
            hint = suggest(key, [*first, *known]) or f" The columns are {listing([*first, *known], 12)}."
            raise PlanError(f"there is no column `{key}` to use as `key`.{hint}")
        axis, column = known[found[0]]
        axes.setdefault(axis, []).append(column)
    return axes


def _refuse_axes_without_a_key(table: Table, columns: Sequence[str]) -> None:
    """Raises PlanError if `key` leaves out an axis that holds data, such as the second essay of a pair.

    An axis that is left out is taken for a list of variants, such as prompts, and one label would serve them all.
    """
    first, keyed = table.source[0], keyed_axes(table, columns)
    named = [column for some in keyed.values() for column in some]
    for axis in (axis for axis in first if axis not in keyed and axis not in table.labels):
        has = [str(name) for name in fields_of(first[axis]) or ()]
        shared = [column for column in named if column in has]
        whole = (other for other, key_parts in keyed.items() if not key_parts)
        is_a_twin = any(_values_of(table, axis) == _values_of(table, other) for other in whole)
        if shared or is_a_twin or isinstance(first[axis], Row):
            missing = f"{axis}.{next(iter(shared), 'COLUMN')}" if has else axis
            raise PlanError(
                f"`key` does not tell the rows apart, since it names nothing of the axis `{axis}`. "
                f"Write `key: [{', '.join(columns)}, {missing}]`."
            )


def _values_of(table: Table, axis: str) -> set[str]:
    return set(_by_content(_shown(table, axis)))


def _numbered_if_repeated(names: list[str]) -> list[str]:
    seen = Counter[str]()
    for place, label in enumerate(names) if len(set(names)) < len(names) else ():
        seen[label] += 1
        names[place] = label if seen[label] == 1 else f"{label}#{seen[label]}"
    return names


def _labels(table: Table) -> Iterable[str]:
    if table.combinations and table.source:
        return _combinations(table, {}, _by_position)
    index = table.index if isinstance(table.source, list) else table.source.index
    if index is None:
        return map(str, range(len(table.source)))
    return (",".join(map(key_text, label)) if isinstance(label, tuple) else key_text(label) for label in index)


def _combinations(table: Table, keyed: dict[str, list[str]], stand_ins: StandIns) -> list[str]:
    """Names each row of a grid by its value on every axis. `keyed` has ready labels for the axes in `key`."""
    axes = [keyed.get(axis) or _factor_labels(axis, _shown(table, axis), stand_ins) for axis in table.source[0]]
    return [",".join(labels[place] for labels in axes) for place in range(len(table.source))]


def _shown(table: Table, axis: str) -> list[Any]:
    return table.labels.get(axis) or [item[axis] for item in table.source]


def _keyed_combinations(table: Table, columns: Sequence[str], stand_ins: StandIns) -> list[str]:
    if (key := columns[0]) in table.source[0] and not columns[1:]:
        keys = [_key({key: cell}, columns, "", place) for place, cell in enumerate(_shown(table, key))]
        if len(set(keys)) == len(keys):
            return keys
    labels = {
        axis: [f"{axis}={_key(item[axis], key_parts, '', place)}" for place, item in enumerate(table.source)]
        for axis, key_parts in keyed_axes(table, columns).items()
        if key_parts
    }
    return _combinations(table, labels, stand_ins)


def joined_key(cells: Sequence[Any]) -> str:
    """The cells of a key's columns as one text. Different cells never give the same text."""
    texts = map(key_text, cells)
    return ",".join(json.dumps(text) if cells[1:] and re.search('[,"]', text) else text for text in texts)


def key_text(value: Any) -> str:
    if type(value) is int and abs(value) < 2**63:
        return str(value)
    return str(int(value)) if isinstance(value, float) and value.is_integer() else as_text(value)


def _factor_labels(name: str, values: list[Any], stand_ins: StandIns) -> list[str]:
    """A `name=value` label for each row. Values that would not read well in an id, such as rows of a table, are
    replaced by their `stand_ins`.
    """
    is_short = all(isinstance(value, str | int | float) and len(str(value)) <= 40 for value in values)
    return [f"{name}={value}" for value in (values if is_short else stand_ins(values))]


def _by_position(values: list[Any]) -> list[str]:
    places: dict[int, int] = {}
    return [str(places.setdefault(id(value), len(places))) for value in values]


def _by_content(values: list[Any]) -> list[str]:
    digests = {place: digest_of(value) for place, value in {id(value): value for value in values}.items()}
    return [digests[id(value)] for value in values]


def _key(item: Any, columns: Sequence[str], each: str, place: int) -> str:
    fields = {str(name): value for name, value in (fields_of(item) or {each: item}).items()}
    for key in columns:
        if key not in fields:
            hint = suggest(key, fields) or f" The columns are {listing(fields, 12)}."
            raise PlanError(f"there is no column `{key}` to use as `key`.{hint}")
        if is_missing(fields[key]) or not key_text(fields[key]).strip():
            raise PlanError(f"`{key}` is missing in row {place}. Fill it in, or choose another `key`.")
    return joined_key([fields[key] for key in columns])


def _safe(label: str) -> str:
    """Percent-encodes a label so that it can be the last part of an id."""
    if label.isascii() and label.isalnum():
        return label
    pattern = rf"[%/#\x00-\x1f\x7f-\x9f\ud800-\udfff]|^\s|\s$|^(?={re.escape(RESERVED_NAME)}$)."
    return re.sub(pattern, lambda found: f"%{ord(found[0]):02X}", unicodedata.normalize("NFC", label)) or "%"
