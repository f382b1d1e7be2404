"""Sends what a task prints to its transcript, and lets every other thread print as usual."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_sink: ContextVar[Callable[[str], object] | None] = ContextVar("sink", default=None)
_lock = threading.Lock()
_users = 0


class _Router:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        if sink := _sink.get():
            sink(text)
            return len(text)
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


# `print` uses sys.stdout without owning a reference, so a router must outlive its time there.
_routers: dict[tuple[str, int], _Router] = {}


@contextmanager
def printing_to(sink: Callable[[str], object]) -> Iterator[None]:
    global _users
    with _lock:
        _users += 1
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), _Router | None):
                setattr(sys, name, _routers.setdefault((name, id(stream)), _Router(stream)))
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)
        with _lock:
            _users -= 1
            for name in ("stdout", "stderr"):
                if not _users and isinstance(router := getattr(sys, name), _Router):
                    setattr(sys, name, router.stream)
