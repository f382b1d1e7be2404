"""Calls a user's function, and reports its errors in the user's own terms."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from orchestrate_kit.core.attempt import Ending, Failure, Stop, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.reads import Accesses
from orchestrate_kit.core.task import Reason
from orchestrate_kit.fingerprint.functions import recorded
from orchestrate_kit.workers.kernel_names import notebook_shell
from orchestrate_kit.workers.stdout import printing_to
from orchestrate_kit.workers.threads import in_thread

T = TypeVar("T")

_NOT_THE_USERS = (str(files("orchestrate_kit")), str(files("asyncio")))


class Answer(NamedTuple):
    """What became of some work in another thread or process, with what it printed and accessed."""

    value: Any
    stop: Stop | None
    transcript: list[tuple[str, str]]
    accesses: Sequence[Accesses] = ()

    @classmethod
    def of(cls, work: Callable[[Transcript], Any]) -> "Answer":
        transcript, value, stop = Transcript(), None, None
        try:
            value = work(transcript)
        except Stop as stopped:
            stop = stopped
        except KeyboardInterrupt:
            stop = _interrupted()
        except Exception as error:
            stop = Failure(describe(error))
        return cls(value, stop, transcript.read(), transcript.accesses)

    def unpack(self, into: Transcript) -> Any:
        """Adds to the attempt's own transcript, and then returns the work's value or raises its Stop."""
        for label, text in self.transcript:
            into.add(label, text)
        into.accesses += self.accesses
        if self.stop:
            raise self.stop
        return self.value


def call(function: Callable[[], Any], reason: Reason = Reason.ERROR) -> Any:
    """Calls a plain or async function. Whatever it raises, `sys.exit` included, becomes a Stop."""
    try:
        value = function()
        return asyncio.run(_awaited(value)) if inspect.isawaitable(value) else value
    except KeyboardInterrupt:  # the notebook's interrupt also reaches the workers of a process pool
        raise _interrupted() from None
    except BaseException as error:
        raise Failure(describe(error), reason) from None


def _interrupted() -> Stop:
    return Stop(Ending.LOST, Reason.LOST, "Its worker was interrupted.")


async def _awaited(value: Awaitable[T]) -> T:
    return await value


def describe(error: BaseException) -> str:
    """Formats an error: its message on the first line, then the frames from the user's own code onwards."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_NOT_THE_USERS) and "IPython" not in Path(frame.filename).parts
    ]
    summary = str(error) if isinstance(error, PlanError) else "".join(traceback.format_exception_only(error)).strip()
    lines = [f"  {_place(frame)}, in {frame.name}\n    {frame.line}".rstrip() for frame in frames[-12:]]
    return "\n".join([summary, *lines])


def _place(frame: traceback.FrameSummary) -> str:
    cell = shell.compile.format_code_name(frame.filename) if (shell := notebook_shell()) else None
    return f"{' '.join(cell) if cell else frame.filename}, line {frame.lineno}"


def run_in_thread(work: Callable[[], T], transcript: Transcript) -> Awaitable[T]:
    printed = transcript.add("printed")

    def captured() -> T:
        with printing_to(printed.append), recorded(transcript.accesses):
            return work()

    return in_thread(captured)
