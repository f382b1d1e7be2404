"""The APIs that we support: which provider serves a model, and which requests are refused for all of them."""

import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.task import digest
from orchestrate_kit.models import confidence, scripted, servers
from orchestrate_kit.models.anthropic import wire as messages
from orchestrate_kit.models.anthropic.provider import AnthropicProvider
from orchestrate_kit.models.clients import api_of, is_async_client
from orchestrate_kit.models.limits import lesser_forms
from orchestrate_kit.models.messages import Fault, Reply, Request
from orchestrate_kit.models.openai import chat, embeddings, parts, responses
from orchestrate_kit.models.openai.provider import OpenAIProvider, client_like
from orchestrate_kit.models.provider import Body, Provider, ReplyFormat, Wire
from orchestrate_kit.models.servers import Server


class Api(NamedTuple):
    provider: type[Provider]
    objections: Callable[[Request, Model], Iterator[tuple[str, str]]]  # to what the API could not honour
    client_class: str  # for messages


APIS = {
    "anthropic": Api(AnthropicProvider, messages.objections, "anthropic.AsyncAnthropic"),
    "openai": Api(OpenAIProvider, parts.objections, "openai.AsyncOpenAI"),
}
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NOT_HASHED = (*LIMITS, "cache_control", "include", "store")  # they have no effect on what a complete reply says
_THINKING_NOT_HASHED = ("reasoning", "reasoning_details")  # stores have hashes of requests that did not send it back
LOOK_ELSEWHERE = ("background", "conversation", "previous_response_id")  # fields that rely on what the server keeps
CHANGE_THE_COST = (
    *("speed", "fallbacks", "mcp_servers", "container", "web_search_options"),
    *("audio", "prediction", "n_predict", "plugins"),
)
_NOT_PARAMS = {
    **dict.fromkeys(LIMITS, "Use the key `max_tokens`."),
    **{name: f"Use the key `{name}`." for name in ("model", "system", "tools", "temperature")},
    **dict.fromkeys(("messages", "input", "instructions", "prompt"), "Use the keys `system`, `examples` and `prompt`."),
    **dict.fromkeys(
        (*LOOK_ELSEWHERE, "truncation"), "With it, the record would not show all that the model was given."
    ),
    **dict.fromkeys(("n", "best_of"), "Each task takes one reply. Use `repeat` for more."),
    **dict.fromkeys(("stream", "stream_options"), "Whether to stream is decided for you."),
    **dict.fromkeys(("api_key", "extra_headers", "headers"), "A plan is stored, so use `key_env` or `client`."),
    **dict.fromkeys(("extra_body", "extra_query", "timeout"), "That is for the SDK. Write the API's fields directly."),
    **dict.fromkeys(CHANGE_THE_COST, "It changes what a call costs, so the budget could not be kept."),
}
PRICED_TIERS = (None, "auto", "default", "standard_only", "flex")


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
        hashed = {key: value for key, value in self.body.items() if key not in _NOT_HASHED}
        if isinstance(routing := hashed.pop("provider", {}), dict):
            routing = {key: value for key, value in routing.items() if key != "max_price"}
        hashed |= {"provider": routing} if routing else {}
        if isinstance(turns := hashed.get("messages"), list):
            hashed["messages"] = list(map(_without_thinking, turns))
        return digest(json.dumps(sorted(hashed.items())))


def _without_thinking(message: Any) -> Any:
    is_plain = not isinstance(message, dict) or message.keys().isdisjoint(_THINKING_NOT_HASHED)
    return message if is_plain else {key: value for key, value in message.items() if key not in _THINKING_NOT_HASHED}


def _wires_for(request: Request, model: Model, server: Server) -> list[Wire]:
    """The formats in which a request can be written, the one to send it in first. A conversation keeps to one."""
    if model.api == "anthropic":
        return [messages]
    if earlier := next((turn for turn in request.turns if isinstance(turn, Reply)), None):
        return [chat if chat.wrote(earlier.original) else responses]
    if not responses.can_take(request):
        return [chat]
    prefers_responses = model.protocol == "responses" if model.protocol else server.has_responses
    return [responses, chat] if prefers_responses else [chat, responses]


def wire_of(original: dict[str, Any]) -> ReplyFormat:
    """The format that a reply is in."""
    formats: tuple[ReplyFormat, ...] = (chat, responses, embeddings)
    return next((wire for wire in formats if wire.wrote(original)), messages)


def as_sent(request: Request, model: Model, server: Server) -> Sent:
    return Sent(_wires_for(request, model, server)[0].body(request, server))


def as_it_may_have_been_sent(request: Request, model: Model, server: Server) -> Iterator[tuple[Request, Sent]]:
    """Every form in which a request may be on record. Whoever replays a study may have no way to tell its server."""
    dialects = dict.fromkeys((server, server._replace(wants_reply_after_tools=not server.wants_reply_after_tools)))
    for form in lesser_forms(request):
        for wire in _wires_for(form, model, server):
            for dialect in dialects if wire is chat and len(form.turns) > 1 else (server,):
                yield form, Sent(wire.body(form, dialect))


def objections(request: Request, model: Model) -> Iterator[tuple[str, str]]:
    """Yields (plan key, reason) for each part of the request that cannot be honoured."""
    for name in (name for name in request.params if name in _NOT_PARAMS):
        yield "params", f"`{name}` cannot be in `params`. {_NOT_PARAMS[name]}"
    server = servers.server_of(model)
    if request.params.get("service_tier") not in (*PRICED_TIERS, *server.service_tiers):
        yield "params", "that `service_tier` costs more than the list price, so the budget could not be kept."
    if request.schema and "response_format" in request.params:
        yield "params", "`response_format` is set by `output`. Leave one of them out."
    if request.choices and not server.has_log_probabilities:
        yield (
            "confidence",
            f"`confidence` needs log probabilities, and `{model.id}` has none. {confidence.ALTERNATIVES}",
        )
    elif request.choices and parts.hides_log_probabilities(request):
        why = f"`confidence` needs log probabilities, and `{model.id}` gives none while it reasons."
        yield "confidence", f"{why} Write `effort: none`, if it takes that. {confidence.ALTERNATIVES}"
    yield from APIS[model.api].objections(request, model)


def tool_answers_in(body: Body) -> dict[str, tuple[str, bool]]:
    """From a request in any format, by the id of each tool call: the text of its answer, and whether it failed."""
    answers = {}
    for message in body.get("messages") or body.get("input") or ():
        for part in (message, *(message["content"] if isinstance(message.get("content"), list) else ())):
            match part:
                case {"tool_use_id": call, "content": content, "is_error": failed}:
                    text = content if isinstance(content, str) else "".join(one.get("text", "") for one in content)
                    answers[call] = (text, failed)
                case {"tool_call_id": call, "content": text} | {"call_id": call, "output": text}:
                    answers[call] = (text, False)
    return answers


def is_cut_off(original: dict[str, Any]) -> bool:
    """Whether a reply in any format stopped at its limit on tokens."""
    match original:
        case {"choices": list()}:
            return chat.is_cut_off(original)
        case {"stop_reason": "max_tokens"} | {"incomplete_details": {"reason": "max_output_tokens"}}:
            return True
    return False


def refusal(fault: Fault) -> dict[str, Any]:
    """What is stored as the reply to a request of a task's code that the server refused. The code may go on after
    that, so a replay needs it."""
    return {"refused": {"message": fault.message, "code": fault.code}}


def refusal_in(original: dict[str, Any]) -> dict[str, str]:
    """The `message` and the `code` of a stored refusal. It is empty for any other reply."""
    return dict(original["refused"]) if original.keys() == {"refused"} else {}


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
