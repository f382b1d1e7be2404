"""What the benchmarks share: a scratch folder, a stopwatch, and medians of alternating runs."""

import gc
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

# No benchmark may reach a real service, whatever the environment holds.
os.environ.update(ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL="http://127.0.0.1:9")


@contextmanager
def scratch() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        yield folder


def timed(work: Callable[[], object]) -> float:
    gc.collect()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def alternating(trials: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Taking turns spreads a noisy machine's slow spells over all the trials."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in trials}


def verdict(what: str, figure: str, met: bool, target: str) -> None:
    print(f"{what}: {figure} (target: {target}; {'met' if met else 'MISSED'})", flush=True)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
