"""Stand-ins for what a kernel gives every function without an import, for processes that have no kernel."""

import builtins
import multiprocessing
import sys
import threading
from typing import Any

from orchestrate_kit.fingerprint.hooks import unrecorded

_starting = threading.Lock()


def provide() -> None:
    """A pool's forked worker has the kernel's `display`, but cannot send anything with it."""
    if multiprocessing.parent_process() or not hasattr(builtins, "display"):
        vars(builtins)["display"] = display


def display(*values: object, **_: object) -> None:
    """There is no page to draw on, so the values are printed."""
    for value in values:
        print(value)


def get_ipython() -> Any:
    """A shell for a function's `!command` and `%magic` lines. It is started when the first of them needs it."""
    with _starting, unrecorded():
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        settings = Config({"HistoryManager": {"enabled": False}})
        return InteractiveShell.instance(config=settings, user_module=sys.modules["__main__"])


def is_kernels_get_ipython(value: object) -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return shell is not None and value == shell.get_ipython
