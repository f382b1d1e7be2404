"""Calls through OpenAI's SDK. Replies are not streamed, so what is stored is just what the server sent."""

import os
import re
from collections.abc import Callable
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.models import access, transport
from orchestrate_kit.models.messages import Fault, Remedy, Reply, Request
from orchestrate_kit.models.openai import wire
from orchestrate_kit.models.provider import Body

_KEY_ENV = "OPENAI_API_KEY"
_NO_MONEY = re.compile(r"insufficient_quota|billing|spend_limit|usage_limit|credit_balance")


class OpenAIProvider:
    """Uses the given client, or else makes one. Raises PlanError if that has no credentials."""

    caches_turns = True  # the API does so unasked

    def __init__(self, model: Model, given: Any = None) -> None:
        client, self._model, self._is_ours = given or _client_for(model), model, not given
        # The SDK's own retries could be billed without our knowing, and the task has its own timeout.
        self._client = client.with_options(max_retries=0, timeout=_sdk().Timeout(None, connect=10))
        self.is_scripted = access.is_scripted(client)

    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        named = {key: body[key] for key in ("model", "messages")}
        others = {key: value for key, value in body.items() if key not in named}
        try:
            response = await self._client.chat.completions.with_raw_response.create(
                **named, extra_body=others, extra_headers=access.asker_of(request) if self.is_scripted else None
            )
        except Exception as error:
            fault = self._classify(error)
            return replace(fault, message=access.without_key(fault.message, self._client))
        on_begin()
        try:
            reply = wire.reply_from(response.http_response.json(), request)
        except (ValueError, LookupError, TypeError, AttributeError):
            start = access.without_key(response.http_response.text, self._client)[:200]
            return Fault(
                Remedy.PAUSE,
                f"The server's answer is not a chat completion. Check its `url`. It began: {start}",
                billed=True,
            )
        on_text(reply.text)
        return reply

    def _classify(self, error: Exception) -> Fault:
        if isinstance(error, _sdk().APIConnectionError):
            return transport.no_response(error)
        if not isinstance(error, _sdk().APIStatusError):
            return Fault(Remedy.PAUSE, f"The client could not send the request: {type(error).__name__}: {error}")
        refusal: Any = error
        details = refusal.body if isinstance(refusal.body, dict) else {}
        said, status = str(details.get("message") or refusal.message).rstrip("."), refusal.status_code
        key = self._model.key_env or ("`key_env`" if self._model.url else _KEY_ENV)
        advice = {
            401: f"Check {key}, or the credentials of the client that you passed.",
            402: "Add credit, or raise the account's limit.",
            403: "Check what this key is allowed to use.",
            404: "Check the model's `id` and its `url`, which usually ends in /v1.",
        }
        status = 402 if _NO_MONEY.search(f"{refusal.code} {refusal.type}") else status
        if status in advice:
            return Fault(Remedy.PAUSE, f"The API said: {said}. {advice[status]}")
        message = f"the API said: {said} ({refusal.code or status})"
        if status == 400 and re.search(r"response_format|json_schema|grammar", f"{said} {refusal.param}"):
            return Fault(Remedy.DROP_SCHEMA, message)
        if status == 429 and said.startswith("Request too large"):  # for any minute's allowance, so waiting is no use
            return Fault(Remedy.FAIL, message)
        return transport.by_status(status, message, transport.retry_after(refusal.response))

    async def count_tokens(self, request: Request) -> int | None:
        return None

    async def close(self) -> None:
        if self._is_ours:
            await self._client.close()


def _sdk() -> Any:
    try:
        import openai
    except ImportError:
        raise PlanError("A model with `api: openai` needs the extra: pip install 'orchestrate-kit[openai]'.") from None
    return openai


def _client_for(model: Model) -> Any:
    if not (key := access.own_key(model) or os.environ.get(_KEY_ENV)):
        raise PlanError(f"No key was found for `{model.id}`. Set {_KEY_ENV} in the environment, or give its `url`.")
    private = ["OpenAI-Organization", "OpenAI-Project", *access.headers_set_by("OPENAI_CUSTOM_HEADERS")]
    headers = {name: f"Bearer {key}" if name.lower() == "authorization" else _sdk().omit for name in private}
    return _sdk().AsyncOpenAI(api_key=key, base_url=model.url, default_headers=headers if model.url else None)


def twin_of(scripted: Any) -> Any:
    """An OpenAI client for the scripted API that an Anthropic client talks to."""
    return _sdk().AsyncOpenAI(api_key="dummy", base_url=f"{scripted.base_url}v1", http_client=scripted._client)
