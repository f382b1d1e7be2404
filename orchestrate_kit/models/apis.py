"""The APIs that we support: which provider serves a model, and which requests are refused for all of them."""

import json
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.task import digest
from orchestrate_kit.models import scripted
from orchestrate_kit.models.anthropic import wire as messages_wire
from orchestrate_kit.models.anthropic.provider import AnthropicProvider
from orchestrate_kit.models.clients import api_of, is_async_client
from orchestrate_kit.models.messages import Request
from orchestrate_kit.models.openai import wire as chat_wire
from orchestrate_kit.models.openai.provider import OpenAIProvider, client_like
from orchestrate_kit.models.provider import Body, Provider, Wire


class Api(NamedTuple):
    wire: Wire
    provider: type[Provider]
    client_class: str  # for messages


APIS = {
    "anthropic": Api(messages_wire, AnthropicProvider, "anthropic.AsyncAnthropic"),
    "openai": Api(chat_wire, OpenAIProvider, "openai.AsyncOpenAI"),
}
LIMITS = ("max_tokens", "max_completion_tokens")
_NOT_HASHED = (*LIMITS, "cache_control")  # they have no effect on what a complete reply says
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
        """A hash of the request, without its limit on tokens, which the budget may have lowered."""
        return digest(json.dumps(sorted(item for item in self.body.items() if item[0] not in _NOT_HASHED)))


def as_sent(request: Request, model: Model) -> Sent:
    return Sent(APIS[model.api].wire.body(request, model))


def objections(request: Request, model: Model) -> Iterator[tuple[str, str]]:
    """Yields (plan key, reason) for each part of the request that cannot be honoured."""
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


def provider_for(model: Model, named: Any, default: Any) -> Provider:
    """Makes a model's provider. `named` is the client that the model names, and `default` is the plan's client.

    Raises PlanError if the client is of the wrong kind, or if there is none and no key to make one with.
    """
    api = APIS[model.api]
    if model.client and not (is_async_client(named) and api_of(named) == model.api):
        raise PlanError(
            f"`{model.client}` must be a client such as `{api.client_class}()`, to suit `api: {model.api}`."
        )
    given = named if model.client or model.url or default is None else _if_suited(default, model)
    client = given or api.provider.new_client(model)
    return api.provider(model, client, owns_client=not given, is_scripted=scripted.answers(client))


def _if_suited(default: Any, model: Model) -> Any:
    """Returns the plan's client if this model can use it, or else None.

    A scripted client stands in for both APIs and for any key, so that a rehearsal never reaches a real server.
    """
    if api_of(default) == model.api:
        return default if not model.key_env or scripted.answers(default) else None
    stands_in = model.api == "openai" and scripted.answers(default) and "OPENAI_BASE_URL" not in os.environ
    return client_like(default) if stands_in else None
