"""A result that one thread makes and other threads wait for.

`concurrent.futures.Future` will not do here. An interrupt in a thread that is waiting for one can leave its lock held,
and the engine's thread then blocks for ever when it sets the result.
"""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Promise(Generic[T]):
    """The thread that sets it, which it does once, never waits for a lock."""

    def __init__(self) -> None:
        self.is_done = False
        self._value: T
        self._error: BaseException | None = None
        self._gate = threading.Lock()  # held until it is done
        self._gate.acquire()

    def set_result(self, value: T) -> None:
        self._value = value
        self._open()

    def set_error(self, error: BaseException) -> None:
        self._error = error
        self._open()

    def set_from(self, function: Callable[[], T]) -> None:
        try:
            self.set_result(function())
        except BaseException as error:
            self.set_error(error)

    def _open(self) -> None:
        self.is_done = True
        self._gate.release()

    def wait(self, seconds: float) -> bool:
        """Says whether it is done. If an interrupt keeps one waiter from opening the gate for the next, the next only
        waits out its `seconds`."""
        if not self.is_done and self._gate.acquire(timeout=seconds):
            self._gate.release()
        return self.is_done

    def result(self) -> T:
        while not self.wait(0.2):  # on Windows, only a timed wait can be interrupted
            pass
        if self._error is not None:
            raise self._error
        return self._value
