"""What a script is given, and what it may answer."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from pydantic_core import to_json

MEDIA_TOKENS = 2000  # for any PDF or image
ASKER = "x-scripted-asker"  # the header in which `models/scripted.py` names the calling task
_PARTS = {"input_text": "text", "input_image": "image_url", "input_file": "file"}


@dataclass
class Request:
    """One call to the API."""

    body: dict[str, Any]
    usage: dict[str, Any] = field(default_factory=dict)
    """The tokens that it was billed for, in the Messages API's terms. Empty if it was refused."""
    _asker: dict[str, Any] = field(default_factory=dict, repr=False)  # it comes in a header, since no model may see it

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @cached_property
    def prompt(self) -> str:
        """The text of the first message, after any system prompt, examples and conversation that it continues."""
        return text_in(self._messages[0]["content"])

    @property
    def _messages(self) -> list[dict[str, Any]]:
        spoken = [message for message in as_messages(self.body) if message["role"] not in ("system", "developer")]
        replies = [0, *(place for place, message in enumerate(spoken, 1) if message["role"] == "assistant")]
        return spoken[replies[self._asker.get("examples", 0)] :]

    @property
    def task(self) -> str:
        """The id of the task that the call is for."""
        return str(self._asker.get("task", ""))

    @property
    def is_judge(self) -> bool:
        return bool(self._asker.get("is_judge"))

    @property
    def turn(self) -> int:
        """How many replies the conversation has had already."""
        return sum(message["role"] == "assistant" for message in self._messages)

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def tool_results(self) -> list[str]:
        """The answers to the tool calls of the previous turn."""
        latest = [*takewhile(lambda message: message["role"] != "assistant", reversed(self._messages))][::-1]
        blocks = (block for turn in latest for block in blocks_in(turn["content"]) if block["type"] == "tool_result")
        results = [*blocks, *(turn for turn in latest if turn["role"] == "tool")]
        return [text_in(result.get("content", "")) for result in results]


def as_messages(body: dict[str, Any]) -> list[dict[str, Any]]:
    """A request's messages. The items of OpenAI's Responses API are given as those of its chat completions."""
    if "input" not in body:
        return [message | {"content": message.get("content") or ""} for message in body.get("messages") or ()]
    messages: list[dict[str, Any]] = (
        [{"role": "system", "content": body["instructions"]}] if "instructions" in body else []
    )
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        if item.get("type") == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif item.get("role", "assistant") != "assistant":
            parts = [part | {"type": _PARTS.get(part["type"], part["type"])} for part in blocks_in(item["content"])]
            messages.append({"role": item["role"], "content": parts})
        else:  # one reply may be several items
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": "", "tool_calls": [], "items": []})
            messages[-1]["items"].append(item)
            messages[-1]["tool_calls"] += [{"id": item["call_id"]}] if "call_id" in item else []
    return messages


def blocks_in(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def without_cache_mark(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key != "cache_control"}


def text_in(content: Any) -> str:
    return "".join(block["text"] for block in blocks_in(content) if block["type"] == "text")


class ToolCall:
    """The model calls a tool: `ToolCall("ask_user", question="Which year?")`."""

    def __init__(self, tool: str, /, **arguments: Any) -> None:
        self.tool = tool
        self.arguments = arguments


class Turns:
    """Answers for the successive turns of one conversation. The last is repeated."""

    def __init__(self, *answers: Any) -> None:
        self.answers = answers


@dataclass(frozen=True)
class Reply:
    """A reply in full. A script may also answer with just text, tool calls, or data to be sent as JSON."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    stop_reason: str | None = None
    seconds: float = 0.0
    """How long the reply takes."""
    output_tokens: int | None = None
    """By default a quarter of its characters. A reply that is longer than `max_tokens` is cut off."""
    usage: Mapping[str, Any] = field(default_factory=dict)
    """More fields for the reply's `usage`, such as `server_tool_use`."""
    refusal: str | None = None
    """Makes it a refusal in this category, such as `bio`. It is billed as the real API would bill it."""
    citations: Sequence[str] = ()
    """The addresses of the web pages that its text cites."""
    thinking: str = ""
    """In OpenAI's chat completions, what the model thinks before it answers."""
    probabilities: Mapping[Any, float] = field(default_factory=dict)
    """For `confidence`: the probability of each answer. By default the model is certain of the one that it gives."""


@dataclass(frozen=True)
class Server:
    """How the scripted API behaves in OpenAI's protocol. The defaults are OpenAI's own ways."""

    window: int | None = None
    """It refuses a request whose prompt and `max_tokens` together are longer, as vLLM does."""
    tells_window: bool = False
    """It says what its window is when it is asked, as llama.cpp and Ollama do."""
    cuts_prompts: bool = False
    """It cuts a prompt to its window instead of refusing it, as Ollama does."""
    has_tools: bool = True
    has_log_probabilities: bool = True
    schema_blocks_tools: bool = False
    """With an output schema the model cannot call a tool, and gives the schema's first value, as under llama.cpp."""
    parses_thinking: bool = True
    """Otherwise a reply's thinking stands in its text, between tags."""
    service_tier: str = "default"
    """What it bills, whatever was asked for: `default`, `flex` or `priority`."""


@dataclass(frozen=True)
class Fault:
    """An HTTP error or, with `stream`, a reply that goes wrong half-way: `error`, `drop` or `end`.

    In a batch it makes an errored result or, with the status 408, an expired one.
    """

    status: int = 529
    message: str = "A scripted fault"
    retry_after: float | None = None
    error_code: str | None = None
    stream: str | None = None


def as_reply(answer: Any) -> Reply | Fault:
    if isinstance(answer, Reply | Fault):
        return answer
    calls = answer if isinstance(answer, list | tuple) else [answer]
    if calls and all(isinstance(call, ToolCall) for call in calls):
        return Reply(calls=calls)
    return Reply(answer if isinstance(answer, str) else to_json(answer).decode())


def prompt_tokens(body: dict[str, Any]) -> int:
    return tokens_in([body.get("tools"), body.get("system"), as_messages(body)])


def tokens_in(value: Any) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text, media = re.subn(r'"(data": "|data:[\w/]+;base64,)[\w+/=]*"', "", text)
    return (len(text) + 3) // 4 + media * MEDIA_TOKENS
