"""Loops, an agent's further rounds of subtasks, and attempts that build on each other."""

import re
from pathlib import Path

import pytest
from helpers import called, restarted, states, worked

from orchestrate_kit import PlanError
from orchestrate_kit.testing import ToolCall, Turns

STEPS = {"draft": "Write. Last grade: {{ previous.grade }}.", "grade": {"prompt": "Grade {{ draft }}", "output": "int"}}


@pytest.fixture
def polish(make, api):
    """Each round's grade is twice its number."""
    api.script = {"*/grade": lambda request: 2 * int(request.task.split("/")[-2]), "*": lambda request: request.task}
    return lambda **keys: make({"polish": {"until": "grade >= 6", "tasks": STEPS, **keys}, "send": "Send {{ polish }}"})


class TestLoops:
    def test_each_round_sees_the_last_and_the_result_is_the_last_rounds(self, polish, api):
        plan = polish()
        assert plan.run().outcome == "finished"
        assert restarted(plan)["polish"] == {"draft": "polish/3/draft", "grade": 6}
        assert re.findall(r"Last grade: (\S+)\.", " ".join(one.prompt for one in api.requests)) == [
            "(missing)",
            "2",
            "4",
        ]

    def test_running_out_says_so_and_more_rounds_go_on_from_there(self, polish, api):
        plan = polish(rounds=2)
        assert plan.run().blocked == {"polish": "error"}
        assert "`grade >= 6` is still false after 2 rounds" in plan.why("send")
        assert "Raise its `rounds`" in plan.why("polish")
        assert polish(rounds=2).run().blocked == {"polish": "error"}
        assert polish(rounds=9).run().outcome == "finished"
        assert worked(plan) == ["polish/3/draft", "polish/3/grade", "send"]
        assert polish(rounds=2).run().blocked == {"polish": "error"}
        assert (polish().run().outcome, len(api.requests)) == ("finished", 7)

    def test_a_variable_in_until_is_followed(self, polish, api, names):
        for names["bar"], grade in [(6, 6), (2, 2), (8, 8)]:
            (plan := polish(until="grade >= bar")).run()
            assert plan["polish"]["grade"] == grade
        assert len([task for task in called(api) if task != "send"]) == 8

    @pytest.mark.parametrize("rounds", [2, 5])
    def test_changing_an_early_round_removes_the_later_ones(self, polish, rounds):
        (plan := polish(rounds=rounds)).run()
        plan.override("polish/1/grade", 10)
        assert "polish/2" not in plan
        assert plan.run().outcome == "finished"
        assert (plan["polish"]["grade"], worked(plan)) == (10, ["send"])

    @pytest.mark.parametrize("name", ["result", "grow"])
    def test_a_single_task_loops_in_each_row(self, make, names, name):
        names["double"] = lambda item, previous, round: (previous or item) * 2
        plan = make({"grow": {"for_each": [1, 5, 20], "python": "double", "until": f"{name} > 10"}})
        plan.run()
        assert list(plan["grow"].result) == [16, 20, 40]

    def test_loops_nest_and_previous_means_the_inner_one(self, make, names):
        names["count"] = lambda previous, round: f"{previous or ''}{round}"
        inner = {"python": "count", "until": "round == 3"}
        plan = make({"outer": {"until": "previous.inner == inner", "tasks": {"inner": inner}}})
        plan.run()
        assert (plan["outer/2"], "outer/3" in plan) == ({"inner": "123"}, False)

    def test_a_row_whose_loop_fails_or_runs_out_can_be_tolerated(self, make, names):
        names["step"] = lambda item, round: item // (item - round)
        plan = make({"a": {"for_each": [2, 9, 4], "python": "step", "until": "a == 4", "rounds": 3, "tolerate": 2}})
        assert plan.run().outcome == "finished"
        errors = list(plan["a"].task_error.fillna(""))
        assert ["ZeroDivision" in errors[0], "ran out of rounds" in errors[1], errors[2]] == [True, True, ""]

    def test_an_agent_in_a_row_is_still_shown_the_row(self, make, api):
        make({"a": {"for_each": ["apple"], "prompt": "Round {{ round }}.", "until": "round == 2"}}).run()
        assert ["apple" in one.prompt for one in api.requests] == [True, True]

    def test_commands_go_on_in_one_workspace(self, make):
        steps = {"add": {"shell": "echo x >> log"}, "lines": {"shell": "wc -l < log", "output": "int", "needs": "add"}}
        for rounds in (2, 4):
            (plan := make({"fill": {"until": "lines == 3", "rounds": rounds, "workspace": "w", "tasks": steps}})).run()
        assert (plan.run().outcome, Path("w/log").read_text()) == ("finished", "x\nx\nx\n")

    def test_preview_counts_the_first_round_as_sure_and_the_others_as_possible(self, polish):
        actions = (plan := polish(rounds=3)).preview().tasks.action
        assert list(actions.filter(like="/draft")) == ["run", "maybe", "maybe"]
        plan.run()
        assert set(plan.preview().tasks.action) == {"reuse"}

    def test_a_cycle_among_the_steps_is_a_deadlock(self, make):
        plan = make({"l": {"until": "a == 'x'", "tasks": {"a": "{{ b }}", "b": "{{ a }}"}}})
        assert plan.run().cycles == [["l/1/a", "l/1/b"]]

    def test_until_and_steps_take_a_loop_to_its_end(self, polish):
        plan = polish()
        assert plan.run(until="polish").outcome == "finished"
        assert states(plan)["send"] == "QUEUED"
        plan.retry("polish", all=True)
        assert "finished" in [plan.step().outcome for _ in range(12)]

    @pytest.mark.parametrize(
        ("keys", "message"),
        [
            ({"until": "1 > 2"}, "names nothing in the loop"),
            ({"until": "round > 5"}, "false in all of its 5 rounds"),
            ({"until": "graed > 5"}, "Did you mean `grade`?"),
            ({"until": "draft > 5"}, "is text"),
            ({"rounds": 0}, "`rounds` cannot be 0"),
            ({"until": None, "rounds": 2}, "only applies with `until`"),
        ],
    )
    def test_a_loop_that_cannot_end_is_refused(self, polish, keys, message):
        with pytest.raises(PlanError, match=re.escape(message)):
            polish(**keys)


class TestALeadAgent:
    @pytest.fixture
    def lead(self, make, api):
        def respond(request):
            if "combine" not in request.task.rpartition("/")[2] and request.task != "lead":
                return f"found by {request.task[-1]}"
            found = sorted(re.findall(r"found by (\d)", request.prompt))
            if request.turn or len(found) == 3 or "spawn_subtask" not in request.tools:
                return "Waiting." if request.turn else " ".join(found)
            return ToolCall("spawn_subtask", name=f"look{len(found)}", prompt=f"Look {len(found)}.")

        api.script = respond
        return lambda **decompose: make({"lead": {"prompt": "Find out.", "decompose": decompose}})

    def test_it_reads_the_results_and_spawns_more_until_it_is_content(self, lead, api):
        (plan := lead(rounds=9)).run()
        assert restarted(plan)["lead"] == "0 1 2"
        assert api.requests[-2].prompt.count("Find out.") == 1

    def test_its_rounds_and_tasks_are_capped_and_raising_them_goes_on(self, lead, api):
        for decompose, result in [({"rounds": 1}, "0"), ({"rounds": 2}, "0 1"), ({"rounds": 1}, "0")]:
            (plan := lead(**decompose)).run()
            assert plan["lead"] == result
        assert len(called(api)) == 6

    def test_a_name_from_an_earlier_round_is_refused(self, make, api):
        api.script = {"lead/look": "Seen.", "*": Turns(ToolCall("spawn_subtask", name="look", prompt="Look."), "Done.")}
        make({"lead": {"prompt": "Find out.", "decompose": {"rounds": 2}}}).run()
        assert "is taken" in str(api.requests[-1].tool_results)


class TestRollbackAtTheEnd:
    @pytest.mark.parametrize("workspace", ["w", {"copy": "w"}])
    @pytest.mark.parametrize(("retries", "outcome"), [(2, "finished"), (1, "blocked")])
    def test_attempts_build_on_each_other_and_only_the_last_failure_undoes_them(
        self, make, workspace, retries, outcome
    ):
        Path("w").mkdir()
        task = {"shell": "echo x >> log", "check": {"shell": "test $(wc -l < log) = 3"}, "rollback": "end"}
        plan = make({"a": {**task, "workspace": workspace, "retries": retries}})
        plan.step()
        assert list(Path("w").iterdir()) == []
        assert plan.run(keep_going=True).outcome == outcome
        if outcome == "finished":
            assert (plan.folder("a") / "log").read_text() == "x\nx\nx\n"
        else:
            assert list(Path("w").iterdir()) == []

    @pytest.mark.parametrize("rollback", ["end", "attempt"])
    def test_the_agent_sees_its_last_output_and_files_even_after_a_restart(self, make, api, rollback):
        first = Turns(ToolCall("write", path="f.py", content="first try"), "not a number")
        api.script = lambda request: (
            Turns(ToolCall("read", path="f.py"), "2") if "feedback" in request.prompt else first
        )
        plan = make(
            {
                "a": {
                    "prompt": "Fix.",
                    "tools": ["read", "write"],
                    "output": "int",
                    "rollback": rollback,
                    "workspace": "w",
                }
            }
        )
        plan.step()
        type(plan).recover("p", {}, client=api.client).run()
        last = api.requests[-1]
        assert ("<your_last_output>\nnot a number" in last.prompt, "first try" in str(last.tool_results)) == (
            rollback == "end",
        ) * 2

    def test_a_file_that_a_person_changed_between_attempts_is_not_written_over(self, make):
        plan = make(
            {"a": {"shell": "test -e f && cat f || (echo ours > f; false)", "workspace": "w", "rollback": "end"}}
        )
        plan.step()
        Path("w/f").write_text("theirs")
        assert plan.run().results["a"] == "theirs"
