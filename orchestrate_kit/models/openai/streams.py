"""Puts a streamed reply together as the server would have sent it whole, with any fields that are the server's own."""

from collections.abc import AsyncIterator, Callable
from typing import Any

Events = AsyncIterator[dict[str, Any]]

_COMES_IN_PIECES = ("content", "refusal", "arguments", "reasoning", "reasoning_content", "text", "summary")


async def whole_response(events: Events, on_text: Callable[[str], None]) -> dict[str, Any] | None:
    """For the Responses API. None if the stream ended early."""
    async for event in events:
        match event.get("type"):
            case "response.output_text.delta":
                on_text(event["delta"])
            case "response.completed" | "response.incomplete" | "response.failed":
                return dict(event["response"])
            case "error":
                return {"error": event}
    return None


async def whole_completion(events: Events, on_text: Callable[[str], None]) -> dict[str, Any] | None:
    """For chat completions. None if the stream ended early."""
    whole, choice, message = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    async for chunk in events:
        whole |= {key: value for key, value in chunk.items() if value and key not in ("choices", "obfuscation")}
        for part in (chunk.get("choices") or ())[:1]:
            _add(choice, {key: value for key, value in part.items() if key != "delta"})
            _add(message, delta := part.get("delta") or {})
            if isinstance(text := delta.get("content"), str):
                on_text(text)
    for call in message.get("tool_calls") or ():
        call.pop("index", None)
    whole |= {"object": "chat.completion", "choices": [choice | {"message": message}]}
    return whole if choice.get("finish_reason") else None


def _add(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        known = whole.get(key)
        if key == "content" and known and value and isinstance(known, list) != isinstance(value, list):
            known, value = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in (known, value))
        if isinstance(value, dict) and isinstance(known, dict):
            _add(known, value)
        elif isinstance(value, list):
            whole[key] = known = known or []
            for item in value:
                _add(earlier, item) if (earlier := _continued_by(item, known)) else known.append(item)
        elif isinstance(value, str) and isinstance(known, str) and key in _COMES_IN_PIECES:
            whole[key] = known + value
        elif value or known is None:
            whole[key] = value


def _continued_by(item: Any, items: list[Any]) -> dict[str, Any] | None:
    """The tool call or the piece of thinking that this item goes on with. Some servers give each the same index."""
    if not isinstance(item, dict) or "index" not in item:
        return None
    latest = next((one for one in reversed(items) if one.get("index") == item["index"]), None)
    is_another = latest and any(item.get(key) and latest.get(key) not in (None, item[key]) for key in ("id", "type"))
    return None if is_another else latest
