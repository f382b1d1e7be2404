"""Calls through Anthropic's SDK, which is imported only when it is needed because that takes over a second."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, cast

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.models.anthropic import faults, wire
from orchestrate_kit.models.messages import Fault, Remedy, Reply, Request
from orchestrate_kit.models.provider import BatchResults

_NO_BATCHES = Fault(Remedy.PAUSE, "This client has no Message Batches API. Remove `batch: true`.")
_ENDED_EARLY = Fault(Remedy.REPEAT, "the reply ended before it was complete", billed=True)


class AnthropicProvider:
    """Uses the given client, or else the SDK's default. Raises PlanError if that has no credentials."""

    def __init__(self, given: Any = None) -> None:
        import anthropic

        try:
            client = given or anthropic.AsyncAnthropic()
        except anthropic.AnthropicError as error:
            raise PlanError(f"The Anthropic credentials cannot be loaded: {error}") from None
        if not given and not client.credentials:
            headers = map(str.lower, {**client.default_headers, **client.auth_headers})
            if {"authorization", "x-api-key"}.isdisjoint(headers):
                raise PlanError(faults.NO_CREDENTIALS)
        self._is_ours = not given
        self._client = client.with_options(max_retries=0)  # the SDK's own retries could be billed without our knowing

    def _parameters(self, request: Request) -> dict[str, Any]:
        return wire.parameters(request, is_first_party=type(self._client).__name__ == "AsyncAnthropic")

    async def send(
        self, request: Request, on_begin: Callable[[], None], on_text: Callable[[str], None]
    ) -> Reply | Fault:
        started = False
        try:
            async with self._client.messages.stream(
                max_tokens=request.max_tokens, **self._parameters(request)
            ) as stream:
                started = True
                async for event in cast(AsyncIterator[Any], stream):
                    if event.type == "message_start":
                        on_begin()
                    elif event.type == "text":
                        on_text(event.text)
                message = await stream.get_final_message()
            return wire.reply_from(message) if message.stop_reason else _ENDED_EARLY
        except Exception as error:
            return faults.classify(error, started)

    def measure(self, request: Request) -> tuple[int, int]:
        text = json.dumps(self._parameters(request), ensure_ascii=False, default=lambda block: block.to_dict())
        return len(text.encode(errors="replace")), text.count('"type": "base64"')

    async def count_tokens(self, request: Request) -> int | None:
        """The API refuses to count a request with web search. A search's allowance covers what that tool adds."""
        countable = replace(request, searches=0, schema=None) if request.searches else request
        try:
            return int((await self._client.messages.count_tokens(**self._parameters(countable))).input_tokens)
        except Exception:  # not every cloud client counts, and the call itself will meet any real fault
            return None

    async def submit_batch(self, requests: Mapping[int, Request]) -> str | Fault:
        listed: Any = [
            {"custom_id": f"call-{number}", "params": {**self._parameters(request), "max_tokens": request.max_tokens}}
            for number, request in requests.items()
        ]
        if not hasattr(self._client.messages, "batches"):
            return _NO_BATCHES
        try:
            return (await self._client.messages.batches.create(requests=listed)).id
        except Exception as error:
            unsupported = _is_not_found(error) or "is not supported in" in str(error)  # as cloud clients put it
            return _NO_BATCHES if unsupported else faults.classify(error, started=False)

    async def collect_batch(self, batch: str) -> BatchResults | Fault | None:
        try:
            if (await self._client.messages.batches.retrieve(batch)).processing_status != "ended":
                return None
            lines = await self._client.messages.batches.results(batch)
            return {int(line.custom_id.removeprefix("call-")): _outcome(line.result) async for line in lines}
        except Exception as error:
            return {} if _is_not_found(error) else faults.classify(error, started=False)

    async def close(self) -> None:
        if self._is_ours:
            await self._client.close()


def _is_not_found(error: Exception) -> bool:
    return getattr(error, "status_code", None) == 404


def _outcome(result: Any) -> Reply | Fault:
    """Of one request in a batch. Only one that succeeded is billed."""
    if result.type == "succeeded":
        return wire.reply_from(result.message)
    if result.type != "errored":
        return Fault(Remedy.REPEAT, f"its batch request was {result.type}")
    error = result.error.error
    code = (error.to_dict().get("details") or {}).get("error_code")
    fault = faults.from_error(faults.status_of(error.type), error.type, code, error.message)
    return replace(fault, remedy=Remedy.REPEAT) if fault.remedy is Remedy.COOL_DOWN else fault  # that was hours ago
