"""The one thread that owns every plan's state and store. Its asyncio loop is not Jupyter's."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_starting = threading.Lock()


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="orchestrate_kit engine", daemon=True).start()
    return loop


def on_engine(function: Callable[[], T]) -> T:
    """Runs `function` between two ticks, so it sees committed state only. An interrupt ends our wait, never
    the function, so it cannot leave a commit half made."""
    with _starting:
        loop = _loop(os.getpid())
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    if threading.current_thread().name == "orchestrate_kit engine":
        return function()
    loop.call_soon_threadsafe(work, context=contextvars.Context())
    while not wait([future], timeout=0.2).done:  # on Windows, only a timed wait can be interrupted
        pass
    return future.result()
