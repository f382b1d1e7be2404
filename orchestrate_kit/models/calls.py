"""One model call: reserved before it starts, charged when it ends, and repeated through passing trouble."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

from orchestrate_kit.core.attempt import Failure, Outcome, StopRun, Transcript
from orchestrate_kit.core.ledger import Call, Cost, Quote
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import digest
from orchestrate_kit.models.anthropic.faults import ENDED_EARLY, Fault, Remedy, classify
from orchestrate_kit.models.connection import Connection, backoff
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.models.sizes import Sizer

if TYPE_CHECKING:
    from anthropic.types import Message

    ByBatch = Callable[[Quote, Mapping[str, Any]], Awaitable[tuple[Call, Message | Fault]]]

OUTAGE_SECONDS = 600.0  # trouble that lasts longer pauses the run
UNREACHABLE_SECONDS = 5.0  # the same, for a server that has never answered
MAX_REPEATS = 7


class Refusal(Failure):
    """The model declined. It would do so again, and most refusals are billed."""


class Account(Protocol):
    """An attempt's access to the ledger and to its own clock."""

    async def reserve(self, quote: Quote) -> Call:
        """Returns once the reservation is committed. Raises StopRun if it cannot be afforded."""

    def charge(self, call: Call, cost: Cost | None) -> None:
        """None leaves the call charged at its reservation, as uncertain."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """Time spent inside does not count towards the task's timeout."""


@dataclass
class Caller:
    """Makes the calls of one conversation."""

    connection: Connection
    account: Account
    transcript: Transcript
    by_batch: "ByBatch | None" = None  # for the first call only: a later turn could not outlive a restart
    _sizer: Sizer = field(default_factory=Sizer)

    async def ask(self, pricing: Pricing, request: Mapping[str, Any], max_tokens: int, label: str) -> "Message":
        """A complete reply that was neither refused nor cut off. Its text streams into the transcript."""
        request = self._sendable(request)
        size = await self._sizer.most_tokens(self.connection.client(), pricing.model, request, pricing.window)
        searches = sum(tool.get("max_uses", 0) for tool in request.get("tools", ()))
        by_batch, self.by_batch = self.by_batch, None
        quote = (pricing.in_a_batch() if by_batch else pricing).quote(size, max_tokens, searches)
        repeats, replies = count(), self.connection.replies
        while True:
            if by_batch:
                call, reply = await by_batch(quote, {"model": pricing.model, **request})
                self.transcript.add(label, "" if isinstance(reply, Fault) else text_of(reply))
            else:
                call, reply = await self._stream(pricing, request, quote, label)
            if not isinstance(reply, Fault):
                self.connection.answered()
                self._sizer.learn(pricing.cost(reply.usage).tokens)
                if reply.stop_reason != "max_tokens" or (granted := call.cost.output_tokens) >= max_tokens:
                    return _usable(reply, call.cost.output_tokens)
                # The budget cut it short. Asking again is worth it only if there is much more room by now.
                quote = replace(quote, cut_at=granted)
                continue
            self.transcript.add("trouble", reply.message)
            if reply.remedy is Remedy.DROP_FORMAT and (format := request.get("output_config", {}).get("format")):
                self.connection.refused_formats.add(digest(format))
                request = self._sendable(request)
                continue
            self._give_up_if_permanent(reply)
            if reply.remedy is Remedy.REPEAT:
                if (repeat := next(repeats)) >= MAX_REPEATS:
                    if self.connection.replies > replies:  # other calls work, so this request is the cause
                        raise Failure(f"The call failed {repeat + 1} times: {reply.message}")
                    raise StopRun(Outcome.PAUSED, f"The API keeps failing: {reply.message}.")
                with self.account.off_the_clock():
                    await asyncio.sleep(backoff(repeat - 1))
            elif by_batch:
                async with self.connection.turn(self.account.off_the_clock):  # sits out the cool-down
                    pass

    def _sendable(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        config, refused = dict(request.get("output_config", {})), self.connection.refused_formats
        if not refused or digest(config.pop("format", None)) not in refused:
            return request
        return {key: value for key, value in {**request, "output_config": config}.items() if value}

    async def _stream(
        self, pricing: Pricing, request: Mapping[str, Any], quote: Quote, label: str
    ) -> "tuple[Call, Message | Fault]":
        waiting = self.account.off_the_clock
        async with (
            self.connection.warm(_cached_part(pricing.model, request), waiting) as on_begin,
            self.connection.turn(waiting),
        ):
            call = await self.account.reserve(quote)
            return call, await self._send(pricing, request, call, label, on_begin)

    def _give_up_if_permanent(self, fault: Fault) -> None:
        if fault.remedy is Remedy.PAUSE:
            raise StopRun(Outcome.PAUSED, fault.message)
        if fault.remedy in (Remedy.FAIL, Remedy.DROP_FORMAT):
            raise Failure(f"The request was refused: {fault.message}")
        if fault.remedy is Remedy.COOL_DOWN:
            never_answered = fault.unreachable and not self.connection.replies
            patience = UNREACHABLE_SECONDS if never_answered else OUTAGE_SECONDS
            if self.connection.cool_down(fault.message, fault.retry_after) > patience:
                raise StopRun(Outcome.PAUSED, f"The API is not available: {fault.message}.")

    async def _send(
        self, pricing: Pricing, request: Mapping[str, Any], call: Call, label: str, on_begin: Callable[[], None]
    ) -> "Message | Fault":
        cost, started = None, False  # if we are cancelled, the cost stays unknown
        text = self.transcript.add(label)
        try:
            messages = self.connection.client().messages
            async with messages.stream(model=pricing.model, max_tokens=call.cost.output_tokens, **request) as stream:
                started = True
                async for event in stream:
                    if event.type == "message_start":
                        on_begin()
                    elif event.type == "text":
                        text.append(event.text)
                reply = await stream.get_final_message()
            if reply.stop_reason is None:
                return ENDED_EARLY
            cost = pricing.charge(reply)
            return reply
        except Exception as error:
            fault = classify(error, started)
            cost = None if fault.billed else Cost()
            return fault
        finally:
            self.account.charge(call, cost)


def _cached_part(model: str, request: Mapping[str, Any]) -> str | None:
    """Stands for the start of the prompt that other calls share, if it is marked for the cache."""
    blocks = request["messages"][0]["content"]
    end = next((place for place, block in enumerate(blocks, 1) if "cache_control" in block), None)
    return digest(model, *map(request.get, ("system", "tools", "output_config")), blocks[:end]) if end else None


def _usable(reply: "Message", granted: int) -> "Message":
    match reply.stop_reason:
        case "end_turn" | "stop_sequence" | "tool_use" | "pause_turn":
            return reply
        case "max_tokens":
            raise Failure(f"The reply was cut off at {granted:,} tokens. Be briefer, or raise `max_tokens`.")
        case "refusal":
            details = reply.stop_details
            why = ": ".join(filter(None, (details.category, details.explanation))) if details else ""
            raise Refusal(f"The model refused{f' ({why})' if why else ''}.")
        case "model_context_window_exceeded":
            raise Failure("The conversation outgrew the model's context window. Give the task less, or split it.")
        case other:
            raise Failure(f"The reply cannot be used: it stopped with `{other}`.")


def text_of(reply: "Message") -> str:
    return "".join(block.text for block in reply.content if block.type == "text")
