"""OpenAI's chat completions: what that API refuses, and replies in its format."""

import json
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx2

from orchestrate_kit.testing import wire
from orchestrate_kit.testing.script import Fault, Reply, prompt_tokens, tokens_in


def objections(body: dict[str, Any]) -> Iterator[str]:
    if not body.get("model") or not body.get("messages"):
        yield "model and messages are required"
    if "max_tokens" in body and re.match(r"gpt-[5-9]|o\d", body.get("model", "")):
        yield "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    asked: list[str] = []
    for message in body.get("messages", ()):
        if message["role"] == "tool" and message["tool_call_id"] in asked:
            asked.remove(message["tool_call_id"])
        elif asked or message["role"] == "tool":
            yield "An assistant message with 'tool_calls' must be followed by a tool message for each of them."
        asked += (call["id"] for call in message.get("tool_calls", ()))
        parts = message["content"] if isinstance(message["content"], list) else ()
        allowed = ("text", "image_url", "file") if message["role"] == "user" else ("text",)
        yield from (f"Invalid content type {part['type']}" for part in parts if part["type"] not in allowed)
    if wanted := body.get("response_format", {}).get("json_schema"):
        if wanted["schema"].get("type") != "object":
            yield "Invalid schema for response_format: schema must be a JSON Schema of 'type: \"object\"'."
        yield from _not_strict(wanted["schema"]) if wanted.get("strict") else ()


def _not_strict(node: dict[str, Any]) -> Iterator[str]:
    fields = node.get("properties", {})
    is_closed = node.get("additionalProperties") is False and {*fields} == {*node.get("required", ())}
    if node.get("type") == "object" and not is_closed:
        yield "Invalid schema for response_format: an object must be closed, and must require every property."
    if "$ref" in node and len(node) > 1:
        yield "Invalid schema for response_format: $ref cannot have other keywords."
    for child in (*fields.values(), *node.get("$defs", {}).values(), *node.get("anyOf", ()), node.get("items")):
        yield from _not_strict(child) if child else ()


def completion(body: dict[str, Any], reply: Reply) -> dict[str, Any]:
    functions = [{"name": call.tool, "arguments": json.dumps(call.arguments)} for call in reply.calls]
    calls = [{"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": fn} for fn in functions]
    text, finish = _as_enforced(reply.text, body), "tool_calls" if calls else "stop"
    tokens = reply.output_tokens
    if tokens is None:
        tokens = 1 + tokens_in(text) + sum(map(tokens_in, functions))
    if tokens > (most := body.get("max_completion_tokens") or body.get("max_tokens") or tokens):
        text, tokens, finish = text[: len(text) * most // tokens], most, "length"
    refusal = reply.refusal or ("I cannot help with that." if reply.stop_reason == "refusal" else None)
    finish = "length" if reply.stop_reason == "max_tokens" else finish
    message: dict[str, Any] = {"role": "assistant", "content": text or None, "refusal": refusal}
    message |= {"tool_calls": calls} if calls else {}
    prompt = prompt_tokens(body)
    return {
        "id": f"chatcmpl_scripted_{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": tokens, "total_tokens": prompt + tokens, **reply.usage},
    }


def _as_enforced(text: str, body: dict[str, Any]) -> str:
    """A script gives the task's own value. If the schema wraps that in an object, so would the real API."""
    fields = [*body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", ())]
    with suppress(ValueError):
        if fields == ["value"] and not (isinstance(value := json.loads(text), dict) and [*value] == fields):
            return json.dumps({"value": value})
    return text


def stream(whole: dict[str, Any]) -> httpx2.Response:
    [choice], head = whole["choices"], {**whole, "object": "chat.completion.chunk", "usage": None}
    calls = [{"index": place, **call} for place, call in enumerate(choice["message"].get("tool_calls", ()))]
    delta = {**choice["message"], "tool_calls": calls or None}
    chunks = [
        {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": choice["finish_reason"]}]},
        {**head, "choices": [], "usage": whole["usage"]},
    ]
    text = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def error(fault: Fault) -> httpx2.Response:
    if fault.stream:
        raise httpx2.RemoteProtocolError("the connection was closed before the reply was complete")
    details = {"message": fault.message, "type": "api_error", "param": None, "code": fault.error_code}
    return wire.error(fault, {"error": details})
