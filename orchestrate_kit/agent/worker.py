"""The tool loop: one fresh conversation, whose final message is the result."""

from collections.abc import Sequence
from typing import Any

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.tools import Tool, Toolbox
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Reason
from orchestrate_kit.models.calls import Caller
from orchestrate_kit.models.confidence import choices_in
from orchestrate_kit.models.messages import Asker, Example, Finish, Reply, Request, Text, Turn

MAX_TURNS = 60
WEB_SEARCHES = 5  # for each call


def first_request(base: Request, brief: prompts.Brief, before: Sequence[Turn], tools: Sequence[Tool]) -> Request:
    """Adds the turns that come `before` the prompt, the prompt and the tools to `base`, which has the settings."""
    content = prompts.bare_content(brief) if base.is_bare else prompts.worker_content(brief)
    asker = Asker(brief.task, examples=sum(isinstance(turn, Example) for turn in before))
    return replace(base, turns=[*before, content], tools=[tool.declaration() for tool in tools], asker=asker)


def settings_of(spec: Spec, model: str, system: str | None, schema: dict[str, Any] | None) -> Request:
    """A request with no turns yet. `system` is the task's own, if it has one."""
    return Request(
        model,
        system if system is not None else "" if spec.bare else prompts.WORKER,
        [],
        spec.max_tokens,
        searches=WEB_SEARCHES * ("web_search" in spec.tools),
        schema=schema,
        effort=spec.effort,
        temperature=spec.temperature,
        params=spec.params,
        is_bare=spec.bare,
        choices=choices_in(schema) if spec.confidence else (),
    )


def text_of(turn: Turn) -> str:
    blocks = [Text(turn)] if isinstance(turn, str) else turn if isinstance(turn, list) else []
    return "".join(block.text for block in blocks if isinstance(block, Text))


async def work(caller: Caller, request: Request, toolbox: Toolbox) -> Reply:
    """Holds the conversation, and returns its final reply. Raises Stop for every other ending."""
    turns = request.turns
    caller.account.transcript.add("prompt", text_of(turns[-1]))
    for turn in range(MAX_TURNS):
        reply = await caller.ask(request, "reply")
        may_ask_again = turn > 0 and turns[-1] != prompts.EMPTY_REPLY and not request.is_bare  # if the reply is empty
        if reply.finish is Finish.PAUSED:
            turns.append(reply)
        elif reply.finish is Finish.CALLS_TOOLS and reply.calls:
            turns += [reply, await toolbox.answer(reply.calls)]
            request = replace(request, cache_turns=turn > 0 and not request.is_bare)
        elif reply.text.strip() or not may_ask_again or "spawn_subtask" in toolbox.used:
            return reply
        else:
            turns.append(prompts.EMPTY_REPLY)
    raise Failure(f"The agent had not finished after {MAX_TURNS} turns.", Reason.AGENT)
