"""Runs quick function calls several at a time, since handing one to a thread or a worker takes longer than the call."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from orchestrate_kit.core.attempt import Failure, Stop, Transcript
from orchestrate_kit.workers.cluster import Cluster
from orchestrate_kit.workers.functions import Answer
from orchestrate_kit.workers.remote import Parcel, serve
from orchestrate_kit.workers.threads import in_thread
from orchestrate_kit.workers.work_items import WorkItem

QUICK_SECONDS = 0.005
QUICK_STREAK = 32  # a function is quick once so many of its calls in a row have been
LONGEST_CHUNK = 0.1  # seconds, after which a chunk hands back the calls that it has not begun


class _Call(NamedTuple):
    item: WorkItem
    parcels: list[Parcel]
    answer: "asyncio.Future[Answer]"


class Chunks:
    """One is made for each run. `width` gives how many chunks may be under way, which is 0 once the run is stopping."""

    def __init__(self, cluster: Cluster | None, width: Callable[[], int]) -> None:
        self._cluster, self._width = cluster, width
        self._streaks: dict[str, int] = {}
        self.quick: set[str] = set()  # functions, as they are written in the plan
        self._waiting: deque[_Call] = deque()
        self._under_way: dict[asyncio.Task[None], list[_Call]] = {}

    def note_time(self, function: str, seconds: float) -> None:
        streak = self._streaks[function] = self._streaks.get(function, 0) + 1 if seconds < QUICK_SECONDS else 0
        (self.quick.add if streak >= QUICK_STREAK else self.quick.discard)(function)

    async def run(self, item: WorkItem, parcels: list[Parcel], transcript: Transcript) -> Any:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._hand_out)  # by then, the attempts that began with this one have joined it
        self._waiting.append(call := _Call(item, parcels, loop.create_future()))
        try:
            return (await call.answer).unpack(transcript)
        except asyncio.CancelledError:
            for chunk, calls in self._under_way.items():
                if all(member.answer.done() for member in calls):
                    chunk.cancel()
            raise

    def _hand_out(self) -> None:
        while self._waiting and not self._width():
            self._waiting.pop().answer.cancel()
        while self._waiting and (room := self._width() - len(self._under_way)) > 0:
            calls = [self._waiting.popleft() for _ in range(-(-len(self._waiting) // room))]
            if calls := [call for call in calls if not call.answer.done()]:
                self._under_way[chunk := asyncio.create_task(self._carry_out(calls))] = calls
                chunk.add_done_callback(self._on_done)

    def _on_done(self, chunk: "asyncio.Task[None]") -> None:
        self._waiting += (call for call in self._under_way.pop(chunk) if not call.answer.done())
        self._hand_out()

    async def _carry_out(self, calls: list[_Call]) -> None:
        work = partial(_serve_all, [call.item for call in calls], Path())
        try:
            parcels = [parcel for call in calls for parcel in call.parcels]
            answers = await (
                self._cluster.run(WorkItem(work), parcels, Transcript()) if self._cluster else in_thread(work)
            )
        except Stop as stop:
            if isinstance(stop, Failure) and calls[1:]:  # one of them cannot be loaded, so none has run
                for call in calls:
                    await self._carry_out([call])
                return
            answers = [Answer(None, stop, [])] * len(calls)
        for call, answer in zip(calls, answers, strict=False):
            if not call.answer.done():
                call.answer.set_result(answer)


def _serve_all(items: list[WorkItem], folder: Path) -> list[Answer]:
    answers, deadline = list[Answer](), time.monotonic() + LONGEST_CHUNK
    for item in items:
        answers.append(Context().run(serve, item, folder))  # so that no call sees the context variables of another
        if time.monotonic() > deadline:
            break
    return answers
