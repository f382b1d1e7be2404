"""What models cost, and the most that a request can cost."""

import json
import re
from collections.abc import Mapping

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.ledger import Cost, Quote
from orchestrate_kit.core.spec import Price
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
_SMALL_WINDOWS = {"claude-haiku-4-5": 200_000}


class Pricing:
    """The prices of one model."""

    def __init__(self, model: str, written: Mapping[str, Price], batched: bool = False) -> None:
        self._written, self._batched = written, batched
        self.model = model
        self.window = next((size for name, size in _SMALL_WINDOWS.items() if name in model), 1_000_000)
        self._long_prompts: tuple[int, int] | None = None
        self._rates: tuple[float, float, float, float] | None = None
        if price := written.get(model):
            write = price.input * 1.25 if price.cache_write is None else price.cache_write
            read = price.input * 0.1 if price.cache_read is None else price.cache_read
            self._rates = (price.input, price.output, write, read)
        else:
            # Cloud providers wrap the id: `global.anthropic.claude-opus-5-6`, `claude-haiku-4-5@20251001`.
            family = re.sub(r"^(\w+\.)*|([-@]\d{8})?(-v\d(:\d)?)?$", "", model)
            self._rates, self._long_prompts = _PRICES.get(family), _LONG_PROMPTS.get(family)

    def in_a_batch(self) -> "Pricing":
        return Pricing(self.model, self._written, batched=True)

    @property
    def is_known(self) -> bool:
        return self._rates is not None

    def require(self) -> None:
        """Raises PlanError unless the price is known."""
        if not self._rates:
            raise PlanError(
                f"The model `{self.model}` has no known price, so it cannot run under a dollar budget. "
                f"Add `prices: {{{json.dumps(self.model)}: {{input: 2, output: 10}}}}` to the plan, with its "
                "dollars per million tokens, or cap tokens instead: `budget: {tokens: 1000000}`."
            )

    def _per_token(self, prompt_tokens: int) -> list[float]:
        threshold, factor = self._long_prompts or (0, 1)
        scale = (factor if prompt_tokens > threshold else 1) / (2e6 if self._batched else 1e6)
        return [rate * scale for rate in self._rates or (0, 0, 0, 0)]

    def quote(self, prompt_tokens: int, max_tokens: int, searches: int = 0) -> Quote:
        prompt_tokens += searches * (prompt_tokens + SEARCH_TOKENS)  # after each search, all is read again
        plain, output, write, read = self._per_token(prompt_tokens)
        return Quote(
            self.model,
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
