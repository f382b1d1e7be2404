"""The tool loop: one fresh conversation, whose final message is the result."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.calls import Caller, text_of
from orchestrate_kit.agent.control import Tool
from orchestrate_kit.agent.prices import Tariff
from orchestrate_kit.agent.schemas import output_format
from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Reason

if TYPE_CHECKING:
    from anthropic.types import ToolUseBlock

MAX_TURNS = 60
MAX_SAME_MISTAKE = 3


@dataclass(frozen=True)
class Model:
    tariff: Tariff
    max_tokens: int
    effort: str | None = None


async def work(caller: Caller, model: Model, brief: prompts.Brief, tools: Sequence[Tool]) -> str:
    """Returns the final message. Raises Stop for every other ending."""
    prompt = prompts.worker_prompt(brief)
    caller.transcript.add("prompt", prompt)
    # The history is only ever appended to: the API ties thinking blocks to all that came before them.
    messages: list[Any] = [{"role": "user", "content": prompt}]
    request = {"system": prompts.WORKER, "tools": [tool.declaration() for tool in tools], "messages": messages}
    config = {"effort": model.effort, "format": output_format(brief.schema)}
    if config := {key: value for key, value in config.items() if value}:
        request["output_config"] = config  # type: ignore[assignment]
    toolbox = _Toolbox(tools, caller.transcript)
    for turn in range(MAX_TURNS):
        reply = await caller.ask(model.tariff, request, model.max_tokens, "reply")
        calls = [block for block in reply.content if block.type == "tool_use"]
        if reply.stop_reason == "pause_turn":
            messages.append(reply.to_param())
        elif reply.stop_reason == "tool_use" and calls:
            messages += [reply.to_param(), {"role": "user", "content": [toolbox.answer(call) for call in calls]}]
        elif text_of(reply).strip() or not turn or messages[-1]["content"] == prompts.EMPTY_REPLY or toolbox.spawned:
            return text_of(reply)
        else:
            messages.append({"role": "user", "content": prompts.EMPTY_REPLY})
    raise Failure(f"The agent had not finished after {MAX_TURNS} turns.", Reason.AGENT)


class _Toolbox:
    def __init__(self, tools: Sequence[Tool], transcript: Transcript) -> None:
        self.spawned = False
        self._tools = {tool.name: tool for tool in tools}
        self._transcript = transcript
        self._mistakes: Counter[str] = Counter()

    def answer(self, call: "ToolUseBlock") -> dict[str, Any]:
        shown = f"{call.name} {json.dumps(call.input, ensure_ascii=False)}"
        self._transcript.add("tool call", shown)
        try:
            text, failed = self._run(call), False
        except PlanError as error:
            text, failed = str(error), True
        self._transcript.add("tool error" if failed else "tool result", text)
        self._mistakes[shown] += failed
        if self._mistakes[shown] >= MAX_SAME_MISTAKE:
            raise Failure(
                f"The agent made the same failing call {MAX_SAME_MISTAKE} times: {shown[:200]}\n{text}", Reason.AGENT
            )
        return {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": failed}

    def _run(self, call: "ToolUseBlock") -> str:
        if call.name not in self._tools:
            raise PlanError(f"There is no tool `{call.name}`. The tools are: {', '.join(self._tools)}.")
        if not isinstance(call.input, dict):
            raise PlanError("The arguments must be a JSON object.")
        text = self._tools[call.name].run(call.input)
        self.spawned |= call.name == "spawn_subtask"
        return text
