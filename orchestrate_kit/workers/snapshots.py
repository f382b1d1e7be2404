"""Snapshots of folders, kept in a git repository of our own.

Git is only the object store. Its trees would lose modes, empty folders and nested repositories, so a
snapshot is our own listing, stored as one more object. The user's git settings, history and index play
no part.

A checkpoint leaves out the environments and caches that it finds, which are large and can be made again. It records
their names, and a later snapshot that is to be compared with it leaves out exactly those. So what an attempt adds to a
folder or takes from it can never make that folder's files look new or deleted.
"""

import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import printable
from orchestrate_kit.fingerprint.accesses import ENVIRONMENT_OR_CACHE_MARKERS
from orchestrate_kit.fingerprint.files import settled_signature, write_at_once

UNTOUCHED = (".git", ".orchestrate", ".ipynb_checkpoints")
_LEFT_OUT = ""  # the key of the folders that a stored listing leaves out, which no file can have


class Entry(NamedTuple):
    mode: int
    blob: str  # empty for a folder


Listing = dict[str, Entry]
Changes = dict[str, tuple[Entry | None, Entry | None]]


def is_environment_or_cache(folder: Path) -> bool:
    markers = (f"{folder}/{marker}" for marker in ENVIRONMENT_OR_CACHE_MARKERS)
    return folder.name == "node_modules" or any(map(os.path.exists, markers))


def is_untouched(name: str) -> bool:
    """Whether this is a notebook or version control, which is never snapshotted, rolled back or written by agents."""
    return name.lower() in UNTOUCHED or name.lower().endswith(".ipynb")


class Snapshots:
    def __init__(self, root: Path) -> None:
        """`root` is a folder in the plan's home. Nothing else in that home is ever looked into."""
        self.root = root
        self._repository = root / "git"

    def take(self, folder: Path, like: str = "") -> str:
        """Snapshots a folder and returns the snapshot's id. It reads only the files changed since the last snapshot.

        `like` is the snapshot that it will be compared with, if there is one.
        """
        self._create()
        memory = self.root / f"{hashlib.sha1(os.fsencode(folder)).hexdigest()}.json"
        known = json.loads(memory.read_bytes()) if memory.exists() else {}
        left_out = set(self._stored(like).get(_LEFT_OUT, ())) if like else set()

        def leaves_out(name: str, info: os.stat_result) -> bool:
            if not like and stat.S_ISDIR(info.st_mode) and is_environment_or_cache(folder / name):
                left_out.add(name)
            return name in left_out

        found = dict(self._walk(folder, leaves_out))
        signatures = {name: settled_signature(info) for name, info in found.items() if stat.S_ISREG(info.st_mode)}
        blobs = {name: known[name][1] for name, now in signatures.items() if now and known.get(name, [""])[0] == now}
        if fresh := [name for name in signatures if name not in blobs]:
            paths = b"".join(_quoted(folder / name) for name in fresh)
            stored = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", data=paths)
            blobs |= zip(fresh, stored.decode().split(), strict=True)
            write_at_once(memory, json.dumps({name: (now, blobs[name]) for name, now in signatures.items()}).encode())
        links = (name for name, info in found.items() if stat.S_ISLNK(info.st_mode))
        blobs |= {name: self._store(os.fsencode(os.readlink(folder / name))) for name in links}
        entries = {name: (found[name].st_mode, blobs.get(name, "")) for name in sorted(found)}
        return self._store(json.dumps({**entries, _LEFT_OUT: sorted(left_out)} if left_out else entries).encode())

    def _walk(
        self, folder: Path, leaves_out: Callable[[str, os.stat_result], bool]
    ) -> Iterator[tuple[str, os.stat_result]]:
        home, prefixes = str(self.root.parent), [""]
        for prefix in prefixes:
            with os.scandir(folder / prefix) as entries:
                for entry in entries:
                    if is_untouched(entry.name) or entry.path == home:
                        continue
                    info = entry.stat(follow_symlinks=False)
                    if leaves_out(prefix + entry.name, info):
                        continue
                    if stat.S_IFMT(info.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                        yield prefix + entry.name, info
                    if stat.S_ISDIR(info.st_mode):
                        prefixes.append(f"{prefix}{entry.name}/")

    def unneeded(self, snapshots: Iterable[str]) -> list[Path]:
        """The files that these snapshots do not need. Delete them in this order: the first say what the others hold."""
        needed = {blob for one in snapshots for blob in (one, *(entry.blob for entry in self.listing(one).values()))}
        objects = self._repository.glob("objects/??/*")
        return [*self.root.glob("*.json"), *(one for one in objects if one.parent.name + one.name not in needed)]

    def listing(self, snapshot: str) -> Listing:
        return {name: Entry(*entry) for name, entry in self._stored(snapshot).items() if name != _LEFT_OUT}

    def _stored(self, snapshot: str) -> dict[str, list[Any]]:
        return dict(json.loads(self._git("cat-file", "blob", snapshot)))

    def changes(self, before: str, after: str) -> Changes:
        if before == after:
            return {}
        old, new = self.listing(before), self.listing(after)
        return {name: (old.get(name), new.get(name)) for name in sorted(old | new) if old.get(name) != new.get(name)}

    def put(self, folder: Path, wanted: Mapping[str, Entry | None]) -> None:
        """Sets each path in `wanted` to its entry's content and mode, or removes it if the entry is None."""
        for name in sorted(wanted, reverse=True):  # children first
            path, entry = folder / name, wanted[name]
            if any(parent.is_symlink() for parent in path.parents[: name.count("/")]):
                continue  # it is not in this folder; the link itself is dealt with in its turn
            if path.is_symlink() or (path.exists() and not path.is_dir()):
                path.unlink()
            elif path.is_dir() and not (entry and not entry.blob) and not any(path.iterdir()):
                path.rmdir()
        entries = sorted((name, entry) for name, entry in wanted.items() if entry)
        for name, entry in entries:
            self._write(folder / name, entry)
        for name, entry in reversed(entries):  # last, since a folder may be one that cannot be written to
            if not stat.S_ISLNK(entry.mode):
                (folder / name).chmod(stat.S_IMODE(entry.mode))

    def _write(self, path: Path, entry: Entry) -> None:
        (path.parent if entry.blob else path).mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(entry.mode):
            path.symlink_to(os.fsdecode(self._git("cat-file", "blob", entry.blob)))
        elif entry.blob:
            with path.open("wb") as file:
                self._git("cat-file", "blob", entry.blob, output=file)

    def _store(self, data: bytes) -> str:
        return self._git("hash-object", "-w", "--no-filters", "--stdin", data=data).decode().strip()

    def _create(self) -> None:
        if not self._repository.exists():
            draft = Snapshots(self.root / uuid.uuid4().hex)  # renamed when done, so it is never seen half made
            draft.root.mkdir(parents=True)
            draft._git("init", "--template=", "--quiet", "--bare")
            with suppress(OSError):
                draft._repository.rename(self._repository)
            shutil.rmtree(draft.root)

    def _git(self, *words: str, data: bytes = b"", output: int | IO[bytes] = subprocess.PIPE) -> bytes:
        if not shutil.which("git"):
            raise PlanError("Workspaces need git, to keep their checkpoints. Install it.")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"GIT_DIR": str(self._repository), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            ["git", *words], input=data, stdout=output, stderr=subprocess.PIPE, env=environment, start_new_session=True
        )
        if done.returncode:
            raise PlanError(f"A workspace snapshot failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout or b""


def described(changes: Changes) -> tuple[str, ...]:
    """Lists the changed files, but no folders, as `+ added`, `- removed` and `~ changed`."""
    files = ((name, old, new) for name, (old, new) in changes.items() if (old and old.blob) or (new and new.blob))
    return tuple(printable(f"{'~' if old and new else '+' if new else '-'} {name}") for name, old, new in files)


def _quoted(path: Path) -> bytes:
    return b'"%b"\n' % re.sub(rb'[\\"\n\r]', lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
