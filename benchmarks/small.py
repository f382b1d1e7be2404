"""What a small plan waits for: `python benchmarks/small.py [--beside OTHER_CHECKOUT]`.

Each figure is a median over new processes, which take turns with those of the other version.
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from peers import OURS, seconds
from shapes import SHAPES
from systems import kit_plan
from timing import alternating, scratch, timed

import orchestrate_kit.plan  # noqa: F401 (imported before any clock starts)

ROUNDS = 9
TEN = ["ten tasks in a new store", "ten tasks again, all reused"]


def measure(what: str) -> float:
    if what not in TEN:
        return seconds(OURS, what)
    with scratch() as home:
        times = [timed(lambda: kit_plan(SHAPES["chain"](10), Path(home)).run()) for _ in TEN]
    return times[TEN.index(what)]


def in_checkout(checkout: Path, what: str) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return float(subprocess.check_output([sys.executable, __file__, "--one", what], env=environment))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Times small plans.")
    parser.add_argument("--beside", type=Path, help="a checkout of another version")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.one:
        print(measure(asked.one))
    checkouts = filter(None, [Path(__file__).parents[1], asked.beside])
    trials = {str(checkout): partial(in_checkout, checkout) for checkout in checkouts}
    for what in () if asked.one else (*TEN, "chain", "wide", "layered"):
        took = alternating({name: partial(trial, what) for name, trial in trials.items()}, ROUNDS)
        print(f"{what}: {', '.join(f'{time * 1000:,.0f} ms in {name}' for name, time in took.items())}", flush=True)
