"""1,000 agent rows against a bare async SDK loop, on a scripted API that takes 200 ms, in a process of its own."""

import asyncio
import multiprocessing
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import anthropic
from timing import alternating, in_new_process, scratch, timed, verdict

import orchestrate_kit.plan  # noqa: F401 (imported before any clock starts)
from orchestrate_kit import Plan
from orchestrate_kit.store.database import connect
from orchestrate_kit.testing import Reply, ScriptedAPI

ROWS, CONCURRENCY, SECONDS = 1000, 64, 0.2
ROUNDS = 5
MODEL = "claude-haiku-5-5"


def serve(pipe: Connection, seconds: float = SECONDS) -> None:
    with ScriptedAPI(lambda request: Reply("Include.", seconds=seconds)).serve() as url:
        pipe.send(url)
        time.sleep(3600)


def bare(url: str, streams: bool) -> float:
    async def ask_all() -> None:
        slots = asyncio.Semaphore(CONCURRENCY)

        async def ask(row: int) -> str:
            messages = [{"role": "user", "content": f"Screen abstract {row}."}]
            async with slots:
                if not streams:
                    return (
                        (await client.messages.create(model=MODEL, max_tokens=16_000, messages=messages))
                        .content[-1]
                        .text
                    )
                async with client.messages.stream(model=MODEL, max_tokens=16_000, messages=messages) as stream:
                    return await stream.get_final_text()

        async with anthropic.AsyncAnthropic(api_key="dummy", base_url=url) as client:
            assert await asyncio.gather(*map(ask, range(ROWS))) == ["Include."] * ROWS

    return timed(lambda: asyncio.run(ask_all()))


def ours(url: str) -> float:
    task = {"for_each": list(range(ROWS)), "prompt": "Screen abstract {{ item }}.", "model": MODEL}

    def run() -> None:
        client = anthropic.AsyncAnthropic(api_key="dummy", base_url=url)
        report = Plan({"tasks": {"screen": task}}, "bench", {}, home, client).run(concurrency=CONCURRENCY)
        assert [report.results[f"screen/{row}"] for row in range(ROWS)] == ["Include."] * ROWS

    with scratch() as home:
        connect(Path(home, "bench.duckdb")).close()
        return timed(run)


if __name__ == "__main__":
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=[there], daemon=True).start()
    url = here.recv()
    loops = {"streams": (bare, url, True), "does not stream": (bare, url, False), "ours": (ours, url)}
    took = alternating({name: partial(in_new_process, *loop) for name, loop in loops.items()}, ROUNDS)
    for name in ("streams", "does not stream"):
        ratio = took["ours"] / took[name]
        figure = f"{took['ours']:.2f} s / {took[name]:.2f} s = {ratio:.2f}"
        verdict(f"Agent rows against a loop that {name}", figure, ratio <= 1.15, "at most 1.15")
