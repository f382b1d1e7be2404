"""Our requests in the Messages API's format, and its messages as our replies."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from orchestrate_kit.core.spec import Model
from orchestrate_kit.models.anthropic.formats import output_format
from orchestrate_kit.models.messages import (
    Example,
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
from orchestrate_kit.models.provider import Body
from orchestrate_kit.models.servers import Server

_CACHED = {"cache_control": {"type": "ephemeral"}}
_WEB_PAGE = "web_search_result_location"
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
_TAKES_NO_SAMPLING = re.compile(r"claude-[a-z]+-([5-9](?!\d)|4-[7-9](?!\d))")


def wrote(original: dict[str, Any]) -> bool:
    return "stop_reason" in original


def body(request: Request, server: Server) -> Body:
    tools = [{"name": fn.name, "description": fn.description, "input_schema": fn.schema} for fn in request.tools]
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": request.searches}
    config = {"effort": request.effort, "format": _format(request)}
    fields = {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "system": request.system,
        "tools": [*tools, search] if request.searches else tools,
        **request.params,
        "output_config": {key: value for key, value in config.items() if value}
        | request.params.get("output_config", {}),
        "temperature": request.temperature,
        "messages": list(map(_message, request.turns)),
        **(_CACHED if request.cache_turns else {}),
    }
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def _format(request: Request) -> dict[str, Any] | None:
    """The output format to ask for. There is none with web search, since the API allows no format with citations."""
    return None if request.searches else output_format(request.schema, may_reorder=not request.is_bare)


def objections(request: Request, model: Model) -> Iterator[tuple[str, str]]:
    asked = {"temperature": request.temperature, **request.params}
    for name in ("temperature", "top_p", "top_k") if _TAKES_NO_SAMPLING.search(request.model) else ():
        if asked.get(name) is not None:
            why = f"`{request.model}` refuses `{name}`, as all current Claude models do."
            yield "params" if name in request.params else name, f"{why} Leave it out, or use another model."
    if request.effort in ("none", "minimal"):
        yield "effort", f"`{request.model}` has no effort `{request.effort}`. The least that Claude takes is `low`."
    if not isinstance(request.params.get("output_config", {}), dict):
        yield "params", "`output_config` must be a mapping."
    if request.is_bare and request.schema and not _format(request):
        too_complex = "since it is recursive, too large or has a free-form part"
        cause = "together with `web_search`" if request.searches else too_complex
        yield "output", f"the API cannot enforce this `output`, {cause}, and a `bare` prompt cannot describe it."


def _message(turn: Turn) -> Any:
    if isinstance(turn, Reply):
        return {"role": "assistant", "content": turn.original["content"]}
    if isinstance(turn, Example):
        text = [_block(Text(turn.text, turn.cached))] if turn.text.strip() else []
        calls = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in turn.calls]
        return {"role": "assistant", "content": [*text, *calls] if calls or turn.cached else turn.text}
    return {"role": "user", "content": _content(turn)}


def _content(content: Any) -> Any:
    return content if isinstance(content, str) else list(map(_block, content))


def _block(block: Text | Media | ToolResult) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text, **(_CACHED if block.cached else {})}
    if isinstance(block, Media):
        source = {"type": "base64", "media_type": block.media_type, "data": block.base64}
        return {"type": "image" if block.media_type.startswith("image") else "document", "source": source}
    content = _content(block.content)
    return {"type": "tool_result", "tool_use_id": block.call, "content": content, "is_error": block.failed}


def reply_from(original: dict[str, Any], request: Request | None = None) -> Reply:
    blocks = original["content"]
    last = takewhile(lambda block: not block["type"].endswith("tool_result"), reversed(blocks))
    passages = [Passage(block["text"], _cited(block)) for block in reversed(list(last)) if block["type"] == "text"]
    calls = [ToolCall(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    finish = _FINISHES.get(original["stop_reason"], Finish.UNUSABLE)
    return Reply(finish, _problem(original), passages, calls, _usage(original), original)


def _cited(block: dict[str, Any]) -> dict[str, str]:
    return {page["url"]: page.get("title") or "" for page in block.get("citations") or () if page["type"] == _WEB_PAGE}


def _problem(message: dict[str, Any]) -> str:
    reason, details = message["stop_reason"], message.get("stop_details") or {}
    if reason == "refusal":
        why = ": ".join(filter(None, (details.get("category"), details.get("explanation"))))
        return f"The model refused{f' ({why})' if why else ''}."
    if reason == "model_context_window_exceeded":
        return "The conversation outgrew the model's context window. Give the task less, or split it."
    return "" if reason in _FINISHES else f"The reply cannot be used: it stopped with `{reason}`."


def _usage(message: dict[str, Any]) -> Usage:
    usage, category = message["usage"], (message.get("stop_details") or {}).get("category")
    is_empty = not (message["content"] or usage["output_tokens"])
    if message["stop_reason"] == "refusal" and is_empty and category in _FREE_REFUSALS:
        return Usage()
    return Usage(
        usage["input_tokens"],
        usage["output_tokens"],
        usage.get("cache_creation_input_tokens") or 0,
        usage.get("cache_read_input_tokens") or 0,
        (usage.get("server_tool_use") or {}).get("web_search_requests", 0),
        usage.get("inference_geo") == "us",
        (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
    )
