"""Calls through Anthropic's SDK, which is imported only when it is needed because that takes over a second."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, cast

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.models import clients, transport
from orchestrate_kit.models.anthropic import faults, wire
from orchestrate_kit.models.messages import Fault, Remedy, Reply, Request
from orchestrate_kit.models.provider import ENDED_EARLY, NO_BATCHES, BatchResults, Body, Provider

_BY_NAME = ("model", "max_tokens", "messages")  # other fields go as `extra_body`, so that the SDK need not know them
_COUNTED = ("model", "messages", "system", "output_config", "thinking")


class AnthropicProvider(Provider):
    @staticmethod
    def new_client(model: Model) -> Any:
        import anthropic

        if key := clients.own_key(model):
            private = clients.headers_set_by("ANTHROPIC_CUSTOM_HEADERS") if model.url else ()
            own = {"x-api-key": key, "authorization": f"Bearer {key}"}
            headers: Any = {name: own.get(name.lower(), anthropic.omit) for name in private}
            return anthropic.AsyncAnthropic(api_key=key, base_url=model.url, default_headers=headers)
        try:
            client = anthropic.AsyncAnthropic()
        except anthropic.AnthropicError as error:
            raise PlanError(f"The Anthropic credentials cannot be loaded: {error}") from None
        headers = map(str.lower, {**client.default_headers, **client.auth_headers})
        if not client.credentials and {"authorization", "x-api-key"}.isdisjoint(headers):
            raise PlanError(faults.NO_CREDENTIALS)
        return client

    @staticmethod
    def client_at(url: str, key: str, is_async: bool) -> Any:
        import anthropic

        make = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return make(base_url=url, api_key=key, **clients.for_endpoint(is_async))

    @property
    def caches_turns(self) -> bool:
        return type(self.client).__name__ == "AsyncAnthropic"  # cloud providers do not

    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        started, headers = False, self._headers(request)
        others = {key: value for key, value in body.items() if key not in _BY_NAME}
        arguments = {key: body[key] for key in _BY_NAME} | {"extra_body": others, "extra_headers": headers}
        try:
            if not streams:  # with a timeout of ours, the SDK does not insist on streaming
                answer = await self.client.messages.with_raw_response.create(**arguments, timeout=self.client.timeout)
                started = True
                on_begin()
                on_text((reply := wire.reply_from(answer.http_response.json())).text)
                return reply
            async with self.client.messages.stream(**arguments) as stream:
                started = True
                async for event in cast(AsyncIterator[Any], stream):
                    if event.type == "message_start":
                        on_begin()
                    elif event.type == "text":
                        on_text(event.text)
                message = await stream.get_final_message()
            return _reply(message) if message.stop_reason else ENDED_EARLY
        except Exception as error:
            fault = faults.classify(error, started, self._model.key_env)
            return replace(fault, message=self._without_key(fault.message))

    async def count_tokens(self, request: Request, body: Body) -> int | None:
        """Counts without web search, since the API refuses to count with it. `SEARCH_TOKENS` allows for it."""
        tools = [tool for tool in body.get("tools") or () if not str(tool.get("type")).startswith("web_search")]
        fields = {key: body[key] for key in _COUNTED if key in body} | ({"tools": tools} if tools else {})
        try:
            counted = await self.client.messages.count_tokens(**fields, extra_headers=self._headers(request))
            return int(counted.input_tokens)
        except Exception:  # not every cloud client counts, and the call itself will meet any real fault
            return None

    async def submit_batch(self, requests: Mapping[int, tuple[Request, Body]]) -> str | Fault:
        listed: Any = [
            {"custom_id": f"call-{number}", "params": body, **self._headers(request)}
            for number, (request, body) in requests.items()
        ]
        if not hasattr(self.client.messages, "batches"):
            return NO_BATCHES
        try:
            return str((await self.client.messages.batches.create(requests=listed)).id)
        except Exception as error:
            unsupported = transport.is_not_found(error) or "is not supported in" in str(
                error
            )  # as cloud clients put it
            return NO_BATCHES if unsupported else faults.classify(error, started=False)

    async def collect_batch(self, batch: str) -> BatchResults | Fault | None:
        try:
            if (await self.client.messages.batches.retrieve(batch)).processing_status != "ended":
                return None
            lines = await self.client.messages.batches.results(batch)
            return {int(line.custom_id.removeprefix("call-")): _outcome(line.result) async for line in lines}
        except Exception as error:
            return {} if transport.is_not_found(error) else faults.classify(error, started=False)


def _reply(message: Any) -> Reply:
    """Converts the SDK's message. The SDK's own `parsed_output` is dropped, since the API would refuse it later."""
    added = {"content": {"__all__": {"parsed_output"}}}
    fields = message.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=added, warnings=False)
    return wire.reply_from(fields)


def _outcome(result: Any) -> Reply | Fault:
    """Converts the result of one request in a batch. Only a request that succeeded is billed."""
    if result.type == "succeeded":
        return _reply(result.message)
    if result.type != "errored":
        return Fault(Remedy.REPEAT, f"its batch request was {result.type}")
    error = result.error.error
    code = (error.to_dict().get("details") or {}).get("error_code")
    fault = faults.from_error(faults.status_of(error.type), error.type, code, error.message)
    return replace(fault, remedy=Remedy.REPEAT) if fault.remedy is Remedy.COOL_DOWN else fault  # that was hours ago
