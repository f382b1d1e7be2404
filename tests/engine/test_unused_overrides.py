"""An override that stops giving a result is reported once, and comes back with its task."""

import warnings

import pytest
from helpers import restarted

from orchestrate_kit import PlanWarning

ROWS = {"for_each": ["a", "b", "c"], "prompt": "{{ item }}"}
BOOK = {"reduce": "range(4)", "fan_in": 2, "prompt": "Merge {{ items }}"}
LOOP = {"prompt": "Improve.", "until": "round == 2"}


@pytest.fixture(autouse=True)
def either_form():
    with warnings.catch_warnings(action="error", category=PlanWarning):
        yield


@pytest.mark.parametrize(
    ("before", "task", "after", "why"),
    [
        (ROWS, "t/2", {"t": ROWS | {"for_each": ["a", "b"]}}, "is no longer in the plan"),
        (ROWS, "t/2", {"t": ROWS | {"when": "item != 'c'"}}, "was skipped"),
        (LOOP, "t/2", {"t": LOOP | {"until": "round == 1"}}, "is no longer in the plan"),
        (BOOK, "t", {"t": BOOK | {"reduce": "[]"}}, "was skipped"),
        ("Write.", "t", {"t": ROWS}, "assembled from other tasks"),
        ("Write.", "t", {"other": "Something else."}, "is no longer in the plan"),
    ],
)
def test_it_is_reported_each_time_that_it_stops_applying(make, api, before, task, after, why):
    (plan := make({"t": before})).run()
    plan.override(task, "Mine.")
    for _ in range(2):
        with pytest.warns(PlanWarning, match=f"Your override of `{task}` is not used.*{why}"):
            (plan := make(after)).run()
        restarted(plan, client=api.client).run()
        assert make({"t": before}).run().results[task] == "Mine."


def test_one_that_only_waits_for_its_turn_is_not(make):
    tasks = {"first": {"prompt": "First.", "gate": True}, "t": ROWS | {"needs": "first"}}
    (plan := make(tasks)).run()
    plan.accept()
    plan.run()
    plan.override("t/2", "Mine.")
    plan.retry("first")
    assert plan.run().outcome == "waiting"
    plan.accept()
    plan.run(sample=1, through=True)
    assert plan.run().results["t/2"] == "Mine."
