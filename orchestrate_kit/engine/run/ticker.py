"""When the loop takes its next tick."""

import asyncio
from collections.abc import Callable, Iterable

from orchestrate_kit.engine.run.collector import collector_paused

GATHER_SECONDS = 0.002  # about what a commit takes


class Ticker:
    """However often it is woken, it ticks once. A commit costs as much as a dozen quick attempts, so just after it
    has started some, it gives them a moment to end together rather than commit for the first one alone."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self.is_due = False
        self._tick = tick
        self._asyncio = asyncio.get_running_loop()
        self._awaited: set[object] = set()
        self._patience: asyncio.TimerHandle | None = None

    def wake(self) -> None:
        if not self.is_due:
            self.is_due = True
            if not self._patience:
                self._asyncio.call_soon(self._fire)

    def gather(self, attempts: Iterable[object]) -> None:
        self._awaited = set(attempts)
        if self._awaited and not self.is_due:
            self._patience = self._asyncio.call_later(GATHER_SECONDS, self._stop_gathering)

    def arrive(self, attempt: object) -> None:
        self._awaited.discard(attempt)
        if not self._awaited:
            self._stop_gathering()

    def _stop_gathering(self) -> None:
        if self._patience:
            self._patience.cancel()
            self._patience = None
            if self.is_due:
                self._asyncio.call_soon(self._fire)

    def _fire(self) -> None:
        self.is_due = False
        with collector_paused():
            self._tick()
