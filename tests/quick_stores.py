"""Saves the two things that would take most of a typical test's time: creating a store's tables and views, and starting
a DuckDB instance for each command. A new store is a copy of an empty one, and instances are used again.

A store is still a real file, which is locked, checkpointed, closed and read again for every command, and no instance
holds two at once. The product starts a new instance each time, because `duckdb.connect` on a file that is attached
elsewhere in the process drops the lock on it, and users may call that. The tests in tests/store/, and every process
that a test starts, open stores in the product's way.
"""

import re
import shutil
from contextlib import suppress

import duckdb

_idle = []


class DuckDB:
    """Takes the place of the module `duckdb` where stores are opened."""

    def __init__(self, empty_store):
        self._empty_store = empty_store

    def __getattr__(self, name):
        return getattr(duckdb, name)

    def connect(self, path, config):
        if not path.exists():
            shutil.copy(self._empty_store, path)
        return Connection(path)


class Connection:
    def __init__(self, path):
        self._instance = _idle.pop() if _idle else duckdb.connect(":memory:")
        self._db, self._statements, self._is_reusable = self._instance.cursor(), 0, True
        quoted = str(path).replace("'", "''")
        self._db.execute(f"ATTACH OR REPLACE '{quoted}' AS memory (TYPE duckdb)")  # as the default database

    def __getattr__(self, name):
        return getattr(self._db, name)

    def execute(self, sql, *parameters):
        """The first statement makes the settings that all stores have. Any later setting would outlast this store."""
        if self._statements and re.match(r"\s*(SET|PRAGMA|ATTACH)\b", sql):
            self._is_reusable = False
        self._statements += 1
        self._db.execute(sql, *parameters)
        return self

    def close(self):
        self._db.close()
        instance, self._instance = self._instance, None
        if instance and self._is_reusable:
            with suppress(duckdb.Error):
                instance.execute("ATTACH OR REPLACE ':memory:' AS memory")
                _idle.append(instance)
                return
        if instance:
            instance.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
