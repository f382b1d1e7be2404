"""A separate model call that decides whether a result meets its task's `success` criterion."""

import json
from collections.abc import Mapping

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.replies import json_in
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.task import Reason
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.models.calls import Caller
from orchestrate_kit.models.messages import Asker, Request

FEWEST_TOKENS = 16_000  # the judge's lowest `max_tokens`; the model's thinking counts towards it
_VERDICT = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "passed": {"type": "boolean"}},
    "required": ["reason", "passed"],
}


async def judge(caller: Caller, brief: prompts.Brief, result: str, files: Mapping[str, str], max_tokens: int) -> None:
    """Asks the judge, and raises Failure unless it passes the result. A reply with no verdict also raises.

    `max_tokens` is the task's own limit.
    """
    content, room = prompts.judge_content(brief, result, files), max(max_tokens, FEWEST_TOKENS)
    asker = Asker(brief.task, is_judge=True)
    request = Request(caller.model.id, prompts.JUDGE, [content], room, schema=_VERDICT, asker=asker)
    try:
        text = (await caller.ask(request, "judge")).text
    except Failure as failure:
        raise Failure(f"The judge gave no verdict. {failure.detail}") from None
    match [value for value in map(json.loads, json_in(text)) if isinstance(value, dict) and "passed" in value]:
        case [{"passed": True}]:
            return
        case [{"passed": False} as verdict]:
            raise Failure(f"The judge found: {verdict.get('reason') or 'the criterion is not met'}", Reason.VALIDATION)
    raise Failure(f"The judge gave no verdict. It replied: {shorten(text, 200)}")
