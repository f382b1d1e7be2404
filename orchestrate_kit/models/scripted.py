"""How the scripted API of `orchestrate_kit.testing` is told from a real one. No other module looks for its marks.

It sits behind a real SDK client, which may be in another process, so the client's address is all that there is to go
by. That is looked at once, when a provider is made. All other code asks the provider, or reads what was stored.
"""

import json
import re
from typing import Any

from msgspec import to_builtins

from orchestrate_kit.models.messages import Asker


def is_at(address: str) -> bool:
    return bool(re.match(r"https?://127\.0\.0\.1(:\d+)?/scripted(/|$)", address))


def answers(client: Any) -> bool:
    """Whether this SDK client sends its requests to the scripted API."""
    return is_at(str(client.base_url))


def wrote(reply: dict[str, Any]) -> bool:
    """Whether a reply came from the scripted API. This also catches one that came through a proxy or from an export."""
    return "_scripted_" in str(reply.get("id"))


def headers_for(asker: Asker) -> dict[str, str]:
    """The header that tells the scripted API which task is calling, so that it can find that task's script."""
    return {"x-scripted-asker": json.dumps(to_builtins(asker))}
