"""An attempt that is under way: its clock, its spending and its transcript."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct, field

from orchestrate_kit.core.attempt import Transcript
from orchestrate_kit.core.ledger import Call, Cost, Quote
from orchestrate_kit.core.record import replace
from orchestrate_kit.workers.clock import Clock


class Request(NamedTuple):
    flight: "AttemptContext"
    quote: Quote
    granted: asyncio.Future[Call]


class AttemptContext(Struct, eq=False):
    """It is the attempt's `Account`. All that it wants of the state goes through the loop's inbox."""

    task: str
    stable_id: str
    serial: int
    number: int
    post: Callable[[Request | Call], None]
    commit: Callable[[Callable[[], object]], Awaitable[None]]  # makes a change, and returns once it is stored
    transcript: Transcript = field(default_factory=Transcript)
    clock: Clock = field(default_factory=Clock)
    started: float = field(default_factory=time.monotonic)
    cost: float = 0.0
    waiting: bool = False
    batched: str = ""  # the key of the batch request whose reply it took

    async def reserve(self, quote: Quote) -> Call:
        granted: asyncio.Future[Call] = asyncio.get_running_loop().create_future()
        self.post(Request(self, quote, granted))
        try:
            with self.off_the_clock():
                return await granted
        except asyncio.CancelledError:
            if granted.done() and not granted.cancelled() and not granted.exception():
                self.charge(granted.result(), Cost())  # reserved, but never sent
            raise

    def charge(self, call: Call, cost: Cost | None) -> None:
        call = replace(call, open=False, cost=cost or call.cost, uncertain=cost is None)
        self.cost += call.cost.usd
        self.post(call)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self.waiting = True
        try:
            with self.clock.stopped():
                yield
        finally:
            self.waiting = False
