"""What a script is given, and what it may answer."""

import html
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic_core import to_json

MEDIA_TOKENS = 2000  # for any PDF or image


@dataclass
class Request:
    """One call to the API."""

    body: dict[str, Any]
    usage: dict[str, Any] = field(default_factory=dict)
    """What it was billed, in the API's own terms. Empty if it was refused."""

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @cached_property
    def prompt(self) -> str:
        """The text of the first message."""
        return text_in(self.body["messages"][0]["content"])

    @cached_property
    def task(self) -> str:
        """The id of the task that the call is for."""
        found = re.findall(r'</task>\n<task id="([^"]*)"/>', self.prompt)
        return html.unescape(found[-1]) if found else ""

    @property
    def is_judge(self) -> bool:
        return self.prompt.endswith("</criterion>")

    @property
    def turn(self) -> int:
        """How many replies the conversation has had already."""
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", ())]

    @property
    def tool_results(self) -> list[str]:
        """The answers to the tool calls of the previous turn."""
        blocks = blocks_in(self.body["messages"][-1]["content"])
        return [text_in(block.get("content", "")) for block in blocks if block["type"] == "tool_result"]


def blocks_in(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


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
    """How long the reply takes to stream."""
    output_tokens: int | None = None
    """By default a quarter of its characters. A reply that is longer than `max_tokens` is cut off."""
    usage: Mapping[str, Any] = field(default_factory=dict)
    """More fields for the reply's `usage`, such as `server_tool_use`."""
    refusal: str | None = None
    """Makes it a refusal in this category, such as `bio`. It is billed as the real API would bill it."""
    citations: Sequence[str] = ()
    """The addresses of the web pages that its text cites."""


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
    return tokens_in([body.get("tools"), body.get("system"), body["messages"]])


def tokens_in(value: Any) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text, media = re.subn(r'"data": "[\w+/=]*"', "", text)
    return (len(text) + 3) // 4 + media * MEDIA_TOKENS
