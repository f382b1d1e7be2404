"""Reads a request that a task's code has written, and refuses one whose cost has no bound."""

import json
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import listing, shorten
from orchestrate_kit.models.apis import CHANGE_THE_COST, LIMITS, LOOK_ELSEWHERE, PRICED_TIERS
from orchestrate_kit.models.messages import Written
from orchestrate_kit.models.provider import Body
from orchestrate_kit.models.servers import OPENAIS_OWN_MODEL, Server
from orchestrate_kit.models.sizes import HIDDEN_TOKENS, IMAGE_TOKENS

MOST_CHOICES = 128
BUILT_IN_TOOL_TOKENS = 2000  # at most, for a tool such as `bash`, whose description the API adds
# The kinds of tool that the caller runs itself. Any other runs on the server, for as long as the model likes.
_RUN_BY_CALLER = ("function", "custom", "namespace", "local_shell", "apply_patch")
_BUILT_IN = ("bash_", "text_editor_", "computer_2", "memory_")
_UNBOUNDED = (*CHANGE_THE_COST, *LOOK_ELSEWHERE, "prompt", "best_of", "models")


class Protocol(StrEnum):
    """Each value is its path, below `/v1`."""

    MESSAGES = "messages"
    CHAT = "chat/completions"
    RESPONSES = "responses"
    EMBEDDINGS = "embeddings"

    @property
    def api(self) -> str:
        return "anthropic" if self is Protocol.MESSAGES else "openai"

    @property
    def content(self) -> str:
        """The field that holds what the model is given."""
        return "messages" if self in (Protocol.MESSAGES, Protocol.CHAT) else "input"


class Refused(Exception):
    """The code is answered with an HTTP error, and may go on."""

    def __init__(self, message: str, status: int = 400, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Bulk(NamedTuple):
    """What a request's own text says about its size."""

    most_tokens: int
    has_images: bool
    has_unseen_parts: bool  # such as a file that the server is to fetch, which `most_tokens` does not cover


def parsed(data: bytes, protocol: Protocol) -> Body:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The request is not JSON: {error}.") from None
    if not isinstance(body, dict) or not isinstance(body.get(protocol.content), list | str):
        raise Refused(f"The request needs `{protocol.content}`.")
    if protocol.content != "messages" and "messages" in body:
        raise Refused(f"`{protocol}` takes `input`, and not `messages`.")
    return body


def model_for(body: Body, protocol: Protocol, allowed: Mapping[str, Model]) -> Model:
    """`allowed` has each model under its name and under its id."""
    if not isinstance(name := body.get("model"), str) or not (model := allowed.get(name)):
        asked = shorten(repr(name), 80)
        why = f"This task may call {listing(allowed)}, and not {asked}. Add that to its `calls`."
        raise Refused(why, 404, "model_not_found")
    if model.api != protocol.api:
        why = f"`{name}` has `api: {model.api}`, so call it with that SDK. Requests are not translated."
        raise Refused(why, 404, "model_not_found")
    return model


def written(body: Body, protocol: Protocol, model: Model, server: Server, betas: str) -> Written:
    """The request as it is passed on, apart from its limit on tokens. Whether to stream is decided separately."""
    if feature := next(_unbounded_features(body, server), None):
        raise Refused(f"{feature} cannot be used here: its cost has no bound, so the budget could not be kept.")
    limits = {name: body[name] for name in LIMITS if body.get(name) is not None}
    choices = 1 if body.get("n") is None else body["n"]
    for name, number in {**limits, "n": choices}.items():
        if type(number) is not int or number < 1 or (name == "n" and number > MOST_CHOICES):
            raise Refused(f"`{name}` cannot be {shorten(repr(number), 40)}.")
    kept = {key: value for key, value in body.items() if key not in (*LIMITS, "stream", "stream_options")}
    kept["model"], limit = model.id, min(limits.values(), default=None)
    return Written(
        kept,
        digest(json.dumps(kept, sort_keys=True), limit, betas),
        limit,
        _name_of_limit(protocol, model, server, "max_tokens" in limits),
        choices,
        betas,
    )


def _name_of_limit(protocol: Protocol, model: Model, server: Server, has_max_tokens: bool) -> str:
    """In chat completions, OpenAI's reasoning models refuse `max_tokens`, and some servers ignore its successor."""
    if protocol is Protocol.CHAT and (server.has_responses or OPENAIS_OWN_MODEL.match(model.id)) and not has_max_tokens:
        return "max_completion_tokens"
    return {Protocol.RESPONSES: "max_output_tokens", Protocol.EMBEDDINGS: ""}.get(protocol, "max_tokens")


def _unbounded_features(body: Body, server: Server) -> Iterator[str]:
    yield from (f"`{name}`" for name in _UNBOUNDED if body.get(name) not in (None, False, [], "standard"))
    if body.get("service_tier") not in (*PRICED_TIERS, *server.service_tiers):
        yield "That `service_tier`"
    if body.get("modalities") not in (None, ["text"]):
        yield "`modalities`"
    if "compact" in str(body.get("context_management")):
        yield "Compaction"
    for kind in _kinds_of_tool(body):
        if kind not in _RUN_BY_CALLER and not kind.startswith(_BUILT_IN):
            yield f"The server's own tool `{shorten(kind, 40)}`"
    if any(part.get("type") in ("input_audio", "audio_url", "video_url") for part in _parts(body)):
        yield "Audio or video"


def _kinds_of_tool(body: Body) -> list[str]:
    return [str(tool.get("type") or "custom") for tool in _mappings(body.get("tools"))]


def _mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _parts(body: Body) -> Iterator[dict[str, Any]]:
    """Each message, and each part of one at any depth."""
    left = [part for key in ("system", "messages", "input") for part in _mappings(body.get(key))]
    while left:
        yield (part := left.pop())
        inside = part["source"] if isinstance(part.get("source"), dict) else part
        left += [*_mappings(inside.get("content")), *_mappings(part.get("output"))]


def bulk_of(body: Body) -> Bulk:
    """Text has at most a token for each byte."""
    most, images, has_unseen_parts = len(json.dumps(body, ensure_ascii=False).encode(errors="replace")), 0, False
    for part in _parts(body):
        match part:
            case {"type": "image" | "image_url" | "input_image"}:
                most, images = most + IMAGE_TOKENS - len(json.dumps(part, ensure_ascii=False)), images + 1
            case {"type": "document", "source": {"type": "text" | "content"}}:
                pass
            case {"type": "document" | "file" | "input_file" | "item_reference" | "reasoning"}:
                has_unseen_parts |= not (part.get("encrypted_content") or part.get("content"))
            case {"id": _} if part.keys() <= {"id", "type"}:  # a reference to an item that the server has stored
                has_unseen_parts = True
    built_in = sum(kind not in ("function", "custom") for kind in _kinds_of_tool(body))
    return Bulk(most + HIDDEN_TOKENS + built_in * BUILT_IN_TOOL_TOKENS, bool(images), has_unseen_parts)


def texts_for_the_model(body: Body) -> list[str]:
    """The text of each message that is not the model's own, by which to notice that a server has cut the prompt."""
    messages = (one for key in ("messages", "input") for one in _mappings(body.get(key)))
    contents = (message.get("content") for message in messages if message.get("role") != "assistant")
    return [
        content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in _mappings(content))
        for content in contents
    ] or [body["input"] if isinstance(body.get("input"), str) else ""]


def cache_settings(body: Body) -> list[Any]:
    """All that may ask for the prompt to be cached for longer than usual, which costs more."""
    holders = (body, *_parts(body), *_mappings(body.get("tools")))
    return [one[key] for one in holders for key in ("cache_control", "prompt_cache_options") if key in one]


def fewest_output_tokens(body: Body) -> int:
    """The API refuses a limit that leaves no room for the thinking that was asked for."""
    match body.get("thinking"):
        case {"budget_tokens": int(tokens)}:
            return tokens + 1
    return 0
