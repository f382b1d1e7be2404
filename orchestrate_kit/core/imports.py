"""Recognising a slow library's objects without importing it."""

import importlib
import sys
from typing import Any


def if_imported(name: str) -> Any:
    """The module, or None if nobody uses it. If another thread is half-way through importing it, this waits."""
    return sys.modules.get(name) and importlib.import_module(name)
