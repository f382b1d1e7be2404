"""Replies in the API's wire format."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2

from orchestrate_kit.testing.rules import signature
from orchestrate_kit.testing.script import Fault, Reply, tokens_in

PIECES = 8
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def message(body: dict[str, Any], reply: Reply, input_usage: dict[str, Any]) -> dict[str, Any]:
    """Builds a message. Like that of a current model, it starts with a thinking block that has no text."""
    calls = [
        {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": call.tool, "input": call.arguments}
        for call in reply.calls
    ]
    tokens = reply.output_tokens
    if tokens is None:
        tokens = 1 + tokens_in(reply.text) + sum(tokens_in(call["input"]) for call in calls)
    text, stop_reason = reply.text, reply.stop_reason or ("tool_use" if calls else "end_turn")
    if reply.refusal:
        stop_reason = "refusal"
    is_empty = stop_reason == "refusal" and not text and not reply.output_tokens
    if tokens > body["max_tokens"]:
        text, tokens, stop_reason = (text[: len(text) * body["max_tokens"] // tokens], body["max_tokens"], "max_tokens")
    thinking = {"type": "thinking", "thinking": "", "signature": signature(body, len(body["messages"]))}
    citations = [
        {"type": "web_search_result_location", "url": url, "title": "A page", "cited_text": "", "encrypted_index": ""}
        for url in reply.citations
    ]
    written = [{"type": "text", "text": text} | ({"citations": citations} if citations else {})] if text else []
    return {
        "id": f"msg_scripted_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [] if is_empty else [thinking, *written, *calls],
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": reply.refusal and {"type": "refusal", "category": reply.refusal, "explanation": None},
        "usage": {**input_usage, "output_tokens": 0 if is_empty else tokens, **reply.usage},
    }


def error_body(fault: Fault) -> dict[str, Any]:
    details = {"details": {"error_code": fault.error_code}} if fault.error_code else {}
    kind = _ERROR_TYPES.get(fault.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": fault.message, **details}}


def batch(name: str, ended: bool) -> dict[str, Any]:
    status, results = ("ended", f"/v1/messages/batches/{name}/results") if ended else ("in_progress", None)
    return {"id": name, "type": "message_batch", "processing_status": status, "results_url": results}


def batch_result(answer: dict[str, Any] | Fault) -> dict[str, Any]:
    if not isinstance(answer, Fault):
        return {"type": "succeeded", "message": answer}
    return {"type": "expired"} if answer.status == 408 else {"type": "errored", "error": error_body(answer)}


def error(fault: Fault, body: dict[str, Any] | None = None) -> httpx2.Response:
    headers = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
    return httpx2.Response(fault.status, json=body or error_body(fault), headers=headers)


def stream(whole: dict[str, Any], seconds: float, fault: Fault | None) -> httpx2.Response:
    events = list(_events(whole, PIECES if seconds else 1))

    async def content() -> AsyncIterator[bytes]:
        for event in events[:-3] if fault else events:
            if seconds:
                await asyncio.sleep(seconds / len(events))
            yield _encoded(event)
        if fault and fault.stream == "error":
            yield _encoded(error_body(fault))
        elif fault and fault.stream == "drop":
            raise httpx2.RemoteProtocolError("the connection was closed before the reply was complete")

    return httpx2.Response(200, content=content(), headers={"content-type": "text/event-stream"})


def _encoded(event: dict[str, Any]) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _events(whole: dict[str, Any], pieces: int) -> Iterator[dict[str, Any]]:
    usage = whole["usage"]
    start: dict[str, Any] = {**whole, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(whole["content"]):
        empty, deltas = _taken_apart(block, pieces)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {key: whole[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _taken_apart(block: dict[str, Any], pieces: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    if block["type"] == "thinking":
        return {"signature": ""}, [{"type": "signature_delta", "signature": block["signature"]}]
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    text, size = block["text"], len(block["text"]) // pieces + 1
    starts = range(0, len(text), size)
    return {"text": ""}, [{"type": "text_delta", "text": text[start : start + size]} for start in starts]
