"""Our requests as the SDK takes them, and its messages as our replies."""

from itertools import takewhile
from typing import TYPE_CHECKING, Any, Final

from orchestrate_kit.models.anthropic.formats import output_format
from orchestrate_kit.models.messages import (
    Finish,
    Media,
    Passage,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
)

if TYPE_CHECKING:
    from anthropic.types import Message

_CACHED = {"cache_control": {"type": "ephemeral"}}
_WEB_PAGE: Final = "web_search_result_location"
_FINISHES = {
    "end_turn": Finish.DONE,
    "stop_sequence": Finish.DONE,
    "tool_use": Finish.CALLS_TOOLS,
    "pause_turn": Finish.PAUSED,
    "max_tokens": Finish.CUT_OFF,
    "refusal": Finish.REFUSED,
}
# A refusal is free only if it comes before any output, and for one of these reasons. A new reason counts as billed.
_FREE_REFUSALS = ("cyber", "cryptanalysis", "general_harms", None)


def parameters(request: Request, is_first_party: bool) -> dict[str, Any]:
    """All but `max_tokens`. Cloud providers do not take `cache_control` for a request as a whole."""
    tools = [{"name": one.name, "description": one.description, "input_schema": one.schema} for one in request.tools]
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": request.searches}
    # Search results come with citations, which the API does not allow together with a format.
    config = {"effort": request.effort, "format": None if request.searches else output_format(request.schema)}
    body = {
        "model": request.model,
        "system": request.system,
        "tools": [*tools, search] if request.searches else tools,
        "messages": list(map(_message, request.turns)),
        "output_config": {key: value for key, value in config.items() if value},
        **(_CACHED if request.cache_turns and is_first_party else {}),
    }
    return {key: value for key, value in body.items() if value}


def _message(turn: Turn) -> Any:
    return turn.original.to_param() if isinstance(turn, Reply) else {"role": "user", "content": _content(turn)}


def _content(content: Any) -> Any:
    return content if isinstance(content, str) else list(map(_block, content))


def _block(block: Text | Media | ToolResult) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text, **(_CACHED if block.cached else {})}
    if isinstance(block, Media):
        source = {"type": "base64", "media_type": block.media_type, "data": block.base64}
        return {"type": "image" if block.media_type.startswith("image") else "document", "source": source}
    return {
        "type": "tool_result",
        "tool_use_id": block.call,
        "content": _content(block.content),
        "is_error": block.failed,
    }


def reply_from(message: "Message") -> Reply:
    last = takewhile(lambda block: not block.type.endswith("tool_result"), reversed(message.content))
    passages = [
        Passage(block.text, {one.url: one.title or "" for one in block.citations or () if one.type == _WEB_PAGE})
        for block in reversed(list(last))
        if block.type == "text"
    ]
    calls = [ToolCall(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
    finish = _FINISHES.get(message.stop_reason or "", Finish.UNUSABLE)
    return Reply(finish, _problem(message), passages, calls, _usage(message), message)


def _problem(message: "Message") -> str:
    if message.stop_reason == "refusal":
        details = message.stop_details
        why = ": ".join(filter(None, (details.category, details.explanation))) if details else ""
        return f"The model refused{f' ({why})' if why else ''}."
    if message.stop_reason == "model_context_window_exceeded":
        return "The conversation outgrew the model's context window. Give the task less, or split it."
    return (
        ""
        if message.stop_reason in _FINISHES
        else f"The reply cannot be used: it stopped with `{message.stop_reason}`."
    )


def _usage(message: "Message") -> Usage:
    usage, category = message.usage, message.stop_details.category if message.stop_details else None
    if message.stop_reason == "refusal" and not (message.content or usage.output_tokens) and category in _FREE_REFUSALS:
        return Usage()
    cache = (usage.cache_creation_input_tokens or 0, usage.cache_read_input_tokens or 0)
    searches = usage.server_tool_use.web_search_requests if usage.server_tool_use else 0
    return Usage(usage.input_tokens, usage.output_tokens, *cache, searches, usage.inference_geo == "us")
