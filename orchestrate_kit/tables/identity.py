"""Matches a fan-out's rows to its earlier rows, so that a person's decisions about a row stay with it.

Rows are matched by their `key` column. Without one they are matched by their cells, which still works when a row has
moved, when columns come and go, and when a few of its cells have been corrected.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain

from orchestrate_kit.core.task import digest
from orchestrate_kit.fingerprint.hashes import digest_of
from orchestrate_kit.tables.row_names import names_by_content
from orchestrate_kit.values.row import fields_of
from orchestrate_kit.values.table import Table

Columns = dict[str, list[Hashable]]  # something that stands for each cell; None where a row lacks the column


def identify(table: Table, earlier: Iterable[Table]) -> list[str]:
    """The row id of each row: that of the earlier row that it matches, or else a new one.

    `earlier` gives the fan-out's past tables, the latest first.
    """
    columns, row_ids, taken = cache(partial(_columns, table)), [""] * len(table.names), set[str]()
    for old in earlier:
        if table.key is not None and old.key == table.key:
            pairs: Iterable[tuple[int, int]] = _same_names(table.names, old.names)
            if table.combinations and old.combinations:  # an axis whose values are numbered may be in another order
                pairs = chain(_same_names(names_by_content(table), names_by_content(old)), pairs)
        else:
            new_rows = [place for place, row_id in enumerate(row_ids) if not row_id]
            old_rows = [place for place, row_id in enumerate(old.row_ids) if row_id not in taken]
            pairs = _alike(columns(), new_rows, _columns(old), old_rows) if old_rows else ()
        for place, old_place in pairs:
            if not row_ids[place] and old.row_ids[old_place] not in taken:
                row_ids[place] = old.row_ids[old_place]
                taken.add(row_ids[place])
        if len(taken) == len(row_ids):
            break
    repeated: dict[str, int] = {}  # the last number that a stem was given, if that was not 1
    for place in (place for place, row_id in enumerate(row_ids) if not row_id):
        stem = table.names[place] if table.key is not None else _stem(table.item(place))
        number = repeated.get(stem, 1)
        while (row_id := f"{stem}/{number}") in taken:
            number = repeated[stem] = number + 1
        row_ids[place] = row_id
        taken.add(row_id)
    return row_ids


def _same_names(new: list[str], old: list[str]) -> Iterator[tuple[int, int]]:
    places = {name: place for place, name in enumerate(old)}
    yield from ((place, places[name]) for place, name in enumerate(new) if name in places)


def _stem(item: object) -> str:
    cells = {str(name): digest_of(cell) for name, cell in (fields_of(item) or {"": item}).items()}
    return digest(sorted(cells.items()))


def _columns(table: Table) -> Columns:
    if table.columns:
        return {str(name): list(map(_comparable, cells)) for name, cells in table.columns.items()}
    columns: Columns = defaultdict(lambda: [None] * len(table.source))
    for place, item in enumerate(table.items):
        for name, cell in (fields_of(item) or {"": item}).items():
            columns[str(name)][place] = _comparable(cell)
    return columns


def _comparable(cell: Hashable) -> Hashable:
    return cell if type(cell) in (str, int) else digest_of(cell).encode()


def _alike(new: Columns, new_rows: list[int], old: Columns, old_rows: list[int]) -> Iterator[tuple[int, int]]:
    """The (new, old) positions of matching rows: first those equal in all shared columns, then corrected rows."""
    shared = [name for name in new if name in old and _is_used(new[name], new_rows) and _is_used(old[name], old_rows)]
    if not shared:
        return
    first: dict[Hashable, int] = {}
    others: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for place, row in _rows(old, shared, old_rows):
        if first.setdefault(row, place) != place:
            others[row].append(place)
    unmatched = []
    for place, row in _rows(new, shared, new_rows):
        if row in first or others.get(row):
            yield place, first.pop(row) if row in first else others[row].popleft()
        else:
            unmatched.append(place)
    # A corrected row keeps half of its cells, and among them one that no other row has.
    left = {*first.values(), *(place for places in others.values() for place in places)}
    if not (left and unmatched):
        return
    only_new = {name: _unique_cells(new[name], new_rows, unmatched) for name in shared}
    only_old = {name: _unique_cells(old[name], old_rows, left) for name in shared}
    for place in unmatched:
        for name in (name for name in shared if new[name][place] in only_new[name]):
            other = only_old[name].get(new[name][place], -1)
            if other in left and 2 * sum(new[column][place] == old[column][other] for column in shared) >= len(shared):
                left.remove(other)
                yield place, other
                break


def _is_used(column: Sequence[Hashable], rows: list[int]) -> bool:
    return any(column[place] is not None for place in rows)


def _rows(columns: Columns, names: list[str], places: list[int]) -> Iterator[tuple[int, Hashable]]:
    return zip(places, zip(*(map(columns[name].__getitem__, places) for name in names), strict=True), strict=True)


def _unique_cells(column: Sequence[Hashable], rows: list[int], wanted: Iterable[int]) -> dict[Hashable, int]:
    """Of the cells in the `wanted` rows, those that no other of the `rows` has, with their places."""
    cells = {column[place]: place for place in wanted if column[place] is not None}
    times = Counter(filter(cells.__contains__, map(column.__getitem__, rows)))
    return {cell: place for cell, place in cells.items() if times[cell] == 1}
