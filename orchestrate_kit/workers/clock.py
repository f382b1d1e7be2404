"""An attempt's timeout."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.task import Reason

T = TypeVar("T")


class Clock:
    """A timeout that is paused while the attempt waits for something outside its control, such as budget."""

    def __init__(self) -> None:
        self._timeout: asyncio.Timeout | None = None
        self._waits = self.workers = 0  # how many blocks are inside `stopped`, and inside `kept_going`
        self._left = 0.0  # seconds, while it is stopped

    def limit(self, seconds: float | None, work: Awaitable[T]) -> Awaitable[T]:
        return work if seconds is None else self._limited(seconds, work)

    async def _limited(self, seconds: float, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(seconds) as self._timeout:
                return await work
        except TimeoutError:
            raise Stop(Ending.TIMEOUT, Reason.TIMEOUT, f"It did not finish within {seconds:g} s.") from None
        finally:
            self._timeout = None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._count(waits=1)
        try:
            yield
        finally:
            self._count(waits=-1)

    @contextmanager
    def kept_going(self) -> Iterator[None]:
        """For work that goes on while another part of the attempt may be waiting."""
        self._count(workers=1)
        try:
            yield
        finally:
            self._count(workers=-1)

    def _count(self, waits: int = 0, workers: int = 0) -> None:
        self._waits, self.workers = self._waits + waits, self.workers + workers
        if not (timeout := self._timeout) or timeout.expired():
            return
        now, deadline, is_stopped = asyncio.get_running_loop().time(), timeout.when(), self._waits and not self.workers
        if is_stopped and deadline is not None:
            self._left = deadline - now
            timeout.reschedule(None)
        elif not is_stopped and deadline is None:
            timeout.reschedule(now + self._left)
