"""Nothing stale leaves quietly: reading warns, an export refuses, and `keep` is a decision on the record."""

import importlib
import json
import sys
from pathlib import Path

import pytest
from helpers import called, restarted, states, worked

from orchestrate_kit import PlanError, PlanWarning
from orchestrate_kit.engine.reuse import outdated

UP_TO_DATE = "Every task is finished and up to date."
TASKS = {"load": {"python": "load", "gate": True}, "sum_up": "Sum up {{ load }}", "other": {"shell": "echo other"}}


@pytest.fixture
def plan(make, names):
    exec("CUTOFF = 1\ndef load(): return open('x.txt').read() * CUTOFF", names)
    Path("x.txt").write_text("a")
    (plan := make(TASKS)).run(), plan.accept("load"), plan.run()
    return plan


CHANGES = {
    "`CUTOFF` changed": lambda names: names.update(CUTOFF=2),
    "`x.txt` changed": lambda names: Path("x.txt").write_text("b"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_reading_gives_the_last_value_and_says_what_changed(plan, names, change):
    summary = plan["sum_up"]
    CHANGES[change](names)
    for task, value in {"load": "a", "sum_up": summary}.items():
        with pytest.warns(PlanWarning, match=f"`load` is stale: {change}") as warned:
            assert plan[task] == value
        assert warned[0].filename == __file__
    assert plan["other"] == "other"


@pytest.mark.parametrize("change", CHANGES)
def test_an_export_refuses_until_the_result_is_kept(plan, api, names, change):
    CHANGES[change](names)
    with pytest.raises(PlanError, match=rf"`load` is stale: {change}.*`%plan run`.*`%plan keep load`"):
        plan.export("out")
    assert not Path("out").exists()
    assert plan.keep("load") == {"load": change}
    assert plan.keep("load") == {}
    assert (plan["load"], plan.run().outcome, worked(plan), called(api)) == ("a", "finished", [], ["sum_up"])
    decisions = Path(plan.export("out"), "decisions.jsonl").read_text().splitlines()
    assert {"task": "load", "kept_although": change} in map(json.loads, decisions)
    assert "A person kept the results of `load` after a change" in Path("out/README.md").read_text()
    Path("x.txt").write_text("c")
    assert "`x.txt` changed" in plan.why(), "only the change that was seen is excused"


def test_a_kept_result_outlasts_a_reset_and_a_restart_but_not_a_retry(make, api, names):
    tasks = {"first": {"python": "first"}, "t": {"prompt": "Sumarise {{ first }}"}}
    exec("def first(): return 1", names)
    make(tasks).run()
    plan = make(tasks | {"t": "Summarise {{ first }}"})
    assert plan.keep() == {"t": "the prompt changed"}
    exec("def first(): return 2 - True", names)
    plan = restarted(plan, names, api.client)
    plan.retry("first")
    assert (plan.run().outcome, called(api)) == ("finished", ["t"])
    plan.retry("t"), plan.run()
    assert called(api) == ["t", "t"]


@pytest.mark.parametrize("is_edited_in_the_plan", [False, True])
def test_rows_are_kept_unless_their_own_data_is_new(make, names, is_edited_in_the_plan):
    names |= {"texts": [{"id": n, "text": "old"} for n in range(3)], "ask": "Lable"}
    rows = {"for_each": "texts", "key": "id", "prompt": "{{ ask }} {{ item.text }}"}
    (plan := make({"t": rows})).run()
    if is_edited_in_the_plan:
        make({"t": rows | {"prompt": "Label {{ item.text }}"}})
    else:
        names["ask"] = "Label"
        with pytest.warns(PlanWarning, match="`ask` changed"):
            plan["t/2"]
    names["texts"] = [*names["texts"][:2], {"id": 2, "text": "new"}, {"id": 3, "text": "old"}]
    with pytest.warns(PlanWarning, match="Not everything could be kept"):
        assert {"t/0", "t/1"} <= set(plan.keep("t"))
    plan.run()
    assert worked(plan) == ["t/2", "t/3"]


def test_a_file_that_was_produced_and_then_edited_can_be_kept(make):
    (plan := make({"t": {"shell": "echo draft > a.txt", "produces": "a.txt"}})).run()
    Path("a.txt").write_text("polished")
    assert plan.keep("t")
    assert (plan.run().outcome, Path("a.txt").read_text()) == ("finished", "polished")


def test_what_cannot_be_kept(make, api):
    api.script = {"t": "many"}
    assert make({"t": "Count."}).keep("t") == {}
    make({"t": "Count."}).run()
    with pytest.warns(PlanWarning, match="does not fit its `output`"):
        assert make({"t": {"prompt": "Count.", "output": "int"}}).keep("t") == {}


def test_a_result_that_is_only_due_to_be_made_again_is_not_stale(make):
    (plan := make({"t": {"shell": "echo fresh", "reuse": False}})).run()
    assert plan["t"] == "fresh"
    assert plan.export("out").is_dir()


def test_an_override_is_not_stale_for_what_came_before_it(plan, names):
    plan.override("sum_up", "mine")
    names["CUTOFF"] = 2
    assert plan["sum_up"] == "mine"


@pytest.mark.parametrize("code", ["def f(): return np.sqrt(helper())", "def helper(): return np.e"])
def test_an_edit_that_uses_a_name_that_is_not_defined_is_stale(make, names, code):
    exec("def helper(): return 4\ndef f(): return helper()", names)
    (plan := make({"t": {"python": "f"}})).run()
    exec(code, names)
    with pytest.warns(PlanWarning, match="`t` is stale.*`np.* not defined"):
        assert plan["t"] == 4
    assert plan.run().outcome != "finished"
    assert states(plan) == {"t": "QUEUED"}


def test_a_module_that_is_edited_and_not_reloaded_makes_its_tasks_stale_and_wait(make, names, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("scoring_rules.py").write_text("def cutoff(): return 1")
    exec("import scoring_rules\ndef f(): return scoring_rules.cutoff()", names)
    (plan := make({"t": {"python": "f"}})).run()
    Path("scoring_rules.py").write_text("def cutoff(): return 1  # only a comment")
    assert plan.why() == UP_TO_DATE
    Path("scoring_rules.py").write_text("def cutoff(): return 22")
    assert "`t` is stale: the module `scoring_rules` has been edited" in plan.why()
    assert "Reload it" in plan.run().causes["t"]
    importlib.reload(names["scoring_rules"])
    assert plan.run().results["t"] == 22
    del sys.modules["scoring_rules"]


def test_a_loop_over_rows_does_not_work_out_the_table_for_each(make, names):
    exec("CALLS = []\ndef rows():\n    CALLS.append(1)\n    return list(range(100))\ndef f(item): return item", names)
    (plan := make({"t": {"for_each": "rows()", "python": "f"}})).run()
    names["CALLS"].clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outdated, "TRUSTED_FOR", 10**9)
        calls_so_far = [(plan[f"t/{row}"], len(names["CALLS"]))[1] for row in range(100)]
        assert 0 < calls_so_far[10] == calls_so_far[99]
        exec("def f(item): return -item", names)
        with pytest.warns(PlanWarning, match="`t/7` is stale: `f` changed"):
            plan["t/7"]
