"""Writes and reads a store's records. They are staged, and then committed all or none. `tables.py` has the theory."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from orchestrate_kit.store import tables
from orchestrate_kit.store.database import Stamp, StoreError, connect, failure_of, leave_untouched, stamp

CACHE_BYTES = 32 * 2**20
READ_AHEAD = 4096  # records; a query costs as much as hundreds of small rows
READ_AT_ONCE = 20_000  # records
READ_AHEAD_BYTES = 4 * 2**20
MERGED_UP_TO_BYTES = 4 * 2**20
FILE_AT_BYTES = 10 * 2**20  # DuckDB writes its log into the file at 16 MB, and the journal should be empty by then
FILE_ON_CLOSING_BYTES = 2**19  # with less than this, filing takes longer than it saves later queries

Row = tuple[str, str | None, str, bytes | None]  # kind, task, data, blob


class Journal:
    """Opens its file on first use, and holds the lock until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.next_seq = 1
        self._db: duckdb.DuckDBPyConnection | None = None
        self._appender: duckdb.Appender | None = None
        self._staged: dict[int, Row] = {}
        self.is_dry = False
        self._dry_outputs: dict[int, Row] = {}
        self._cache: OrderedDict[int, tuple[str, bytes]] = OrderedDict()
        self._cached_bytes = 0
        self._passed_bytes = 0  # read or written since DuckDB last freed its cache
        self._size = 0  # roughly, of the file with its log
        self._unfiled_bytes = 0
        self._has_written = False  # since the file was opened, and with no failure
        self._last: tuple[int, float] | None = None  # the newest record that we know of
        self._left_as: Stamp | None = None

    @property
    def db(self) -> duckdb.DuckDBPyConnection:
        if self._db is None:
            self._db, self._size = connect(self.path), 0
            self._grow(sum(size for *_, size in stamp(self.path)))
        return self._db

    @property
    def last_written(self) -> float:
        return self._last[1] if self._last else 0.0

    def looks_untouched(self) -> bool:
        """A cheap sign that nobody has written since we did."""
        return self._db is not None or (self._last is not None and self._left_as == stamp(self.path))

    def change_by_others(self) -> Stamp | None:
        """The stamp of the store's files, if they are not as we last left them."""
        return None if self._db is not None or (now := stamp(self.path)) == self._left_as else now

    def catch_up(self) -> bool:
        """Takes the lock, and says whether the store holds anything that we have not seen."""
        [(seq, when, self._unfiled_bytes)] = self.query(
            f"""SELECT coalesce(max(seq), 0), coalesce(max(time), 0),
                    (SELECT coalesce(sum(strlen(data) + coalesce(octet_length(blob), 0)), 0) FROM journal)
                FROM {tables.LAST_RECORD}"""
        )
        if (seq, when) == self._last:
            return False
        self.forget()
        self._last, self.next_seq = (seq, when), seq + 1
        return True

    def forget(self) -> None:
        """Drops all that is staged or cached, so that the next `catch_up` starts afresh."""
        self._staged.clear()
        self._cache.clear()
        self._cached_bytes, self._last = 0, None

    def close(self, may_file: bool = True) -> None:
        """`may_file` must be False if the file has been moved or replaced, since its log still has the old name."""
        self._has_written &= may_file
        if self._db is not None:
            with suppress(StoreError):  # the records are safe where they are
                self.file_if_many()
            db, self._db, self._appender, self._has_written = self._db, None, None, False
            db.close()
            self._left_as = stamp(self.path)

    def for_dry_run(self) -> "Journal":
        """A journal that reads what this one has committed, and whose own commits write nothing. It keeps only the
        outputs that were in them."""
        for_dry_run = Journal(self.path)
        for_dry_run._db, for_dry_run.next_seq, for_dry_run.is_dry = self.db, self.next_seq, True
        return for_dry_run

    # Writing

    @property
    def has_staged(self) -> bool:
        return bool(self._staged)

    def stage(self, kind: str, task: str | None, data: str, blob: bytes | None = None) -> int:
        seq, self.next_seq = self.next_seq, self.next_seq + 1
        self._staged[seq] = (kind, task, data, blob)
        return seq

    def extend(self, seq: int, more: str) -> None:
        """Adds the fields of a JSON object to the data of a staged record."""
        kind, task, data, blob = self._staged[seq]
        self._staged[seq] = (kind, task, f"{data[:-1]},{more[1:]}", blob)

    def skip_seq(self) -> int:
        """A number that no record will have. Another record must be staged before the next commit."""
        self.next_seq += 1
        return self.next_seq - 1

    def commit(self) -> None:
        if self.is_dry:
            self._dry_outputs |= {seq: row for seq, row in self._staged.items() if row[0] == "output"}
            self._staged.clear()
        if not self._staged:
            return
        now = max(time.time(), self.last_written)
        rows = [(seq, now, *row) for seq, row in self._staged.items()]
        self._grow(size := sum([len(data) + len(blob or "") for _, _, data, blob in self._staged.values()]))
        self._unfiled_bytes += size
        self._write(rows, is_filing=self._unfiled_bytes > FILE_AT_BYTES)
        self._last = (self.next_seq - 1, now)
        for seq, (kind, _, data, blob) in self._staged.items():
            if blob and kind == "output":
                self._remember(seq, data, blob)
        self._staged.clear()
        self._passed_through(size)

    def file_if_many(self) -> None:
        """Files the records that we have committed, if there are enough of them to slow queries down."""
        if self._has_written and self._unfiled_bytes > FILE_ON_CLOSING_BYTES:
            self._write([], is_filing=True)

    def _write(self, rows: list[Any], is_filing: bool) -> None:
        """Appends to the journal and may file it, in one transaction. So a large value is not written twice."""
        try:
            self._appender = self._appender or self.db.appender("journal")
            if is_filing:
                self.db.begin()
            self._appender.append_rows(rows)
            self._appender.flush()
            if is_filing:
                self.db.execute(tables.FILE).commit()
                self._unfiled_bytes = 0
        except duckdb.Error as error:
            with suppress(duckdb.Error):  # there is no transaction to roll back
                self.db.rollback()
            raise self._failed(error) from error
        self._has_written = True

    def _grow(self, size: int) -> None:
        """Adds `size` to the store's estimated size, and stops DuckDB's merging once the store is large.

        DuckDB merges rows that were saved at different times, which keeps a small file tidy. But it does so in memory,
        so in a large file that would make memory and time grow with all that is stored.
        """
        before, self._size = self._size, self._size + size
        if before <= MERGED_UP_TO_BYTES < self._size:
            self.query("SET max_vacuum_tasks = 0")

    def _failed(self, error: duckdb.Error) -> StoreError:
        self._appender, self._has_written = None, False
        leave_untouched(self.db)
        return failure_of(self.path, error)

    # Reading

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self.db.execute(sql, parameters).fetchall()
        except duckdb.Error as error:
            raise self._failed(error) from error

    def columns(self, sql: str, *parameters: object) -> dict[str, Any]:
        """The result of a query as NumPy arrays, by column."""
        try:
            return self.db.execute(sql, parameters).fetchnumpy()
        except duckdb.Error as error:
            raise self._failed(error) from error

    def stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        """For a query that gives too much to be held at once."""
        try:
            with self.db.cursor() as cursor:
                cursor.execute(sql, parameters)
                while rows := cursor.fetchmany(READ_AHEAD):
                    yield from rows
        except duckdb.Error as error:
            raise self._failed(error) from error

    def records(self, *kinds: str) -> Iterator[tuple[int, str, str, str]]:
        """The seq, kind, task and data of every record of these kinds, staged ones included, in order."""
        selects = (
            f"SELECT seq, kind, task, data FROM {view} WHERE kind IN {kinds}" for view in {*map(tables.view_of, kinds)}
        )
        yield from self.stream(f"{' UNION ALL '.join(selects)} ORDER BY seq")
        yield from (
            (seq, kind, task or "", data) for seq, (kind, task, data, _) in self._staged.items() if kind in kinds
        )

    def output(self, seq: int) -> tuple[str, bytes]:
        """The data and the value of an output record."""
        if staged := self._staged.get(seq) or self._dry_outputs.get(seq):
            return staged[2], staged[3] or b""
        if seq not in self._cache:
            self._read_around(seq)
        if seq not in self._cache:
            raise StoreError(f"The store {self.path} no longer holds this result. Was it replaced?")
        self._cache.move_to_end(seq)
        return self._cache[seq]

    def read(self, seq: int) -> tuple[str, bytes]:
        """The data and the blob of a reply or a tool call."""
        if staged := self._staged.get(seq):
            return staged[2], staged[3] or b""
        [(data, blob)] = self.query("SELECT data, blob FROM all_messages WHERE seq = ?", seq)
        return data, blob or b""

    def read_many(self, seqs: Iterable[int], kind: str) -> Iterator[tuple[str, bytes]]:
        """The data and the blob of each of these records, in the order given."""
        return self.rows_at(seqs, "data, blob", tables.view_of(kind))

    def rows_at(self, seqs: Iterable[int], columns: str, view: str) -> Iterator[Any]:
        """These columns for each of these record numbers, in the order given."""
        rest = iter(seqs)
        sql = f"""SELECT seq, {columns} FROM {view}
                  WHERE seq BETWEEN ? AND ? AND seq IN (SELECT unnest(?::JSON::BIGINT[]))"""
        while some := list(islice(rest, READ_AT_ONCE)):
            found = {row[0]: row[1:] for row in self.query(sql, min(some), max(some), str(some))}
            yield from (found.get(seq) or self.output(seq) for seq in some)

    def _read_around(self, seq: int) -> None:
        """Reads an output with as many of its neighbours as are cheap to read."""
        [(first, last, size)] = self.query(
            """SELECT min(seq), max(seq), sum(size) FROM (
                   SELECT seq, size FROM all_outputs WHERE seq BETWEEN $1 - $2 AND $1 + $2
                   QUALIFY seq = $1 OR sum(size) OVER (ORDER BY abs(seq - $1)) < $3)""",
            *(seq, READ_AHEAD, READ_AHEAD_BYTES),
        )
        outputs = "SELECT seq, data, blob FROM all_outputs WHERE seq BETWEEN ? AND ?"
        for row in self.query(outputs, first, last):
            self._remember(*row)
        self._passed_through(size or 0)

    def _passed_through(self, size: int) -> None:
        """Now and then, makes DuckDB free the data that it has cached, which can grow to most of the machine's memory.

        A permanent memory limit would refuse one large result, so we lower the limit only for a moment.
        """
        self._passed_bytes += size
        if self._passed_bytes <= CACHE_BYTES:
            return
        self._passed_bytes = 0
        [(usual,)] = self.query("SELECT current_setting('memory_limit')")
        with suppress(duckdb.Error):  # a query may be using more
            self.db.execute(f"SET memory_limit = '{CACHE_BYTES}B'")
        self.query("SET memory_limit = ?", usual)

    def _remember(self, seq: int, data: str, blob: bytes) -> None:
        if seq not in self._cache:
            self._cache[seq] = (data, blob)
            self._cached_bytes += len(data) + len(blob)
        while self._cached_bytes > CACHE_BYTES and len(self._cache) > 1:
            _, (data, blob) = self._cache.popitem(last=False)
            self._cached_bytes -= len(data) + len(blob)
