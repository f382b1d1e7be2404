"""The holder's end of the socket."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from multiprocessing import connection as connections
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from msgspec import json

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.workers import channel
from orchestrate_kit.workers.functions import describe

SIGN_OF_LIFE_EVERY = 1.0  # seconds


class Answerer:
    """Listens for as long as a run lasts. Make and close it on the engine's thread, while the store is locked.

    A connection is greeted only once that thread has had a turn, so a greeting proves that the engine is not stuck.
    While the thread is merely busy, as with the imports at the start of a run, the other end gets signs of life. If
    there can be no socket, other processes are just told that the store is in use.
    """

    def __init__(self, store: Path, answer: Callable[..., Any], namespace: Mapping[str, Any]) -> None:
        self.answer, self.namespace = answer, namespace
        self._loop, self._engine = asyncio.get_running_loop(), threading.get_ident()
        self._closer: Connection | None = None  # a message to it ends the listening
        with suppress(OSError):
            self._address = channel.address_of(store)
            self._address.unlink(missing_ok=True)  # left by a holder that was killed
            listener = socket.create_server(str(self._address), family=socket.AF_UNIX, backlog=128)
            listener.setblocking(False)
            closing, self._closer = connections.Pipe(duplex=False)
            _in_background(self._listen, listener, closing)

    def close(self) -> None:
        if closer := self._closer:
            self._closer = None
            with suppress(OSError):
                self._address.unlink()
            with closer:
                closer.send_bytes(b"")

    def _listen(self, listener: socket.socket, closing: Connection) -> None:
        with listener, closing:
            while closing not in connections.wait([listener, closing]):
                with suppress(OSError):
                    line, _ = listener.accept()
                    line.setblocking(True)
                    _in_background(self._converse, Connection(line.detach()))

    def _wait_for_engine(self, connection: Connection) -> None:
        """Sends a sign of life whenever the engine's thread has moved on. Raises Unanswered if the run has ended."""
        had_turn, seen = threading.Event(), None
        self._loop.call_soon_threadsafe(had_turn.set)
        while not had_turn.wait(SIGN_OF_LIFE_EVERY):
            frame = sys._current_frames()[self._engine]
            if (now := (frame, frame.f_lasti)) != seen:
                connection.send_bytes(b"")
            seen = now
        if not self._closer:
            raise channel.Unanswered

    def _converse(self, connection: Connection) -> None:
        with connection, suppress(OSError, channel.Unanswered):  # the other end has gone
            self._wait_for_engine(connection)
            connection.send_bytes(json.encode(channel.Greeting(channel.VERSION, os.getpid())))
            request, reply = channel.receive(connection), Future[bytes]()
            _in_background(lambda: reply.set_result(self._reply_to(request)))
            while not wait([reply], SIGN_OF_LIFE_EVERY).done:
                connection.send_bytes(b"")
            connection.send_bytes(reply.result())

    def _reply_to(self, request: bytes) -> bytes:
        """An error, or else None and the answer."""
        try:
            return channel.packed((None, self.answer(*channel.unpacked(request, self.namespace))), self.namespace)
        except Exception as error:
            problem = error if isinstance(error, PlanError) else PlanError(describe(error))
            return channel.packed((problem, None), self.namespace)


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="orchestrate_kit answers", daemon=True).start()
