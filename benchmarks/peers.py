"""Times this project and its peers on the same graphs, each run in a new process.

    pip install langgraph langgraph-checkpoint-sqlite dbos prefect
    python benchmarks/peers.py [--rounds 5] [--shapes wide chain] [--without prefect]

The clock covers building the graph and running it. Imports are outside it, and so is creating each system's
store or server. Every run's results are checked against a sequential run.
"""

import argparse
import importlib
import os
from functools import partial
from pathlib import Path

from shapes import SHAPES, lower_bound
from systems import CONCURRENCY, QUIET, SYSTEMS, sequential
from timing import alternating, in_new_process, scratch, timed, verdict

OURS, FLOOR = "orchestrate_kit", "duckdb_floor"
TASKS = {"wide": 1000, "layered": 1000, "chain": 1000, "skewed": 200}
TIMES_THE_BEST = {"wide": 3, "layered": 3, "chain": 0.9}
OVER_THE_BOUND = 1.08


def seconds(system: str, shape: str) -> float:
    graph, (modules, opened), results = SHAPES[shape](TASKS[shape]), SYSTEMS[system], {}
    with scratch() as store:
        os.environ.update(QUIET, PREFECT_HOME=store)
        for module in modules.split():
            importlib.import_module(module)
        with opened(Path(store)) as run:
            took = timed(lambda: results.update(run(graph)))
    if results != sequential([(name, needs, 0.0) for name, needs, _ in graph]):
        raise SystemExit(f"{system} gave wrong results")
    return took


def compare(shape: str, systems: list[str], rounds: int) -> None:
    took = alternating({system: partial(in_new_process, seconds, system, shape) for system in systems}, rounds)
    if shape == "skewed":
        bound = lower_bound(SHAPES[shape](TASKS[shape]), CONCURRENCY)
        print(", ".join(f"{system} {time / bound:.3f}" for system, time in took.items()))
        ratio = took[OURS] / bound
        verdict(shape, f"{ratio:.3f} times the lower bound", ratio <= OVER_THE_BOUND, f"at most {OVER_THE_BOUND}")
        return
    print(", ".join(f"{system} {TASKS[shape] / time:,.0f}/s" for system, time in took.items()))
    best = min(took.keys() - {OURS, FLOOR}, key=took.__getitem__)
    ratio, target = took[best] / took[OURS], TIMES_THE_BEST[shape]
    verdict(shape, f"{ratio:.2f} times {best}", ratio >= target, f"at least {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Times orchestrate_kit and its peers.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--shapes", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--without", nargs="+", choices=SYSTEMS.keys() - {OURS}, default=[])
    asked = parser.parse_args()
    for shape in asked.shapes:
        compare(shape, [system for system in SYSTEMS if system not in asked.without], asked.rounds)
