"""Starts programs so that none outlives its attempt or the kernel.

Each program runs in a session of its own, out of reach of the notebook's interrupt, with a mark in its
environment that everything it starts inherits. The reaper finds processes by that mark.
"""

import asyncio
import atexit
import codecs
import os
import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

from orchestrate_kit.workers import reaper
from orchestrate_kit.workers.threads import in_thread

POLL_SECONDS = 0.1
_FORCING_COLOUR = ("FORCE_COLOR", "CLICOLOR_FORCE")  # a kernel sets these, and results would fill with escapes
_serials = count()


@cache
def _owner(pid: int) -> str:
    """This process's mark. Starts its reaper, which acts when our end of the pipe closes."""
    mark = uuid.uuid4().hex
    process = subprocess.Popen(
        [sys.executable, "-P", reaper.__file__, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(_dismiss, process)
    return mark


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):  # a forked child may still hold the pipe open
        process.communicate(timeout=2)


def _new_mark() -> str:
    return f"{_owner(os.getpid())}.{next(_serials)}."


@contextmanager
def marked() -> Iterator[dict[str, str]]:
    """Environment for a program that a library starts. Whatever carries it is killed when the block ends."""
    try:
        yield {reaper.MARK: (mark := _new_mark())}
    finally:
        reaper.kill_marked(mark)


def without_secrets() -> dict[str, str]:
    """Our environment, less every variable whose name suggests a credential."""
    secret = re.compile("^ANTHROPIC|KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)
    return {name: value for name, value in os.environ.items() if not secret.search(name)}


async def run(
    command: Sequence[str | Path],
    on_output: Callable[[str], object],
    on_error: Callable[[str], object],
    environment: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_poll: Callable[[], object] = lambda: None,
) -> int:
    """Returns the exit status. If we are cancelled, the program and all that it started are killed."""
    mark = _new_mark()
    given = os.environ if environment is None else environment
    environment = {name: value for name, value in given.items() if name not in _FORCING_COLOUR}
    # Files rather than pipes: a program left running in the background cannot make us wait.
    with tempfile.TemporaryDirectory(prefix="orchestrate-", ignore_cleanup_errors=True) as folder:
        tails = [_Tail(Path(folder, "out"), on_output), _Tail(Path(folder, "err"), on_error)]
        with tails[0].path.open("ab") as out, tails[1].path.open("ab") as err:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                cwd=cwd,
                stdout=out,
                stderr=err,
                env={**environment, reaper.MARK: mark},
                start_new_session=True,
            )
        try:
            exited = in_thread(process.wait)
            while not (await asyncio.wait([exited], timeout=POLL_SECONDS))[0]:
                on_poll()
                for tail in tails:
                    tail.read()
            return exited.result()
        except asyncio.CancelledError:
            reaper.kill_marked(mark, process.pid)
            raise
        finally:
            for tail in tails:
                tail.read(final=True)


class _Tail:
    """Passes on what is added to a file, as text."""

    def __init__(self, path: Path, sink: Callable[[str], object]) -> None:
        self.path = path
        self._sink = sink
        self._position = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self, final: bool = False) -> None:
        with self.path.open("rb") as file:
            file.seek(self._position)
            data = file.read()
        self._position += len(data)
        if text := self._decoder.decode(data, final):
            self._sink(text)
