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
        self._stops, self._left = 0, 0.0  # how many waits are under way, and the seconds that were left at the first

    def limit(self, seconds: float | None, work: Awaitable[T]) -> Awaitable[T]:
        return work if seconds is None else self._limited(seconds, work)

    async def _limited(self, seconds: float, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(seconds) as self._timeout:
                return await work
        except TimeoutError:
            raise Stop(Ending.TIMEOUT, Reason.TIMEOUT, f"It did not finish within {seconds:g} s.") from None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        timeout, now = self._timeout, asyncio.get_running_loop().time
        if timeout is None or timeout.expired():
            yield
            return
        if not self._stops:
            self._left = (timeout.when() or 0) - now()
            timeout.reschedule(None)
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                timeout.reschedule(now() + self._left)
