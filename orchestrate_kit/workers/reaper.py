"""Ends the processes that carry a mark. Run as a script, it does so when its standard input closes,
which is how a kernel's commands end with it even after SIGKILL."""

import os
import sys
import time
from contextlib import suppress

import psutil

MARK = "ORCHESTRATE_PROCESS"


def kill_marked(prefix: str, leader: int | None = None) -> None:
    """Kills the marked processes, their descendants, and the process group of `leader`."""
    killed: set[psutil.Process] = set()
    while found := _marked(prefix) - killed:  # again, in case one of them was starting another
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found
    if leader and hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(leader, 9)
    deadline = time.monotonic() + 2
    while any(map(_is_alive, killed)) and time.monotonic() < deadline:  # a rollback may be waiting for them
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _marked(prefix: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process not in found and process.environ().get(MARK, "").startswith(prefix):
                found |= {process, *process.children(recursive=True)}
    return found


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_marked(sys.argv[1] + ".")
