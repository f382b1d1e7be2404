"""Hashes of the contents of files. A file is read again only if its size or its times have changed."""

import hashlib
import json
import os
import re
import stat
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrate_kit.fingerprint.accesses import database_log, is_a_database, is_secret

COARSEST_CLOCK = 2_000_000_000  # nanoseconds, as on FAT
REMEMBERED_FROM = 100_000  # bytes. A smaller file is read about as quickly as a note of its hash.

_HASH_A_FILE = """import hashlib, os, sys
start = hashlib.sha1(b"blob %d\\0" % os.path.getsize(sys.argv[1]))
print(hashlib.file_digest(open(sys.argv[1], "rb"), lambda: start).hexdigest())"""


def file_hash(path: Path, memory: Path | None = None) -> str:
    """The id that git would give the file's content; empty if there is no such file.

    The hashes of large files are noted in the folder `memory`, so that they outlast this process.
    """
    try:
        info = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if not (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
        return ""
    if not (signature := settled_signature(info)):
        return _read_and_hash(path)
    return _remembered(path, signature, memory if info.st_size >= REMEMBERED_FROM else None)


def settled_signature(info: os.stat_result) -> str:
    """A string made from a file's metadata, which changes whenever its content does.

    It is empty if the file is so new that it could be changed again without its timestamps changing.
    """
    tick = COARSEST_CLOCK // 40 if info.st_mtime_ns % 1_000_000_000 else COARSEST_CLOCK
    is_settled = time.time_ns() - max(info.st_ctime_ns, info.st_mtime_ns) > tick
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}" if is_settled else ""


@lru_cache(maxsize=100_000)
def _remembered(path: Path, signature: str, memory: Path | None) -> str:
    if not memory:
        return _read_and_hash(path)
    note = memory / hashlib.sha1(os.fsencode(path)).hexdigest()
    with suppress(OSError):
        if (noted := note.read_text().rpartition(" "))[0] == signature:
            return noted[2]
    found = _read_and_hash(path)
    with suppress(OSError):  # a store that cannot be written to can still be read
        memory.mkdir(parents=True, exist_ok=True)
        write_at_once(note, f"{signature} {found}".encode())
    return found


def write_at_once(path: Path, data: bytes) -> None:
    """Writes a file so that no reader can see it half written."""
    (draft := path.with_name(uuid.uuid4().hex)).write_bytes(data)
    draft.replace(path)


def _read_and_hash(path: Path) -> str:
    if path.is_symlink():
        target = os.fsencode(os.readlink(path))
        return hashlib.sha1(b"blob %d\0%b" % (len(target), target)).hexdigest()
    if is_a_database(str(path)) and os.access(path, os.R_OK):
        # Closing a file drops every lock that the process has on it, and the notebook may have this one open.
        command = [sys.executable, "-I", "-S", "-c", _HASH_A_FILE, str(path)]
        return subprocess.run(command, capture_output=True, text=True, start_new_session=True).stdout.strip()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % path.stat().st_size)).hexdigest()


def content_hash(name: str, memory: Path) -> str:
    """Like `file_hash`, for what a reader of the file gets out of it.

    Links are followed, and a database includes its write-ahead log. Of a notebook only the cells' sources count, and of
    a `.env` file only the variables that are not credentials.
    """
    path = Path(os.path.realpath(name) if os.path.islink(name) else name)
    try:
        if log := database_log(str(path)):
            return _hash_of([file_hash(path, memory), file_hash(Path(log), memory)])
        if path.suffix == ".ipynb":
            with suppress(ValueError, KeyError, TypeError, FileNotFoundError):
                return _hash_of(["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]])
        if ".env" in (path.name[:4], path.suffix) and path.is_file():
            lines = re.findall(r"(?m)^ *(?:export +)?(\w*) *(.*)", path.read_text("utf-8-sig", "replace"))
            return _hash_of([line for line in lines if any(line) and not is_secret(line[0], line[1].strip("= '\""))])
        return file_hash(path, memory)
    except OSError as error:
        return type(error).__name__


def _hash_of(value: object) -> str:
    return hashlib.sha1(ascii(value).encode()).hexdigest()
