"""A plan as DataFrames and as a NetworkX graph."""

from typing import TYPE_CHECKING

import duckdb
import networkx as nx

from orchestrate_kit.core import graph
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.reports.overview import Overview

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["id", "parent", "kind", "state", "reason", "attempts", "model", "cost", "seconds", "estimate", "slack"]


def task_table(overview: Overview) -> "pd.DataFrame":
    import pandas as pd

    slack, rows = dict(overview.shape.schedule.slack), []
    for task in overview.tasks.values():
        definition, status, tally = task.definition, task.status, overview.tally(task)
        if definition.row and definition.parent:  # a row has its fan-out's slack
            slack[task.id] = slack[definition.parent]
        reason = status.reason.value if status.reason else None
        where = (task.id, definition.parent, definition.kind.value, status.state.value, reason)
        rows.append(
            (*where, tally.attempts, tally.model, tally.cost, tally.seconds, graph.estimate(definition), slack[task.id])
        )
    return pd.DataFrame(rows, columns=_COLUMNS).set_index("id")


def dependency_graph(overview: Overview) -> "nx.DiGraph[str]":
    digraph: nx.DiGraph[str] = nx.DiGraph()
    for task in overview.tasks.values():
        definition = task.definition
        digraph.add_node(task.id, parent=definition.parent, kind=definition.kind.value, state=task.status.state.value)
    for task in overview.tasks.values():
        digraph.add_edges_from((other, task.id) for other in task.definition.dependencies if other in digraph)
    return digraph


def select(db: duckdb.DuckDBPyConnection, query: str) -> "pd.DataFrame":
    """Runs a query that only reads."""
    try:
        statements = db.extract_statements(query)
        if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
            raise PlanError("Give one query that only reads, such as `SELECT * FROM tasks`.")
        return db.execute(query).df()
    except duckdb.Error as error:
        hint = (
            " The views are tasks, attempts, results, calls, events and runs."
            if isinstance(error, duckdb.CatalogException)
            else ""
        )
        raise PlanError(f"{str(error).split(chr(10) + chr(10))[0].replace(chr(10), ' ')}{hint}") from None
