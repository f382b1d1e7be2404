import json
import math
import re

import pandas as pd
import pytest
from helpers import called, restarted, states, worked
from hypothesis import given
from hypothesis import strategies as st

from orchestrate_kit import PlanError
from orchestrate_kit.engine.values.grouping import groups


def join(items):
    assert len(items) <= 10
    return " ".join(map(str, items))


@pytest.fixture
def joined(make, names):
    def run(values, **keys):
        names.update(values=values, join=join)
        (plan := make({"all": {"reduce": "values", "python": "join", "fan_in": 10, **keys}})).run()
        return plan

    return run


def test_one_more_value_among_a_thousand_repeats_few_calls(joined):
    values = list(range(1000))
    assert joined(values)["all"] == " ".join(map(str, values))
    for place in (0, 500, 1002):
        values.insert(place, f"new{place}")
        plan = joined(values)
        assert plan["all"] == " ".join(map(str, values))
        assert len(worked(plan)) <= 12
    assert worked(joined(list(range(1000)))) == []


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.integers(0, 30))), st.sampled_from([2, 3, 10, math.inf]))
def test_groups_hold_every_value_in_order_and_within_the_limits(values, most):
    sizes = [size for _, size in values]
    cut = groups([one for one, _ in values], sizes, most, 25)
    assert [one for part in cut for one in values[part]] == values
    assert all(len(sizes[part]) <= most and (sum(sizes[part]) <= 25 or len(sizes[part]) == 1) for part in cut)
    assert len(groups([one for one, _ in values], [0] * len(values), most, 25)) < max(2, len(values))


@pytest.mark.parametrize(
    ("values", "result"),
    [
        (["only"], "only"),
        (pd.Series([1, 2], index=[7, 7]), "1 2"),
        ({"a": 1, "b": None}, "1 None"),
        (pd.DataFrame({"n": [1]}), "{'n': 1}"),
        (["same"] * 60, " ".join(["same"] * 60)),
        ([], None),
    ],
)
def test_what_it_takes(joined, values, result):
    assert restarted(joined(values))["all"] == result


def test_a_failed_group_is_never_dropped_even_if_the_defaults_tolerate_failures(make, names):
    names["picky"] = lambda items: 1 // (5 not in items)
    plan = make({"all": {"reduce": list(range(30)), "python": "picky", "fan_in": 4}}, defaults={"tolerate": 9})
    assert plan.run(keep_going=True).outcome == "blocked"
    assert "all/2" not in plan


def test_redoing_a_group_redoes_only_what_is_above_it(joined):
    plan = joined(list(range(200)))
    plan.override("all/1/0", "mine")
    plan.run()
    assert plan["all"].startswith("mine ")
    assert len(worked(plan)) <= 4


class TestWithAModel:
    @pytest.fixture
    def merge(self, make, names):
        names["notes"] = [f"note {n} " + "x" * 1000 for n in range(40)]
        task = {"reduce": "notes", "prompt": "Merge. {{ items }}", "model": "small"}
        return lambda **keys: make({"all": task | keys}, prices={"small": 0})

    def test_groups_fit_the_model_and_nothing_is_cut(self, merge, api, names):
        api.script = "Merged."
        assert merge().run().results["all"] == "Merged."
        groups = [json.loads(re.search(r"\[.*\]", one.prompt)[0]) for one in api.requests if "all/1/" in one.task]
        assert sorted(note for group in groups for note in group) == sorted(names["notes"])
        assert max(len(one.prompt) for one in api.requests) < 8200

    def test_one_call_does_if_all_fit(self, merge, api):
        merge(model="low").run()
        assert called(api) == ["all/1/0"]

    def test_results_that_do_not_shrink_stop_it(self, merge, api):
        api.script = "y" * 5000
        assert "could never end" in merge().run().causes["all/2"]

    def test_the_values_are_attached_if_the_prompt_only_names_the_outer_row(self, make, api):
        make({"a": {"for_each": [["pear", "plum"]], "reduce": "item", "prompt": "Merge {{ len(item) }}."}}).run()
        assert "plum" in api.requests[0].prompt

    def test_preview_prices_every_level_and_a_pilot_takes_a_few_groups(self, merge):
        plan = merge(model="low", fan_in=5)
        assert {"1", "2"} <= {task.split("/")[1] for task in plan.preview().tasks.index}
        assert plan.run(sample=2, through=True).outcome == "paused"
        assert (worked(plan), states(plan)["all"]) == (["all/1/0", "all/1/1", "all/2/0"], "READY")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fan_in": 1}, "`fan_in` cannot be 1"),
        ({"reduce": "valeus"}, "Did you mean `values`?"),
        ({"reduce": "'text'"}, "not from 'text'"),
        ({"python": "builtins:dict"}, "needs a parameter `items`"),
        ({"python": None, "prompt": "Merge.", "bare": True}, "has to insert {{ items }}"),
    ],
)
def test_a_reduce_that_cannot_work_is_refused(joined, keys, message):
    with pytest.raises(PlanError, match=re.escape(message)):
        joined([1], **keys)
