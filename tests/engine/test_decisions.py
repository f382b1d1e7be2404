"""Overrides, retries and failures stay with their own tasks, through edits, exports and replays."""

import json
import shutil
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import called, restarted, states
from pydantic import BaseModel

from orchestrate_kit import Plan, PlanError, PlanWarning
from orchestrate_kit.engine.api.decisions import Reject
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ToolCall


@pytest.fixture(autouse=True)
def numbered(api):
    numbers = count()
    api.script = {"*": lambda request: f"sample {next(numbers)}"}


def lines(name, folder="out"):
    return list(map(json.loads, Path(folder, name).read_text().splitlines()))


def replay(names, tasks=None):
    """The exported plan, or these tasks, with the export as its record and no client."""
    if tasks:
        return Plan({"recorded": "out", "tasks": tasks}, "again", names)
    return Plan.from_file("out/plan.yaml", "again", names, settings={"recorded": "out"})


class TestRowsWithSteps:
    STEPS = {"screen": {"python": "screen"}, "extract": {"python": "extract", "needs": "screen", "retries": 0}}

    @pytest.fixture(autouse=True)
    def functions(self, names):
        exec("def screen(item): return True\ndef extract(item, screen): return f'{screen} {1 // item}'", names)

    @pytest.mark.parametrize(("tolerate", "state"), [(1, "TOLERATED"), (0, "BLOCKED")])
    def test_a_failed_step_leaves_the_others_in_the_table(self, make, tolerate, state):
        plan = make({"t": {"for_each": [0, 1], "tolerate": tolerate, "tasks": self.STEPS}})
        plan.run(keep_going=True)
        plan.export("out")
        for table in (plan["t"], plan.original("t"), pd.read_parquet("out/tables/1_t.parquet")):
            assert (list(table.screen), list(table.extract.fillna(""))) == ([True, True], ["", "True 1"])
            assert list(table.task_state) == [state, "COMPLETED"]

    def test_a_step_that_failed_in_every_row_keeps_its_column_and_its_place(self, make):
        steps = {"first": {"shell": "false", "retries": 0}, "inner": {"tasks": self.STEPS}}
        (plan := make({"t": {"for_each": [0], "tolerate": 1, "tasks": steps}})).run(keep_going=True)
        assert list(plan["t"].columns[:3]) == ["item", "first", "inner"]
        assert plan["t"].inner[0] == {"screen": True}

    def test_a_failure_is_called_completed_nowhere(self, make):
        (plan := make({"t": {"for_each": [0, 1], "tolerate": 1, "tasks": self.STEPS}})).run()
        plan.export("out")
        for shown in (
            plan.tasks.state,
            restarted(plan).tasks.state,
            plan.sql("FROM tasks").set_index("id").state,
            pd.read_csv("out/tasks.csv", index_col="id").state,
            dict(plan.graph.nodes(data="state")),
        ):
            assert [shown[task] for task in ("t", "t/0", "t/0/screen", "t/0/extract", "t/1")] == [
                *("READY", "TOLERATED", "COMPLETED", "TOLERATED", "COMPLETED")
            ]

    def test_the_original_has_what_followed_from_the_steps_own_result(self, make):
        (plan := make({"t": {"for_each": [1, 2], "tasks": self.STEPS}})).run()
        plan.override("t", pd.DataFrame({"screen": [False]}))
        assert list(plan.original("t").extract) == ["True 1", "True 0"]
        plan.run()
        plan.export("out")
        assert list(plan["t"].extract) == ["False 1", "True 0"]
        for table in (plan.original("t"), pd.read_parquet("out/tables/1_t_original.parquet")):
            assert (list(table.screen), list(table.extract)) == ([True, True], ["True 1", "True 0"])
            assert set(table.task_state) == {"COMPLETED"}

    def test_the_original_keeps_a_failure_that_was_overridden(self, make):
        (plan := make({"t": {"for_each": [0, 1], "tolerate": 1, "tasks": self.STEPS}})).run()
        plan.override("t/0/extract", "mine")
        plan.run()
        original = plan.original("t")
        assert (plan["t"].extract[0], plan["t"].task_state[0]) == ("mine", "COMPLETED")
        assert (original.screen[0], original.task_state[0]) == (True, "TOLERATED")
        assert "ZeroDivisionError" in original.task_error[0]


def test_an_earlier_store_shows_its_failed_row_and_pays_for_nothing_again(api):
    shutil.unpack_archive(Path(__file__).parents[1] / "store" / "format_2_failed.zip")
    plan = Plan.recover("failed", {}, client=api.client)
    assert list(plan["rows"].task_state) == ["TOLERATED", "COMPLETED"]
    assert states(plan)["rows/0"] == "TOLERATED(error)"
    assert list(plan.sql("SELECT id FROM tasks WHERE state = 'TOLERATED'").id) == ["rows/0"]
    assert (plan.run().outcome, api.requests) == ("finished", [])


class TestOverridingAssembledResults:
    BOOK = {"reduce": "texts", "fan_in": 2, "prompt": "Merge {{ items }}"}
    LOOP = {"prompt": "Improve {{ texts }}", "until": "round == 2"}

    @pytest.mark.parametrize("task", [BOOK, LOOP])
    def test_it_stays_when_the_inputs_grow_until_it_is_retried(self, make, names, api, task):
        names["texts"] = list("abc")
        (plan := make({"book": task, "use": "Use {{ book }}"})).run()
        before = plan["book"]
        plan.override("book", "Mine.")
        names["texts"] = list("abcdef")
        api.requests.clear()
        assert (plan.run().results["book"], called(api), restarted(plan)["book"]) == ("Mine.", ["use"], "Mine.")
        plan.export("out")
        assert [one["result"] for one in lines("results.jsonl") if one["overridden"]] == ["Mine."]
        assert plan.compare().after["book"] == "Mine."
        names["texts"] = list("abc")
        plan.retry("book")
        assert (plan.run().results["book"], called(api)) == (before, ["use"])

    def test_a_reduce_over_a_fan_out_says_that_its_rows_have_changed(self, make, names):
        names["texts"] = list("abc")
        plan = make(
            {"rows": {"for_each": "texts", "prompt": "{{ item }}"}, "book": self.BOOK | {"reduce": "rows.result"}}
        )
        plan.override("book", "Mine.")
        plan.run()
        plan.override("book", "Mine.")
        names["texts"] = list("abcd")
        assert "The inputs of `book` have changed" in str(plan.run())
        assert plan["book"] == "Mine."

    def test_a_row_that_is_a_loop_has_its_own_last_round_as_its_original(self, make, names):
        names["texts"] = "x"
        (plan := make({"t": self.LOOP | {"for_each": [1, 2]}})).run()
        before = list(plan["t"].result)
        plan.override("t", pd.Series(["Mine."]))
        assert (list(plan["t"].result), list(plan.original("t").result)) == (["Mine.", before[1]], before)

    def test_a_group_takes_a_dict_or_the_value_of_its_combine(self, make):
        plan = make({"g": {"tasks": {"a": "A.", "b": "B."}}, "h": {"tasks": {"c": "C.", "combine": "Join {{ c }}"}}})
        plan.run()
        plan.override("g", {"a": "Mine."})
        plan.override("h", "Whole.")
        assert (plan["g"]["a"], plan["g"]["b"][:6], plan["h"]) == ("Mine.", "sample", "Whole.")
        with pytest.raises(PlanError, match="any of `a`, `b`"):
            plan.override("g", {"z": 1})


class TestOverridesThatGo:
    def test_a_retry_or_a_rejection_of_the_parent_names_them(self, make, capsys):
        plan = make({"t": {"for_each": "range(3)", "prompt": "{{ item }}"}})
        for redo in (lambda: plan.retry(all=True), lambda: plan.reject("t", "Again.")):
            plan.run()
            plan.override("t/2", f"Mine, {plan['t/2']}")
            redo()
            assert "removes your override of `t/2`" in capsys.readouterr().out

    def test_a_click_that_would_remove_one_is_refused(self, make):
        (plan := make({"t": {"for_each": "range(3)", "prompt": "{{ item }}"}})).run()
        plan.override("t/2", "Mine.")
        with pytest.raises(PlanError, match="would remove your override of `t/2`"):
            session_of(plan).send(Reject("t", "Again.", seen=session_of(plan).overview().tasks["t"].version))
        assert plan["t/2"] == "Mine."

    @pytest.mark.filterwarnings("ignore:Your override")
    def test_an_export_keeps_one_whose_row_is_gone(self, make):
        (plan := make({"t": {"for_each": ["a", "b", "c"], "prompt": "{{ item }}"}})).run()
        plan.override("t/2", "Mine.")
        (plan := make({"t": {"for_each": ["a", "b"], "prompt": "{{ item }}"}})).run()
        plan.export("out")
        assert [(one["task"], one["unused_override"]) for one in lines("decisions.jsonl")] == [("t/2", "Mine.")]


class TestRetryingAll:
    TASKS = {"topic": "Name a topic.", "rows": {"for_each": "range(3)", "prompt": "{{ topic }} {{ item }}"}}

    @pytest.fixture(autouse=True)
    def same_reply(self, api, numbered):
        api.script = {"*": "The same."}

    def test_it_reaches_the_rows_of_a_later_fan_out(self, make, api):
        (plan := make(self.TASKS)).run()
        plan.retry(all=True)
        plan.run()
        assert len(api.requests) == 8

    @pytest.mark.parametrize("work", [{}, {"until": "round == 2"}])
    def test_it_reaches_rows_that_an_earlier_retry_took_away(self, make, api, work):
        (
            plan := make(
                self.TASKS | {"rows": self.TASKS["rows"] | work, "other": {"repeat": 2, "prompt": "{{ topic }}"}}
            )
        ).run()
        first = sorted(called(api))
        api.requests.clear()
        plan.retry("topic")
        plan.retry("rows", all=True)
        plan.run()
        assert sorted(called(api)) == [task for task in first if not task.startswith("other")]

    def test_a_plain_retry_reaches_failed_rows_behind_other_failed_rows(self, make, api):
        rows = {"for_each": "range(2)", "output": "int", "tolerate": 1, "retries": 0, "prompt": "{{ item }}"}
        api.script = {"a/1": "No.", "b/1": "No.", "*": 1}
        (plan := make({"a": rows, "b": rows | {"needs": "a", "bare": True}})).run()
        api.script = {"*": 1}
        plan.retry()
        assert plan.run().tolerated == {}


class TestIdenticalRows:
    TASK = {"for_each": "table", "key": "id", "prompt": "Rate {{ item.text }}", "bare": True}

    @pytest.mark.parametrize("work", [{}, {"until": "round == 1"}])
    @pytest.mark.parametrize("turns", ["a b ab", "a b ba", "a ba", "a b c abc", "xa xb xab xa xab", "ab c cba"])
    def test_they_never_share_a_reply_and_their_export_replays(self, make, names, api, turns, work):
        for ids in turns.split():
            names["table"] = pd.DataFrame({"id": list(ids), "text": "No abstract."})
            (plan := make({"t": self.TASK | work})).run()
            assert plan["t"].result.is_unique
        assert len(api.requests) == max(map(len, turns.split()))
        plan.export("out")
        assert list(replay(names).run(offline=True).results["t"].result) == list(plan["t"].result)


class TestRenames:
    @pytest.mark.parametrize(
        ("key", "one", "other"),
        [
            ("files", "alice.txt", "bob.txt"),
            ("system", "You are Alice.", "You are Bob."),
            ("needs", "x", "y"),
            ("model", "low", "high"),
            ("examples", [{"prompt": "a", "reply": "b"}], [{"prompt": "c", "reply": "d"}]),
            ("reduce", "[1, 2]", "[3, 4]"),
            ("when", "x is not none", "y is not none"),
        ],
    )
    @pytest.mark.filterwarnings("ignore:Your override")
    def test_a_task_that_reads_something_else_is_a_new_one(self, make, api, key, one, other):
        for name in ("alice", "bob"):
            Path(f"{name}.txt").write_text(name)
        (plan := make({"x": "X.", "y": "Y.", "alice": {"prompt": "Sum up.", key: one}})).run()
        plan.reject("alice", "Mention Alice.")
        plan.override("alice", "Mine.")
        assert make({"x": "X.", "y": "Y.", "bob": {"prompt": "Sum up.", key: other}}).run().results["bob"] != "Mine."
        assert "Mention Alice" not in str(api.requests[-1].body)
        assert make({"x": "X.", "y": "Y.", "ann": {"prompt": "Sum up.", key: one}}).run().results["ann"] == "Mine."

    @pytest.mark.parametrize(
        "shape",
        [
            lambda who, name: {f"{name}_text": f"About {who}.", f"{name}_sum": f"Sum up {{{{ {name}_text }}}}"},
            lambda who, name: {name: {"tasks": {"text": f"About {who}.", "sum": "Sum up {{ text }}"}}},
            lambda who, name: {name: {"tasks": {"text": f"About {who}.", "sum": {"python": "shout"}}}},
            lambda who, name: {name: {"prompt": f"Study {who}.", "tasks": {"sum": "Sum up."}}},
        ],
    )
    @pytest.mark.filterwarnings("ignore:Your override")
    def test_so_is_one_whose_words_lead_to_other_tasks(self, make, names, shape):
        exec("def shout(text): return text.upper()", names)

        def last(plan):
            return plan.tasks.index[-1]

        (plan := make(shape("Alice", "a"))).run()
        plan.override(last(plan), "Mine.")
        for who, name, is_same in [("Alice", "b", True), ("Bob", "c", False)]:
            (plan := make(shape(who, name))).run()
            assert (plan[last(plan)] == "Mine.") == is_same

    def test_two_alike_tasks_each_follow_their_own_source(self, make, api):
        (plan := make({"a": "A.", "b": "B.", "sa": "Sum {{ a }}", "sb": "Sum {{ b }}"})).run()
        plan.override("sa", "Mine.")
        (plan := make({"c": "A.", "d": "B.", "sd": "Sum {{ d }}", "sc": "Sum {{ c }}"})).run()
        assert (plan["sc"], len(api.requests)) == ("Mine.", 4)


class Verdict(BaseModel):
    include: bool


class TestReplayingDecisions:
    TASKS = {"book": "Write a codebook.", "apply": {"for_each": "texts", "prompt": "{{ book }} {{ item }}"}}

    def test_overrides_are_applied_and_the_originals_are_there_too(self, make, names):
        names["texts"] = list("abc")
        (plan := make(self.TASKS)).run(until="book")
        plan.override("book", "Mine.")
        plan.run()
        plan.retry("apply/2")
        plan.run()
        plan.override("apply/2", "Corrected.")
        plan.export("out")
        again = replay(names)
        assert (again.run(offline=True).outcome, again["book"]) == ("finished", "Mine.")
        assert list(again["apply"].task_source) == ["recorded", "recorded", "override"]
        assert list(again["apply"].result) == list(plan["apply"].result)
        assert list(again.original("apply").result) == list(plan.original("apply").result)
        again.retry("apply/2")
        assert again.run(offline=True).remaining == ["apply", "apply/2"]

    def test_an_override_is_not_put_on_other_data(self, make, names, api):
        names["texts"] = list("abc")
        (plan := make(self.TASKS)).run()
        plan.override("apply/2", "Corrected.")
        plan.export("out")
        other = Plan({"recorded": "out", "tasks": self.TASKS}, "other", {"texts": list("abz")}, client=api.client)
        with pytest.warns(PlanWarning, match="rows of `apply` that hold other data"):
            assert other.run().results["apply/2"] == "sample 4"

    def test_answers_and_rejections_lead_to_the_same_requests(self, make, names, api):
        ask = ToolCall("ask_user", question="Which ages?")
        api.script = {"t/1": iter(["No number.", ask, "7"]), "t/2": iter([ask, "8", "9"]), "g/a": iter("xy"), "*": "1"}
        plan = make(
            {"t": {"for_each": "range(3)", "prompt": "{{ item }}", "output": "int"}, "g": {"tasks": {"a": "A."}}}
        )
        plan.run()
        plan.answer("t/1", "Adults.")
        plan.answer("t/2", "Children.")
        plan.run()
        plan.reject("t/2", "Too low.")
        plan.reject("g", "Another letter.")
        plan.run()
        plan.export("out")
        assert {one.get("answer") or one.get("rejection") for one in lines("decisions.jsonl")} == {
            *("Adults.", "Children.", "Too low.", "Another letter.", None)
        }
        results = replay(names).run(offline=True).results
        assert (list(results["t"].result), results["g"]) == ([1, 7, 9], {"a": "y"})


@pytest.mark.parametrize(
    ("value", "keys"),
    [
        (None, {}),
        (np.int64(3), {}),
        ({1, 2}, {}),
        (pd.DataFrame({"code": ["a", "b"], "n": [1, 2]}), {}),
        (Verdict(include=True), {"output": "Verdict"}),
        ("Mine.", {"reduce": "[1, 2]"}),
    ],
)
def test_an_override_of_a_task_that_never_ran_is_replayed_with_its_type(make, names, value, keys):
    names["Verdict"] = Verdict
    (plan := make({"a": {"prompt": "A."} | keys})).override("a", value)
    plan.export("out")
    again = replay(names).run(offline=True).results["a"]
    assert again.equals(value) if isinstance(value, pd.DataFrame) else again == value


def test_an_override_that_json_cannot_hold_is_asked_for(make, names):
    (plan := make({"a": "A."})).override("a", {1: b"x"})
    plan.export("out")
    again = replay(names)
    assert "Set it yourself" in again.run(offline=True).causes["a"]
    again.override("a", {1: b"x"})
    assert again.run(offline=True).outcome == "finished"


def test_a_value_that_refers_to_itself_is_exported(make, names):
    exec("def loop(item=0):\n    value = {'n': item}\n    value['me'] = [value, value]\n    return value", names)
    (plan := make({"a": {"python": "loop"}, "t": {"for_each": "range(2)", "python": "loop"}, "b": "B."})).run()
    plan.override("b", names["loop"](5))
    with warnings.catch_warnings(action="error"):
        plan.export("out")
    assert lines("results.jsonl")[0]["result"] == "{'n': 0, 'me': [{...}, {...}]}"
    assert list(pd.read_csv("out/tables/1_t.csv").n) == [0, 1]
