"""What the scripted API charges, and its prompt cache. It shares no code with the ledger that it checks."""

import hashlib
import json
import time
from typing import Any

from orchestrate_kit.testing.script import blocks_in, prompt_tokens, without_cache_mark

CACHE_SECONDS = 300
FEWEST_CACHED_TOKENS = 512
LOOK_BACK = 20  # blocks
# Dollars per million tokens of input, output, cache writes and cache reads.
_PRICES = {
    "haiku-5-5": (0.1, 0.5, 0.125, 0.01),
    "sonnet-5-6": (2, 10, 2.5, 0.1),
    "opus-5-6": (4, 20, 5, 0.2),
    "gpt-5.5": (5, 30, 5, 0.5),
    "gpt-5.6-terra": (2, 12, 2.5, 0.2),
    "text-embedding-3-small": (0.02, 0, 0, 0),
}
_FIELDS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def dollars(model: str, usage: dict[str, Any]) -> float:
    """What a call costs. A model that is not listed here is free, unless its reply reported a `cost`."""
    if "cost" in usage:
        return float(usage["cost"])
    prices = next((prices for name, prices in _PRICES.items() if name in model), (0, 0, 0, 0))
    counts = [usage.get(field, 0) for field in _FIELDS]
    scale = 5.0 if "haiku" in model and sum(counts) - counts[1] > 100_000 else 1.0
    scale *= {"batch": 0.5, "flex": 0.5, "priority": 2.5 if "5.5" in model else 2}.get(usage.get("service_tier", ""), 1)
    searches = usage.get("server_tool_use", {}).get("web_search_requests", 0)
    return float(sum(count * price for count, price in zip(counts, prices, strict=True)) * scale / 1e6 + searches / 100)


def is_free(message: dict[str, Any]) -> bool:
    """Whether a reply is free, as a refusal is in some categories if it comes before any output."""
    category = (message["stop_details"] or {}).get("category")
    is_empty = message["stop_reason"] == "refusal" and not message["usage"]["output_tokens"]
    return is_empty and category in (None, "cyber", "cryptanalysis", "general_harms")


class Cache:
    def __init__(self) -> None:
        self._expiry: dict[str, float] = {}

    def usage(self, body: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """A request's input tokens as the cache now stands, and the entries that it writes."""
        blocks = [block for message in body["messages"] for block in blocks_in(message["content"])]
        marks = [end for end, block in enumerate(blocks, 1) if "cache_control" in block]
        marks += [len(blocks)] if "cache_control" in body else []
        total = prompt_tokens(body)

        def prefix(end: int) -> tuple[str, int]:
            kept = list(map(without_cache_mark, blocks[:end]))
            settings = [body.get(key) for key in ("model", "tools", "system", "output_config")]
            key = hashlib.sha256(json.dumps([settings, kept]).encode()).hexdigest()
            return key, min(total, prompt_tokens({**body, "messages": kept}))

        written = [entry for entry in map(prefix, marks) if entry[1] >= FEWEST_CACHED_TOKENS]
        earlier = (prefix(end) for mark in marks for end in range(max(1, mark - LOOK_BACK), mark + 1))
        read = max((size for key, size in earlier if self._expiry.get(key, 0) > time.monotonic()), default=0)
        cached = max((size for _, size in written), default=0)
        of_cache = {"cache_creation_input_tokens": cached - read, "cache_read_input_tokens": read} if marks else {}
        return {"input_tokens": total - cached, **of_cache}, [key for key, _ in written]

    def write(self, entries: list[str]) -> None:
        self._expiry |= dict.fromkeys(entries, time.monotonic() + CACHE_SECONDS)
