"""What a tool is, and answering a turn's calls."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Reason
from orchestrate_kit.models.messages import Content, Media, Text, ToolCall, ToolResult, ToolSpec
from orchestrate_kit.models.schemas import tool_input

MAX_CHARACTERS = 40_000
MAX_SAME_MISTAKE = 3


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[[dict[str, Any]], Awaitable[Content]]  # raises PlanError to tell the model of its mistake
    concurrent: bool = False  # whether it may run alongside other such calls of its turn
    steers: bool = False  # it only changes the attempt itself, so a later attempt has to call it again
    is_optional: bool = False  # the plan did not ask for it, so a server that has no tools can do without

    def declaration(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, tool_input(self.schema)[0], self.is_optional)

    async def call(self, arguments: dict[str, Any]) -> Content:
        """Runs the tool, after mapping the argument names that the model was shown back to the originals."""
        originals = tool_input(self.schema)[1]
        return await self.run({originals.get(name, name): value for name, value in arguments.items()})


def cut(text: str) -> str:
    """Shortens a long text by dropping its middle. The end is kept, since errors and summaries tend to come last."""
    text, half = text.encode(errors="replace").decode(), MAX_CHARACTERS // 2
    if len(text) <= MAX_CHARACTERS:
        return text
    return f"{text[:half]}\n[Cut: {len(text) - MAX_CHARACTERS:,} characters are left out here.]\n{text[-half:]}"


def with_media(text: str, blocks: list[Media]) -> Content:
    """A tool's answer that may hold images or documents."""
    return [*([Text(cut(text))] if text.strip() else []), *blocks] if blocks else text


Answerer = Callable[[ToolCall, int, Callable[[], Awaitable[ToolResult]]], Awaitable[ToolResult]]


class Toolbox:
    """Runs an agent's tool calls. Each goes through `once`, which gives the stored result of one made before."""

    def __init__(self, tools: Sequence[Tool], transcript: Transcript, once: Answerer) -> None:
        self._once = once
        self.used: set[str] = set()  # the tools that have been called without an error
        self._tools = {tool.name: tool for tool in tools}
        self._transcript = transcript
        self._mistakes: Counter[str] = Counter()
        if twice := [name for name, times in Counter(tool.name for tool in tools).items() if times > 1]:
            raise Failure(f"Two of its tools are called `{twice[0]}`.")

    async def answer(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Runs a turn's tool calls in order, except that neighbouring calls to `concurrent` tools run together."""
        results = []
        for concurrent, group in groupby(enumerate(calls), lambda numbered: self._is_concurrent(numbered[1])):
            if concurrent:
                results += await _all([asyncio.create_task(self._answer(place, call)) for place, call in group])
            else:
                results += [await self._answer(place, call) for place, call in group]
        return results

    def _is_concurrent(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].concurrent

    async def _answer(self, place: int, call: ToolCall) -> ToolResult:
        shown, tool = f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}", self._tools.get(call.name)
        self._transcript.add("tool call", shown)
        run = partial(self._run, call)
        result = await (self._once(call, place, run) if tool and not tool.steers else run())
        text = result.content if isinstance(result.content, str) else "(an image or a document)"
        self._transcript.add("tool error" if result.failed else "tool result", text)
        if result.failed:
            self._mistakes[shown] += 1
        else:  # something has changed, so a call that failed may now be worth making again
            self._mistakes = self._mistakes if self._is_concurrent(call) else Counter()
            self.used.add(call.name)
        if self._mistakes[shown] >= MAX_SAME_MISTAKE:
            problem = f"The agent made the same failing call {MAX_SAME_MISTAKE} times: {shown[:200]}\n{text}"
            raise Failure(problem, Reason.AGENT)
        return result

    async def _run(self, call: ToolCall) -> ToolResult:
        try:
            if call.name not in self._tools:
                raise PlanError(f"There is no tool `{call.name}`. The tools are: {', '.join(self._tools)}.")
            if not isinstance(call.arguments, dict):
                raise PlanError("The arguments must be a JSON object.")
            content, failed = await self._tools[call.name].call(call.arguments), False
        except PlanError as error:
            content, failed = str(error), True
        return ToolResult(call.id, cut(content) or "(nothing)" if isinstance(content, str) else content, failed)


async def _all(tasks: list[asyncio.Task[ToolResult]]) -> list[ToolResult]:
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
