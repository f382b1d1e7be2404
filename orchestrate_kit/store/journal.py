"""An append-only table of records. Records are staged, and one statement commits them all or none."""

import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import duckdb

from orchestrate_kit.store.database import StoreError, connect, stamp

CACHE_BYTES = 64 * 2**20
READ_AHEAD = 4096  # records; a query costs as much as hundreds of small rows
SMALL_BYTES = 32_768

Row = tuple[int, str, str | None, str, bytes | None]


class Journal:
    """Opens its file on first use, and holds the lock until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.next_seq = 1
        self._db: duckdb.DuckDBPyConnection | None = None
        self._staged: dict[int, Row] = {}
        self._cache: OrderedDict[int, tuple[str, bytes]] = OrderedDict()
        self._cached_bytes = 0
        self._last: tuple[int, float] | None = None  # the newest record that we know of
        self._stamp: object = None

    @property
    def db(self) -> duckdb.DuckDBPyConnection:
        if self._db is None:
            self._db = connect(self.path)
        return self._db

    def looks_untouched(self) -> bool:
        """A cheap sign that nobody has written since we did."""
        return self._db is not None or self._stamp == stamp(self.path)

    def catch_up(self) -> bool:
        """Takes the lock, and says whether the store holds anything that we have not seen."""
        [(seq, when)] = self.query("SELECT coalesce(max(seq), 0), coalesce(max(time), 0) FROM journal")
        if (seq, when) == self._last:
            return False
        self.forget()
        self._last, self.next_seq = (seq, when), seq + 1
        return True

    def forget(self) -> None:
        """Drops all that is staged or cached, so that the next `catch_up` starts afresh."""
        self._staged.clear()
        self._cache.clear()
        self._cached_bytes, self._last, self._stamp = 0, None, None

    def close(self) -> None:
        if self._db is not None:
            db, self._db = self._db, None
            db.close()
            self._stamp = stamp(self.path) if self._last else None

    def sketch(self) -> "Journal":
        """A journal that reads what this one has committed, and whose own records are never to be committed."""
        sketch = Journal(self.path)
        sketch._db, sketch.next_seq = self.db, self.next_seq
        return sketch

    @property
    def has_staged(self) -> bool:
        return bool(self._staged)

    def stage(self, kind: str, task: str | None, data: str, blob: bytes | None = None) -> int:
        seq, self.next_seq = self.next_seq, self.next_seq + 1
        self._staged[seq] = (seq, kind, task, data, blob)
        return seq

    def commit(self) -> None:
        if not self._staged:
            return
        rows, now = list(self._staged.values()), max(time.time(), self._last[1] if self._last else 0)
        self.query(
            "INSERT INTO journal SELECT unnest($2), $1, unnest($3), unnest($4), unnest($5), unnest($6::BLOB[])",
            now,
            *map(list, zip(*rows, strict=True)),
        )
        self._staged.clear()
        self._last = (self.next_seq - 1, now)
        for seq, kind, _, data, blob in rows:
            if kind == "output" and blob is not None:
                self._remember(seq, data, blob)

    def output(self, seq: int) -> tuple[str, bytes]:
        """The data and the value of an output record."""
        if staged := self._staged.get(seq):
            return staged[3], staged[4] or b""
        if seq not in self._cache:
            first = seq - seq % READ_AHEAD
            for row in self.query(
                """SELECT seq, data, blob FROM journal WHERE seq BETWEEN $2 AND $3 AND kind = 'output'
                   AND (seq = $1 OR octet_length(blob) + length(data) < $4) ORDER BY seq = $1""",
                *(seq, first, first + READ_AHEAD - 1, SMALL_BYTES),
            ):
                self._remember(*row)
        if seq not in self._cache:
            raise StoreError(f"The store {self.path} no longer holds this result. Was it replaced?")
        self._cache.move_to_end(seq)
        return self._cache[seq]

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self.db.execute(sql, parameters).fetchall()
        except duckdb.Error as error:
            raise StoreError(f"The store {self.path} failed: {error}") from error

    def _remember(self, seq: int, data: str, blob: bytes) -> None:
        if seq not in self._cache:
            self._cache[seq] = (data, blob)
            self._cached_bytes += len(data) + len(blob)
        while self._cached_bytes > CACHE_BYTES and len(self._cache) > 1:
            _, (data, blob) = self._cache.popitem(last=False)
            self._cached_bytes -= len(data) + len(blob)
