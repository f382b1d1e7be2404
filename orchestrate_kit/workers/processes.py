"""Starts programs so that none outlives its attempt or the kernel.

Each program runs in a session of its own, out of reach of the notebook's interrupt, with a mark in its
environment that everything it starts inherits. The reaper finds processes by their group and by that mark.
"""

import asyncio
import atexit
import codecs
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.task import Reason
from orchestrate_kit.workers import reaper
from orchestrate_kit.workers.threads import in_thread

POLL_SECONDS = 0.1
_FORCING_COLOUR = ("FORCE_COLOR", "CLICOLOR_FORCE")  # a kernel sets these, and results would fill with escapes
_reapers: "dict[int, _Reaper]" = {}  # by process id, since a forked child needs its own


class _Reaper:
    """The process that ends this one's programs when this one ends."""

    def __init__(self) -> None:
        self.is_dismissed = False
        self._mark, self._serials = uuid.uuid4().hex, count()
        self._process = subprocess.Popen(
            [sys.executable, "-P", reaper.__file__, self._mark, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def new_mark(self) -> str:
        return f"{self._mark}.{next(self._serials)}."

    def watch(self, group: int) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # someone has ended the reaper
            self._process.stdin.write(b"%d\n" % group)

    def dismiss(self) -> None:
        self.is_dismissed = True
        with suppress(subprocess.TimeoutExpired):  # a forked child may still hold the pipe open
            self._process.communicate(timeout=2)


def _reaper() -> _Reaper:
    return _reapers.get(os.getpid()) or _reapers.setdefault(os.getpid(), _Reaper())


@atexit.register  # on import, so that it runs after the handlers of the layers above, which stop their runs first
def _end_programs() -> None:
    if ours := _reapers.get(os.getpid()):
        ours.dismiss()


@contextmanager
def marked() -> Iterator[dict[str, str]]:
    """Yields variables to give a program that a library starts. All that has them is killed when the block ends."""
    try:
        yield {reaper.MARK: (mark := _reaper().new_mark())}
    finally:
        reaper.kill(mark)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that lasts until the block ends.

    `TemporaryDirectory` will not do: it is deleted as soon as the interpreter starts to exit, which fails a program
    that is still using it.
    """
    folder = Path(tempfile.mkdtemp(prefix="orchestrate-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
    piped: bytes | None = None,
    inherited: Sequence[int] = (),
) -> int:
    """Runs a program, with `piped` as its standard input and with the `inherited` file descriptors, and returns its
    exit status. If we are cancelled, the program and all that it started are killed.

    Raises Stop if this process is exiting, since the program may then have been cut off and its status means nothing.
    The same goes for a program that an interrupt ended. Interrupt and Restart Kernel signal the kernel's whole process
    group, and a program that is just being started has not yet left that group.
    """
    watcher = _reaper()
    mark = watcher.new_mark()
    given = os.environ if environment is None else environment
    environment = {name: value for name, value in given.items() if name not in _FORCING_COLOUR}
    # Files rather than pipes: a program left running in the background cannot make us wait.
    with scratch_folder() as folder:
        tails = [_Tail(Path(folder, "out"), on_output), _Tail(Path(folder, "err"), on_error)]
        with tails[0].path.open("ab") as out, tails[1].path.open("ab") as err:
            process = subprocess.Popen(
                command,
                pass_fds=inherited,
                stdin=subprocess.DEVNULL if piped is None else subprocess.PIPE,
                cwd=cwd,
                stdout=out,
                stderr=err,
                env={**environment, reaper.MARK: mark},
                start_new_session=True,
            )
        watcher.watch(process.pid)
        try:
            exited = in_thread(lambda: process.communicate(piped))
            while not (await asyncio.wait([exited], timeout=POLL_SECONDS))[0]:
                on_poll()
                for tail in tails:
                    tail.read()
            if watcher.is_dismissed:
                raise Stop(Ending.LOST, Reason.LOST, "Its process ended while it was running.")
            if process.returncode == -signal.SIGINT:
                raise Stop(Ending.LOST, Reason.LOST, "It was ended by an interrupt.")
            return process.returncode
        except asyncio.CancelledError:
            reaper.kill(mark, [process.pid])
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
