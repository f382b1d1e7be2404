"""The holder's end of the socket."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from msgspec import json

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.sharing import channel
from orchestrate_kit.workers.functions import describe

SIGN_OF_LIFE_EVERY = 1.0  # seconds


class Answerer:
    """Listens for as long as a run lasts. Make and close it on the engine's thread, while the store is locked.

    That thread accepts each connection, so a greeting proves that the engine is not stuck. If there can be no socket,
    other processes are just told that the store is in use.
    """

    def __init__(self, store: Path, answer: Callable[..., Any], namespace: Mapping[str, Any]) -> None:
        self.answer, self.namespace = answer, namespace
        self._listener: socket.socket | None = None
        with suppress(OSError):
            self._address = channel.address_of(store)
            self._address.unlink(missing_ok=True)  # left by a holder that was killed
            self._listener = socket.create_server(str(self._address), family=socket.AF_UNIX, backlog=128)
            self._listener.setblocking(False)
            asyncio.get_running_loop().add_reader(self._listener, self._accept, self._listener)

    def close(self) -> None:
        if listener := self._listener:
            self._listener = None
            asyncio.get_running_loop().remove_reader(listener)
            with suppress(OSError):
                self._address.unlink()
            listener.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            line, _ = listener.accept()
            line.setblocking(True)
            _in_background(self._converse, Connection(line.detach()))

    def _converse(self, connection: Connection) -> None:
        with connection, suppress(OSError, channel.Unanswered):  # the other end has gone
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
