"""Ends the programs that we started, and all that they started in turn.

They are found in two ways. Each program leads a process group, which works on every POSIX system. Each also has a mark
in its environment, which finds what has left the group, but only where other processes' environments can be read.

Run as a script, this watches the process that started it and is told its groups on standard input. When that process
ends, even by SIGKILL, its programs are ended too.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

MARK = "ORCHESTRATE_PROCESS"
POLL_SECONDS = 0.25


def kill(prefix: str, groups: Collection[int] = ()) -> None:
    """Kills the processes in `groups`, those whose mark starts with `prefix`, and all their descendants.

    All are suspended before any is killed, because a shell that outlived its child would go on to its next line.
    """
    if hasattr(os, "killpg"):
        for group in groups:
            _signal(group, signal.SIGSTOP)
    frozen: set[psutil.Process] = set()
    while found := _find(prefix, groups) - frozen:  # again, in case one of them was starting another
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
        frozen |= found
    if hasattr(os, "killpg"):
        for group in groups:
            _signal(group, signal.SIGKILL)
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 2
    while any(map(_is_alive, frozen)) and time.monotonic() < deadline:  # a rollback may be waiting for them
        time.sleep(0.005)


def _signal(group: int, number: int) -> bool:
    """Signals a process group, and returns whether it still has members."""
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _find(prefix: str, groups: Collection[int]) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            group = os.getpgid(process.pid) if hasattr(os, "getpgid") else process.pid
            if process not in found and (group in groups or process.environ().get(MARK, "").startswith(prefix)):
                found |= {process, *process.children(recursive=True)}
    return found


def _watch(prefix: str, parent: int) -> None:
    groups: set[int] = set()

    def listen() -> None:
        for line in sys.stdin:
            groups.add(int(line))

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    # The pipe stays open after the parent's death if a child that it forked still holds it.
    while listener.is_alive() and (os.name == "nt" or os.getppid() == parent):
        listener.join(POLL_SECONDS)
        # The number of a group that has ended may go to an unrelated process, so it is forgotten at once.
        ended = (one for one in list(groups) if not (_signal(one, 0) if os.name != "nt" else psutil.pid_exists(one)))
        groups.difference_update(list(ended))
    kill(prefix, set(groups))


if __name__ == "__main__":
    _watch(sys.argv[1] + ".", int(sys.argv[2]))
    os._exit(0)  # without waiting for the thread that reads
