"""Opening a store's file: creating it, checking its format, and naming whoever else holds it."""

import os
import re
import time
from pathlib import Path

import duckdb
import psutil

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.store.migrations import MIGRATIONS, migrate

SUFFIX = ".duckdb"
PATIENCE = 1.0  # seconds: long enough for another process to finish a short command
# Our statements are small, and waking other threads for them takes longer than they do.
_SETTINGS = "SET autoinstall_known_extensions = false; SET threads = 1"


class StoreError(PlanError):
    """The store cannot be opened, read or written."""


class StoreHeld(StoreError):
    """Another process is using the store."""


def failure_of(path: Path, error: Exception) -> StoreError:
    return StoreError(f"The store {path} failed: {error}")


def connect(path: Path) -> duckdb.DuckDBPyConnection:
    """Opens and locks the store, creating or migrating it if need be."""
    try:
        if not path.exists():
            _create(path)
        db = _wait_for(path)
    except (OSError, duckdb.Error) as error:
        raise StoreError(f"The store {path} cannot be opened, and was left as it is: {error}") from error
    try:
        _bring_up_to_date(db, path)
    except BaseException:
        db.close()
        raise
    return db


def _create(path: Path) -> None:
    """Builds the file under another name, so that a kill cannot leave half a store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.new")
    draft.unlink(missing_ok=True)
    with duckdb.connect(draft, config={"storage_compatibility_version": "v1.2.0"}) as db:
        migrate(db, 0)
    if path.exists():
        draft.unlink()
    else:
        _log_of(path).unlink(missing_ok=True)  # it belongs to a store that was deleted
        draft.replace(path)


def _wait_for(path: Path) -> duckdb.DuckDBPyConnection:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return duckdb.connect(path).execute(_SETTINGS)
        except duckdb.IOException as error:
            holder = re.search(r"\(PID (\d+)\)", str(error))
            if not holder:
                raise
            if time.monotonic() > deadline:
                raise StoreHeld(
                    f"The plan `{path.stem}` is in use by {_describe(int(holder[1]))}. "
                    "Wait for its run to end, pause it there, or stop that process."
                ) from None
        time.sleep(0.1)


def _describe(pid: int) -> str:
    try:
        process = psutil.Process(pid)
        is_kernel = any("ipykernel" in word for word in process.cmdline())
        return f"{'a Jupyter kernel' if is_kernel else process.name()} (process {pid}, in {process.cwd()})"
    except psutil.Error:
        return f"process {pid}"


def _bring_up_to_date(db: duckdb.DuckDBPyConnection, path: Path) -> None:
    try:
        [(version,)] = db.execute("SELECT version FROM format").fetchall()
    except (duckdb.Error, ValueError) as error:
        raise StoreError(f"{path} is damaged or is not a plan's store. It was left as it is.") from error
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer version of orchestrate_kit (format {version}; "
            f"this version reads up to {len(MIGRATIONS)}). Upgrade the package to open it."
        )
    if version < len(MIGRATIONS):
        migrate(db, version)


def _log_of(path: Path) -> Path:
    return path.with_name(path.name + ".wal")


def stamp(path: Path) -> tuple[tuple[int, int, int], ...]:
    """Differs whenever the store was written to. It must not open the file: that would drop our lock."""
    found = []
    for file in (path, _log_of(path)):
        try:
            stat = file.stat()
        except OSError:
            continue
        found.append((stat.st_ino, stat.st_mtime_ns, stat.st_size))
    return tuple(found)
