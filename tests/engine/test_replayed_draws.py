"""A replay makes the exported run's draws, even where those rest on the history of its store."""

from pathlib import Path

import pandas as pd
import pytest

from orchestrate_kit import Plan

DRAW = {"prompt": "{{ item.id }} {{ range(10**9) | random }}", "bare": True}


@pytest.mark.parametrize("keys", [DRAW, DRAW | {"repeat": 2}, {"tasks": {"ask": DRAW | {"until": "round == 2"}}}])
def test_after_a_rename_and_a_new_column(make, api, names, keys):
    names["people"] = pd.DataFrame({"id": ["a", "b", "c"]})
    make({"t": {"for_each": "people", **keys}}).run()
    names["people"], paid = names["people"].assign(age=30)[::-1], len(api.requests)
    (plan := make({"renamed": {"for_each": "people", **keys}})).run()
    assert len(api.requests) == paid
    for name in ("replay", "replay_of_replay"):
        plan.export(folder := f"for_{name}")
        lines = Path(folder, "plan.yaml").read_text().split("tasks:", 1)[1]
        plan = Plan(f"recorded: {folder}\ntasks:{lines}", name, names)
        assert plan.run(offline=True).outcome == "finished"


def test_a_plan_with_no_history_needs_no_ids(make, names):
    (plan := make({"g": {"tasks": {"t": {"for_each": [{"id": 1}, {"id": 1}], "repeat": 2, **DRAW}}}})).run()
    assert not (plan.export("out") / "draws.jsonl").read_text()
