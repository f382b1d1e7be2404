"""One model call: answered from the record, or else reserved, charged, and repeated through passing trouble."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Protocol

from orchestrate_kit.core.attempt import Failure, Hold, Outcome, PermanentFailure, StopRun, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.ledger import Call, Cost, Quote
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.task import digest
from orchestrate_kit.models.apis import APIS, Sent, as_sent
from orchestrate_kit.models.connection import Connection, backoff
from orchestrate_kit.models.messages import Asker, Fault, Finish, Remedy, Reply, Request, Text
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.models.provider import Provider
from orchestrate_kit.models.sizes import Sizer

OUTAGE_SECONDS = 600.0  # trouble that lasts longer pauses the run
UNREACHABLE_SECONDS = 5.0  # the same, for a server that has never answered
MAX_REPEATS = 7

Reserve = Callable[[], Awaitable[tuple[Call, Sent]]]  # gives the request with as many tokens as the budget allows
ByBatch = Callable[[Quote, Request, Reserve], Awaitable[tuple[Call, Reply | Fault]]]


class Refusal(Failure):
    """The model declined. It would do so again, and most refusals are billed."""


class Account(Protocol):
    """An attempt's access to the ledger, to its own clock and to its transcript."""

    transcript: Transcript

    async def reserve(self, quote: Quote, also: Callable[[Call], None]) -> Call:
        """Returns once the reservation is committed, with what `also` writes. Raises StopRun if that is refused."""

    def charge(self, call: Call, cost: Cost | None) -> None:
        """Replaces a call's reservation with its cost. With no `cost`, all of it is charged, as uncertain."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """A context whose time does not count towards the task's timeout."""


class Memory(Protocol):
    """The record of calls, as one attempt reads it and adds to it."""

    def recall(self, request: Request, sent: Sent, model: Model) -> tuple[dict[str, Any], int] | None:
        """A stored reply that answers this request, and the limit on tokens that it was made under."""

    def note_request(self, call: Call, request: Request, sent: Sent, model: Model) -> None: ...

    def note_reply(self, call: Call, request: Request, sent: Sent, model: Model, reply: Reply | Fault) -> None: ...

    def nearest(self, sent: Sent) -> str:
        """How the request differs from the most similar one on record, in words."""


@dataclass
class Caller:
    """Makes the calls of one conversation with one model."""

    connection: Connection
    pricing: Pricing
    account: Account
    memory: Memory
    needs_price: bool
    step: str  # the same for this task and its counterparts in other rows
    by_batch: ByBatch | None = None  # for the first call only: a batch may take a day
    _sizer: Sizer = field(default_factory=Sizer)

    @property
    def model(self) -> Model:
        return self.pricing.model

    async def ask(self, request: Request, label: str) -> Reply:
        """Returns a complete reply, or raises Stop. The reply's text streams into the transcript under `label`."""
        by_batch, self.by_batch = self.by_batch, None
        sent = as_sent(request, self.model)
        return self._recalled(request, sent, label) or await self._buy(request, sent, label, by_batch)

    def _recalled(self, request: Request, sent: Sent, label: str) -> Reply | None:
        """Looks for a stored reply to the request, and then to the request without its schema, which the API may
        have refused."""
        if not (found := self.memory.recall(request, sent, self.model)) and request.schema and not request.is_bare:
            request = replace(request, schema=None)
            found = self.memory.recall(request, as_sent(request, self.model), self.model)
        if not found:
            return None
        try:
            reply = APIS[self.model.api].wire.reply_from(found[0], request)
            self.account.transcript.add(f"{label} (from the record)", reply.text)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise PermanentFailure(f"Its reply on record is damaged ({type(error).__name__}: {error}).") from None
        self._sizer.learn(reply, len(sent.text.encode(errors="replace")))
        return _usable(reply, found[1])

    def _provider(self, sent: Sent) -> Provider:
        try:
            provider = self.connection.provider()
            if self.needs_price:
                self.pricing.require()
        except PlanError as error:
            raise Hold(f"{error} {self.memory.nearest(sent)}".strip()) from None
        return provider

    async def _buy(self, wanted: Request, sent: Sent, label: str, by_batch: ByBatch | None) -> Reply:
        connection, transcript, provider = self.connection, self.account.transcript, self._provider(sent)
        request = self._sendable(wanted)
        size = await self._sizer.most_tokens(provider, request, sent, self.pricing.window)
        pricing = self.pricing.in_a_batch() if by_batch else self.pricing
        quote = replace(pricing.quote(request, size), scripted=provider.is_scripted)
        repeats, replies = count(), connection.replies
        while True:
            sent = sent if request is wanted else as_sent(request, self.model)
            reserve = partial(self._reserve, quote, request, sent)
            if by_batch:
                call, reply = await by_batch(quote, request, reserve)
                transcript.add(label, "" if isinstance(reply, Fault) else reply.text)
            else:
                call, reply = await self._send(request, reserve, label)
            self.memory.note_reply(call, request, sent, self.model, reply)
            if isinstance(reply, Reply):
                connection.answered()
                self._sizer.learn(reply)
                if reply.finish is not Finish.CUT_OFF or call.cost.output_tokens >= request.max_tokens:
                    return _usable(reply, call.cost.output_tokens)
                # The budget cut it short. Asking again is worth it only if there is much more room by now.
                quote = replace(quote, cut_at=call.cost.output_tokens)
                continue
            transcript.add("trouble", reply.message)
            if reply.remedy is Remedy.DROP_SCHEMA and request.schema:
                if request.is_bare:
                    raise PermanentFailure(
                        f"Its `output` cannot be enforced, and a `bare` prompt cannot describe it: {reply.message}."
                    )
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
        if refused and not request.is_bare and digest(request.schema) in refused:
            request = replace(request, schema=None)
        if request.cache_turns and not self.connection.provider().caches_turns:
            request = replace(request, cache_turns=False)
        return request

    async def _reserve(self, quote: Quote, request: Request, whole: Sent) -> tuple[Call, Sent]:
        def granted(call: Call) -> Sent:
            most = call.cost.output_tokens
            return whole if most == request.max_tokens else as_sent(replace(request, max_tokens=most), self.model)

        call = await self.account.reserve(
            quote, lambda call: self.memory.note_request(call, request, granted(call), self.model)
        )
        return call, granted(call)

    async def _send(self, request: Request, reserve: Reserve, label: str) -> tuple[Call, Reply | Fault]:
        connection, account = self.connection, self.account
        shared = _cached_part(request) if self.model.api == "anthropic" else None
        async with connection.warm(shared, account.off_the_clock) as on_begin, connection.turn(account.off_the_clock):
            (call, sent), cost = await reserve(), None  # if we are cancelled, the cost stays unknown
            series, began = (self.step, request.model, request.asker.is_judge), time.monotonic()
            try:
                on_text, streams = account.transcript.add(label).append, connection.should_stream(series, shared)
                reply = await connection.provider().send(request, sent.body, on_begin, on_text, streams)
                if isinstance(reply, Reply) or reply.billed:
                    connection.note_time(series, time.monotonic() - began if isinstance(reply, Reply) else math.inf)
                cost = self.pricing.cost(reply)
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
    *examples, first = request.turns[: 2 * request.asker.examples + 1]
    blocks = first if isinstance(first, list) else []
    end = next((place for place, block in enumerate(blocks, 1) if isinstance(block, Text) and block.cached), None)
    return digest(replace(request, turns=[*examples, blocks[:end]], cache_turns=False, asker=Asker())) if end else None


def _usable(reply: Reply, granted: int) -> Reply:
    if reply.finish is Finish.CUT_OFF:
        raise Failure(f"The reply was cut off at {granted:,} tokens. Be briefer, or raise `max_tokens`.")
    if reply.problem:
        raise (Refusal if reply.finish is Finish.REFUSED else Failure)(reply.problem)
    return reply
