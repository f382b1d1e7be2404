"""Runs a person's query on a store."""

from typing import TYPE_CHECKING

import duckdb

from orchestrate_kit.core.errors import PlanError

if TYPE_CHECKING:
    import pandas as pd


def select(db: duckdb.DuckDBPyConnection, query: str) -> "pd.DataFrame":
    """Runs a query that only reads."""
    try:
        statements = db.extract_statements(query)
        if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
            raise PlanError("Give one query that only reads, such as `SELECT * FROM tasks`.")
        return db.execute(query).df()
    except duckdb.Error as error:
        hint = (
            " The views are tasks, attempts, results, calls, requests, events and runs."
            if isinstance(error, duckdb.CatalogException)
            else ""
        )
        raise PlanError(f"{str(error).split(chr(10) + chr(10))[0].replace(chr(10), ' ')}{hint}") from None
