"""Our requests as chat completions, and their choices as our replies."""

from collections.abc import Iterator
from typing import Any

from orchestrate_kit.models.messages import Example, Finish, Media, Passage, Reply, Request, Text, ToolResult, Turn
from orchestrate_kit.models.openai.formats import response_format
from orchestrate_kit.models.openai.parts import (
    TOP_LOGPROBS,
    answer_in,
    data_url,
    function_of,
    text_of,
    tool_call,
    usage_of,
    user_turn,
)
from orchestrate_kit.models.provider import Body
from orchestrate_kit.models.servers import OPENAIS_OWN_MODEL, Server

_FINISHES = {
    **dict.fromkeys(("stop", "tool_calls", "eos"), Finish.DONE),
    **dict.fromkeys(("length", "model_length"), Finish.CUT_OFF),
    "content_filter": Finish.REFUSED,
}
# Where servers put a model's thinking. It goes back as it came. Gemini's is inside its tool calls.
_CARRIED = ("reasoning_content", "tool_calls", "reasoning", "reasoning_details")
_AFTER_TOOLS = {"role": "assistant", "content": "I have the tools' results."}


def wrote(original: dict[str, Any]) -> bool:
    return "choices" in original


def body(request: Request, server: Server) -> Body:
    # OpenAI's reasoning models refuse `max_tokens`. Some other servers ignore its successor, which would lift the cap.
    is_openais = server.has_responses or OPENAIS_OWN_MODEL.match(request.model)
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for message in (message for turn in request.turns for message in _messages(turn)):
        follows_tools = message["role"] == "user" and messages and messages[-1]["role"] == "tool"
        messages += [_AFTER_TOOLS, message] if follows_tools and server.wants_reply_after_tools else [message]
    functions = [{"name": fn.name, "description": fn.description, "parameters": fn.schema} for fn in request.tools]
    fields = {
        "model": request.model,
        "max_completion_tokens" if is_openais else "max_tokens": request.max_tokens,
        "tools": [{"type": "function", "function": function} for function in functions],
        "response_format": response_format(request.schema),
        "reasoning_effort": request.effort,
        "temperature": request.temperature,
        **({"logprobs": True, "top_logprobs": TOP_LOGPROBS} if request.choices else {}),
        **({"store": False} if server.has_responses else {}),
        **request.params,
        "messages": messages,
    }
    return with_price_ceiling({key: value for key, value in fields.items() if value not in (None, [])}, request)


def with_price_ceiling(fields: Body, request: Request) -> Body:
    if not request.price_ceiling:
        return fields
    ceiling = dict(zip(("prompt", "completion"), request.price_ceiling, strict=True))
    return fields | {"provider": {"max_price": ceiling} | (fields.get("provider") or {})}


def is_cut_off(original: dict[str, Any]) -> bool:
    """Whether any of its choices is."""
    return any(_FINISHES.get(choice.get("finish_reason")) is Finish.CUT_OFF for choice in original["choices"])


def _messages(turn: Turn) -> Iterator[dict[str, Any]]:
    if isinstance(turn, Example):
        calls = [{"id": call.id, "type": "function", "function": function_of(call)} for call in turn.calls]
        yield {"role": "assistant", "content": turn.text, **({"tool_calls": calls} if calls else {})}
    elif isinstance(turn, Reply):
        message = turn.original["choices"][0]["message"]
        carried_fields = {key: message[key] for key in _CARRIED if message.get(key)}
        yield {"role": "assistant", "content": message.get("content") or "", **carried_fields}
    elif isinstance(turn, str):
        yield {"role": "user", "content": turn}
    else:
        results = (block for block in turn if isinstance(block, ToolResult))
        yield from ({"role": "tool", "tool_call_id": one.call, "content": text_of(one)} for one in results)
        yield from user_turn(turn, _part)


def _part(block: Text | Media) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if block.media_type.startswith("image"):
        return {"type": "image_url", "image_url": {"url": data_url(block)}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": data_url(block)}}


def reply_from(original: dict[str, Any], request: Request | None = None) -> Reply:
    choice = original["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    calls = [
        tool_call(call["id"], call["function"]) for call in message.get("tool_calls") or () if "custom" not in call
    ]
    finish = Finish.CUT_OFF if is_cut_off(original) else _FINISHES.get(reason, Finish.UNUSABLE)
    finish = Finish.REFUSED if message.get("refusal") else finish
    problem = {
        Finish.REFUSED: f"The model refused ({message.get('refusal') or reason}).",
        Finish.UNUSABLE: f"The reply cannot be used: it stopped with `{reason}`.",
    }.get(finish, "")
    finish = Finish.CALLS_TOOLS if calls and finish is Finish.DONE else finish  # some servers say `stop` all the same
    text = message.get("content") or ""
    text = text if isinstance(text, str) else "".join(part["text"] for part in text if part["type"] == "text")
    usage, tokens = usage_of(original, "prompt", "completion"), (choice.get("logprobs") or {}).get("content") or ()
    return Reply(finish, problem, [Passage(answer_in(text, request), {})], calls, usage, original, tokens)
