"""Lets a widget hear its browser while a cell is busy.

A kernel queues a widget's messages behind the running cell, so Pause would do nothing until the run had ended. A cell
that awaits lets them through, but only in the newest kernels, and it changes how the rest of that cell is interrupted
and timed. So we listen in on the kernel's stream of requests instead. Every message still goes its usual way, and so
one of ours arrives a second time when the cell has ended.

A page that is reloaded draws no widget until the kernel has sent it the state of them all. So that one request is not
left to wait for the cell: we pass it straight to the kernel's handler.

ipykernel 7 reads that stream on a thread of its own, so we hear a click during any cell. ipykernel 6 reads it on the
thread that runs cells, so we hear one only while that thread calls `read_stream`. With any other kernel nothing here
has an effect, and the tree says that its clicks are waiting.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_POLLIN = 1  # as in zmq, which is not a dependency
_ALL_WIDGETS, _ASKS_FOR_STATES = "jupyter.widget.control", {"method": "request_states"}  # as in ipywidgets
listeners: dict[str, Callable[[Any], None]] = {}  # by comm id. Each must return at once.


class _Tap:
    def __init__(self, kernel: Any, usual: Callable[[Any], Any]) -> None:
        self._kernel, self._session, self._usual = kernel, kernel.session, usual

    def __call__(self, frames: Any) -> Any:
        with suppress(Exception):  # the kernel itself reports a bad message
            _, signed = self._session.feed_identities(frames, copy=False)
            message = self._session.deserialize(signed, content=False, copy=False)  # this checks the signature
            if listeners and (kind := message["msg_type"]) in ("comm_open", "comm_msg"):
                content = message["content"] = self._session.unpack(message["content"])
                if content.get("target_name") == _ALL_WIDGETS or content["data"] == _ASKS_FOR_STATES:
                    return self._kernel.shell_handlers[kind](None, None, message)
                listeners[content["comm_id"]](content["data"]["content"])
        return self._usual(frames)


def listen_in(kernel: Any) -> None:
    stream: Any = getattr(kernel, "shell_stream", None)
    usual = getattr(stream, "_recv_callback", None)  # pyzmq has no public way to read it
    if usual and not isinstance(usual, _Tap):
        stream._recv_callback = _Tap(kernel, usual)


def read_stream(kernel: Any) -> None:
    """Moves the requests that have arrived to the kernel's own queue, if the calling thread is the one to do so."""
    stream: Any = getattr(kernel, "shell_stream", None)
    is_tapped = isinstance(getattr(stream, "_recv_callback", None), _Tap)
    if is_tapped and stream.io_loop is kernel.io_loop and threading.current_thread() is threading.main_thread():
        stream.flush(_POLLIN)
