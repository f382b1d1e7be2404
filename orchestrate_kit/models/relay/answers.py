"""What the code is sent: an error, or a whole reply as the events of a stream, each in its protocol's own format."""

import json
from collections.abc import Iterator
from typing import Any

from orchestrate_kit.models.provider import Body
from orchestrate_kit.models.relay.requests import Protocol, Refused

_ERROR_TYPES = {401: "authentication_error", 402: "billing_error", 404: "not_found_error", 413: "request_too_large"}
_OF_A_STREAM = {"text": "output_text", "refusal": "refusal"}


def error(refused: Refused, api: str) -> Body:
    if api == "anthropic":
        kind = _ERROR_TYPES.get(refused.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(refused)}}
    details = {"message": str(refused), "type": "invalid_request_error", "param": None, "code": refused.code or None}
    return {"error": details}


def stream(reply: Body, protocol: Protocol, asked: Body) -> str:
    """The text of a stream of server-sent events."""
    if protocol is Protocol.CHAT:
        options = asked.get("stream_options")
        chunks = _chunks(reply, with_usage=isinstance(options, dict) and bool(options.get("include_usage")))
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    if protocol is Protocol.MESSAGES:
        events = _message_events(reply)
    else:
        events = (event | {"sequence_number": number} for number, event in enumerate(_response_events(reply)))
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _message_events(message: Body) -> Iterator[Body]:
    ending = {key: value for key, value in message.items() if key.startswith("stop_")}
    empty = {"content": [], **dict.fromkeys(ending), "usage": message["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | empty}
    for index, block in enumerate(message["content"]):
        start, deltas = _in_pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _in_pieces(block: Body) -> tuple[Body, list[Body]]:
    """The fields of a block that are empty at its start, and the deltas that fill them."""
    match block:
        case {"type": "text", "text": text}:
            cited = [{"type": "citations_delta", "citation": one} for one in block.get("citations") or ()]
            return {"text": "", **({"citations": []} if cited else {})}, [*cited, {"type": "text_delta", "text": text}]
        case {"type": "thinking", "thinking": thinking}:
            signature = {"type": "signature_delta", "signature": block.get("signature", "")}
            return {"thinking": "", "signature": ""}, [{"type": "thinking_delta", "thinking": thinking}, signature]
        case {"type": "tool_use", "input": arguments}:
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
    return {}, []


def _chunks(completion: Body, with_usage: bool) -> Iterator[Body]:
    shared = {key: value for key, value in completion.items() if key != "usage"} | {"object": "chat.completion.chunk"}
    for index, choice in enumerate(completion["choices"]):
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        pieces: list[Body] = [
            {"delta": {"role": delta.pop("role", "assistant")}},
            {"delta": delta, "logprobs": choice.get("logprobs")},
            {"delta": {}, "finish_reason": choice.get("finish_reason")},
        ]
        yield from (shared | {"choices": [{"index": index, "finish_reason": None, **piece}]} for piece in pieces)
    if with_usage:
        yield shared | {"choices": [], "usage": completion.get("usage")}


def _response_events(response: Body) -> Iterator[Body]:
    begun: Body = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield from ({"type": f"response.{name}", "response": begun} for name in ("created", "in_progress"))
    for index, item in enumerate(response["output"]):
        empty: dict[str, Any] = {"message": {"content": []}, "function_call": {"arguments": ""}}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty.get(item["type"], {})}
        yield from (event | {"output_index": index, "item_id": item.get("id")} for event in _item_events(item))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response.get('status', 'completed')}", "response": response}


def _item_events(item: Body) -> Iterator[Body]:
    if item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", "arguments": item["arguments"], "name": item["name"]}
    for index, part in enumerate(item["content"] if item["type"] == "message" else ()):
        field = "refusal" if part["type"] == "refusal" else "text"
        name, where = _OF_A_STREAM[field], {"content_index": index}
        yield {"type": "response.content_part.added", "part": part | {field: ""}, **where}
        about = {"logprobs": part.get("logprobs") or [], **where}
        yield {"type": f"response.{name}.delta", "delta": part[field], **about}
        yield {"type": f"response.{name}.done", field: part[field], **about}
        yield {"type": "response.content_part.done", "part": part, **where}
