"""Runs blocking code away from the engine's loop."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import cache, lru_cache
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 2.0

_Answer = tuple[asyncio.Future[Any], Any, BaseException | None]


class _Mailbox:
    """Carries answers to an event loop. Those that come together wake it once, and so share a commit."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._answers: deque[_Answer] = deque()
        self._rung = False

    def post(self, answer: _Answer) -> None:
        self._answers.append(answer)
        if not self._rung and not self._loop.is_closed():
            self._rung = True
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._rung = False
        while self._answers:
            future, value, error = self._answers.popleft()
            if future.cancelled():
                continue
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)


class _Pool:
    """A thread pool with no size limit, whose threads are daemons.

    A thread cannot be stopped, so one whose caller has given up must hold up neither another call nor the interpreter's
    exit. In the standard pool it would hold up both.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], object], asyncio.Future[Any], _Mailbox]] = SimpleQueue()
        self._idle: deque[None] = deque()  # a token for each thread that no call has been promised to

    def submit(self, function: Callable[[], object], future: asyncio.Future[Any], mailbox: _Mailbox) -> None:
        self._calls.put((function, future, mailbox))
        if not self._claim_idle_thread():
            threading.Thread(target=self._serve, name="orchestrate_kit worker", daemon=True).start()

    def _claim_idle_thread(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._answer(*self._calls.get(timeout=IDLE_SECONDS))
            except Empty:
                if self._claim_idle_thread():  # else a call has just been promised to us
                    return

    def _answer(self, function: Callable[[], object], future: asyncio.Future[Any], mailbox: _Mailbox) -> None:
        answer: _Answer
        try:
            answer = (future, Context().run(function), None)
        except BaseException as error:
            answer = (future, None, error)
        self._idle.append(None)  # before posting, so that a call that the answer triggers can reuse this thread
        mailbox.post(answer)


@cache
def _pool(pid: int) -> _Pool:
    return _Pool()


_mailbox = lru_cache(maxsize=8)(_Mailbox)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Runs a function in a thread. If the future is cancelled, the function runs on and its result is discarded."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()
    _pool(os.getpid()).submit(function, future, _mailbox(loop))
    return future
