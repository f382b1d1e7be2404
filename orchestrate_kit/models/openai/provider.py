"""Calls through OpenAI's SDK. Replies are not streamed, so what is stored is just what the server sent."""

import os
import re
from collections.abc import Callable
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.models import clients, transport
from orchestrate_kit.models.messages import Fault, Remedy, Reply, Request
from orchestrate_kit.models.openai import wire
from orchestrate_kit.models.provider import Body, Provider

_KEY_ENV = "OPENAI_API_KEY"
_NO_MONEY = re.compile(r"insufficient_quota|billing|spend_limit|usage_limit|credit_balance")


class OpenAIProvider(Provider):
    @staticmethod
    def new_client(model: Model) -> Any:
        if not (key := clients.own_key(model) or os.environ.get(_KEY_ENV)):
            raise PlanError(f"No key was found for `{model.id}`. Set {_KEY_ENV} in the environment, or give its `url`.")
        private = ["OpenAI-Organization", "OpenAI-Project", *clients.headers_set_by("OPENAI_CUSTOM_HEADERS")]
        headers = {name: f"Bearer {key}" if name.lower() == "authorization" else _sdk().omit for name in private}
        return _sdk().AsyncOpenAI(api_key=key, base_url=model.url, default_headers=headers if model.url else None)

    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        named = {key: body[key] for key in ("model", "messages")}
        others = {key: value for key, value in body.items() if key not in named}
        timeout = _sdk().Timeout(None, connect=10)  # the task has a timeout of its own
        try:
            response = await self._client.chat.completions.with_raw_response.create(
                **named, extra_body=others, extra_headers=self._headers(request), timeout=timeout
            )
        except Exception as error:
            fault = self._classify(error)
            return replace(fault, message=self._without_key(fault.message))
        on_begin()
        try:
            reply = wire.reply_from(response.http_response.json(), request)
        except (ValueError, LookupError, TypeError, AttributeError):
            start = self._without_key(response.http_response.text)[:200]
            problem = f"The server's answer is not a chat completion. Check its `url`. It began: {start}"
            return Fault(Remedy.PAUSE, problem, billed=True)
        on_text(reply.text)
        return reply

    def _classify(self, error: Any) -> Fault:
        if isinstance(error, _sdk().APIConnectionError):
            return transport.no_response(error)
        if not isinstance(error, _sdk().APIStatusError):
            return Fault(Remedy.PAUSE, f"The client could not send the request: {type(error).__name__}: {error}")
        details = error.body if isinstance(error.body, dict) else {}
        reason, status = str(details.get("message") or error.message).rstrip("."), error.status_code
        key = self._model.key_env or ("`key_env`" if self._model.url else _KEY_ENV)
        advice = {
            401: f"Check {key}, or the credentials of the client that you passed.",
            402: "Add credit, or raise the account's limit.",
            403: "Check what this key is allowed to use.",
            404: "Check the model's `id` and its `url`, which usually ends in /v1.",
        }
        status = 402 if _NO_MONEY.search(f"{error.code} {error.type}") else status
        if status in advice:
            return Fault(Remedy.PAUSE, f"The API said: {reason}. {advice[status]}")
        message = f"the API said: {reason} ({error.code or status})"
        if status == 400 and re.search(r"response_format|json_schema|grammar", f"{reason} {error.param}"):
            return Fault(Remedy.DROP_SCHEMA, message)
        if status == 429 and reason.startswith("Request too large"):  # for any minute's allowance, so waiting is no use
            return Fault(Remedy.FAIL, message)
        return transport.by_status(status, message, transport.retry_after(error.response))


def _sdk() -> Any:
    try:
        import openai
    except ImportError:
        raise PlanError("A model with `api: openai` needs the extra: pip install 'orchestrate-kit[openai]'.") from None
    return openai


def client_like(other: Any) -> Any:
    """Makes an OpenAI client, with a dummy key, that shares the server and the transport of an Anthropic client."""
    return _sdk().AsyncOpenAI(api_key="dummy", base_url=f"{other.base_url}v1", http_client=other._client)
