"""Holds what a detached run was started with, after that run has stopped, so that it can be started again.

That includes the environment, and variables of which any may be a password. No test can tell which are, so none of it
goes to disk. It stays in the memory of a small process, the *keeper*, which gives it to whoever connects to its socket
in the user's private folder. `keeper_process.py` is that process. It ends when its socket or the store is removed.
"""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from orchestrate_kit.workers import channel

LIFETIME = 30 * 24 * 3600  # seconds
_PROGRAM = Path(__file__).with_name("keeper_process.py")


def keep(store: Path, data: bytes) -> None:
    """Starts a keeper, in place of any that the store has. Raises OSError."""
    release(store)
    with socket.create_server(str(address := _address_of(store)), family=socket.AF_UNIX) as listener:
        subprocess.run(
            [sys.executable, "-I", "-S", _PROGRAM, str(listener.fileno()), str(LIFETIME), address, store],
            input=data,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            cwd=os.sep,
            start_new_session=True,
        )


def fetch(store: Path, first_line_only: bool = False) -> bytes:
    """Returns what the store's keeper holds, or b"" if it has no keeper."""
    with suppress(OSError):
        address = _address_of(store)
        with socket.socket(socket.AF_UNIX) as line, line.makefile("rb") as received:
            line.settimeout(channel.PATIENCE)
            line.connect(str(address))
            return received.readline() if first_line_only else received.read()
    return b""


def release(store: Path) -> None:
    with suppress(OSError):
        _address_of(store).unlink()


def _address_of(store: Path) -> Path:
    return channel.address_of(store).with_suffix(".kept")
