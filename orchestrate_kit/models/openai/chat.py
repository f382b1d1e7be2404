"""Our requests as chat completions, and their choices as our replies."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrate_kit.core.spec import Model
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
from orchestrate_kit.models.openai.formats import response_format, unwrapped
from orchestrate_kit.models.provider import Body

_OPENAIS_OWN = re.compile(r"gpt-(?!oss)|o\d|chatgpt|ft:")
_FINISHES = {"stop": Finish.DONE, "tool_calls": Finish.DONE, "length": Finish.CUT_OFF, "content_filter": Finish.REFUSED}


def body(request: Request, model: Model) -> Body:
    # OpenAI's reasoning models refuse `max_tokens`. Some other servers ignore its successor, which would lift the cap.
    limit = "max_completion_tokens" if _OPENAIS_OWN.match(model.id) else "max_tokens"
    system = [{"role": "system", "content": request.system}] if request.system else []
    functions = [{"name": fn.name, "description": fn.description, "parameters": fn.schema} for fn in request.tools]
    fields = {
        "model": request.model,
        limit: request.max_tokens,
        "tools": [{"type": "function", "function": function} for function in functions],
        "response_format": response_format(request.schema),
        "reasoning_effort": request.effort,
        "temperature": request.temperature,
        **request.params,
        "messages": [*system, *(message for turn in request.turns for message in _messages(turn))],
    }
    return {key: value for key, value in fields.items() if value not in (None, [])}


def objections(request: Request, model: Model) -> Iterator[tuple[str, str]]:
    if request.searches:
        yield "tools", f"`web_search` is a tool of Anthropic's API, and `{model.id}` is reached through OpenAI's."


def _messages(turn: Turn) -> Iterator[dict[str, Any]]:
    if isinstance(turn, Example):
        yield {"role": "assistant", "content": turn.text}
    elif isinstance(turn, Reply):
        message = turn.original["choices"][0]["message"]
        carried_fields = {key: message[key] for key in ("reasoning_content", "tool_calls") if message.get(key)}
        yield {"role": "assistant", "content": message.get("content") or "", **carried_fields}
    elif isinstance(turn, str):
        yield {"role": "user", "content": turn}
    else:
        yield from _from_blocks(turn)


def _from_blocks(blocks: Sequence[Text | Media | ToolResult]) -> Iterator[dict[str, Any]]:
    """Yields the messages for a user's turn. A tool's message holds only text, so its images follow in another."""
    shown: list[Text | Media] = []
    for block in blocks:
        if isinstance(block, ToolResult):
            parts = [Text(block.content)] if isinstance(block.content, str) else block.content
            text = "".join(part.text for part in parts if isinstance(part, Text)) or "(see below)"
            yield {"role": "tool", "tool_call_id": block.call, "content": f"Error: {text}" if block.failed else text}
            shown += (part for part in parts if isinstance(part, Media))
        else:
            shown.append(block)
    if any(isinstance(part, Media) for part in shown):
        yield {"role": "user", "content": list(map(_part, shown))}
    elif shown:  # as one string, which every server takes
        yield {"role": "user", "content": "".join(part.text for part in shown if isinstance(part, Text))}


def _part(block: Text | Media) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    url = f"data:{block.media_type};base64,{block.base64}"
    if block.media_type.startswith("image"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}


def reply_from(original: dict[str, Any], request: Request) -> Reply:
    message, reason = original["choices"][0]["message"], original["choices"][0].get("finish_reason")
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    finish = Finish.REFUSED if message.get("refusal") else _FINISHES.get(reason, Finish.UNUSABLE)
    problem = {
        Finish.REFUSED: f"The model refused ({message.get('refusal') or reason}).",
        Finish.UNUSABLE: f"The reply cannot be used: it stopped with `{reason}`.",
    }.get(finish, "")
    finish = Finish.CALLS_TOOLS if calls and finish is Finish.DONE else finish  # some servers say `stop` all the same
    text = message.get("content") or ""
    text = text if isinstance(text, str) else "".join(part["text"] for part in text if part["type"] == "text")
    return Reply(finish, problem, [Passage(unwrapped(text, request.schema), {})], calls, _usage(original), original)


def _call(call: dict[str, Any]) -> ToolCall:
    try:
        arguments = json.loads(call["function"]["arguments"] or "{}")
    except (ValueError, TypeError):
        arguments = call["function"]["arguments"]
    return ToolCall(call["id"], call["function"]["name"], arguments)


def _usage(original: dict[str, Any]) -> Usage | None:
    """Reads the token counts. The output is checked against the total, where some servers put a model's thinking."""
    if not (usage := original.get("usage")) or not (prompt := usage.get("prompt_tokens")):
        return None
    details = usage.get("prompt_tokens_details") or {}
    written, read = details.get("cache_write_tokens") or 0, details.get("cached_tokens") or 0
    output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
    return Usage(max(0, prompt - written - read), output, written, read)
