"""What one piece of work has accessed. `hooks.py` fills this in, and the same limits on imports and syntax apply."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from typing import Any

# The kinds of access. Each is noted with a name, which is an absolute path unless it says otherwise, and a value.
READ = "read"  # value: the file's signature at the time
READ_UNLESS_WRITTEN = "read unless written"  # `with_outcome` decides. Value: as for READ.
HANDED = "handed"  # to code that we cannot watch, which may read or write it. Value: as for READ.
PROBED = "probed"  # value: what `kind_of` gave
MEASURED = "measured"  # value: what `size_of` gave
LISTED = "listed"  # name: a folder, NUL and a pattern. Value: the names that matched, with NUL between them.
WROTE = "wrote"  # from the start, so that what was there before is lost
ALTERED = "altered"  # added to, or changed in some other way that may have kept what was there
REMOVED = "removed"
VARIABLE = "variable"  # name: the variable's. Value: what `variable_hash` gave.
LIBRARY = "library"  # name: a top-level module. Value: the folder that it is installed in, if another Python used it.
RESULT = "result"  # read as `plan[task]`. Name: the store, NUL and the task's id. Value: its digest, if it has one.

CHANGED = "changed while it was in use"  # in place of a signature
EVERYTHING = "**"  # the pattern for all the files in and below a folder

NOBODYS_INPUT = re.compile(
    r"\.(git|hg|svn|orchestrate|ipynb_checkpoints|virtual_documents|DS_Store|venv|tox|cache|\w+_cache|_.*|.*\.sw[op])"
    r"|__pycache__|node_modules|(site|dist)-packages|.*\.egg-info|nohup\.out|\.?~.*|.*~|.*\.(tmp|pyc|wal)"
    r"|.*\.\w+-(shm|wal|journal)"
)
"""The names of files and folders that editors, package managers and other tools keep for themselves."""

ENVIRONMENT_OR_CACHE_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")  # tools mark a cache with the last

_SECRET_NAME = re.compile(
    r"(?i)(.*[_.-])?((api|access|secret|private|ssh|licen[cs]e)[_-]?key(_id)?|secrets?|pass(word|wd|phrase)?"
    r"|credentials?|auth|pat|(?<!os_)(?<!pad_)(?<!unk_)(?<!sep_)(?<!stop_)(?<!mask_)token)(_?\d+)?|pgpassword"
)
_DATABASE = re.compile(r"\.(db3?|sqlite3?|duckdb|ddb|gpkg)([-.]wal)?$")
_SYSTEM = re.compile(r"/(etc|run|s?bin|lib\d*|usr/(local/)?(s?bin|lib\w*|share|include))(/|$)")

real_stat, real_expanduser = os.stat, os.path.expanduser  # as they are before `hooks.py` wraps them


def signature(path: str) -> str:
    """A text that changes whenever the file's content does. It is empty if there is no such file."""
    info = _status(path)
    if not info or not stat.S_ISREG(info.st_mode):
        return ""
    log = database_log(path)
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}{log and signature(log)}"


def is_a_database(path: str) -> bool:
    return bool(_DATABASE.search(path))


def database_log(path: str) -> str:
    """The write-ahead log that holds the latest changes to an SQLite or DuckDB file, if it has one."""
    logs = (path + ending for ending in ("-wal", ".wal")) if is_a_database(path) else ()
    return next((log for log in logs if (info := _status(log)) and info.st_size), "")


def kind_of(path: str) -> str:
    info = _status(path)
    return "" if not info else "folder" if stat.S_ISDIR(info.st_mode) else "file"


def size_of(path: str) -> str:
    info = _status(path)
    return f"{info.st_size} bytes" if info and stat.S_ISREG(info.st_mode) else kind_of(path)


def _status(path: str) -> os.stat_result | None:
    try:
        return real_stat(path)
    except (OSError, ValueError):
        return None


def names_in(folder: str, pattern: str) -> list[str]:
    """The names that match a pattern, relative to the folder. Notebooks match only a pattern that asks for them."""
    if pattern == EVERYTHING:
        found = list(_files_below(folder))
    elif pattern == "*":
        found = os.listdir(folder) if os.access(folder, os.R_OK) and kind_of(folder) == "folder" else []
    else:
        prefix = os.path.join(folder, "")
        found = [path[len(prefix) :] for path in glob.glob(glob.escape(prefix) + pattern, recursive=True)]
    wanted = (name for name in found if not name.endswith(".ipynb") or pattern.endswith(".ipynb"))
    return sorted(name for name in wanted if name and not any(map(NOBODYS_INPUT.fullmatch, name.split(os.sep))))


def _files_below(folder: str) -> Iterator[str]:
    start = len(os.path.join(folder, ""))
    for parent, folders, files in os.walk(folder):
        folders[:] = (name for name in folders if not NOBODYS_INPUT.fullmatch(name))
        if any(marker in files or marker in folders for marker in ENVIRONMENT_OR_CACHE_MARKERS):
            folders.clear()
        else:
            yield from (os.path.join(parent, name)[start:] for name in files)


def is_secret(name: str, value: str = "") -> bool:
    """Whether a variable or a file holds a credential. `SORT_KEY=year` does not, so there the value decides."""
    looks_random = len(value) >= 8 and re.fullmatch(r"\S*[\d-]\S*", value)
    return bool(_SECRET_NAME.fullmatch(name) or (name.upper().endswith("KEY") and looks_random))


def variable_hash(name: str, value: str | None) -> str:
    """Hashes an environment variable, less any password in a URL. Returns "" if it is not set."""
    if value is None:
        return ""
    value = re.sub(r"(://[^/:@\s]*):[^/@\s]*@", r"\1@", value)
    return hashlib.blake2b(ascii((name, value)).encode(), digest_size=8).hexdigest()


class Recording:
    """The accesses of one piece of work. It keeps one of each kind to each name."""

    counts_modules = False  # whether importing one of the user's own modules counts as reading its file

    def __init__(self) -> None:
        self.accesses: dict[tuple[str, str], str] = {}
        self.is_open = True
        self.searched: set[str] = set()  # folders that a library has listed, and whose files it will ask about
        self.copying_variables: set[object] = set()  # the places in the code that go through the whole environment

    def note(self, kind: str, name: str, value: str = "") -> None:
        self.accesses.setdefault((kind, name), value)

    def note_file(self, kind: str, path: str) -> None:
        """Notes a path with its present state, unless the work made that file itself."""
        before = self.accesses.get((kind, path))
        if is_open_to_change(kind, before) and (WROTE, path) not in self.accesses:
            now = {PROBED: kind_of, MEASURED: size_of}.get(kind, signature)(path)
            if now != before:
                self.accesses.pop((kind, path), None)
                self.note(kind, path, now)

    def note_listing(self, folder: str, pattern: str) -> list[str]:
        name = f"{folder}\0{pattern}"
        if (LISTED, name) not in self.accesses:
            self.note(LISTED, name, "\0".join(names_in(folder, pattern)))
        return [match for match in self.accesses[LISTED, name].split("\0") if match]

    def note_handed(self, path: str) -> None:
        """Notes all that code which we cannot watch may read, when it is given a file, a folder or a pattern."""
        found = kind_of(path)
        if found == "folder":
            if may_be_an_input(path):
                self.note_whole_folder(path)
        elif not found and re.search(r"[*?[]", path):
            folder, pattern = split_pattern(path, os.getcwd())
            for name in self.note_listing(folder, pattern):
                self.note_handed(os.path.join(folder, name))
        else:
            self.note_file(HANDED, path)

    def note_whole_folder(self, folder: str) -> None:
        self.note(HANDED, folder, "folder")
        for name in self.note_listing(folder, EVERYTHING):
            self.note_file(HANDED, os.path.join(folder, name))

    def note_variable(self, name: str, value: str | None) -> None:
        if (VARIABLE, name) not in self.accesses and not is_secret(name, value or ""):
            self.note(VARIABLE, name, variable_hash(name, value))

    def note_command(self, words: list[str] | str, folder: str) -> None:
        """Called when the work is about to start another program."""


def is_open_to_change(kind: str, before: str | None) -> bool:
    """Whether to note a path again. Its first state counts, unless the work is waiting for it to come or go."""
    return before is None or kind == PROBED or (kind == READ and not before)


def with_outcome(accesses: dict[tuple[str, str], str]) -> dict[tuple[str, str], str]:
    """Adds what can be told only when the work has ended: which files are no longer as it found them.

    A file that was handed over and has changed is taken to have been written by the work.
    """
    found = dict(accesses)
    for (kind, path), before in list(found.items()):
        if kind == HANDED and before == "folder":
            now = (os.path.join(path, name) for name in names_in(path, EVERYTHING))
            changed = [file for file in now if signature(file) != accesses.get((HANDED, file))]
            found.update({(ALTERED, file): "" for file in ([path, *changed] if changed else [])})
        elif kind == HANDED and not before and kind_of(path) == "folder":
            found.update({(WROTE, os.path.join(path, name)): "" for name in ["", *names_in(path, EVERYTHING)]})
        elif kind == READ_UNLESS_WRITTEN and signature(path) == before:
            found[READ, path] = before
            found.pop((WROTE, path), None)
        elif kind in (READ, HANDED) and signature(path) != before:
            found[kind, path] = before and CHANGED
            if kind == HANDED:
                found.setdefault((ALTERED if before else WROTE, path), "")
    return found


def split_pattern(pattern: str, base: str) -> tuple[str, str]:
    """The deepest folder that has no wildcard, and the rest of the pattern. The name of `base` is no pattern."""
    base = os.path.join(base, "")
    pattern = pattern[len(base) :] if pattern.startswith(base) else pattern
    folder = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    return os.path.join(base, folder), pattern[len(folder) :].lstrip(os.sep)


def absolute(path: Any) -> str:
    """Makes a path absolute. A `..` stays in it, to show that it was given relative to the project."""
    return os.path.join(os.getcwd(), os.fsdecode(path))


def may_be_an_input(folder: str) -> bool:
    """Whether a folder could be an input. A whole disk, a home folder or one of the system's own cannot."""
    whole, here = os.path.join(os.path.normpath(folder), ""), os.path.join(os.getcwd(), "")
    is_too_wide = (here.startswith(whole) and here != whole) or real_expanduser("~/").startswith(whole)
    return not (is_too_wide or is_a_setting(folder) or re.match(r"/(proc/|sys/|dev/|(tmp|usr|var)/$)", whole))


def is_a_setting(path: str) -> bool:
    """Whether this is a part of the system or of the user's settings, which libraries read for their own ends."""
    is_outside = not path.startswith(os.path.join(os.getcwd(), "")) or os.getcwd() in (os.sep, real_expanduser("~"))
    return is_outside and bool(_SYSTEM.match(path) or path.startswith(real_expanduser("~/.")))
