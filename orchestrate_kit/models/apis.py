"""The APIs that we speak, and what none of them may be asked."""

import inspect
import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.task import digest
from orchestrate_kit.models import access
from orchestrate_kit.models.anthropic import wire as messages_wire
from orchestrate_kit.models.anthropic.provider import AnthropicProvider
from orchestrate_kit.models.messages import Request
from orchestrate_kit.models.openai import wire as chat_wire
from orchestrate_kit.models.openai.provider import OpenAIProvider, twin_of
from orchestrate_kit.models.provider import Body, Provider, Wire


class Api(NamedTuple):
    wire: Wire
    provider: Callable[[Model, Any], Provider]
    client_class: str  # for messages


APIS = {
    "anthropic": Api(messages_wire, AnthropicProvider, "anthropic.AsyncAnthropic"),
    "openai": Api(chat_wire, OpenAIProvider, "openai.AsyncOpenAI"),
}
LIMITS = ("max_tokens", "max_completion_tokens")
_NO_BEARING = (*LIMITS, "cache_control")  # on what a complete reply says
_NOT_PARAMS = {
    **dict.fromkeys(LIMITS, "Use the key `max_tokens`."),
    **{name: f"Use the key `{name}`." for name in ("model", "system", "tools", "temperature")},
    "messages": "Use the keys `examples` and `prompt`.",
    **dict.fromkeys(("n", "best_of"), "Each task takes one reply. Use `repeat` for more."),
    **dict.fromkeys(("stream", "stream_options"), "Whether to stream is decided for you."),
    **dict.fromkeys(("api_key", "extra_headers", "headers"), "A plan is stored, so use `key_env` or `client`."),
    **dict.fromkeys(("extra_body", "extra_query", "timeout"), "That is for the SDK. Write the API's fields directly."),
    **dict.fromkeys(
        ("speed", "fallbacks", "mcp_servers", "container", "web_search_options", "audio", "prediction", "n_predict"),
        "It changes what a call costs, so the budget could not be kept.",
    ),
}
_USUAL_TIERS = (None, "auto", "default", "standard_only", "flex")


class Sent:
    """A request as it goes over the wire."""

    def __init__(self, body: Body) -> None:
        self.body = body

    @cached_property
    def text(self) -> str:
        return json.dumps(self.body, ensure_ascii=False)

    @cached_property
    def hash(self) -> str:
        """It is the same for requests that differ only in their limit on tokens, which the budget may have lowered."""
        return digest(json.dumps(sorted(item for item in self.body.items() if item[0] not in _NO_BEARING)))


def as_sent(request: Request, model: Model) -> Sent:
    return Sent(APIS[model.api].wire.body(request, model))


def objections(request: Request, model: Model) -> Iterator[tuple[str, str]]:
    """What cannot be honoured: the plan's key that is at fault, and why."""
    for name in (name for name in request.params if name in _NOT_PARAMS):
        yield "params", f"`{name}` cannot be in `params`. {_NOT_PARAMS[name]}"
    if request.params.get("service_tier") not in _USUAL_TIERS:
        yield "params", "that `service_tier` costs more than the list price, so the budget could not be kept."
    if request.schema and "response_format" in request.params:
        yield "params", "`response_format` is set by `output`. Leave one of them out."
    yield from APIS[model.api].wire.objections(request, model)


def is_cut_off(original: dict[str, Any]) -> bool:
    """Whether a reply of either API stopped at its limit on tokens."""
    match original:
        case {"stop_reason": "max_tokens"} | {"choices": [{"finish_reason": "length"}]}:
            return True
    return False


def api_of(client: Any) -> str:
    return "openai" if hasattr(client, "chat") else "anthropic"


def provider_for(model: Model, named: Any, default: Any) -> Provider:
    """`named` is the value of the model's own `client`, and `default` is the plan's. Raises PlanError.

    A plan's scripted client stands in for both APIs, so that a rehearsal never reaches a provider's own server.
    """
    api = APIS[model.api]
    if model.client and not (is_async_client(named) and api_of(named) == model.api):
        raise PlanError(
            f"`{model.client}` must be a client such as `{api.client_class}()`, to suit `api: {model.api}`."
        )
    if model.client or model.url or default is None:
        return api.provider(model, named)
    if model.api == "openai" != api_of(default) and access.is_scripted(default) and "OPENAI_BASE_URL" not in os.environ:
        default = twin_of(default)
    is_suited = api_of(default) == model.api and (not model.key_env or access.is_scripted(default))
    return api.provider(model, default if is_suited else None)


def is_async_client(client: Any) -> bool:
    return inspect.iscoroutinefunction(getattr(client, "close", None))
