"""Each row's turn in a balanced assignment, which the filter `balanced` turns into an arm.

Rows are numbered within their stratum, in the order in which the fan-out first saw them. A number is never given twice,
and a row keeps its own. So adding, removing or reordering rows changes no other row's arm.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import listing, suggest
from orchestrate_kit.values.row import fields_of
from orchestrate_kit.values.table import Table
from orchestrate_kit.values.text import as_text


def turns_in(table: Table, within: Sequence[str], earlier: Iterable[Table]) -> dict[str, Any]:
    """An entry of `Table.turns`: each row's stratum and number, and how many numbers each stratum has given out.

    `earlier` gives the fan-out's past tables, the latest first. Raises PlanError.
    """
    kept, given = dict[tuple[str, str], int](), Counter[str]()
    for old in earlier:
        if turns := old.turns.get(name_of(within)):
            given |= Counter(turns["given"])
            kept = {(row, stratum): n for row, (stratum, n) in zip(old.row_ids, turns["rows"], strict=True)} | kept
    rows = []
    for place, row in enumerate(table.row_ids):
        stratum = digest([as_text(_cell(table, place, column)) for column in within])
        if (number := kept.get((row, stratum))) is None:
            number, given[stratum] = given[stratum], given[stratum] + 1
        rows.append([stratum, number])
    return {"rows": rows, "given": dict(given)}


def name_of(within: Sequence[str]) -> str:
    return "\n".join(within)


def _cell(table: Table, place: int, column: str) -> Any:
    """A column of the row or, in a grid, an axis or a column of one, which may be written as `axis.column`."""
    cells = dict(fields_of(item := table.item(place)) or {"item": item})
    for axis, value in list(cells.items()) if table.combinations else ():
        inner = fields_of(value) or {}
        cells = {**inner, **{f"{axis}.{name}": cell for name, cell in inner.items()}, **cells}
    cells |= {"repeat": table.repeats[place]} if table.repeats else {}
    if column not in cells:
        hint = suggest(column, map(str, cells)) or f" They have {listing(map(str, cells), 12)}."
        raise PlanError(f"`balanced` cannot go by `{column}`, since the rows have no such column.{hint}")
    return cells[column]
