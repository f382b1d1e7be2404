"""What a task's endpoint adds to one call, against the same calls made straight to a scripted API on loopback."""

import multiprocessing
import statistics
import time
from typing import Any

import agents
import anthropic
from timing import alternating, scratch, verdict

from orchestrate_kit import Plan

CALLS, ROUNDS = 300, 3


def median_call(client: anthropic.Anthropic) -> float:
    seconds = []
    for number in range(CALLS):
        began, turn = time.perf_counter(), {"role": "user", "content": f"Screen abstract {number}."}
        client.messages.create(model=agents.MODEL, max_tokens=100, messages=[turn])
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def in_a_task(task: Any) -> float:
    return median_call(task.client())


def through_the_endpoint(url: str) -> float:
    source = {"tasks": {"t": {"python": "in_a_task", "calls": agents.MODEL}}}
    with scratch() as home:
        client = anthropic.AsyncAnthropic(api_key="dummy", base_url=url)
        return Plan(source, "bench", globals(), home, client).run().results["t"]


if __name__ == "__main__":
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=agents.serve, args=[there, 0], daemon=True).start()
    url = here.recv()
    direct = anthropic.Anthropic(api_key="dummy", base_url=url)
    found = alternating({"direct": lambda: median_call(direct), "ours": lambda: through_the_endpoint(url)}, ROUNDS)
    added = 1000 * (found["ours"] - found["direct"])
    verdict(f"Added to a call of {1000 * found['direct']:.1f} ms", f"{added:.1f} ms", added < 5, "under 5 ms")
