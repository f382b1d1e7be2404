"""The one thread that owns every plan's state and store. Its asyncio loop is not Jupyter's."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from orchestrate_kit.engine.run.promise import Promise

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
    if threading.current_thread().name == "orchestrate_kit engine":
        return function()
    with _starting:
        loop = _loop(os.getpid())
    promise: Promise[T] = Promise()
    loop.call_soon_threadsafe(promise.set_from, function, context=contextvars.Context())
    return promise.result()
