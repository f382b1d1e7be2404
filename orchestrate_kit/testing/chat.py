"""OpenAI's chat completions: what that API refuses, and replies in its format."""

import asyncio
import json
import math
import re
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2

from orchestrate_kit.testing import wire
from orchestrate_kit.testing.script import Fault, Reply, Server, prompt_tokens, tokens_in

REASONING_MODEL = re.compile(r"gpt-[5-9]|o\d")
_NO_TOOLS_WHILE_REASONING = re.compile(r"gpt-(5\.[6-9]|[6-9])")


def objections(body: dict[str, Any]) -> Iterator[str]:
    model = body.get("model", "")
    if "max_tokens" in body and REASONING_MODEL.match(model):
        yield "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    if body.get("tools") and _NO_TOOLS_WHILE_REASONING.match(model) and body.get("reasoning_effort") != "none":
        yield f"Function tools with reasoning_effort are not supported for {model}. Use /v1/responses."
    yield from objections_in_both(body)


def refusals_of(server: Server, body: dict[str, Any]) -> Iterator[str]:
    if body.get("tools") and not server.has_tools:
        yield '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
    if "top_logprobs" in body and not server.has_log_probabilities:
        yield "logprobs is not supported with this model"
    prompt, most = prompt_tokens(body), _limit(body) or 0
    if server.window and prompt + most > server.window and not server.cuts_prompts:
        sizes = f"you requested {prompt + most} tokens ({prompt} in the messages, {most} in the completion)"
        yield f"This model's maximum context length is {server.window} tokens. However, {sizes}."


def _limit(body: dict[str, Any]) -> int | None:
    return body.get("max_completion_tokens") or body.get("max_tokens") or body.get("max_output_tokens")


def objections_in_both(body: dict[str, Any]) -> Iterator[str]:
    """Those that the Responses API has too."""
    if not body.get("model") or not body.get("messages"):
        yield "model and messages are required"
    asked: list[str] = []
    for message in body.get("messages", ()):
        if message["role"] == "tool" and message["tool_call_id"] in asked:
            asked.remove(message["tool_call_id"])
        elif asked or message["role"] == "tool":
            yield "An assistant message with 'tool_calls' must be followed by a tool message for each of them."
        asked += (call["id"] for call in message.get("tool_calls", ()))
        parts = message["content"] if isinstance(message.get("content"), list) else ()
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


def completion(body: dict[str, Any], reply: Reply, server: Server) -> dict[str, Any]:
    if reply.calls and server.schema_blocks_tools and (wanted := body.get("response_format")):
        reply = replace(reply, calls=(), text=json.dumps(_first_value(wanted["json_schema"]["schema"])))
    functions = [{"name": call.tool, "arguments": json.dumps(call.arguments)} for call in reply.calls]
    calls = [{"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": fn} for fn in functions]
    text, finish = _as_enforced(reply.text, body), "tool_calls" if calls else "stop"
    tokens = reply.output_tokens
    if tokens is None:
        tokens = 1 + tokens_in(text) + sum(map(tokens_in, functions))
    if tokens > (most := _limit(body) or tokens):
        text, tokens, finish = text[: len(text) * most // tokens], most, "length"
    refusal = reply.refusal or ("I cannot help with that." if reply.stop_reason == "refusal" else None)
    finish = "length" if reply.stop_reason == "max_tokens" else finish
    message: dict[str, Any] = {"role": "assistant", "content": text or None, "refusal": refusal}
    message |= {"tool_calls": calls} if calls else {}
    if reply.thinking:
        inline = {"content": f"<think>\n{reply.thinking}\n</think>\n\n{text}"}
        message |= {"reasoning_content": reply.thinking} if server.parses_thinking else inline
    prompt = min(prompt_tokens(body), server.window or math.inf)
    logprobs = {"content": _tokens(text, body, reply)} if body.get("logprobs") else None
    return {
        "id": f"chatcmpl_scripted_{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish, "logprobs": logprobs}],
        "service_tier": server.service_tier,
        "usage": {"prompt_tokens": prompt, "completion_tokens": tokens, "total_tokens": prompt + tokens, **reply.usage},
    }


def _as_enforced(text: str, body: dict[str, Any]) -> str:
    """A script gives the task's own value. If the schema wraps that in an object, so would the real API."""
    fields = [*body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", ())]
    with suppress(ValueError):
        if fields == ["value"] and not (isinstance(value := json.loads(text), dict) and [*value] == fields):
            return json.dumps({"value": value})
    return text


def _first_value(schema: dict[str, Any]) -> Any:
    if "properties" in schema:
        return {name: _first_value(part) for name, part in schema["properties"].items()}
    of_type: dict[str, Any] = {"string": "", "boolean": False, "array": [], "integer": 0, "number": 0}
    return schema["enum"][0] if "enum" in schema else of_type.get(str(schema.get("type")))


def _tokens(text: str, body: dict[str, Any], reply: Reply) -> list[dict[str, Any]]:
    """The whole text is one token, and its alternatives are the other answers."""
    chances = {_as_enforced(json.dumps(answer), body): chance for answer, chance in reply.probabilities.items()}
    listed = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items() if chance]
    return [{"token": text, "logprob": math.log(chances.get(text, 1)), "top_logprobs": listed}] if text else []


def pieces(text: str) -> list[str]:
    size = len(text) // wire.PIECES + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def events(whole: dict[str, Any], body: dict[str, Any]) -> Iterator[str]:
    [choice], head = whole["choices"], {**whole, "object": "chat.completion.chunk", "usage": None}
    message = choice["message"]
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": None, "refusal": message["refusal"]}]
    deltas += ({key: piece} for key in ("reasoning_content", "content") for piece in pieces(message.get(key) or ""))
    for place, call in enumerate(message.get("tool_calls", ())):
        first = call | {"function": call["function"] | {"arguments": ""}}
        rest = ({"function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"]))
        deltas += ({"tool_calls": [{"index": place, **part}]} for part in (first, *rest))
    parts = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": choice["finish_reason"]}]
    yield from (json.dumps(head | {"choices": [{"index": 0, "logprobs": None, **part}]}) for part in parts)
    if body.get("stream_options", {}).get("include_usage"):
        yield json.dumps(head | {"choices": [], "usage": whole["usage"]})
    yield "[DONE]"


def stream(events: list[str], seconds: float, fault: Fault | None) -> httpx2.Response:
    async def content() -> AsyncIterator[bytes]:
        for event in events[: len(events) // 2] if fault else events:
            if seconds:
                await asyncio.sleep(seconds / len(events))
            yield f"data: {event}\n\n".encode()
        if fault and fault.stream == "error":
            yield f"data: {json.dumps(error_body(fault))}\n\n".encode()
        elif fault and fault.stream == "drop":
            raise httpx2.RemoteProtocolError("the connection was closed before the reply was complete")

    return httpx2.Response(200, content=content(), headers={"content-type": "text/event-stream"})


def error_body(fault: Fault) -> dict[str, Any]:
    return {"error": {"message": fault.message, "type": "api_error", "param": None, "code": fault.error_code}}


def error(fault: Fault) -> httpx2.Response:
    return wire.error(fault, error_body(fault))
