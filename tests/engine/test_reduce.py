import json
import math
import re

import pandas as pd
import pytest
from helpers import called, restarted, states, worked
from hypothesis import given
from hypothesis import strategies as st

from orchestrate_kit import PlanError
from orchestrate_kit.tables.groups import groups


def join(items):
    assert len(items) <= 10
    return " ".join(map(str, items))


def listed(items):
    return items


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


class TestRowsWithNoResult:
    @pytest.fixture(autouse=True)
    def either_form(self, names):
        names.update(tenth=lambda item: 10 // item, same=lambda item: item, nothing=lambda: None, listed=listed)

    ROWS = {"for_each": "range(-1, 4)", "python": "tenth", "when": "item >= 0", "tolerate": 1, "retries": 0}

    @pytest.mark.parametrize("values", ["rows.result", "rows['result'].tolist()", "rows.result[rows.item < 9]"])
    def test_they_are_left_out_and_the_failed_ones_counted(self, make, values):
        report = (plan := make({"rows": self.ROWS, "all": {"reduce": values, "python": "listed"}})).run()
        assert report.results["all"] == [10, 5, 3]
        for text in (repr(report), plan.why("all"), (plan.export("out") / "README.md").read_text()):
            assert "`all` left out 1 failed row: `rows/1`." in text

    def test_a_row_that_is_mended_comes_in(self, make):
        (plan := make({"rows": self.ROWS, "all": {"reduce": "rows.result", "python": "listed"}})).run()
        plan.override("rows/1", 0)
        assert "left out" not in repr(plan.run())
        assert plan["all"] == [0, 10, 5, 3]

    def test_a_result_that_is_none_stays(self, make):
        rows = {"for_each": "range(3)", "python": "nothing", "when": "item"}
        plan = make({"rows": rows, "all": {"reduce": "rows.result", "python": "listed"}})
        assert plan.run().results["all"] == [None, None]

    @pytest.mark.parametrize("when", ["false", "item == 0"])
    def test_with_none_left_it_is_skipped(self, make, api, when):
        plan = make({"rows": self.ROWS | {"when": when}, "all": {"reduce": "rows.result", "prompt": "Merge."}})
        assert (plan.run().outcome, states(plan)["all"], api.requests) == ("finished", "SKIPPED", [])

    def test_only_the_step_that_it_takes_counts(self, make):
        steps = {"a": {"python": "same", "when": "item != 2"}, "b": {"python": "tenth", "retries": 0}}
        reduces = {name: {"reduce": f"rows.{name}", "python": "listed"} for name in steps}
        report = make({"rows": {"for_each": "range(4)", "tolerate": 1, "tasks": steps}, **reduces}).run()
        assert (report.results["a"][-2:], len(report.results["a"]), report.results["b"]) == ([1, 3], 3, [10, 5, 3])
        assert ("`a` left out" in repr(report), "`b` left out 1 failed row" in repr(report)) == (False, True)

    def test_they_are_found_inside_a_group(self, make):
        parts = {"x": {"shell": "echo x"}, "y": {"shell": "echo y", "when": False}}
        plan = make(
            {
                "g": {"tasks": {"rows": self.ROWS}},
                "h": {"tasks": parts},
                "of_g": {"reduce": "g.rows.result", "python": "listed"},
                "of_h": {"reduce": "h", "python": "listed"},
            }
        )
        assert "`of_g` left out 1 failed row" in repr(plan.run())
        assert (plan["of_g"], plan["of_h"]) == ([10, 5, 3], ["x"])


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
