"""One model call: reserved before it starts, charged when it ends, and repeated through passing trouble."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from orchestrate_kit.core.attempt import Failure, Outcome, StopRun, Transcript
from orchestrate_kit.core.ledger import Call, Cost, Quote
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import digest
from orchestrate_kit.models.connection import Connection, backoff
from orchestrate_kit.models.messages import Fault, Finish, Remedy, Reply, Request, Text
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.models.sizes import Sizer

OUTAGE_SECONDS = 600.0  # trouble that lasts longer pauses the run
UNREACHABLE_SECONDS = 5.0  # the same, for a server that has never answered
MAX_REPEATS = 7

ByBatch = Callable[[Quote, Request], Awaitable[tuple[Call, Reply | Fault]]]


class Refusal(Failure):
    """The model declined. It would do so again, and most refusals are billed."""


class Account(Protocol):
    """An attempt's access to the ledger, to its own clock and to its transcript."""

    transcript: Transcript

    async def reserve(self, quote: Quote) -> Call:
        """Returns once the reservation is committed. Raises StopRun if it cannot be afforded."""

    def charge(self, call: Call, cost: Cost | None) -> None:
        """None leaves the call charged at its reservation, as uncertain."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """Time spent inside does not count towards the task's timeout."""


@dataclass
class Caller:
    """Makes the calls of one conversation with one model."""

    connection: Connection
    pricing: Pricing
    account: Account
    by_batch: ByBatch | None = None  # for the first call only: a later turn could not outlive a restart
    _sizer: Sizer = field(default_factory=Sizer)

    async def ask(self, request: Request, label: str) -> Reply:
        """A complete reply that was neither refused nor cut off. Its text streams into the transcript."""
        connection, transcript, request = self.connection, self.account.transcript, self._sendable(request)
        size = await self._sizer.most_tokens(connection.provider(), request, self.pricing.window)
        by_batch, self.by_batch = self.by_batch, None
        quote = (self.pricing.in_a_batch() if by_batch else self.pricing).quote(
            size, request.max_tokens, request.searches
        )
        repeats, replies = count(), connection.replies
        while True:
            if by_batch:
                call, reply = await by_batch(quote, request)
                transcript.add(label, "" if isinstance(reply, Fault) else reply.text)
            else:
                call, reply = await self._send(request, quote, label)
            if isinstance(reply, Reply):
                connection.answered()
                self._sizer.learn(self.pricing.cost(reply.usage).tokens)
                if reply.finish is not Finish.CUT_OFF or call.cost.output_tokens >= request.max_tokens:
                    return _usable(reply, call.cost.output_tokens)
                # The budget cut it short. Asking again is worth it only if there is much more room by now.
                quote = replace(quote, cut_at=call.cost.output_tokens)
                continue
            transcript.add("trouble", reply.message)
            if reply.remedy is Remedy.DROP_SCHEMA and request.schema:
                connection.refused_schemas.add(digest(request.schema))
                request = self._sendable(request)
                continue
            self._give_up_if_permanent(reply)
            if reply.remedy is Remedy.REPEAT:
                if (repeat := next(repeats)) >= MAX_REPEATS:
                    if connection.replies > replies:  # other calls work, so this request is the cause
                        raise Failure(f"The call failed {repeat + 1} times: {reply.message}")
                    raise StopRun(Outcome.PAUSED, f"The API keeps failing: {reply.message}.")
                with self.account.off_the_clock():
                    await asyncio.sleep(backoff(repeat - 1))
            elif by_batch:
                async with connection.turn(self.account.off_the_clock):  # sits out the cool-down
                    pass

    def _sendable(self, request: Request) -> Request:
        refused = self.connection.refused_schemas
        return replace(request, schema=None) if refused and digest(request.schema) in refused else request

    async def _send(self, request: Request, quote: Quote, label: str) -> tuple[Call, Reply | Fault]:
        connection, account = self.connection, self.account
        async with (
            connection.warm(_cached_part(request), account.off_the_clock) as on_begin,
            connection.turn(account.off_the_clock),
        ):
            call, cost = await account.reserve(quote), None  # if we are cancelled, the cost stays unknown
            try:
                request = replace(request, max_tokens=call.cost.output_tokens)
                reply = await connection.provider().send(request, on_begin, account.transcript.add(label).append)
                cost = self.pricing.cost(reply.usage) if isinstance(reply, Reply) else None if reply.billed else Cost()
                return call, reply
            finally:
                account.charge(call, cost)

    def _give_up_if_permanent(self, fault: Fault) -> None:
        if fault.remedy is Remedy.PAUSE:
            raise StopRun(Outcome.PAUSED, fault.message)
        if fault.remedy in (Remedy.FAIL, Remedy.DROP_SCHEMA):
            raise Failure(f"The request was refused: {fault.message}")
        if fault.remedy is Remedy.COOL_DOWN:
            never_answered = fault.unreachable and not self.connection.replies
            patience = UNREACHABLE_SECONDS if never_answered else OUTAGE_SECONDS
            if self.connection.cool_down(fault.message, fault.retry_after) > patience:
                raise StopRun(Outcome.PAUSED, f"The API is not available: {fault.message}.")


def _cached_part(request: Request) -> str | None:
    """A hash of the start of the prompt that other calls share, if that is marked for the cache."""
    blocks = first if isinstance(first := request.turns[0], list) else []
    end = next((place for place, block in enumerate(blocks, 1) if isinstance(block, Text) and block.cached), None)
    return digest(replace(request, turns=[blocks[:end]], cache_turns=False)) if end else None


def _usable(reply: Reply, granted: int) -> Reply:
    if reply.finish is Finish.CUT_OFF:
        raise Failure(f"The reply was cut off at {granted:,} tokens. Be briefer, or raise `max_tokens`.")
    if reply.problem:
        raise (Refusal if reply.finish is Finish.REFUSED else Failure)(reply.problem)
    return reply
