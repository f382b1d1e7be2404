"""Runs blocking code away from the engine's loop."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextvars import Context
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 2.0


class _Pool:
    """A thread cannot be stopped, so one whose caller has given up must hold up neither another call nor
    the interpreter's exit. The standard pool does both; this one has no upper size, and uses daemons."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], Callable[[], object]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, call: Callable[[], Callable[[], object]]) -> None:
        self._calls.put(call)
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="orchestrate_kit worker", daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                announce = Context().run(self._calls.get(timeout=IDLE_SECONDS))
            except Empty:
                if self._idle.acquire(blocking=False):  # else a call has just been promised to an idle thread
                    return
            else:
                self._idle.release()  # first, so that the call that this one makes way for needs no new thread
                announce()
                del announce


@cache
def _pool(pid: int) -> _Pool:
    return _Pool()


async def in_thread(function: Callable[[], T]) -> T:
    """If we are cancelled, the function is left to finish unheard."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def deliver(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.cancelled():
            setter(outcome)

    def call() -> Callable[[], object]:
        try:
            return partial(loop.call_soon_threadsafe, deliver, future.set_result, function())
        except BaseException as error:
            return partial(loop.call_soon_threadsafe, deliver, future.set_exception, error)

    _pool(os.getpid()).submit(call)
    return await future
