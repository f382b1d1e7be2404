"""A plan as DataFrames and as a NetworkX graph."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from orchestrate_kit.core import graph
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.tree import Task, walk
from orchestrate_kit.core.wording import counted
from orchestrate_kit.engine.read.comparison import Comparison
from orchestrate_kit.reports.explain import dollars
from orchestrate_kit.reports.overview import Overview

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

TASK_COLUMNS = ["id", "parent", "kind", "state", "reason", "attempts", "model", "cost", "seconds", "estimate", "slack"]


def task_table(overview: Overview) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(task_rows(overview), columns=TASK_COLUMNS).set_index("id")


def task_rows(overview: Overview) -> Iterator[tuple[Any, ...]]:
    """A tuple for each task. Of a fan-out's rows that are alike, only the first is looked at."""
    return _task_rows(overview, overview.tasks.roots(), dict(overview.schedule.slack))


def _task_rows(overview: Overview, roots: list[Task], slacks: dict[str, float]) -> Iterator[tuple[Any, ...]]:
    for task in walk(roots, lambda parent: () if parent.rows else parent.ordered_children()):
        definition, status, tally = task.definition, task.status, overview.tally(task)
        parent = task.parent.id if task.parent else None
        slack = slacks[task.id if task.id in slacks else parent or ""]  # inside a fan-out, it is the parent's
        if task.children:
            slacks[task.id] = slack
        where = (task.id, parent, definition.kind.value, status.shown_state, status.reason and status.reason.value)
        yield *where, tally.attempts, tally.model, tally.cost, tally.seconds, graph.estimate(definition), slack
        yield from _rows_of(task.rows, overview, slacks) if task.rows else ()


def _rows_of(rows: RowSet, overview: Overview, slacks: dict[str, float]) -> Iterator[tuple[Any, ...]]:
    firsts = rows.map(lambda row: (row.definition.order, list(_task_rows(overview, [row], slacks))))
    for place, ((first, lines), tallies) in enumerate(zip(firsts, overview.tallies_of(rows), strict=True)):
        if place == first:
            yield from lines
            continue
        row = rows.id_of(place)
        for line, path, tally in zip(lines, rows.paths, tallies, strict=True):
            where = (row + path, (row + path).rpartition("/")[0], *line[2:5])
            yield *where, tally.attempts, tally.model, tally.cost, tally.seconds, *line[-2:]


def dependency_graph(overview: Overview) -> "nx.DiGraph[str]":
    import networkx as nx

    digraph: nx.DiGraph[str] = nx.DiGraph()
    for task in overview.every_task():
        definition = task.definition
        digraph.add_node(task.id, parent=definition.parent, kind=definition.kind.value, state=task.status.shown_state)
    for task in overview.every_task():
        digraph.add_edges_from((other, task.id) for other in task.definition.dependencies if other in digraph)
    return digraph


def comparison_table(found: Comparison) -> "pd.DataFrame":
    """A row for each task whose result differs. `attrs["summary"]` has the totals."""
    import pandas as pd

    table = pd.DataFrame(found.rows, columns=["id", "change", "before", "after", "cost_before", "cost_after"])
    table, worth, spent = table.set_index("id"), list(map(dollars, found.worth)), list(map(dollars, found.spent))
    table.attrs["summary"] = (
        f"Run {found.runs[0]} → run {found.runs[1]}: {len(table):,} of {counted(found.results, 'result')} differ. "
        f"The results cost {worth[0]} → {worth[1]} to make; the runs themselves spent {spent[0]} and {spent[1]}."
    )
    return table
