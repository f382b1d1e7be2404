"""Matches a fan-out's rows to its earlier rows, so that a person's decisions about a row stay with it.

Rows are matched by their `key` column. Without one they are matched by their cells, which still works when a row has
moved, when columns come and go, and when a few of its cells have been corrected.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, partial

from orchestrate_kit.core.task import digest
from orchestrate_kit.engine.values.hashing import hash_value
from orchestrate_kit.engine.values.rows import Table, fields_of

Cells = dict[str, str]  # column -> hash


def identify(table: Table, earlier: Iterable[Table]) -> list[str]:
    """The row id of each row: that of the earlier row that it matches, or else a new one.

    `earlier` gives the fan-out's past tables, the latest first.
    """
    cells = cache(partial(_cells, table))
    row_ids: dict[int, str] = {}
    taken: set[str] = set()
    for old in earlier:
        if table.key is not None and old.key == table.key:
            places = {name: place for place, name in enumerate(old.names)}
            pairs = [(place, places[name]) for place, name in enumerate(table.names) if name in places]
        else:
            new_rows = {place: row for place, row in enumerate(cells()) if place not in row_ids}
            old_rows = {place: row for place, row in enumerate(_cells(old)) if old.row_ids[place] not in taken}
            pairs = list(_alike(new_rows, old_rows))
        for place, old_place in pairs:
            if place not in row_ids and old.row_ids[old_place] not in taken:
                taken.add(row_ids.setdefault(place, old.row_ids[old_place]))
        if len(row_ids) == len(table.names):
            break
    times: Counter[str] = Counter()
    for place, name in enumerate(table.names):
        while place not in row_ids:
            stem = digest(sorted(cells()[place].items())) if table.key is None else name
            times[stem] += 1
            if (sample := f"{stem}/{times[stem]}") not in taken:
                row_ids[place] = sample
    return [row_ids[place] for place in range(len(table.names))]


def _cells(table: Table) -> list[Cells]:
    rows = (fields_of(item) or {"": item} for item in table.items)
    return [{str(name): hash_value(cell).digest for name, cell in row.items()} for row in rows]


def _alike(new: dict[int, Cells], old: dict[int, Cells]) -> Iterator[tuple[int, int]]:
    """The (new, old) positions of matching rows: first those equal in all shared columns, then corrected rows."""
    columns = sorted({name for row in new.values() for name in row} & {name for row in old.values() for name in row})
    if not columns:
        return
    unclaimed: defaultdict[tuple[str | None, ...], deque[int]] = defaultdict(deque)
    for place, row in old.items():
        unclaimed[tuple(map(row.get, columns))].append(place)
    unmatched = []
    for place, row in new.items():
        if same := unclaimed.get(tuple(map(row.get, columns))):
            yield place, same.popleft()
        else:
            unmatched.append(place)
    # A corrected row keeps half of its cells, and among them one that no other row has.
    left = {place for places in unclaimed.values() for place in places}
    only_new, only_old = _unique_cells(new), _unique_cells(old)
    for place in unmatched:
        for other in (only_old[cell] for cell in new[place].items() if cell in only_new and cell in only_old):
            if other in left and 2 * sum(new[place].get(name) == old[other].get(name) for name in columns) >= len(
                columns
            ):
                left.remove(other)
                yield place, other
                break


def _unique_cells(rows: dict[int, Cells]) -> dict[tuple[str, str], int]:
    times = Counter(cell for row in rows.values() for cell in row.items())
    return {cell: place for place, row in rows.items() for cell in row.items() if times[cell] == 1}
