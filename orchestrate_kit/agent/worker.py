"""The tool loop: one fresh conversation, whose final message is the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.replies import final_text
from orchestrate_kit.agent.tools import WEB_SEARCH, Tool, Toolbox
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.task import Reason
from orchestrate_kit.models.anthropic.schemas import output_format
from orchestrate_kit.models.calls import Caller
from orchestrate_kit.models.prices import Pricing

MAX_TURNS = 60


@dataclass(frozen=True)
class Model:
    pricing: Pricing
    max_tokens: int
    effort: str | None = None
    searches: bool = False


async def work(caller: Caller, model: Model, brief: prompts.Brief, tools: Sequence[Tool]) -> str:
    """Returns the final message. Raises Stop for every other ending."""
    toolbox, content = Toolbox(tools, caller.transcript), prompts.worker_content(brief)
    caller.transcript.add("prompt", "".join(block.get("text", "") for block in content))
    # The history is only ever appended to: the API ties thinking blocks to all that came before them.
    messages: list[Any] = [{"role": "user", "content": content}]
    declared = [tool.declaration() for tool in tools] + ([WEB_SEARCH] if model.searches else [])
    request: dict[str, Any] = {"system": prompts.WORKER, "tools": declared, "messages": messages}
    # Search results come with citations, which the API does not allow together with a format.
    config = {"effort": model.effort, "format": None if model.searches else output_format(brief.schema)}
    if config := {key: value for key, value in config.items() if value}:
        request["output_config"] = config
    for turn in range(MAX_TURNS):
        reply = await caller.ask(model.pricing, request, model.max_tokens, "reply")
        calls = [block for block in reply.content if block.type == "tool_use"]
        text = final_text(reply, numbered=not brief.schema)
        if reply.stop_reason == "pause_turn":
            messages.append(reply.to_param())
        elif reply.stop_reason == "tool_use" and calls:
            messages += [reply.to_param(), {"role": "user", "content": await toolbox.answer(calls)}]
            if turn and caller.connection.is_first_party:  # a long conversation; not every provider takes this key
                request["cache_control"] = prompts.CACHED
        elif (
            text.strip()
            or not turn
            or messages[-1]["content"] == prompts.EMPTY_REPLY
            or "spawn_subtask" in toolbox.used
        ):
            return text
        else:
            messages.append({"role": "user", "content": prompts.EMPTY_REPLY})
    raise Failure(f"The agent had not finished after {MAX_TURNS} turns.", Reason.AGENT)
