"""Our requests in the format of OpenAI's Responses API, and its responses as our replies."""

import re
from collections.abc import Iterator
from typing import Any

from orchestrate_kit.models.messages import (
    Example,
    Feature,
    Finish,
    Media,
    Passage,
    Reply,
    Request,
    Text,
    ToolResult,
    Turn,
)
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
from orchestrate_kit.models.servers import Server

# A task with one of these under `params` is sent as a chat completion.
_ONLY_IN_CHAT = {
    *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "seed", "stop", "verbosity"),
    *("function_call", "functions", "modalities", "reasoning_effort", "response_format"),
}
_DOES_NOT_REASON = re.compile(r"(ft:)?gpt-[34]|chatgpt")
_INCOMPLETE = {"max_output_tokens": Finish.CUT_OFF, "content_filter": Finish.REFUSED}


def can_take(request: Request) -> bool:
    choice = request.params.get("tool_choice")
    is_in_chats_terms = request.params.get("store") or (isinstance(choice, dict) and "function" in choice)
    return _ONLY_IN_CHAT.isdisjoint(request.params) and not is_in_chats_terms


def wrote(original: dict[str, Any]) -> bool:
    return "output" in original and "choices" not in original


def body(request: Request, server: Server) -> Body:
    """OpenAI stores nothing, so a model's reasoning comes to us encrypted, and goes back with a tool's result."""
    params, wanted = request.params, response_format(request.schema)
    may_reason = Feature.ENCRYPTED_REASONING not in request.without and not _DOES_NOT_REASON.match(request.model)
    include = {
        "reasoning.encrypted_content": request.tools and may_reason,
        "message.output_text.logprobs": request.choices,
    }
    tools = [
        {"type": "function", "name": fn.name, "description": fn.description, "parameters": fn.schema, "strict": False}
        for fn in request.tools
    ]
    fields = {
        "model": request.model,
        "max_output_tokens": request.max_tokens,
        "instructions": request.system,
        "tools": tools,
        "temperature": request.temperature,
        "top_logprobs": TOP_LOGPROBS if request.choices else None,
        **params,
        "reasoning": ({"effort": request.effort} if request.effort else {}) | params.get("reasoning", {}),
        "text": params.get("text", {})
        | ({"format": {"type": "json_schema", **wanted["json_schema"]}} if wanted else {}),
        "include": [*params.get("include", ()), *(name for name, is_wanted in include.items() if is_wanted)],
        "store": False,
        "input": [item for turn in request.turns for item in _items(turn)],
    }
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def _items(turn: Turn) -> Iterator[dict[str, Any]]:
    if isinstance(turn, Example):
        yield from [{"role": "assistant", "content": turn.text}] if turn.text else ()
        yield from ({"type": "function_call", "call_id": call.id, **function_of(call)} for call in turn.calls)
    elif isinstance(turn, Reply):  # reasoning that is only an id would refer to something that was not stored
        output = turn.original["output"]
        yield from (
            one for one in output if one["type"] != "reasoning" or one.get("encrypted_content") or one.get("content")
        )
    elif isinstance(turn, str):
        yield {"role": "user", "content": turn}
    else:
        results = (block for block in turn if isinstance(block, ToolResult))
        yield from ({"type": "function_call_output", "call_id": one.call, "output": text_of(one)} for one in results)
        yield from user_turn(turn, _part)


def _part(block: Text | Media) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    if block.media_type.startswith("image"):
        return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
    return {"type": "input_file", "filename": "document.pdf", "file_data": data_url(block)}


def reply_from(original: dict[str, Any], request: Request | None = None) -> Reply:
    output, status = original["output"], original.get("status")
    messages = [item for item in output if item["type"] == "message"]
    final = [item for item in messages if item.get("phase") != "commentary"] or messages
    parts = [part for item in final[-1:] for part in item["content"]]
    calls = [tool_call(item["call_id"], item) for item in output if item["type"] == "function_call"]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    reason = (original.get("incomplete_details") or {}).get("reason") or status
    finish = Finish.DONE if status == "completed" else _INCOMPLETE.get(str(reason), Finish.UNUSABLE)
    finish = Finish.REFUSED if refusal else Finish.CALLS_TOOLS if calls and finish is Finish.DONE else finish
    problem = {
        Finish.REFUSED: f"The model refused ({refusal or reason}).",
        Finish.UNUSABLE: f"The reply cannot be used: it stopped with `{reason}`.",
    }.get(finish, "")
    text = answer_in("".join(part["text"] for part in parts if part["type"] == "output_text"), request)
    tokens = [token for part in parts for token in part.get("logprobs") or ()]
    return Reply(finish, problem, [Passage(text, {})], calls, usage_of(original, "input", "output"), original, tokens)
