"""The tool loop: one fresh conversation, whose final message is the result."""

from collections.abc import Sequence

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.replies import with_sources
from orchestrate_kit.agent.tools import Tool, Toolbox
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Reason
from orchestrate_kit.models.calls import Caller
from orchestrate_kit.models.messages import Finish, Request, Text, Turn

MAX_TURNS = 60
WEB_SEARCHES = 5  # for each call


async def work(caller: Caller, spec: Spec, brief: prompts.Brief, tools: Sequence[Tool]) -> str:
    """Returns the final message. Raises Stop for every other ending."""
    transcript, content = caller.account.transcript, prompts.worker_content(brief)
    transcript.add("prompt", "".join(block.text for block in content if isinstance(block, Text)))
    toolbox, turns = Toolbox(tools, transcript), list[Turn]([content])
    declared, searches = [tool.declaration() for tool in tools], WEB_SEARCHES * ("web_search" in spec.tools)
    request = Request(
        caller.pricing.model, prompts.WORKER, turns, spec.max_tokens, declared, searches, brief.schema, spec.effort
    )
    for turn in range(MAX_TURNS):
        reply = await caller.ask(request, "reply")
        if reply.finish is Finish.PAUSED:
            turns.append(reply)
        elif reply.finish is Finish.CALLS_TOOLS and reply.calls:
            turns += [reply, await toolbox.answer(reply.calls)]
            request = replace(request, cache_turns=turn > 0)
        elif reply.text.strip() or not turn or turns[-1] == prompts.EMPTY_REPLY or "spawn_subtask" in toolbox.used:
            return with_sources(reply, numbered=not brief.schema)
        else:
            turns.append(prompts.EMPTY_REPLY)
    raise Failure(f"The agent had not finished after {MAX_TURNS} turns.", Reason.AGENT)
