"""A widget's messages from its browsers, which are heard even while a cell is busy.

A kernel queues a widget's messages behind the running cell, so Pause would do nothing until the run had ended. A cell
that awaits lets them through, but only in the newest kernels, and it changes how the rest of that cell is interrupted
and timed. So we listen in on the kernel's stream of requests instead. Every message still goes its usual way, and so
one of ours arrives a second time when the cell has ended.

A page that is reloaded draws no widget until the kernel has sent it the state of them all. So that one request is not
left to wait for the cell: we pass it straight to the kernel's handler.

ipykernel 7 reads that stream on a thread of its own, so we hear a click during any cell. ipykernel 6 reads it on the
thread that runs cells, so we hear one only while that thread calls `read_stream`. With any other kernel nothing here
has an effect, and the tree says that its clicks are waiting.

Neither pyzmq nor ipykernel has a public way to listen in. A stream's `on_recv` replaces the kernel's callback, cannot
give it back, and that callback is built differently by each version of ipykernel. So we wrap `_recv_callback`.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from anywidget import AnyWidget
from IPython.display import display

from orchestrate_kit.views.saved import NO_OUTPUT

_POLLIN = 1  # as in zmq, which is not a dependency
_ALL_WIDGETS, _ASKS_FOR_STATES = "jupyter.widget.control", {"method": "request_states"}  # as in ipywidgets
_inboxes: dict[str, SimpleQueue[Any]] = {}  # by comm id


class ShownWidget:
    """Displays a widget. A thread of its own passes each message from a browser to `receive`, once and in order."""

    def __init__(self, widget: AnyWidget, kernel: Any, receive: Callable[[Any], None]) -> None:
        self._widget, self._comm_id, self._inbox = widget, widget.model_id, SimpleQueue[Any]()
        _inboxes[self._comm_id] = self._inbox
        widget.on_msg(lambda _, content, __: self._inbox.put(content))
        _listen_in(kernel)
        data, metadata = widget._repr_mimebundle_() or ({}, {})
        self._output = display(data | NO_OUTPUT, metadata=metadata, raw=True, display_id=True)
        threading.Thread(target=self._deliver, args=[receive], name="orchestrate_kit clicks", daemon=True).start()

    def _deliver(self, receive: Callable[[Any], None]) -> None:
        deliver = without_repeats(receive)
        while (message := self._inbox.get()) is not None:
            deliver(message)

    def close(self) -> None:
        _inboxes.pop(self._comm_id).put(None)
        self._output.update(NO_OUTPUT, raw=True)
        self._widget.layout.close()
        self._widget.close()


def without_repeats(receive: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wraps `receive` to drop a message that arrives a second time. Each `view` counts its messages in `number`."""
    latest: dict[str, int] = {}

    def receive_if_new(message: Any) -> None:
        if message["number"] > latest.get(message["view"], 0):
            latest[message["view"]] = message["number"]
            receive(message)

    return receive_if_new


class _Tap:
    def __init__(self, kernel: Any, usual: Callable[[Any], Any]) -> None:
        self._kernel, self._session, self._usual = kernel, kernel.session, usual

    def __call__(self, frames: Any) -> Any:
        with suppress(Exception):  # the kernel itself reports a bad message
            _, signed = self._session.feed_identities(frames, copy=False)
            message = self._session.deserialize(signed, content=False, copy=False)  # this checks the signature
            if _inboxes and (kind := message["msg_type"]) in ("comm_open", "comm_msg"):
                content = message["content"] = self._session.unpack(message["content"])
                if content.get("target_name") == _ALL_WIDGETS or content["data"] == _ASKS_FOR_STATES:
                    return self._kernel.shell_handlers[kind](None, None, message)
                _inboxes[content["comm_id"]].put(content["data"]["content"])
        return self._usual(frames)


def _listen_in(kernel: Any) -> None:
    stream: Any = getattr(kernel, "shell_stream", None)
    usual = getattr(stream, "_recv_callback", None)
    if usual and not isinstance(usual, _Tap):
        stream._recv_callback = _Tap(kernel, usual)


def read_stream(kernel: Any) -> None:
    """Moves the requests that have arrived to the kernel's own queue, if the calling thread is the one to do so."""
    stream: Any = getattr(kernel, "shell_stream", None)
    is_tapped = isinstance(getattr(stream, "_recv_callback", None), _Tap)
    if is_tapped and stream.io_loop is kernel.io_loop and threading.current_thread() is threading.main_thread():
        stream.flush(_POLLIN)
