"""The earlier turns of a conversation that a task `continues`.

They are made again from each earlier task's prompt and result, so they are the same whether that task was run, reused,
overridden or replayed. They leave out what belongs to one attempt: feedback after a failure, and the model's thinking,
which providers tie to the request that it was made for. Tool calls and their answers are taken from the record.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from orchestrate_kit.agent import prompts
from orchestrate_kit.engine.inputs.brief import Briefing
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.models.apis import tool_answers_in, wire_of
from orchestrate_kit.models.messages import Example, Text, ToolResult, Turn
from orchestrate_kit.store import queries
from orchestrate_kit.values.text import as_any_data, as_text


def turns_before(inputs: Inputs) -> list[Turn]:
    """Those that come before the task's own prompt: its examples, or the conversation so far."""
    chain, has_tools = [inputs], bool(inputs.spec.tools)
    while earlier := chain[0].earlier:
        chain.insert(0, earlier)
    turns = [turn for prompt, reply in chain[0].examples for turn in list[Turn]([prompt, Example(reply)])]
    for task in chain[:-1]:
        turns += [_prompt_of(task), *(_tool_turns(task) if has_tools else ()), Example(_reply_of(task))]
    if chain[1:] and isinstance(last := turns[-1], Example) and len(str(turns)) > prompts.WORTH_CACHING:
        turns[-1] = Example(last.text, cached=True)
    return turns


def _prompt_of(task: Inputs) -> Turn:
    brief = replace(Briefing(task).brief, feedback=(), lookups=(), last_output="", keeps_files=False)
    content = prompts.bare_content(brief) if task.spec.bare else prompts.worker_content(brief)
    return (
        content if isinstance(content, str) else [Text(one.text) if isinstance(one, Text) else one for one in content]
    )


def _reply_of(task: Inputs) -> str:
    result = task.context.results.of(task.task)
    is_json = task.output_type and task.output_type.schema
    return json.dumps(as_any_data(result), ensure_ascii=False) if is_json else as_text(result).strip() or "(nothing)"


def _tool_turns(task: Inputs) -> Iterator[Turn]:
    state, output = task.context.state, task.task.status.output
    numbers = state.stored(output.record)[0].calls if output and task.spec.tools and not task.task.children else ()
    calls: list[dict[str, Any]] = (
        [call for number in numbers for call in queries.request(state.journal, number)] if numbers[1:] else []
    )
    answers = tool_answers_in(json.loads(calls[-1]["request"])) if calls else {}
    for original in (json.loads(call["reply"]) for call in calls[:-1]):
        reply = wire_of(original).reply_from(original)
        if reply.calls and all(call.id in answers for call in reply.calls):
            yield Example(reply.text, reply.calls)
            yield [ToolResult(call.id, *answers[call.id]) for call in reply.calls]
