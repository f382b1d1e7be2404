"""Starts a run in a process of its own. `detached.py` is that process."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Options
from orchestrate_kit.engine.sharing import channel
from orchestrate_kit.workers import reaper

# The fork makes the run no child of ours, so nothing that ends our children can find it.
_PROGRAM = "__import__('os').fork() or __import__('orchestrate_kit.detached').detached.main()"
STARTED = b"started"


def log_of(store: Path) -> Path:
    """Where the process writes whatever goes wrong. It is removed if it stays empty."""
    return store.with_name(f"{store.name}.log")


def launch(store: Path, options: Options, notebook: bytes) -> None:
    """Returns once the run has begun, and raises PlanError if it cannot. `notebook` goes through a pipe."""
    environment = {name: value for name, value in os.environ.items() if name != reaper.MARK}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    try:
        channel.address_of(store)
        with log_of(store).open("ab") as log:
            done = subprocess.run(
                [sys.executable, "-P", "-c", _PROGRAM, store],
                input=pickle.dumps((options, notebook)),
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
    except OSError as error:
        raise PlanError(f"The run cannot be detached: {error}.") from None
    if done.stdout != STARTED:
        raise PlanError(
            done.stdout.decode(errors="replace") or f"The run's process did not start. See {log_of(store)}."
        )
