"""Whether memory grows with what is stored, and whether opening a plan slows with its history."""

import random
from typing import Any

from timing import alternating, in_new_process, peak_megabytes, scratch, timed, verdict

from orchestrate_kit import Plan

ROW_BYTES = 1_000_000
RERUN_TASKS, RERUNS = 500, 100


def produce(task: Any, item: int) -> bytes:
    """Half is the result and half the transcript."""
    print(random.Random(-item).randbytes(ROW_BYTES // 4).hex())
    return random.Random(item).randbytes(ROW_BYTES // 2)


def peak_for(rows: int) -> float:
    """Writes the rows, and reads each of them back in the same run."""
    steps = {"made": {"python": "produce"}, "size": {"python": "size"}}
    tasks = {"rows": {"for_each": list(range(rows)), "tasks": steps}}
    with scratch() as home:
        results = Plan({"tasks": tasks}, "bench", {"produce": produce, "size": size}, home).run().results
        assert all(results[f"rows/{row}/size"] == ROW_BYTES // 2 for row in range(rows))
    return peak_megabytes()


def size(made: bytes) -> int:
    return len(made)


def shifted(item: int, by: int) -> int:
    return item + by


def rerun(home: str, times: int) -> None:
    """Each run follows an edit that makes every task run again."""
    for edit in range(times):
        task = {"for_each": list(range(RERUN_TASKS)), "python": "shifted", "args": {"by": edit}}
        assert Plan({"tasks": {"rows": task}}, "bench", {"shifted": shifted}, home).run().results["rows/0"] == edit


def opening(home: str) -> float:
    return timed(lambda: repr(Plan.recover("bench", {}, home)))


if __name__ == "__main__":
    small, large = (in_new_process(peak_for, rows) for rows in (200, 2000))
    figure = f"{small:.0f} MB with 0.2 GB stored, {large:.0f} MB with 2 GB"
    verdict("Peak memory", figure, large < 1.5 * small, "under 1.5 times")
    with scratch() as young, scratch() as old:
        rerun(young, 1)
        rerun(old, RERUNS + 1)
        took = alternating({home: lambda home=home: in_new_process(opening, home) for home in (young, old)}, 5)
    figure = f"{took[young]:.2f} s after one run, {took[old]:.2f} s after {RERUNS} more"
    verdict(f"Opening {RERUN_TASKS} tasks", figure, took[old] < 0.5, "under 0.5 s")
