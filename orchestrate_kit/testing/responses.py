"""OpenAI's Responses API: what it refuses, and replies in its format. They are made from those of `chat.py`."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from orchestrate_kit.testing import chat
from orchestrate_kit.testing.script import Reply, Server, as_messages

_FIELDS = {
    *("model", "input", "instructions", "max_output_tokens", "tools", "tool_choice", "parallel_tool_calls", "text"),
    *("reasoning", "include", "store", "stream", "temperature", "top_p", "top_logprobs", "service_tier", "metadata"),
    *("user", "safety_identifier", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}


def objections(body: dict[str, Any]) -> Iterator[str]:
    yield from (f"Unknown parameter: '{name}'." for name in body.keys() - _FIELDS)
    if body.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
    items = body["input"] if isinstance(body.get("input"), list) else []
    for before, item in zip([dict[str, Any](), *items], items, strict=False):
        if item.get("type") == "reasoning" and body.get("store") is False and not item.get("encrypted_content"):
            yield f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
        if item.get("type") == "function_call" and "id" in item and _reasons(body) and before.get("role") == "user":
            yield f"Item '{item['id']}' of type 'function_call' was provided without its required 'reasoning' item."
    if "top_logprobs" in body and _reasons(body):
        yield "logprobs are not supported with reasoning models."
    yield from chat.objections_in_both(_as_chat(body))


def _reasons(body: dict[str, Any]) -> bool:
    return bool(chat.REASONING_MODEL.match(body.get("model", ""))) and body.get("reasoning", {}).get("effort") != "none"


def _as_chat(body: dict[str, Any]) -> dict[str, Any]:
    wanted = body.get("text", {}).get("format", {})
    return {
        "model": body.get("model"),
        "messages": as_messages(body),
        "tools": body.get("tools"),
        "max_completion_tokens": body.get("max_output_tokens"),
        "response_format": {"json_schema": wanted} if "schema" in wanted else {},
        "logprobs": "message.output_text.logprobs" in body.get("include", ()),
    }


def response(body: dict[str, Any], reply: Reply, server: Server) -> dict[str, Any]:
    completion = chat.completion(_as_chat(body), reply, server)
    [choice], usage = completion["choices"], dict(completion["usage"])
    message, is_cut_off = choice["message"], choice["finish_reason"] == "length"
    secret = {"encrypted_content": uuid.uuid4().hex} if "reasoning.encrypted_content" in body.get("include", ()) else {}
    output = [_item("reasoning", summary=[], **secret)] if _reasons(body) else []
    if message["refusal"] or message["content"]:
        tokens = (choice["logprobs"] or {}).get("content", [])
        text = {"type": "output_text", "text": message["content"], "annotations": [], "logprobs": tokens}
        part = {"type": "refusal", "refusal": message["refusal"]} if message["refusal"] else text
        output.append(_item("message", role="assistant", status="completed", content=[part]))
    output += (_item("function_call", call_id=call["id"], **call["function"]) for call in message.get("tool_calls", ()))
    return {
        "id": f"resp_scripted_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": completion["created"],
        "model": body["model"],
        "status": "incomplete" if is_cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "error": None,
        "service_tier": server.service_tier,
        "output": output,
        "usage": {"input_tokens": usage.pop("prompt_tokens"), "output_tokens": usage.pop("completion_tokens"), **usage},
    }


def _item(kind: str, **fields: Any) -> dict[str, Any]:
    return {"type": kind, "id": f"{kind}_{uuid.uuid4().hex}", **fields}


def events(whole: dict[str, Any]) -> Iterator[str]:
    yield json.dumps({"type": "response.created", "response": whole | {"status": "in_progress", "output": []}})
    parts = (part for item in whole["output"] if item["type"] == "message" for part in item["content"])
    for piece in (piece for part in parts for piece in chat.pieces(part.get("text", ""))):
        yield json.dumps({"type": "response.output_text.delta", "delta": piece})
    yield json.dumps({"type": f"response.{whole['status']}", "response": whole})
