"""Runs a function in a process of its own, which unlike a thread can be stopped."""

import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.fingerprint.accesses import VARIABLE
from orchestrate_kit.fingerprint.files import write_at_once
from orchestrate_kit.fingerprint.functions import recorded
from orchestrate_kit.workers import processes
from orchestrate_kit.workers.access import Access
from orchestrate_kit.workers.functions import Answer
from orchestrate_kit.workers.pickler import notebook_cells, pickled, stand_in_for_notebook
from orchestrate_kit.workers.threads import in_thread


async def run_in_child(
    work: Callable[[], Any],
    transcript: Transcript,
    on_start: Callable[[], object],
    cwd: Path | None,
    access: Access | None = None,
) -> Any:
    """Runs `work` in a new Python process. `on_start` is called once its imports are done and the work has begun."""
    printed, given = transcript.add("printed").append, access.environment() if access else os.environ
    with processes.scratch_folder() as folder:
        sent = await in_thread(lambda: _pickled(work))
        status = await processes.run(
            [sys.executable, "-u", "-P", "-m", __name__, folder],
            printed,
            printed,
            {**given, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONIOENCODING": "utf-8"},
            cwd,
            on_poll=lambda: (folder / "started").exists() and on_start(),
            piped=sent,  # not through a file, since the function's globals may hold a key
        )
        if not (folder / "answer").exists():
            raise Failure(f"The function's process ended with status {status} before it returned.")
        answer: Answer = pickle.loads((folder / "answer").read_bytes())
        ours = {(VARIABLE, name) for name in {*given, *os.environ} if given.get(name) != os.environ.get(name)}
        for accesses in answer.accesses:  # an endpoint's address and key are new each time, and are no input
            for variable in ours & accesses.keys():
                del accesses[variable]
        return answer.unpack(transcript)


def _pickled(work: Callable[[], object]) -> bytes:
    try:
        return pickled((work, notebook_cells()))
    except Exception as error:
        raise Failure(
            f"A function with a timeout or a workspace runs in a process of its own, and something that this one uses "
            f"cannot be sent there ({error}). Create that object inside the function."
        ) from None


def _serve(folder: Path) -> None:
    def load_and_run(transcript: Transcript) -> Any:
        work, cells = pickle.load(sys.stdin.buffer)
        stand_in_for_notebook(cells)
        (folder / "started").touch()
        with recorded(transcript.accesses):
            return work()

    write_at_once(folder / "answer", pickle.dumps(Answer.of(load_and_run)))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
