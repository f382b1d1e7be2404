"""Calls a user's function, and reports its errors in the user's own terms."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from orchestrate_kit.core.attempt import Ending, Failure, Stop, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Reason
from orchestrate_kit.fingerprint.functions import recorded
from orchestrate_kit.workers.stdout import printing_to
from orchestrate_kit.workers.threads import in_thread

T = TypeVar("T")

_NOT_THE_USERS = (str(files("orchestrate_kit")), str(files("asyncio")))


def call(function: Callable[[], Any], reason: Reason = Reason.ERROR) -> Any:
    """Calls a plain or async function. Whatever it raises, `sys.exit` included, becomes a Stop."""
    try:
        value = function()
        return asyncio.run(_awaited(value)) if inspect.isawaitable(value) else value
    except KeyboardInterrupt:  # the notebook's interrupt also reaches the workers of a process pool
        raise interrupted() from None
    except BaseException as error:
        raise Failure(describe(error), reason) from None


def interrupted() -> Stop:
    return Stop(Ending.LOST, Reason.LOST, "Its worker was interrupted.")


async def _awaited(value: Awaitable[T]) -> T:
    return await value


def describe(error: BaseException) -> str:
    """The error on the first line, then the frames from the user's own code onwards."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_NOT_THE_USERS) and "IPython" not in Path(frame.filename).parts
    ]
    summary = str(error) if isinstance(error, PlanError) else "".join(traceback.format_exception_only(error)).strip()
    lines = [f"  {_place(frame)}, in {frame.name}\n    {frame.line}".rstrip() for frame in frames[-12:]]
    return "\n".join([summary, *lines])


def _place(frame: traceback.FrameSummary) -> str:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    cell = shell.compile.format_code_name(frame.filename) if shell else None
    return f"{' '.join(cell) if cell else frame.filename}, line {frame.lineno}"


def run_in_thread(work: Callable[[], T], transcript: Transcript) -> Awaitable[T]:
    printed = transcript.add("printed")

    def captured() -> T:
        with printing_to(printed.append), recorded(transcript.accesses):
            return work()

    return in_thread(captured)
