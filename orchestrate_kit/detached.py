"""The process of a detached run. It says on standard output whether the run has begun, and ends with the run."""

import atexit
import os
import pickle
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from orchestrate_kit.client import SessionClient, pausing_on_signals
from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.api.commands import StartRun, TakeSnapshot, Wait
from orchestrate_kit.launcher import STARTED, log_of
from orchestrate_kit.values import transfer
from orchestrate_kit.workers import keeper
from orchestrate_kit.workers.functions import describe


def main() -> None:
    store, answer = Path(sys.argv[1]), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        _run(store, answer)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        if not os.fstat(2).st_size:
            log_of(store).unlink(missing_ok=True)
        atexit._run_exitfuncs()
        os._exit(0)  # without waiting for threads that the plan's functions have left behind


def _run(store: Path, answer: BinaryIO) -> None:
    try:
        options, setup = pickle.load(sys.stdin.buffer)
        namespace = transfer.unpack(setup.notebook, setup.fingerprints)
        session = SessionClient(store, namespace, pickle.loads(bytes.fromhex(setup.client)))
    except Exception as error:
        with answer:
            answer.write(f"The run cannot be detached. {describe(error)}".encode(errors="replace"))
        return
    with pausing_on_signals(session):
        with answer:
            try:
                session.send(StartRun(options))
                session.send(TakeSnapshot(with_tasks=False))  # waits out the first tick, whose imports can take long
            except PlanError as error:
                answer.write(str(error).encode(errors="replace"))
                return
            with suppress(OSError):  # the run goes on, and the next one will need the notebook's names
                setup.keep_for(store)
            del setup  # it may be large
            answer.write(STARTED)
        while not (snapshot := session.send(Wait(0.5))):
            pass
    if snapshot.ended and snapshot.ended.outcome is Outcome.FINISHED and not options.until:
        keeper.release(store)
