"""Sends what a task prints to its transcript, and lets every other thread print as usual."""

import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

_sink: ContextVar[Callable[[str], object] | None] = ContextVar("sink", default=None)
_lock = threading.Lock()
_users: set[object] = set()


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
_routers: dict[int, _Router] = {}


class printing_to:
    """Inside this context, what the current thread prints goes to `sink`."""

    def __init__(self, sink: Callable[[str], object]) -> None:
        self._sink = sink

    def __enter__(self) -> None:
        with _lock:
            _users.add(self)
            sys.stdout, sys.stderr = _routed(sys.stdout), _routed(sys.stderr)
        self._token = _sink.set(self._sink)

    def __exit__(self, *_: object) -> None:
        _sink.reset(self._token)
        with _lock:
            _users.discard(self)
            if not _users:
                sys.stdout, sys.stderr = _unrouted(sys.stdout), _unrouted(sys.stderr)


def _routed(stream: Any) -> Any:
    if stream is None or type(stream) is _Router:
        return stream
    return _routers.get(id(stream)) or _routers.setdefault(id(stream), _Router(stream))


def _unrouted(stream: Any) -> Any:
    return stream.stream if type(stream) is _Router else stream


if hasattr(os, "register_at_fork"):  # a process pool forks while our threads are at work
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
