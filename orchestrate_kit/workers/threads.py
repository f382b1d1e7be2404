"""Runs blocking code away from the engine's loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """A thread cannot be stopped, so each call gets a daemon thread of its own. If we are cancelled it
    is left to finish unheard, and it holds up neither another attempt nor the interpreter's exit."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, name="orchestrate_kit worker", daemon=True).start()
    return await asyncio.wrap_future(future)
