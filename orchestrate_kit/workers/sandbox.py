"""Confines a command with bubblewrap. It starts from an empty file system, and is given only what is listed here."""

import os
import re
import shutil
import site
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

from orchestrate_kit.core.record import Record

MOST_PATHS = 2500  # bubblewrap takes 9,000 arguments
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# These two are in /etc. `hosts` is what makes `localhost` resolve.
_SETTINGS = "ld.so.cache ld.so.conf ld.so.conf.d alternatives passwd group nsswitch.conf hosts localtime fonts R"
_NETWORK_SETTINGS = "resolv.conf ssl/certs pki/tls/certs pki/ca-trust"
_PYTHON = ("bin", "lib", "lib64", "include", "share", "ssl", "pyvenv.cfg")  # not the prefix, which may be a project
_KEPT_VARIABLES = re.compile(r"LANG|LC_\w+|TZ|\w+_NUM_THREADS|PYTHONHASHSEED")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_BASICS = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
_SCRATCH = Path("/tmp")
_OPT_OUT = "Or write `sandbox: false` on the task or under `defaults`, to let its commands do all that you can."


class Confinement(Record, frozen=True):
    folder: Path | None  # the only one that it can write. With none, it starts in an empty view of the notebook's.
    readable: list[Path]
    hidden: list[Path]  # even if they are inside one of the others
    has_network: bool = False

    def shows(self, path: Path) -> bool:
        return any(map(path.is_relative_to, _mounts(self)))


def problem() -> str | None:
    """Why no command can be confined here, if that is so. The answer is kept for a few seconds."""
    return _problem(shutil.which("bwrap"), int(time.monotonic() / 5))


@lru_cache(maxsize=1)
def _problem(program: str | None, _: int) -> str | None:
    if not program:
        return (
            "Its commands run in a sandbox, which needs bubblewrap. On Linux, get it with `apt install bubblewrap`, "
            f"`dnf install bubblewrap` or `conda install -c conda-forge bubblewrap`. {_OPT_OUT}"
        )
    tried = subprocess.run([*command_line(Confinement(None, [], [])), "true"], capture_output=True, env=environment())
    if not tried.returncode:
        return None
    error = tried.stderr.decode(errors="replace").strip().rstrip(".")
    return (
        f"Its commands run in a sandbox, and bubblewrap cannot start here: {error}. Turn on unprivileged user "
        f"namespaces, which containers and some security settings turn off. {_OPT_OUT}"
    )


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return kept | {"PATH": path, "HOME": str(_SCRATCH), "PYTHONUSERBASE": site.getuserbase()}


def command_line(confinement: Confinement, log: Path | None = None) -> list[str]:
    """The words to put before a command. Paths are mounted from the root down, so that a deeper one overrides.

    `log` is one more file that the command can write.
    """
    notebook, folder = Path.cwd(), confinement.folder
    given, mounts = _given(confinement), _mounts(confinement) | ({log: "--bind"} if log else {})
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


def _given(confinement: Confinement) -> dict[Path, str]:
    writable = {confinement.folder: "--bind"} if confinement.folder else {}
    return dict.fromkeys(confinement.readable, "--ro-bind") | writable


def _mounts(confinement: Confinement) -> dict[Path, str]:
    """Each path that a command can see, with the option that mounts it.

    Python's environment stays read-only inside a folder that can be written, since we run its code unconfined. There
    its links, such as `.venv/lib64`, are visible already and cannot be mounted over, so their targets are mounted.
    """
    given = _given(confinement)
    python = [path if given.keys().isdisjoint(path.parents) else target for path, target in _python().items()]
    if (prefix := Path(sys.prefix).resolve()) != confinement.folder and confinement.folder in prefix.parents:
        python.append(prefix)
    return dict.fromkeys([*_system(confinement.has_network), *python], "--ro-bind") | given


def _system(has_network: bool) -> Iterator[Path]:
    settings = [Path("/etc", name) for name in f"{_SETTINGS} {_NETWORK_SETTINGS * has_network}".split()]
    return (path for path in (*map(Path, _SYSTEM), *settings) if path.exists())


@cache
def _python() -> dict[Path, Path]:
    """The parts of Python's environment, each with its real path. That is found only once, before any confined command
    could have pointed a link elsewhere."""
    prefixes = (Path(prefix) for prefix in {sys.prefix, sys.base_prefix} if prefix != "/usr")
    paths = [prefix / part for prefix in prefixes for part in _PYTHON]
    paths += [Path(site.getusersitepackages())] if site.ENABLE_USER_SITE else []
    return {path: path.resolve() for path in paths if path.exists()}
