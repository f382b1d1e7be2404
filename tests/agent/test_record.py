"""The record of calls: what it holds, going on from it, and replaying it."""

import json
import shutil
from itertools import count
from pathlib import Path

import duckdb
import pytest
from helpers import Latch, called, real_client, restarted, states
from hypothesis import given
from hypothesis import strategies as st

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.cli import main
from orchestrate_kit.store import spans
from orchestrate_kit.testing import Fault, Reply, ToolCall, Turns

RUBRIC = " ".join(f"Rule {n}: judge naïvely." for n in range(400))


def numbering():
    numbers = count()
    return lambda request: f"sample {next(numbers)}"


@given(st.lists(st.lists(st.sampled_from(["a" * 70, "é" * 30, "xyz" * 40, "q", RUBRIC[:700]]), max_size=6), max_size=5))
def test_spans_give_back_each_text(texts):
    stored, like = {}, spans.Spanned("", [])
    for record, text in enumerate(map("".join, texts)):
        like, stored[record] = spans.split(text, like, record)
        assert "".join(stored[one][start : start + length] for one, start, length in like.spans) == text


def test_every_call_is_stored_exactly_and_what_rows_share_only_once(make, api, names, capsys):
    names["rubric"], api.script = RUBRIC, {"rows/3": iter([Fault(500), "late"]), "*": "ok"}
    rows = {"for_each": "range(50)", "prompt": "Row {{ item }}. {{ rubric }} Again, {{ item }}.", "bare": True}
    (plan := make({"rows": rows})).run()
    calls = plan.sql("FROM requests")
    assert sorted(json.dumps({**json.loads(one), "stream": True}, sort_keys=True) for one in calls.request) == sorted(
        json.dumps({**request.body, "stream": True}, sort_keys=True) for request in api.requests
    )
    assert [json.loads(one)["content"][1]["text"] for one in calls[calls.task == "rows/3"].reply.dropna()] == ["late"]
    assert (set(calls.source), set(calls.model.dropna()), set(calls.attempt)) == (
        {"scripted"},
        {"claude-sonnet-5-6"},
        {1},
    )
    assert plan.sql("SELECT sum(length(data)) FROM all_messages WHERE kind = 'request'").iloc[0, 0] < 4 * len(RUBRIC)
    assert main(["show", "rows/7", "--request"]) == 0
    assert f"Row 7. {RUBRIC} Again, 7." in " ".join(capsys.readouterr().out.split())


class TestScriptedResults:
    def test_they_are_marked_and_made_again_by_a_real_client(self, make, api, names):
        tasks = {"rows": {"for_each": "range(3)", "prompt": "Work."}, "fails": {"prompt": "N.", "output": "int"}}
        tasks["judged"] = {"shell": "echo 1 >> runs; echo 1", "success": "It is 1."}
        (plan := make(tasks)).run(keep_going=True)
        plan.override("rows/2", "Mine.")
        assert list(plan["rows"].task_source) == ["scripted", "scripted", "override"]
        assert "2 results are scripted" in (plan.export("out") / "README.md").read_text()
        api.requests.clear()
        api.script = lambda request: {"passed": True, "reason": ""} if "<criterion>" in request.prompt else "1"
        real = Plan({"tasks": tasks}, "p", names, client=real_client(api))
        assert "scripted API" in real.why("rows/0")
        assert list(real.preview().tasks.action) == ["run", "run", "reuse", "run", "check"]
        assert real.run().outcome == "finished"
        assert list(real["rows"].task_source) == ["anthropic", "anthropic", "override"]
        assert (len(api.requests), Path("runs").read_text()) == (4, "1\n")
        make(tasks).run()  # a rehearsal never replaces a real result
        real.run()
        assert (len(api.requests), "scripted" in repr(real.run())) == (4, False)

    def test_undoing_an_edit_does_not_bring_one_back(self, make, api, names):
        api.script = numbering()
        make({"a": "One."}).run()
        for prompt in ("Two.", "One."):
            (real := Plan({"tasks": {"a": prompt}}, "p", names, client=real_client(api))).run()
        assert real["a"] == "sample 2"


class TestGoingOn:
    @pytest.fixture
    def looked_up(self, api, names):
        names["seen"] = seen = Unhashed()

        def look(turn: int):
            """Looks."""
            seen.append(turn)
            return turn

        def turn(n):
            return [ToolCall("look", turn=n), ToolCall("shell", command=f"echo {n} >> log.txt")]

        names["look"], self.latch = look, Latch(turn(3))
        api.script = {"a": Turns(turn(0), turn(1), turn(2), self.latch, "Done.")}
        return seen

    @pytest.mark.parametrize("workspace", [{}, {"workspace": "shared"}, {"workspace": {"copy": "shared"}}], ids=str)
    @pytest.mark.parametrize("how", ["pause", "kill"])
    def test_no_reply_or_tool_call_is_repeated_and_the_workspace_is_as_it_was(
        self, make, api, names, looked_up, workspace, how
    ):
        Path("shared").mkdir()
        plan = make({"a": {"prompt": "Work.", "tools": ["look", "shell"], **workspace}})
        plan.run(background=True)
        self.latch.wait()
        plan.pause(now=True)
        plan.wait()
        if how == "kill":
            shutil.copytree(".orchestrate", "copy")
            with duckdb.connect("copy/p.duckdb") as db:
                db.execute("DELETE FROM journal WHERE seq > (SELECT max(seq) FROM journal WHERE kind = 'request')")
            plan = Plan.recover("p", names, "copy", api.client)
        self.latch.release.set()
        assert plan.run().outcome == "finished"
        assert ([request.turn for request in api.requests], looked_up) == ([0, 1, 2, 3, 3, 4], [0, 1, 2, 3])
        assert (plan.folder("a") / "log.txt").read_text() == "0\n1\n2\n3\n"

    def test_tools_run_again_if_the_workspace_was_changed_in_between(self, make, api, looked_up):
        Path("shared").mkdir()
        plan = make({"a": {"prompt": "Work.", "tools": ["look", "shell"], "workspace": "shared"}})
        plan.run(background=True)
        self.latch.wait()
        plan.pause(now=True)
        plan.wait()
        Path("shared/log.txt").write_text("mine\n")
        self.latch.release.set()
        plan.run()
        assert (len(api.requests), Path("shared/log.txt").read_text()) == (6, "mine\n0\n1\n2\n3\n")

    def test_a_budget_stop_loses_no_turn(self, make, api, names):
        names["look"] = lambda turn: turn
        api.script = lambda r: (
            Reply(calls=[ToolCall("look", turn=r.turn)], output_tokens=900) if r.turn < 7 else "Done."
        )
        plan = make({"a": {"prompt": "Work.", "tools": "look", "max_tokens": 1000}}, budget=0.05)
        assert plan.run().outcome == "budget"
        assert plan.run(budget=1).outcome == "finished"
        turns = [
            request.turn
            for request in api.requests
            if request.usage["output_tokens"] >= min(900, request.body["max_tokens"] + 1)
        ]
        assert turns == list(range(7))

    def test_after_a_tool_is_edited_replies_are_used_until_a_request_differs(self, make, api, names):
        api.script = Turns(ToolCall("look", n=1), ToolCall("look", n=2), "Done.")
        for code, turns in [("n", [0, 1, 2]), ("n + 0", []), ("n * n", [2])]:
            exec(f"def look(n: int): return {code}", names)
            api.requests.clear()
            (plan := make({"rows": {"for_each": [0], "prompt": "Work.", "tools": "look"}})).run()
            assert [request.turn for request in api.requests] == turns
            assert plan["rows"].task_cost[0] == pytest.approx(plan.log.cost.iloc[1], rel=0.02)
        plan.retry("rows/0")
        restarted(plan, names, api.client).run()
        assert [request.turn for request in api.requests] == [2, 0, 1, 2]


class Unhashed(list):
    def __reduce__(self):
        return list, ()


class TestRenaming:
    @pytest.fixture(autouse=True)
    def numbered(self, api):
        api.script = numbering()

    def test_renaming_and_moving_are_free_and_keep_decisions(self, make, api):
        def plan_with(a, rows, step, path=""):
            steps = {step: "Step {{ item }}.", "next": {"prompt": "Next.", "needs": step}}
            first = {a: "First."} if not path else {path[:-1]: {"tasks": {a: "First."}}}
            return make(
                {
                    **first,
                    rows: {"for_each": "range(2)", "tasks": steps},
                    "reads": f"Read {{{{ {path}{a} }}}}.",
                    "needs": {"prompt": "Need.", "needs": path + a},
                }
            )

        (plan := plan_with("a", "rows", "step")).run()
        plan.override("rows/1/next", "Mine.")
        before = plan["a"]
        for names in [
            ("b", "rows", "step"),
            ("b", "table", "stage"),
            ("c", "table", "stage", "g/"),
            ("a", "rows", "step"),
        ]:
            (plan := plan_with(*names)).run()
            assert (len(api.requests), plan[names[0]], plan[f"{names[1]}/1/next"]) == (7, before, "Mine.")

    def test_two_live_tasks_and_two_plans_are_separate_samples(self, make, api, names):
        make({"a": "Same."}).run()
        make({"b": "Same."}).run()
        (plan := make({"a": "Same.", "b": "Same.", "c": "Same."}, concurrency=1)).run()
        assert (plan["b"], {plan["a"], plan["c"]}) == ("sample 0", {"sample 1", "sample 2"})
        assert Plan({"tasks": {"a": "Same."}}, "other", names, client=api.client).run().results["a"] == "sample 3"

    def test_an_old_name_can_be_given_to_a_new_task_at_once(self, make, api):
        make({"a": "One.", "b": "Two."}, concurrency=1).run()
        (plan := make({"a": "Zero.", "b": "One.", "c": "Two."})).run()
        assert [plan[name] for name in "abc"] == ["sample 2", "sample 0", "sample 1"]
        assert restarted(plan, client=api.client).why() == "Every task is finished and up to date."

    def test_a_result_that_was_rejected_under_a_new_name_stays_rejected(self, make, api):
        for name in "aba":
            (plan := make({name: "One.", "c": {"prompt": "Two.", "needs": name}})).run()
            if name == "b":
                plan.retry("c")
        assert plan["c"] == "sample 2"


class TestReplay:
    TASKS = {
        "rows": {"for_each": "range(4)", "prompt": "The same.", "bare": True},
        "sum": {"prompt": "Add {{ rows }}", "tools": "add", "output": "int", "success": "Right.", "model": "gpt"},
    }
    SETTINGS = {"models": {"gpt": {"id": "gpt-5.5", "api": "openai"}}}

    @pytest.fixture
    def first(self, make, api, names, monkeypatch):
        exec("def add(a: int, b: int):\n    open('added', 'a').write('x')\n    return a + b", names)
        api.script = {"sum": iter(["three", ToolCall("add", a=1, b=2), "3"]), "*": numbering()}
        plan = make(self.TASKS, **self.SETTINGS)
        plan.run(until="rows")
        plan.retry("rows/1")
        plan.run()
        plan.export("out")
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        return plan

    def replaying(self, names, tasks=None, recorded="out", **more):
        return Plan({"tasks": tasks or self.TASKS, "recorded": recorded, **self.SETTINGS}, "again", names, **more)

    @pytest.mark.parametrize("recorded", ["out", "out/requests.jsonl", "p"])
    def test_it_gives_the_same_results_for_nothing_and_functions_really_run(self, first, names, recorded):
        plan = self.replaying(names, recorded=recorded)
        assert "4 free, since its first request is on record" in repr(plan.preview(until="rows"))
        report = plan.run()
        assert (report.outcome, report.spent, plan["sum"], Path("added").read_text()) == ("finished", 0, 3, "xx")
        assert list(plan["rows"].result) == list(first["rows"].result)
        assert set(plan["rows"].task_source) == set(plan.sql("FROM requests").source) == {"recorded"}
        assert "5 results are scripted" in repr(report)
        plan.export("out2")
        third = Plan({"tasks": self.TASKS, "recorded": "out2", **self.SETTINGS}, "third", names)
        assert third.run(offline=True).results["sum"] == 3

    def test_offline_sends_nothing_and_says_how_a_request_differs(self, first, api, names):
        api.requests.clear()
        tasks = {"rows": {**self.TASKS["rows"], "for_each": "range(5)"}, "new": {"prompt": "The sane.", "bare": True}}
        plan = self.replaying(names, tasks, client=api.client)
        assert (plan.run(offline=True).remaining, api.requests) == (["rows", "rows/4", "new"], [])
        assert "each reply to it has been used" in plan.why("rows/4")
        assert '`messages.0.content` is "The sane." here and "The same." there' in plan.why("new")
        plan.retry("rows/0")
        plan.run()
        assert sorted(called(api)) == ["new", "rows/0", "rows/4"]

    def test_a_damaged_record_is_named_and_nothing_is_bought_instead(self, first, api, names):
        with Path("out/requests.jsonl").open("a") as file:
            file.write('{"request": 3}\n')
        api.requests.clear()
        plan = self.replaying(names, client=api.client)
        assert ("Line 10 of out/requests.jsonl" in repr(plan.run()), api.requests) == (True, [])
        assert states(plan)["rows/0"] == "QUEUED"
        with pytest.raises(PlanError, match="`elsewhere` is neither"):
            self.replaying(names, recorded="elsewhere")

    def test_the_exports_readme_has_what_a_methods_section_needs(self, first):
        text = Path("out/README.md").read_text()
        assert "| claude-sonnet-5-6 | claude-sonnet-5-6 | scripted | 6 | 4 |" in text
        assert "| 1 | 1 | 0 | 0 | 1 | 1 | 0 | 0 | 0 |" in text
        assert '{"max_output_tokens": 16000, "store": false}' in text
        assert "Add {{ rows }}" in text
