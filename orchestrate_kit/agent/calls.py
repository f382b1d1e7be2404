"""One model call: reserved before it starts, charged when it ends, and repeated through passing trouble."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

from orchestrate_kit.agent.connection import Connection, backoff
from orchestrate_kit.agent.faults import ENDED_EARLY, Fault, Remedy, classify
from orchestrate_kit.agent.prices import Tariff
from orchestrate_kit.agent.sizes import Sizer
from orchestrate_kit.core.attempt import Failure, Halt, Outcome, Transcript
from orchestrate_kit.core.ledger import Call, Cost, Quote

if TYPE_CHECKING:
    from anthropic.types import Message

OUTAGE_SECONDS = 600.0  # trouble that lasts longer pauses the run
UNREACHABLE_SECONDS = 5.0  # the same, for a server that has never answered
MAX_REPEATS = 7


class Account(Protocol):
    """An attempt's access to the ledger and to its own clock."""

    async def reserve(self, quote: Quote) -> Call:
        """Returns once the reservation is committed. Raises Halt if it cannot be afforded."""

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
    _sizer: Sizer = field(default_factory=Sizer)

    async def ask(self, tariff: Tariff, request: Mapping[str, Any], max_tokens: int, label: str) -> "Message":
        """A complete reply that was neither refused nor cut off. Its text streams into the transcript."""
        size = await self._sizer.most_tokens(self.connection.client(), tariff.model, request, tariff.window)
        quote = tariff.quote(size, max_tokens, sum(tool.get("max_uses", 0) for tool in request.get("tools", ())))
        repeats, replies = count(), self.connection.replies
        while True:
            async with self.connection.turn(self.account.off_the_clock):
                call = await self.account.reserve(quote)
                reply = await self._send(tariff, request, call, label)
                if not isinstance(reply, Fault):
                    self.connection.answered()
                    return _usable(reply, call.cost.output_tokens, max_tokens)
                self.transcript.add("trouble", reply.message)
                self._give_up_if_hopeless(reply)
            if reply.remedy is Remedy.REPEAT:
                if (repeat := next(repeats)) >= MAX_REPEATS:
                    if self.connection.replies > replies:  # other calls work, so this request is the cause
                        raise Failure(f"The call failed {repeat + 1} times: {reply.message}")
                    raise Halt(Outcome.PAUSED, f"The API keeps failing: {reply.message}.")
                with self.account.off_the_clock():
                    await asyncio.sleep(backoff(repeat - 1))

    def _give_up_if_hopeless(self, fault: Fault) -> None:
        if fault.remedy is Remedy.PAUSE:
            raise Halt(Outcome.PAUSED, fault.message)
        if fault.remedy is Remedy.FAIL:
            raise Failure(f"The request was refused: {fault.message}")
        if fault.remedy is Remedy.COOL_DOWN:
            never_answered = fault.unreachable and not self.connection.replies
            patience = UNREACHABLE_SECONDS if never_answered else OUTAGE_SECONDS
            if self.connection.cool_down(fault.message, fault.retry_after) > patience:
                raise Halt(Outcome.PAUSED, f"The API is not available: {fault.message}.")

    async def _send(self, tariff: Tariff, request: Mapping[str, Any], call: Call, label: str) -> "Message | Fault":
        cost, started = None, False  # if we are cancelled, the cost stays unknown
        text = self.transcript.add(label)
        try:
            messages = self.connection.client().messages
            async with messages.stream(model=tariff.model, max_tokens=call.cost.output_tokens, **request) as stream:
                started = True
                async for piece in stream.text_stream:
                    text.append(piece)
                reply = await stream.get_final_message()
            if reply.stop_reason is None:
                return ENDED_EARLY
            cost = tariff.cost(reply.usage)
            self._sizer.learn(cost.tokens)
            if reply.stop_reason == "refusal" and not reply.content and not reply.usage.output_tokens:
                cost = Cost()  # a refusal that comes before any output is not billed
            return reply
        except Exception as error:
            fault = classify(error, started)
            cost = None if fault.billed else Cost()
            return fault
        finally:
            self.account.charge(call, cost)


def _usable(reply: "Message", granted: int, wanted: int) -> "Message":
    match reply.stop_reason:
        case "end_turn" | "stop_sequence" | "tool_use" | "pause_turn":
            return reply
        case "max_tokens" if granted < wanted:
            raise Halt(Outcome.BUDGET, f"A reply needed more than the {granted:,} tokens that the budget had room for.")
        case "max_tokens":
            raise Failure(f"The reply was cut off at {granted:,} tokens. Be briefer, or raise `max_tokens`.")
        case "refusal":
            details = reply.stop_details
            why = ": ".join(filter(None, (details.category, details.explanation))) if details else ""
            raise Failure(f"The model refused{f' ({why})' if why else ''}.")
        case "model_context_window_exceeded":
            raise Failure("The conversation outgrew the model's context window. Give the task less, or split it.")
        case other:
            raise Failure(f"The reply cannot be used: it stopped with `{other}`.")


def text_of(reply: "Message") -> str:
    return "".join(block.text for block in reply.content if block.type == "text")
