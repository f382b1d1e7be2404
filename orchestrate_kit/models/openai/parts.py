"""What OpenAI's two formats, chat completions and responses, have in common."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from orchestrate_kit.core.spec import Model
from orchestrate_kit.models.messages import Media, Request, Text, ToolCall, ToolResult, Usage
from orchestrate_kit.models.openai.formats import unwrapped

TOP_LOGPROBS = 20  # the most that the API gives
# A server with no parser for thinking leaves it at the start of the text. Some write the opening tag in the prompt, so
# a closing tag counts by itself too, unless it stands as a word, in quotes or in an answer that is JSON.
_THINKING = re.compile(
    r"""\s*<think>.*?(</think>\s*|\Z)|(?!\s*[{["])(?:(?!</?think>).)*(?<![ `'"(])</think>\s*""", re.DOTALL
)
_REASONS_BY_DEFAULT = re.compile(r"o\d|gpt-([5-9]|\d\d)")


def objections(request: Request, model: Model) -> Iterator[tuple[str, str]]:
    if request.searches:
        yield "tools", f"`web_search` is a tool of Anthropic's API, and `{model.id}` is reached through OpenAI's."
    for name, kind in {"reasoning": dict, "text": dict, "include": list, "provider": dict}.items():
        if not isinstance(request.params.get(name, kind()), kind):
            yield "params", f"`{name}` must be a {'mapping' if kind is dict else 'list'}."


def hides_log_probabilities(request: Request) -> bool:
    """OpenAI's models give none while they reason."""
    return bool(_REASONS_BY_DEFAULT.match(request.model.removeprefix("openai/"))) and request.effort != "none"


def answer_in(text: str, request: Request | None) -> str:
    """A reply's text without its thinking, and as the task's own schema describes it."""
    thinking = _THINKING.match(text) if "think>" in text and not (request and request.keeps_thinking) else None
    if thinking and "<think>" not in thinking[0] and thinking[0].count("```") % 2:  # the tag is in a block of code
        thinking = None
    return unwrapped(text[thinking.end() :] if thinking else text, request.schema if request else None)


def data_url(block: Media) -> str:
    return f"data:{block.media_type};base64,{block.base64}"


def user_turn(blocks: Sequence[Text | Media | ToolResult], part: Callable[[Text | Media], Any]) -> list[dict[str, Any]]:
    """The message, if any, that follows the tools' results in a user's turn. Those hold only text, so their images are
    shown here. `part` gives a block in the format's own terms."""
    shown: list[Text | Media] = []
    for block in blocks:
        shown += [one for one in block.content if isinstance(one, Media)] if isinstance(block, ToolResult) else [block]
    if any(isinstance(one, Media) for one in shown):
        return [{"role": "user", "content": list(map(part, shown))}]
    text = "".join(one.text for one in shown if isinstance(one, Text))  # as one string, which every server takes
    return [{"role": "user", "content": text}] if shown else []


def text_of(result: ToolResult) -> str:
    parts = [Text(result.content)] if isinstance(result.content, str) else result.content
    text = "".join(part.text for part in parts if isinstance(part, Text)) or "(see below)"
    return f"Error: {text}" if result.failed else text


def tool_call(call_id: str, function: dict[str, Any]) -> ToolCall:
    try:
        arguments = json.loads(function.get("arguments") or "{}")
    except (ValueError, TypeError):
        arguments = function["arguments"]
    return ToolCall(call_id, function["name"], {} if arguments is None else arguments)


def function_of(call: ToolCall) -> dict[str, str]:
    return {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}


def usage_of(original: dict[str, Any], prompt_word: str, reply_word: str) -> Usage | None:
    """Reads the token counts. The output is checked against the total, where some servers put a model's thinking."""
    if not (usage := original.get("usage")) or not (prompt := usage.get(f"{prompt_word}_tokens")):
        return None
    details = usage.get(f"{prompt_word}_tokens_details") or {}
    written = details.get("cache_write_tokens") or 0
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    return Usage(
        max(0, prompt - written - read),
        max(usage.get(f"{reply_word}_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
        written,
        read,
        cache_written_long=(details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens") or 0,
        service_tier=str(original.get("service_tier") or ""),
        usd=_reported_cost(usage),
    )


def _reported_cost(usage: dict[str, Any]) -> float | None:
    """With a key of your own at OpenRouter, `cost` is only its fee, and the model's maker bills the rest."""
    cost = usage.get("cost")
    cost = cost.get("total_cost") if isinstance(cost, dict) else cost
    elsewhere = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    return float(cost + (elsewhere or 0)) if isinstance(cost, int | float) and cost >= 0 else None
