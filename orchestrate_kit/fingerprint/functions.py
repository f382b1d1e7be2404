"""Records the accesses of a function that runs in this process."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from orchestrate_kit.core.reads import Accesses
from orchestrate_kit.fingerprint import hooks
from orchestrate_kit.fingerprint.accesses import LIBRARY, PROBED, RESULT, VARIABLE, Recording, with_outcome
from orchestrate_kit.fingerprint.libraries import reads_unseen
from orchestrate_kit.fingerprint.mentions import MOST_TEXTS, note_mentioned
from orchestrate_kit.fingerprint.scripts import ScriptReader


class _FunctionRecording(Recording):
    def note_command(self, words: list[str] | str, folder: str) -> None:
        script = words if isinstance(words, str) else shlex.join(words)
        ScriptReader(self, self, os.environ).script(script, folder)


class recorded:
    """Inside this context, the current thread's accesses are recorded. At its end they are added to `into`."""

    def __init__(self, into: list[Accesses]) -> None:
        self._into = into

    def __enter__(self) -> None:
        _listen()
        self._recording = _FunctionRecording()
        self._token = hooks.of_this_context.set(self._recording)

    def __exit__(self, *_: object) -> None:
        hooks.of_this_context.reset(self._token)
        self._recording.is_open = False
        if accesses := self._recording.accesses:
            for name in list(hooks.set_by_tasks):
                accesses.pop((VARIABLE, name), None)
            self._into.append(with_outcome(accesses))


@functools.cache
def _listen() -> None:
    """Installs the hooks, and makes the accesses of a thread pool's job count for the work that submitted it."""
    hooks.listen()
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_recorded(pool: ThreadPoolExecutor, job: Any, /, *arguments: Any, **keywords: Any) -> Future[Any]:
        recording = hooks.current()
        return submit(pool, _recording_to(recording)(job) if recording else job, *arguments, **keywords)

    ThreadPoolExecutor.submit = submit_recorded  # type: ignore[method-assign,assignment]


@contextmanager
def _recording_to(recording: Recording) -> Iterator[None]:
    token = hooks.of_this_context.set(recording)
    try:
        yield
    finally:
        hooks.of_this_context.reset(token)


def note_looked_for(path: PurePath) -> None:
    """Notes that one of our own tools looked for a path. The hooks would ignore that, as a library's housekeeping."""
    if recording := hooks.current():
        recording.note_file(PROBED, str(path))


def note_result(store: PurePath, task: str, digest: str) -> bool:
    """Notes that a task's function has read a plan's result. Gives False if the caller is no task."""
    if recording := hooks.current():
        recording.note(RESULT, f"{store}\0{task}", digest)
    return recording is not None


class Reach(NamedTuple):
    """What a function's code shows that it may use, apart from what a recording can see."""

    libraries: frozenset[str]  # top-level modules, including the standard library's
    texts: frozenset[str]  # that it holds or can reach, and that may be paths or parts of paths

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, made to add these to the recording when it is called."""
        installed = tuple(sorted(self.libraries - sys.stdlib_module_names - {"orchestrate_kit"}))
        texts = tuple(sorted(self.texts)) if any(map(reads_unseen, self.libraries)) else None
        return functools.partial(_call, function, installed, texts) if installed or texts is not None else function


def _call(
    function: Callable[..., Any], libraries: tuple[str, ...], texts: tuple[str, ...] | None, /, *args: Any, **named: Any
) -> Any:
    if recording := hooks.current():
        for library in libraries:
            recording.note(LIBRARY, library)
        if texts is not None:
            given = list(islice(_texts_in([*args, *named.values()], depth=2), MOST_TEXTS))
            with hooks.unrecorded():
                note_mentioned(recording, texts, given, os.getcwd())
    return function(*args, **named)


def _texts_in(values: Iterable[object], depth: int) -> Iterator[str]:
    for value in values:
        if isinstance(value, PurePath):
            yield os.path.join(os.curdir, value)
        elif isinstance(value, str | int) and re.fullmatch(r".{1,1000}", str(value)[:1001], re.DOTALL):
            yield str(value)
        elif depth and isinstance(value, dict | list | tuple):
            yield from _texts_in(value.values() if isinstance(value, dict) else value, depth - 1)
