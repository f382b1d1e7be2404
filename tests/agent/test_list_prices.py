"""The list prices that `genai-prices` gives us, against Anthropic's published ones."""

import pytest

from orchestrate_kit import testing
from orchestrate_kit.core.spec import Model, Settings
from orchestrate_kit.models.messages import Finish, Reply, Request, Usage
from orchestrate_kit.models.prices import DEFAULT_MODELS, Pricing
from orchestrate_kit.models.servers import ANTHROPIC

# Dollars per million tokens: input, output, cache writes for five minutes and for an hour, cache reads.
PUBLISHED = {
    "claude-haiku-5-5": (0.1, 0.5, 0.125, 0.2, 0.01),
    "claude-sonnet-5-6": (2, 10, 2.5, 4, 0.1),
    "claude-opus-5-6": (4, 20, 5, 8, 0.2),
    "us.anthropic.claude-haiku-4-5-20251001-v1:0": (1, 5, 1.25, 2, 0.1),
}


def pricing_of(model):
    return Pricing(Model(id=model), Settings())


@pytest.mark.parametrize("model", sorted({*PUBLISHED, *DEFAULT_MODELS.values()}))
def test_each_kind_of_token_has_its_published_rate(model):
    usages = [Usage(input=1000), Usage(output=1000), Usage(cache_written=1000)]
    usages += [Usage(cache_written=1000, cache_written_long=1000), Usage(cache_read=1000)]
    costs = [pricing_of(model).cost(Reply(Finish.DONE, "", [], [], usage, {})) for usage in usages]
    assert [1000 * cost.usd for cost in costs] == pytest.approx(PUBLISHED[model])


def test_caching_for_an_hour_is_reserved_for_and_charged(make, api):
    params = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    quote = pricing_of("claude-opus-5-6").quote(Request("claude-opus-5-6", "", [], 0, params=params), 1000, ANTHROPIC)
    assert quote.input_usd >= 0.008

    written = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    api.script = testing.Reply("Done.", output_tokens=0, usage={"input_tokens": 0, **written})
    assert make({"a": {"prompt": "Work.", "model": "high", "params": params}}).run().spent == pytest.approx(0.008)


def test_a_model_that_only_the_library_knows_has_a_price_and_keeps_its_groups_in_a_reduce():
    pricing = pricing_of("claude-opus-4-5")
    assert (pricing.is_known, pricing.reduce_may_fill_window) == (True, False)
    assert pricing_of("claude-opus-5-6").reduce_may_fill_window
    assert not pricing_of("claude-opus-99").is_known
