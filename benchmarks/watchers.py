"""Two watchers and a command line send commands to a detached run, while it is killed and started again.

Each command is a `retry` of a task of its own, which leaves one record in the store each time that it is carried out.
"""

import argparse
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from timing import scratch

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.plan import session_of

SENDERS = ("first", "second", "terminal")
PER_KILL = 20  # commands that each sender has ready


def one(item: int) -> int:
    return item


def send(sender: str, count: int, home: str) -> dict[str, str]:
    """Each command's task, and the error if it was reported as failed."""
    outcomes = {}
    for task in (f"{sender}/{number}" for number in range(count)):
        if Path(home, "over").exists():
            break
        if sender == "terminal":
            command = [sys.executable, "-m", "orchestrate_kit", "retry", task, "-p", "p", "--home", home]
            ended = subprocess.run(command, capture_output=True, text=True)
            outcomes[task] = ended.stderr if ended.returncode else ""
            continue
        try:
            outcomes[task] = "" if Plan.recover("p", {}, home).retry(task) == [task] else "it did nothing"
        except PlanError as error:
            outcomes[task] = str(error)
        time.sleep(random.uniform(0, 0.15))
    return outcomes


def main(kills: int, home: str) -> None:
    tasks = {sender: {"for_each": f"range({kills * PER_KILL})", "python": "one"} for sender in SENDERS}
    plan = Plan({"tasks": tasks}, "p", {"one": one}, home)
    plan.run()
    plan.add({"tasks": {"long": {"shell": "sleep 600"}}})
    with ProcessPoolExecutor(len(SENDERS), multiprocessing.get_context("spawn")) as pool:
        senders = [pool.submit(send, sender, kills * PER_KILL, home) for sender in SENDERS]
        while kills:
            with suppress(PlanError):  # a sender may have the store just then
                plan.retry("long")
                plan.run(detach=True)
                process = session_of(plan).other_runner()
                time.sleep(random.uniform(0.2, 1))
                os.kill(process, signal.SIGKILL)
                kills -= 1
        Path(home, "over").touch()
        outcomes = {task: error for sender in senders for task, error in sender.result().items()}
    done = Counter(plan.sql("SELECT task FROM all_voids").task)
    if wrong := {task: (done[task], error) for task, error in outcomes.items() if done[task] != (not error)}:
        sys.exit(f"VIOLATION: times carried out, and the error reported: {wrong}")
    remote = len(plan.sql("FROM all_others WHERE kind = 'receipt'"))
    failed = sum(map(bool, outcomes.values()))
    print(f"{len(outcomes)} commands, {remote} through a running process, {failed} reported as failed; no violations")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    with scratch() as folder:
        main(parser.parse_args().kills, folder)
