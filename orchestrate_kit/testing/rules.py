"""The requests that the real API refuses with a 400, as its documentation describes them."""

import base64
import hashlib
import json
import re
import struct
from collections.abc import Iterator
from typing import Any

from orchestrate_kit.testing.script import blocks_in, prompt_tokens, without_cache_mark

CONTEXT_TOKENS = 1_000_000
MAX_OUTPUT_TOKENS = 128_000
GRAMMAR_SIZE = 1000  # properties and enum values; the real limit is not documented
_IMAGE_STARTS = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "image/gif": b"GIF8", "image/webp": b"RIFF"}
_NUMERIC_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_UNSUPPORTED = {*_NUMERIC_BOUNDS, "minLength", "maxLength", "maxItems", "nullable"}


def signature(body: dict[str, Any], messages: int) -> str:
    """Ties a thinking block to the model and to all that came before it."""
    earlier = body["messages"][:messages]
    history = [(turn["role"], list(map(without_cache_mark, blocks_in(turn["content"])))) for turn in earlier]
    before = [body["model"], body.get("system"), body.get("tools"), history]
    return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()


def objections(body: dict[str, Any]) -> Iterator[str]:
    model, messages = body.get("model", ""), body.get("messages")
    if not model or not messages or not 0 <= body.get("max_tokens", -1) <= MAX_OUTPUT_TOKENS:
        yield f"model, messages and max_tokens (up to {MAX_OUTPUT_TOKENS}) are required"
        return
    if (size := prompt_tokens(body)) > CONTEXT_TOKENS:
        yield f"prompt is too long: {size} tokens > {CONTEXT_TOKENS} maximum"
    if "haiku-4-5" in model:
        if "effort" in body.get("output_config", {}):
            yield "this model does not support the effort parameter"
    else:
        yield from _objections_of_current_models(body)
    if json.dumps(body).count('"cache_control": {') > 4:
        yield "at most 4 blocks may have cache_control"
    if sum(bool(tool.get("strict")) for tool in body.get("tools", ())) > 20:
        yield "at most 20 tools may be strict"
    yield from _history(body)
    yield from _images(body["messages"])
    for tool in body.get("tools", ()):
        yield from _tool_schema(tool["input_schema"]) if "input_schema" in tool else ()
    if schema := body.get("output_config", {}).get("format", {}).get("schema"):
        yield from _schema(schema, schema, ())
        yield from _schema_size(schema)
        if "anyOf" in schema and (beside := schema.keys() & {"$defs", "properties"}):
            yield f"output_config.format.schema: For 'anyOf', '{min(beside)}' is not supported"


def _objections_of_current_models(body: dict[str, Any]) -> Iterator[str]:
    is_haiku, last = "haiku" in body["model"], body["messages"][-1]
    yield from (f"{name} is not supported for this model" for name in ("temperature", "top_p", "top_k") if name in body)
    if body.get("tool_choice", {}).get("type") in ("any", "tool") and not is_haiku:
        yield "tool_choice cannot force a tool for this model"
    thinking = body.get("thinking", {})
    if "budget_tokens" in thinking or (thinking.get("type") == "disabled" and not is_haiku):
        yield "thinking cannot be turned off or given a budget for this model"
    paused = any(block["type"] == "thinking" for block in blocks_in(last["content"]))
    if last["role"] != "user" and not paused:
        yield "this model does not support prefill: the conversation must end with a user message"


def _history(body: dict[str, Any]) -> Iterator[str]:
    asked: list[str] = []
    for place, message in enumerate(body["messages"]):
        blocks = blocks_in(message["content"])
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield f"messages.{place}: text content blocks must be non-empty"
        if any(block["type"] == "thinking" and block["signature"] != signature(body, place) for block in blocks):
            yield f"messages.{place}: a thinking block is bound to a different conversation"
        answered = [block.get("tool_use_id", "") for block in blocks[: len(asked)]]
        if sorted(answered) != sorted(asked) or any(block["type"] == "tool_result" for block in blocks[len(asked) :]):
            yield f"messages.{place}: each tool_use needs its tool_result first in the next message"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]


def _schema_size(schema: dict[str, Any]) -> Iterator[str]:
    nodes, optional, unions = [schema], 0, 0
    for node in nodes:
        fields = node.get("properties", {})
        optional += len(fields.keys() - node.get("required", ()))
        unions += sum("anyOf" in field or isinstance(field.get("type"), list) for field in fields.values())
        nodes += [*fields.values(), *node.get("$defs", {}).values(), *filter(None, [node.get("items")])]
    if optional > 24 or unions > 16:
        yield "output_config.format.schema: at most 24 optional and 16 union-typed parameters are supported"
    if sum(len(node.get("properties", ())) + len(node.get("enum", ())) for node in nodes) > GRAMMAR_SIZE:
        yield "The compiled grammar is too large, which would cause performance issues."


def _tool_schema(schema: dict[str, Any]) -> Iterator[str]:
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
        yield "tools.input_schema: must be an object, with no anyOf, oneOf or allOf at the top level"
    if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", ())):
        yield "tools.input_schema.properties: property keys must match ^[a-zA-Z0-9_.-]{1,64}$"


def _images(blocks: list[dict[str, Any]]) -> Iterator[str]:
    """Yields objections to the images in these messages or blocks. Only a PNG's size in pixels is checked."""
    for block in blocks:
        if isinstance(block.get("content"), list):
            yield from _images(block["content"])
        if block.get("type") == "image" and (source := block["source"])["type"] == "base64":
            start = base64.b64decode(source["data"][:32])
            if len(source["data"]) > 10 * 2**20:
                yield "image exceeds 10 MB maximum"
            if not start.startswith(_IMAGE_STARTS.get(source["media_type"], b"no such type")):
                yield f"the image does not match the provided media type {source['media_type']}"
            if start[12:16] == b"IHDR" and max(struct.unpack(">II", start[16:24])) > 8000:
                yield "at least one of the image dimensions exceeds 8000 pixels"


def _schema(node: dict[str, Any], root: dict[str, Any], inside: tuple[str, ...]) -> Iterator[str]:
    yield from (f"output_config.format.schema: `{word}` is not supported" for word in _UNSUPPORTED & node.keys())
    if node.get("type") == "object" and node.get("additionalProperties") is not False:
        yield "output_config.format.schema: an object needs additionalProperties: false"
    if node.get("minItems", 0) > 1:
        yield "output_config.format.schema: minItems above 1 is not supported"
    if (reference := node.get("$ref")) in (*inside, "#"):
        yield "output_config.format.schema: recursive schemas are not supported"
    elif reference:
        yield from _schema(root["$defs"][reference.rpartition("/")[2]], root, (*inside, reference))
    for child in (*node.get("properties", {}).values(), *node.get("anyOf", ()), *filter(None, [node.get("items")])):
        yield from _schema(child, root, inside)
