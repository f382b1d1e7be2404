"""Keeps Python's garbage collector out of the engine's bursts of work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A burst makes thousands of objects that outlive it only briefly. If the collector ran in the middle, it would
    take them for long-lived, and soon walk all the notebook's objects again. That took a third of a run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
