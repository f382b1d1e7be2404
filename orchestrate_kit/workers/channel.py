"""The socket between the process that runs a plan, its *holder*, and another process of the same user.

Each connection carries one command. The holder first sends a greeting in JSON, so that a process of another version can
tell before anything is unpickled. It then takes the command, and replies. While either of its messages is not yet
ready, it sends empty ones as signs of life.
"""

import hashlib
import os
import socket
import stat
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import digest
from orchestrate_kit.store.values import Codec, Packed

PATIENCE = 8.0  # seconds without a sign of life
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
VERSION = hashlib.blake2b(b"".join(map(Path.read_bytes, _SOURCES)), digest_size=6).hexdigest()
"""Commands are pickled, so both ends must have the very same code. It is read on import, before any upgrade."""


class Greeting(Record, frozen=True):
    """The holder's first message. Every version has to be able to read it."""

    version: str
    process: int


class Unanswered(Exception):
    """No holder is there, or it has gone away. If it `is_silent`, it is there and has stopped answering."""

    def __init__(self, is_silent: bool = False) -> None:
        self.is_silent = is_silent


def socket_folder() -> Path:
    """The folder of this user's sockets. It is not under $TMPDIR, which may differ between their processes."""
    return Path("/tmp", f"orchestrate-kit-{os.getuid()}")


def address_of(store: Path) -> Path:
    """The path of a store's socket. Raises OSError unless only this user can enter its folder."""
    if not hasattr(socket, "AF_UNIX"):
        raise OSError("this system has no local sockets")
    (folder := socket_folder()).mkdir(0o700, exist_ok=True)
    info = folder.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise OSError(f"{folder} is not a private folder of yours")
    return folder / digest(str(store))


def connect(store: Path) -> Connection:
    """Connects to the process that holds a store. Raises Unanswered if there is none."""
    try:
        address = address_of(store)
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(PATIENCE)
            line.connect(str(address))
            line.setblocking(True)
            return Connection(line.detach())
    except OSError as error:
        raise Unanswered(is_silent=isinstance(error, TimeoutError | BlockingIOError)) from None


def receive(connection: Connection) -> bytes:
    """The next message that is not a mere sign of life. Raises Unanswered."""
    try:
        while connection.poll(PATIENCE):
            if message := connection.recv_bytes():
                return message
    except (EOFError, OSError):
        raise Unanswered from None
    raise Unanswered(is_silent=True)


def packed(message: tuple[Any, ...], namespace: Mapping[str, Any]) -> bytes:
    """Pickles a message. A notebook's classes go by name, so the other end gets instances of its own classes."""
    return Codec(namespace).pack(message).data


def unpacked(message: bytes, namespace: Mapping[str, Any]) -> Any:
    return Codec(namespace).unpack(Packed("pickle", message))
