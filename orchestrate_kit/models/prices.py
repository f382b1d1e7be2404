"""What models cost, and the most that a request can cost."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.ledger import Cost, Quote
from orchestrate_kit.core.spec import Model, Settings
from orchestrate_kit.models.messages import Usage

PRICES_DATE = "2026-12-25"

DEFAULT_MODELS = {
    "low": "claude-haiku-5-5",
    "medium": "claude-sonnet-5-6",
    "high": "claude-opus-5-6",
    "judge": "claude-sonnet-5-6",
}

# Dollars per million tokens: input, output, cache write (five minutes), cache read.
_PRICES = {
    "claude-haiku-5-5": (0.10, 0.50, 0.125, 0.01),
    "claude-haiku-4-5": (1, 5, 1.25, 0.10),
    **dict.fromkeys(("claude-sonnet-5-6", "claude-sonnet-5-5"), (2, 10, 2.50, 0.10)),
    "claude-sonnet-5": (2, 10, 2.50, 0.20),
    "claude-sonnet-4-6": (3, 15, 3.75, 0.30),
    **dict.fromkeys(("claude-opus-5-6", "claude-opus-5-5"), (4, 20, 5, 0.20)),
    **dict.fromkeys(("claude-opus-5", "claude-opus-4-8", "claude-opus-4-7", "claude-opus-4-6"), (5, 25, 6.25, 0.50)),
    "claude-fable-5-2": (8, 40, 10, 0.20),
}
# Past this many prompt tokens, the whole request costs this many times more.
_LONG_PROMPTS = {"claude-haiku-5-5": (100_000, 5)}
US_ONLY = 1.1  # a workspace can default to US-only inference, which we learn only from the reply
SEARCH_USD = 0.01
SEARCH_TOKENS = 30_000  # an allowance for what one search adds to the input, which has no limit
USUAL_WINDOW = 1_000_000
_SMALL_WINDOWS = {"claude-haiku-4-5": 200_000}


Rates = tuple[float, ...]  # as in _PRICES
Tiers = list[tuple[int, Rates]]  # each after the number of prompt tokens above which it applies, in rising order


@lru_cache(maxsize=64)
def _listed(model: Model) -> tuple[Tiers, int]:
    """A model's list prices, if it has any, and its context window."""
    # Cloud providers wrap the id: `global.anthropic.claude-opus-5-6`, `claude-haiku-4-5@20251001`.
    family = re.sub(r"^(\w+\.)*|([-@]\d{8})?(-v\d(:\d)?)?$", "", model.id)
    if family not in _PRICES and (model.api != "anthropic" or model.url):
        return _looked_up(model)
    tiers: Tiers = [(-1, _PRICES[family])] if family in _PRICES else []
    if family in _LONG_PROMPTS:
        threshold, factor = _LONG_PROMPTS[family]
        tiers.append((threshold, tuple(rate * factor for rate in _PRICES[family])))
    return tiers, next((size for name, size in _SMALL_WINDOWS.items() if name in model.id), USUAL_WINDOW)


def _looked_up(model: Model) -> tuple[Tiers, int]:
    """From the data that comes with `genai-prices`: by the server's address, or else as one of OpenAI's own models."""
    with suppress(ImportError):
        from genai_prices.data_snapshot import get_snapshot

        for provider, url in [*[(None, model.url)] * bool(model.url), ("openai", None)]:
            with suppress(LookupError):
                _, found = get_snapshot().find_provider_model(model.id, None, provider, url)
                return _tiers_of(found.get_prices(datetime.now(UTC))), found.context_window or USUAL_WINDOW
    return [], USUAL_WINDOW


def _tiers_of(prices: Any) -> Tiers:
    plain, output, write, read = (
        getattr(prices, f"{name}_mtok", None) for name in ("input", "output", "cache_write", "cache_read")
    )
    if plain is None or output is None:
        return []
    listed = (plain, output, write or plain, read or plain)

    def rate(price: Any, above: int) -> float:
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
        return float(reached[-1] if reached else getattr(price, "base", price))

    starts = {-1, *(tier.start for price in listed for tier in getattr(price, "tiers", ()))}
    return [(start, tuple(rate(price, start) for price in listed)) for start in sorted(starts)]


class Pricing:
    """The prices of one model."""

    def __init__(self, model: Model, settings: Settings, batched: bool = False) -> None:
        self.model, self._settings, self._batched = model, settings, batched
        self._tiers, self.window = _listed(model)
        self.is_window_known = bool(self._tiers)
        if price := settings.price(model):
            is_claude = model.api == "anthropic"  # other providers' discounts vary, so none is assumed
            write = price.input * (1.25 if is_claude else 1) if price.cache_write is None else price.cache_write
            read = price.input * (0.1 if is_claude else 1) if price.cache_read is None else price.cache_read
            self._tiers = [(-1, (price.input, price.output, write, read))]

    def in_a_batch(self) -> "Pricing":
        return Pricing(self.model, self._settings, batched=True)

    @property
    def is_known(self) -> bool:
        return bool(self._tiers)

    def require(self) -> None:
        """Raises PlanError unless the price is known."""
        if not self._tiers:
            raise PlanError(
                f"The model `{self.model.id}` has no known price, so it cannot run under a dollar budget. "
                f"Add `prices: {{{json.dumps(self.model.id)}: {{input: 2, output: 10}}}}` to the plan, with its "
                "dollars per million tokens or with 0 if it is free, or cap tokens: `budget: {tokens: 1000000}`."
            )

    def _per_token(self, prompt_tokens: int) -> list[float]:
        rates = next((rates for above, rates in reversed(self._tiers) if prompt_tokens > above), (0, 0, 0, 0))
        return [rate * (1 / (2e6 if self._batched else 1e6)) for rate in rates]

    def quote(self, prompt_tokens: int, max_tokens: int, searches: int = 0) -> Quote:
        prompt_tokens += searches * (prompt_tokens + SEARCH_TOKENS)  # after each search, all is read again
        plain, output, write, read = self._per_token(prompt_tokens)
        return Quote(
            self.model.id,
            prompt_tokens,
            prompt_tokens * max(plain, write, read) * US_ONLY + searches * SEARCH_USD,
            output * US_ONLY,
            max_tokens,
            self._batched,
        )

    def plain(self, input_tokens: int, output_tokens: int) -> float:
        """Dollars, with no caching."""
        plain, output, *_ = self._per_token(input_tokens)
        return input_tokens * plain + output_tokens * output

    def cost(self, usage: Usage) -> Cost:
        written, cached = usage.cache_written, usage.cache_read
        plain, output, write, read = self._per_token(prompt := usage.input + written + cached)
        usd = usage.input * plain + usage.output * output + written * write + cached * read
        saved = cached * (plain - read) - written * (write - plain)
        region = US_ONLY if usage.is_us_only else 1
        return Cost(usd * region + usage.searches * SEARCH_USD, prompt, usage.output, saved * region)
