"""Turns accesses into `Reads` that can be stored, and says how stored ones differ from the present."""

import os
import re
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from orchestrate_kit.core.reads import Accesses, Change, Reads
from orchestrate_kit.core.record import replace
from orchestrate_kit.fingerprint import libraries
from orchestrate_kit.fingerprint.accesses import (
    ALTERED,
    CHANGED,
    HANDED,
    LIBRARY,
    LISTED,
    MEASURED,
    NOBODYS_INPUT,
    PROBED,
    READ,
    REMOVED,
    VARIABLE,
    WROTE,
    is_secret,
    kind_of,
    names_in,
    size_of,
    variable_hash,
)
from orchestrate_kit.fingerprint.files import content_hash

THIS_PYTHON = "."  # in place of the folders where this interpreter's libraries are installed

_ABOUT_THE_SESSION = re.compile(
    r"(?i)_|HOME|(OLD)?PWD|(LD_LIBRARY_|MAN)?PATH|SHELL|SHLVL|USER(NAME|PROFILE)?|LOGNAME|HOSTNAME|TE?MP(DIR)?|COLUMNS"
    r"|LINES|DISPLAY|LANG(UAGE)?|\w*(PAGER|EDITOR|COLOR|TERM|PROXY|_THREADS|_VISIBLE_DEVICES|CA_BUNDLE|CACHE)(_\w+)?"
    r"|MPLBACKEND|VIRTUAL_ENV|PYTHON(?!HASHSEED)\w*"
    r"|(LC|XDG|SSH|SSL|DBUS|TMUX|JPY|JUPYTER|IPYTHON|VSCODE|PYDEVD|CONDA|PYTEST|DASK|SLURM|PBS|ORCHESTRATE)(_\w*)?"
)
"""Variables that say where and how a process runs. They differ between a kernel, a terminal and a worker."""


class Project:
    """The folder that stored paths are relative to. `home` holds the stores, and `memory` is for `file_hash`."""

    def __init__(self, root: Path, home: Path, memory: Path) -> None:
        self._root, self._home, self.memory = os.path.join(root, ""), os.path.join(home, ""), memory

    # Paths

    def stored(self, path: str) -> str:
        """An absolute path as it is stored. Bytes that are not text are percent-encoded."""
        whole = os.path.normpath(path)
        is_relative = path.startswith(self._root) or os.path.join(whole, "").startswith(self._root)
        if is_relative:
            whole = whole[len(self._root) :] if whole.startswith(self._root) else os.path.relpath(whole, self._root)
        return _escaped(whole)

    def actual(self, stored: str) -> str:
        return os.path.join(self._root, unquote(stored, errors="surrogateescape"))

    def _counts(self, path: str) -> str | None:
        """The stored form of a path, unless it is nobody's input."""
        if os.path.join(os.path.normpath(path), "").startswith((self._home, "/proc/", "/sys/", "/dev/")):
            return None
        parts = (stored := self.stored(path)).split(os.sep)
        stem, suffix = os.path.splitext(parts[-1])
        is_a_credential = suffix in (".pem", ".key") or (
            suffix in ("", ".txt", ".json", ".toml", ".yaml", ".yml") and is_secret(stem) and kind_of(path) == "file"
        )
        return None if is_a_credential or any(map(NOBODYS_INPUT.fullmatch, parts)) else stored

    def is_temporary(self, stored: str) -> bool:
        return os.path.isabs(stored) and stored.startswith(os.path.join(tempfile.gettempdir(), ""))

    def content(self, stored: str) -> str:
        return content_hash(self.actual(stored), self.memory)

    # Recording

    def reads_of(self, accesses: Accesses, writer: str, own: Container[str]) -> list[Reads]:
        """Turns accesses into `Reads`, hashing the files. `own` has the paths that this attempt has written before.

        What this process cannot see at all, such as a file or a variable that only a worker has, counts as absent.
        """
        files, listed, around = Reads(), Reads(), Reads()
        for (kind, name), value in accesses.items():
            if kind == VARIABLE and not _ABOUT_THE_SESSION.fullmatch(name):
                around.variables[_escaped(name)] = value if name in os.environ else ""
            elif kind == LIBRARY:
                around.libraries[name] = (self._where(value), libraries.version_used(name, value))
            elif kind in (WROTE, ALTERED, REMOVED) and (path := self._counts(name)):
                how = files.wrote.get(path, kind).replace(REMOVED, WROTE)
                files.wrote[path] = how if kind_of(name) else REMOVED
        for (kind, name), value in accesses.items():
            folder, _, pattern = name.partition("\0")
            if kind not in (READ, HANDED, PROBED, MEASURED, LISTED) or not (path := self._counts(folder)):
                continue
            is_new_output = not value and path in files.wrote
            if kind == LISTED:
                names = value.split("\0") if value and kind_of(folder) else []
                listed.listings.setdefault(path, {})[_escaped(pattern)] = self._not_in_home(folder, names)
            elif path in own or (kind, value) == (HANDED, "folder") or (is_new_output and kind in (HANDED, MEASURED)):
                continue
            elif kind in (READ, HANDED):
                files.files[path] = value if value in ("", CHANGED) else self.content(path)
            elif kind == MEASURED or path not in files.probes:
                files.probes[path] = value if kind_of(name) else ""
        probes = {path: found for path, found in files.probes.items() if path not in files.files}
        scratch = {self.stored(name) for kind, name in accesses if kind == WROTE} - files.files.keys()
        wrote = {path: how for path, how in files.wrote.items() if how != REMOVED or path not in scratch}
        files = replace(files, probes=probes, wrote=wrote, writer=writer if wrote else "")
        return [part for part in (around, listed, files) if part != Reads()]

    def _not_in_home(self, folder: str, names: list[str]) -> list[str]:
        start = os.path.join(os.path.normpath(folder), "")
        inside = self._home[len(start) :] if self._home.startswith(start) else None
        return [_escaped(name) for name in names if not (inside and f"{name}{os.sep}".startswith(inside))]

    def _where(self, folders: str) -> str:
        if folders and set(folders.split(os.pathsep)) == set(libraries.own_folders()):
            return THIS_PYTHON
        return os.pathsep.join(self.stored(folder) for folder in folders.split(os.pathsep) if folder)

    def _folders(self, where: str) -> str:
        if where == THIS_PYTHON:
            return os.pathsep.join(libraries.own_folders())
        return os.pathsep.join(self.actual(folder) for folder in where.split(os.pathsep) if folder)

    # Comparing

    def as_it_is_now(self, reads: Reads) -> Reads:
        """What would be recorded if the same things were read again."""
        return replace(
            reads,
            files={path: self.content(path) for path in reads.files},
            probes={path: self._probe(path, then) for path, then in reads.probes.items()},
            listings={
                folder: {pattern: self._listing(folder, pattern) for pattern in patterns}
                for folder, patterns in reads.listings.items()
            },
            variables={name: variable_hash(name, os.environ.get(name)) for name in reads.variables},
            libraries={
                name: (where, libraries.version_used(name, self._folders(where)))
                for name, (where, _) in reads.libraries.items()
            },
        )

    def _probe(self, path: str, then: str) -> str:
        return (size_of if then[:1].isdigit() else kind_of)(self.actual(path))

    def _listing(self, folder: str, pattern: str) -> list[str]:
        actual = self.actual(folder)
        return self._not_in_home(actual, names_in(actual, unquote(pattern, errors="surrogateescape")))

    def changes(self, reads: Reads) -> Iterator[Change]:
        for path, then in reads.files.items():
            if (now := self.content(path)) != then:
                yield _change(path, then, now)
        for path, then in reads.probes.items():
            if (now := self._probe(path, then)) != then:
                yield _change(path, then, now)
        for folder, patterns in reads.listings.items():
            for pattern, names in patterns.items():
                before = set(names)
                for name in sorted(before.symmetric_difference(self._listing(folder, pattern))):
                    was_there = "there" * (name in before)
                    yield _change(os.path.normpath(os.path.join(folder, name)), was_there, "" if was_there else "there")
        for name, then in reads.variables.items():
            if (now := variable_hash(name, os.environ.get(name))) != then:
                how = "changed" if then and now else "is now set" if now else "is no longer set"
                yield Change(f"the environment variable `{name}` {how}")
        for name, (where, then) in reads.libraries.items():
            if versions := libraries.version_change(name, self._folders(where), then):
                old, new = (version or "none" for version in versions)
                yield Change(f"the library `{name}` went from version {old} to {new}")


def _change(path: str, then: str, now: str) -> Change:
    how = "is gone" if not now else "is new" if not then else CHANGED if then == CHANGED else "changed"
    return Change(f"`{path.replace('%25', '%')}` {how}", path, is_gone=not now)


def _escaped(name: str) -> str:
    if name.isascii() and "%" not in name:
        return name
    return re.sub("[%\udc80-\udcff]", lambda found: quote(found[0], errors="surrogateescape"), name)
