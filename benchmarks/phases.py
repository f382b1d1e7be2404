"""Where the time goes when a benchmark graph is defined and run: `python benchmarks/phases.py layered`.

A phase's time leaves out that of the phases that it calls. The stopwatches themselves add about a tenth.
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from peers import TASKS
from shapes import SHAPES
from systems import orchestrate_kit
from timing import in_new_process, scratch, timed

from orchestrate_kit import plan
from orchestrate_kit.engine.api import edits
from orchestrate_kit.engine.run import loop
from orchestrate_kit.engine.session import runs, session
from orchestrate_kit.store import journal

PHASES = {
    "opening and closing the store": [(journal, "connect"), (journal.Journal, "close")],
    "commits": [(journal.Journal, "commit")],
    "defining the plan": [(plan.formats, "read"), (edits, "define"), (runs.Run, "__init__")],
    "inputs, fingerprints and reuse": [(loop.Loop, "_prepare")],
    "states and records": [(loop.Loop, "_tick"), (session.PlanState, "commit")],
}
ROUNDS = 7


def measure(shape: str) -> Counter[str]:
    spent: Counter[str] = Counter()

    def watched(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def watch(*arguments: Any, **keywords: Any) -> Any:
            began, before = time.perf_counter(), spent.total()
            try:
                return function(*arguments, **keywords)
            finally:
                spent[phase] += time.perf_counter() - began - (spent.total() - before)

        return watch

    for phase, places in PHASES.items():
        for owner, name in places:
            setattr(owner, name, watched(phase, getattr(owner, name)))
    graph = SHAPES[shape](TASKS[shape])
    with scratch() as store, orchestrate_kit(Path(store)) as run:
        whole = timed(lambda: run(graph))
    spent["threads, the tasks and reading results"] = whole - spent.total()
    return spent


if __name__ == "__main__":
    rounds = [in_new_process(measure, sys.argv[1]) for _ in range(ROUNDS)]
    for phase in rounds[0]:
        print(f"{statistics.median(spent[phase] for spent in rounds) * 1000:6.0f} ms  {phase}")
