"""How a task's code finds its endpoint for model calls, in a process of its own or in a sandbox."""

import asyncio
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager

from orchestrate_kit.core.record import Record
from orchestrate_kit.workers.threads import in_thread

HOST = "127.0.0.1"
# Runs first in a sandbox that has no network. It listens on the sandbox's own loopback, and hands that socket out to
# us. So the command finds the endpoint at its usual address, and there is no way through to any other.
_HAND_OVER = f"""
import os, signal, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as way_out, socket.create_server(({HOST!r}, int(sys.argv[2]))) as inside:
    socket.send_fds(way_out, [b"."], [inside.fileno()])
for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv(sys.argv[3], sys.argv[3:])
"""


class Access(Record, frozen=True):
    port: int
    key: str
    is_secret: Callable[[str, str], bool]  # whether a variable, by its name and value, is not to reach the code
    listen_on: Callable[[socket.socket], Awaitable[None]]  # makes the endpoint answer on one more socket

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def environment(self, given: Mapping[str, str] = os.environ) -> dict[str, str]:
        """`given`, with the endpoint in place of any real server and key. LiteLLM reads the names that end in BASE."""
        direct = ",".join(filter(None, [given.get("no_proxy") or given.get("NO_PROXY"), HOST]))
        return {
            **{name: value for name, value in given.items() if not self.is_secret(name, value)},
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), self.key),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), self.url),
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{self.url}/v1"),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if direct.startswith("*,") else direct),
        }

    @contextmanager
    def from_sandbox(self) -> Iterator[tuple[list[str], int]]:
        """Yields the words to put before a command inside its sandbox, and a file descriptor that it has to inherit."""
        ours, theirs = socket.socketpair()

        def receive() -> list[socket.socket]:
            with ours:
                return [socket.socket(fileno=one) for one in socket.recv_fds(ours, 1, 1)[1]]

        async def listen() -> None:
            for inside in await in_thread(receive):
                inside.set_inheritable(False)
                await self.listen_on(inside)

        listening = asyncio.ensure_future(listen())
        try:
            yield [sys.executable, "-I", "-S", "-c", _HAND_OVER, str(theirs.fileno()), str(self.port)], theirs.fileno()
        finally:
            theirs.close()
            listening.cancel()
