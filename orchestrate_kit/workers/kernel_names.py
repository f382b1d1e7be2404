"""Stand-ins for what a kernel gives every function without an import, for processes that have no kernel."""

import builtins
import multiprocessing
import sys
import threading
from typing import Any

from orchestrate_kit.fingerprint.hooks import unrecorded

_starting = threading.Lock()


def provide() -> None:
    """Installs our `display`. A pool's forked worker needs it too, since it cannot send with the kernel's."""
    if multiprocessing.parent_process() or not hasattr(builtins, "display"):
        vars(builtins)["display"] = display


def display(*values: object, **_: object) -> None:
    """Prints the values, since there is no page to draw them on."""
    for value in values:
        print(value)


def get_ipython() -> Any:
    """A shell for a function's `!command` and `%magic` lines. It is started when the first of them needs it."""
    with _starting, unrecorded():
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        settings = Config({"HistoryManager": {"enabled": False}})
        return InteractiveShell.instance(config=settings, user_module=sys.modules["__main__"])


def notebook_shell() -> Any:
    """The IPython shell that is running in this process, or None."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
