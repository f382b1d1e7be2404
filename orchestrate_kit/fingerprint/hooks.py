"""Notes the files, folders and environment variables that Python code uses while it runs.

Python's audit hooks report opening, listing, renaming and removing. Three things have no audit event, so we wrap them:
reading `os.environ`, `os.stat`, through which code asks whether a path exists, and `os.path.expanduser`, through which
polars, pyarrow and pandas pass a path on its way to their compiled readers.

This file and `accesses.py` are also loaded into the Python programs that commands start, which may be
other interpreters. So they import only the standard library, and keep to the syntax of Python 3.8.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from .accesses import (
    ALTERED,
    HANDED,
    MEASURED,
    PROBED,
    READ,
    REMOVED,
    WROTE,
    Recording,
    absolute,
    is_a_setting,
    kind_of,
    real_expanduser,
    real_stat,
    signature,
    split_pattern,
)

_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LOADING_OR_SHOWING_CODE = re.compile(r"(_frozen_)?importlib([._](?!resources).*)?|zipimport|linecache|inspect|pkgutil")
_FOR_ITS_OWN_ENDS = ("resolve", "realpath", "makedirs", "mkdir", "which", "_rmtree_safe_fd", "_rmtree_safe_fd_step")
_PATTERNS_ARE_REPORTED = sys.version_info >= (3, 10)  # an older Python reports only the folders that it goes through
_WHAT_PYTEST_LOOKS_FOR = ("*test*.py", "*/*test*.py")
_ASKING_ONLY_IF_IT_EXISTS = ("exists", "isfile", "isdir", "is_file", "is_dir")

of_this_context: ContextVar[Recording | None] = ContextVar("recording", default=None)
of_whole_process: list[Recording] = []  # at most one
_busy: set[int] = set()  # the threads that are inside the recorder, whose own accesses do not count
set_by_tasks: set[str] = set()  # variables that the work itself has set, in this process


@functools.lru_cache(maxsize=None)  # noqa: UP033
def is_installed(file: str) -> bool:
    """Whether a source file is part of Python, of an installed library or of this package."""
    return file.startswith((*_STANDARD, _OURS)) or bool(re.search(r"[/\\](site|dist)-packages([/\\]|$)", file))


# Who is asking


class _Caller:
    """Where an access comes from, as the stack shows it."""

    def __init__(self, frame: FrameType | None) -> None:
        self.through: list[str] = []  # the standard library's modules and functions that it came through
        self.is_user = False  # the user's own code, directly or by way of the standard library
        self.is_incidental = True  # Python or a library is only doing its own housekeeping, such as an import
        self.frame: FrameType | None = None  # the nearest that is not the standard library's
        while frame and is_installed(file := frame.f_code.co_filename):
            if _LOADING_OR_SHOWING_CODE.fullmatch(module := frame.f_globals.get("__name__") or ""):
                return
            if not self.frame and file.startswith(_STANDARD) and "-packages" not in file:
                self.through += (module.partition(".")[0], frame.f_code.co_name)
            else:
                self.frame = self.frame or frame
            frame = frame.f_back
        self.is_user, self.frame = not self.frame, self.frame or frame
        self.is_incidental = any(name in self.through for name in _FOR_ITS_OWN_ENDS)

    @property
    def library(self) -> str:
        return "" if self.is_user or not self.frame else self.frame.f_globals.get("__name__", "").partition(".")[0]

    @property
    def place(self) -> object:
        return self.frame and (self.frame.f_code, self.frame.f_lasti)

    @property
    def is_matching_a_pattern(self) -> bool:
        return _PATTERNS_ARE_REPORTED and any(name in self.through for name in ("glob", "rglob"))

    def cares_about(self, path: str) -> bool:
        return not self.is_incidental and (self.is_user or not is_a_setting(path))


# What each event means


def _opened(recording: Recording, caller: _Caller, path: Any, _: object, flags: int) -> None:
    if isinstance(path, int):
        return
    path = absolute(path)
    is_module = path.endswith((".py", ".pyc")) and not flags & (os.O_WRONLY | os.O_RDWR)
    if is_module and recording.counts_modules and not is_installed(path):
        recording.note_file(READ, re.sub(r"__pycache__[/\\](\w+)\..*\.pyc$", r"\1.py", path))
    elif not caller.cares_about(path) or kind_of(path) == "folder":  # as for a temporary file that has no name
        return
    elif flags & (os.O_TRUNC | os.O_EXCL):
        recording.note(WROTE, path)
    elif flags & os.O_WRONLY:
        recording.note(ALTERED, path)
    else:
        recording.note_file(HANDED if flags & os.O_RDWR else READ, path)


def _listed(recording: Recording, caller: _Caller, path: Any) -> None:
    if isinstance(path, int) or caller.is_matching_a_pattern or not caller.cares_about(folder := absolute(path or ".")):
        return
    if not caller.is_user:
        recording.searched.add(os.path.normpath(folder))
    for pattern in _WHAT_PYTEST_LOOKS_FOR if caller.library == "_pytest" else ["*"]:
        recording.note_listing(folder, pattern)


def _matched(recording: Recording, caller: _Caller, pattern: Any, folder: Any, is_recursive: bool = False) -> None:
    start, rest = split_pattern(os.path.join("**" * is_recursive, os.fsdecode(pattern)), absolute(folder or ""))
    if caller.cares_about(start):
        recording.note_listing(start, rest)


def _changed(kind: str, recording: Recording, caller: _Caller, path: Any, folder_descriptor: int | None) -> None:
    if folder_descriptor in (None, -1) and not is_a_setting(absolute(path)):
        recording.note(kind, absolute(path))


def _renamed(recording: Recording, caller: _Caller, old: Any, new: Any, old_folder: int, new_folder: int) -> None:
    _changed(REMOVED, recording, caller, old, old_folder)
    _changed(WROTE, recording, caller, new, new_folder)


def _made_folder(recording: Recording, caller: _Caller, path: Any, _: int, folder_descriptor: int) -> None:
    if not kind_of(absolute(path)):
        _changed(ALTERED, recording, caller, path, folder_descriptor)


def _connected(recording: Recording, caller: _Caller, database: Any) -> None:
    name = re.sub(r"^file:(//)?([^?]*).*", r"\2", os.fsdecode(database))
    if name not in ("", ":memory:") and caller.cares_about(absolute(name)):
        recording.note_file(HANDED, absolute(name))


def _asked_about(recording: Recording, caller: _Caller, path: Any) -> None:
    if isinstance(path, int) or caller.is_matching_a_pattern or not caller.cares_about(absolute(path)):
        return
    path = absolute(path)
    if "shutil" in caller.through:  # it asks about what it is to copy or replace, and then opens it
        return
    if caller.is_user:
        recording.note_file(PROBED if set(_ASKING_ONLY_IF_IT_EXISTS) & set(caller.through) else MEASURED, path)
    elif signature(path) and os.path.dirname(os.path.normpath(path)) not in recording.searched:
        recording.note_file(HANDED, path)


def _expanded(recording: Recording, caller: _Caller, path: Any) -> None:
    path = real_expanduser(os.fsdecode(path))
    if path and "://" not in path and not caller.is_user and caller.cares_about(absolute(path)):
        recording.note_handed(absolute(path))


def _looked_up(recording: Recording, caller: _Caller, name: Any) -> None:
    if not isinstance(name, str) or caller.is_incidental or caller.place in recording.copying_variables:
        return
    if caller.is_user or not name.endswith("KEY"):  # a library's key is a credential, even before it is set
        recording.note_variable(name, os.environ.get(name))


def _went_through_variables(recording: Recording, caller: _Caller) -> None:
    """Code that copies the environment does not depend on all of it, but only on the variables that it names."""
    constants = caller.frame.f_code.co_consts if caller.frame and caller.is_user else ()
    named = tuple(text for text in constants if isinstance(text, str) and re.fullmatch(r"[A-Z][A-Z\d_]+", text))
    for name in (*named, *(name for name in os.environ if name.startswith(named))):
        recording.note_variable(name, os.environ.get(name))
    recording.copying_variables.add(caller.place)


def _started(recording: Recording, caller: _Caller, words: Any, folder: Any) -> None:
    if not caller.is_incidental:
        is_script = isinstance(words, (str, bytes, os.PathLike))
        recording.note_command(os.fsdecode(words) if is_script else [*map(os.fsdecode, words)], absolute(folder or ""))


def _started_thread(recording: Recording, caller: _Caller, function: Any, *_: object) -> None:
    """A new thread does not inherit context variables, so the recording is left on the thread itself."""
    if isinstance(thread := getattr(function, "__self__", None), threading.Thread):
        thread._recording = recording  # type: ignore[attr-defined]


_HANDLERS: dict[str, Callable[..., object]] = {
    "open": _opened,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "glob.glob/2": lambda recording, caller, pattern, _, folder, __: _matched(recording, caller, pattern, folder),
    "pathlib.Path.glob": lambda recording, caller, folder, pattern: _matched(recording, caller, pattern, folder),
    "pathlib.Path.rglob": lambda recording, caller, folder, pattern: _matched(recording, caller, pattern, folder, True),
    "os.remove": functools.partial(_changed, REMOVED),
    "os.rename": _renamed,
    "os.mkdir": _made_folder,
    "sqlite3.connect": _connected,
    "os.putenv": lambda recording, caller, name, _: set_by_tasks.add(os.fsdecode(name)),
    "os.system": lambda recording, caller, script: _started(recording, caller, script, None),
    "subprocess.Popen": lambda recording, caller, _, words, folder, __: _started(recording, caller, words, folder),
    "_thread.start_new_thread": _started_thread,
    "_thread.start_joinable_thread": _started_thread,
}


# Listening


def current() -> Recording | None:
    """The recording that this thread's accesses go to."""
    if of_whole_process:
        return of_whole_process[0]
    found = of_this_context.get() or getattr(threading.current_thread(), "_recording", None)
    return found if found and found.is_open else None


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    _busy.add(threading.get_ident())
    try:
        yield
    finally:
        _busy.discard(threading.get_ident())


def _report(handler: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    if not (recording := current()) or threading.get_ident() in _busy:
        return
    with unrecorded(), contextlib.suppress(OSError, TypeError, ValueError):  # a bad path: the call itself will say so
        handler(recording, _Caller(sys._getframe(1).f_back), *arguments)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _report(_HANDLERS[event], arguments)


class Reported:
    """Stands in for a function of `os` or `os.path` whose first argument is a path.

    Like a built-in function, and unlike one written in Python, it does not turn into a method when a class holds it.
    """

    def __init__(self, module: Any, name: str, handler: Callable[..., object]) -> None:
        self.function, self._handler = getattr(module, name), handler
        functools.update_wrapper(self, self.function)
        self.__module__, self._name = module.__name__, name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get("dir_fd") is None:
            _report(self._handler, arguments[:1])
        return self.function(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self._name


def _reported_method(method: Callable[..., Any], handler: Callable[..., object]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: object, *arguments: Any) -> Any:
        _report(handler, arguments)
        return method(self, *arguments)

    return wrapper


@functools.lru_cache(maxsize=None)  # noqa: UP033
def listen() -> None:
    """Installs the hooks, for the rest of this process's life. They do nothing in a thread that has no recording."""
    sys.addaudithook(_audit)
    os.stat = Reported(os, "stat", _asked_about)
    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        abilities.update([os.stat] if real_stat in abilities else [])
    os.path.expanduser = Reported(os.path, "expanduser", _expanded)
    environment: Any = type(os.environ)
    environment.__getitem__ = _reported_method(environment.__getitem__, _looked_up)
    environment.__iter__ = _reported_method(environment.__iter__, _went_through_variables)
