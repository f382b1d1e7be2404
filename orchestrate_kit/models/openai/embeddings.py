"""A list of embeddings as one of our replies. Only a task's own code asks for these."""

from typing import Any

from orchestrate_kit.core.wording import counted
from orchestrate_kit.models.messages import Finish, Passage, Reply, Request
from orchestrate_kit.models.openai.parts import usage_of


def wrote(original: dict[str, Any]) -> bool:
    return "data" in original and "choices" not in original and "output" not in original


def reply_from(original: dict[str, Any], request: Request | None = None) -> Reply:
    about = Passage(f"({counted(len(original['data']), 'embedding')})", {})
    return Reply(Finish.DONE, "", [about], [], usage_of(original, "prompt", "completion"), original)
