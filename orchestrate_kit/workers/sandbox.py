"""Confines a command with bubblewrap. It starts from an empty file system, and is given only what is listed here."""

import os
import re
import shutil
import site
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from orchestrate_kit.core.record import Record

MOST_PATHS = 2500  # bubblewrap takes 9,000 arguments
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = "ld.so.cache ld.so.conf ld.so.conf.d alternatives passwd group nsswitch.conf localtime fonts R"  # in /etc
_NETWORK_SETTINGS = "resolv.conf hosts ssl/certs pki/tls/certs pki/ca-trust"
_PYTHON = ("bin", "lib", "lib64", "include", "share", "ssl", "pyvenv.cfg")  # not the prefix, which may be a project
_KEPT_VARIABLES = re.compile(r"LANG|LC_\w+|TZ|\w+_NUM_THREADS|PYTHONHASHSEED")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_BASICS = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
_SCRATCH = Path("/tmp")


class Confinement(Record, frozen=True):
    folder: Path | None  # the only one that it can write. With none, it starts in an empty view of the notebook's.
    readable: list[Path]
    hidden: list[Path]  # even if they are inside one of the others
    has_network: bool = False


def problem() -> str | None:
    """Why no command can be confined here, if that is so. The answer is kept for a few seconds."""
    return _problem(shutil.which("bwrap"), int(time.monotonic() / 5))


@lru_cache(maxsize=1)
def _problem(program: str | None, _: int) -> str | None:
    if not program:
        return (
            "`sandbox` needs bubblewrap, which runs only on Linux. Install it with `apt install bubblewrap`, "
            "`dnf install bubblewrap` or `conda install -c conda-forge bubblewrap`."
        )
    tried = subprocess.run([*command_line(Confinement(None, [], [])), "true"], capture_output=True, env=environment())
    if not tried.returncode:
        return None
    return (
        f"`sandbox` needs bubblewrap, which cannot start here: {tried.stderr.decode(errors='replace').strip()}. "
        "It needs unprivileged user namespaces, which containers and some security settings turn off."
    )


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return kept | {"PATH": path, "HOME": str(_SCRATCH), "PYTHONUSERBASE": site.getuserbase()}


def command_line(confinement: Confinement) -> list[str]:
    """The words to put before a command. Paths are mounted from the root down, so that a deeper one overrides."""
    notebook, folder = Path.cwd(), confinement.folder
    given = dict.fromkeys(confinement.readable, "--ro-bind") | ({folder: "--bind"} if folder else {})
    mounts = dict.fromkeys(_programs(confinement.has_network), "--ro-bind") | given
    # These may lie inside /usr. And what is not given has to be read-only, even if it is below our own /tmp.
    below_scratch = (Path(*one.parts[:3]) for one in (notebook, *mounts) if _SCRATCH in one.parents)
    empty = {
        one for one in (notebook, Path.home(), *below_scratch) if len(one.parts) > 1 and one not in (*mounts, _SCRATCH)
    }
    empty = {one for one in empty if given.keys().isdisjoint(one.parents)}
    empty |= {one for one in confinement.hidden if one.is_dir() and not mounts.keys().isdisjoint(one.parents)}

    words = [shutil.which("bwrap") or "bwrap", *_ISOLATION, *["--share-net"] * confinement.has_network, *_BASICS]
    for path in sorted({*mounts, *empty}, key=lambda path: len(path.parts)):
        if str(path) in _SYSTEM and path.is_symlink():
            words += ["--symlink", os.readlink(path), str(path)]
        else:
            words += ["--tmpfs", str(path)] if path in empty else [mounts[path], str(path), str(path)]
    words += [word for path in (*empty, "/") for word in ("--remount-ro", str(path))]
    return [*words, "--chdir", str(folder or notebook), "--"]


def _programs(has_network: bool) -> Iterator[Path]:
    settings = [Path("/etc", name) for name in f"{_SETTINGS} {_NETWORK_SETTINGS * has_network}".split()]
    prefixes = (Path(prefix) for prefix in {sys.prefix, sys.base_prefix} if prefix != "/usr")
    python = [prefix / part for prefix in prefixes for part in _PYTHON]
    python += [Path(site.getusersitepackages())] if site.ENABLE_USER_SITE else []
    return (path for path in (*map(Path, _SYSTEM), *settings, *python) if path.exists())
