"""The store's format, as an ordered list of steps. A store's format version is how many it has had.

What a released step does to the tables is never changed: add a new step. The documented views hold no data, so they
are simply made again after the last step. Use no indexes, sequences or function defaults, since DuckDB has failed to
replay them after a kill.
"""

from collections.abc import Callable

from duckdb import DuckDBPyConnection

from orchestrate_kit.store import tables
from orchestrate_kit.store.row_migration import gather_rows
from orchestrate_kit.store.tasks_view import TASKS
from orchestrate_kit.store.views import VIEWS

# In format 2, only a call's request says that it went to the scripted API.
_MARK_SCRIPTED_CALLS = """
    UPDATE journal SET data = left(data, -1) || ',"scripted":true}'
    WHERE kind IN ('reservation', 'charge') AND json_extract_string(data, 'number') IN (
        SELECT data->>'call' FROM journal WHERE kind = 'request' AND contains(data, '"source":"scripted"')
    );
"""

# The runs of format 1 have no field `rules`. Their fingerprints cover less, which `first_details` makes up for.
_MARK_FIRST_FINGERPRINTS = """
    UPDATE journal SET data = left(data, -1) || ',"first_details":{}}'
    WHERE kind = 'plan' AND NOT contains(data, '"first_details":{')
        AND EXISTS (FROM journal WHERE kind = 'run' AND NOT contains(data, '"rules":'));
"""


def create_journal(db: DuckDBPyConnection) -> None:
    db.execute("""
        CREATE TABLE format (version INTEGER);
        INSERT INTO format VALUES (0);
        CREATE TABLE journal (seq BIGINT, time DOUBLE, kind VARCHAR, task VARCHAR, data VARCHAR, blob BLOB);
    """)


def to_format_2(db: DuckDBPyConnection) -> None:
    """Format 2 has more kinds of record and other views, in the same table."""


def to_format_3(db: DuckDBPyConnection) -> None:
    """Makes the typed tables, gives every fan-out a set of rows, and files all the records."""
    db.execute(tables.CREATE)
    if db.execute("SELECT 1 FROM journal LIMIT 1").fetchall():
        db.execute(_MARK_SCRIPTED_CALLS + _MARK_FIRST_FINGERPRINTS)
        gather_rows(db)
        db.execute(tables.FILE)


MIGRATIONS: list[Callable[[DuckDBPyConnection], None]] = [create_journal, to_format_2, to_format_3]


def migrate(db: DuckDBPyConnection, version: int) -> None:
    """Brings a store from `version` to the current format, all or nothing."""
    db.begin()
    for step in MIGRATIONS[version:]:
        step(db)
    db.execute(VIEWS + TASKS)
    db.execute("UPDATE format SET version = ?", [len(MIGRATIONS)])
    db.commit()
    db.execute("CHECKPOINT")  # a kill must not leave schema changes to be replayed from the log
