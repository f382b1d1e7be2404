import asyncio
import threading

import pytest
from helpers import Latch, called, fails, restarted, states, until

from orchestrate_kit import PlanError, PlanWarning
from orchestrate_kit.testing import Reply, ToolCall, Turns

ECHO = {"shell": "echo done"}


def test_nesting_1500_deep_finishes_at_concurrency_1(make, names):
    def descend(task, levels):
        return task.spawn("d", python="descend", args={"levels": levels - 1}) if levels else "bottom"

    names["descend"] = descend
    plan = make({"root": {"python": "descend", "args": {"levels": 1500}}})
    assert plan.run(concurrency=1).outcome == "finished"
    result = restarted(plan)["root"]
    for _ in range(1500):
        result = result["d"]
    assert result == "bottom"


def test_a_fast_branch_does_not_wait_for_an_unrelated_slow_task(make, api):
    api.script = {"slow": (slow := Latch())}
    plan = make({"slow": "Slow.", "a": "Fast.", "b": "After {{ a }}", "c": "After {{ b }}"})
    plan.run(background=True)
    until(lambda: states(plan)["c"] == "READY")
    assert states(plan)["slow"] == "RUNNING"
    slow.release.set()
    assert plan.wait().outcome == "finished"


def test_when_slots_are_short_the_longest_remaining_path_goes_first(make, api):
    make({"short": "S.", "head": "H.", "tail": {"prompt": "{{ head }}", "estimate": "1h"}}, concurrency=1).run()
    assert called(api) == ["head", "tail", "short"]


@pytest.mark.parametrize(("plan_limit", "parent_limit"), [(3, None), (8, 3)])
def test_concurrency_is_reached_and_never_passed(make, api, plan_limit, parent_limit):
    api.script = latch = Latch()
    plan = make(
        {"g": {"concurrency": parent_limit, "tasks": {f"t{n}": "Work." for n in range(7)}}}, concurrency=plan_limit
    )
    plan.run(background=True)
    until(lambda: len(api.requests) == 3)
    assert list(states(plan).values()).count("RUNNING") == 3
    latch.release.set()
    assert plan.wait().outcome == "finished"


def test_a_step_is_one_attempt_of_each_task_that_is_runnable_now(make, names):
    names["fail"] = fails()
    plan = make({"a": ECHO, "bad": {"python": "fail"}, "c": ECHO, "b": {**ECHO, "needs": "a"}}, concurrency=1)
    assert plan.step().outcome == "paused"
    assert sorted(plan.log.task) == ["a", "bad", "c"]


def test_until_runs_only_what_a_task_needs_spawns_included(make, names):
    names["split"] = lambda task: task.spawn("part", shell="echo", needs="late")
    plan = make({"a": ECHO, "goal": {"python": "split", "needs": "a"}, "late": ECHO, "other": ECHO})
    report = plan.run(until="goal")
    assert (report.outcome, report.remaining) == ("finished", ["other"])


def test_a_gate_holds_its_dependents_until_it_is_accepted(make):
    plan = make({"a": {**ECHO, "gate": True}, "b": {**ECHO, "needs": "a"}})
    report = plan.run()
    assert (report.outcome, report.cycles) == ("waiting", [])
    assert "%plan accept a" in plan.why("b")
    plan.accept("a")
    assert plan.run().outcome == "finished"


def test_each_answer_reaches_the_task_that_asked_and_finished_siblings_are_kept(make, api):
    def asking(request):
        return "ok" if "researchers_answer" in request.prompt else ToolCall("ask_user", question=f"Q of {request.task}")

    api.script = {"g/done": "ok", "g/*": asking}
    plan = make({"g": {"tasks": {"x": "X.", "y": "Y.", "done": "D."}}})
    assert plan.run().blocked == {"g/x": "question", "g/y": "question"}
    plan = restarted(plan, client=api.client)
    plan.answer("y", "FOR Y")
    assert plan.run().blocked == {"g/x": "question"}
    assert (api.requests[-1].task, "FOR Y" in api.requests[-1].prompt) == ("g/y", True)
    plan.answer("x", "FOR X")
    assert plan.run().outcome == "finished"
    assert "FOR Y" not in api.requests[-1].prompt
    assert called(api).count("g/done") == 1


def test_retrying_a_parent_touches_only_the_failed_child_and_heals_the_chain(make, api):
    api.script = {"g/bad": iter([ToolCall("report_blocked", reason="No.")] * 3)}
    plan = make({"g": {"tasks": {"good": "G.", "bad": "B."}}, "after": "{{ g }}"})
    assert plan.run().outcome == "blocked"
    assert "stranded" in plan.why("g")
    assert plan.retry("g") == ["g/bad"]
    assert plan.run().outcome == "finished"
    assert called(api).count("g/good") == 1
    plan.retry("g", all=True)
    plan.run()
    assert called(api).count("g/good") == 2


def test_pause_now_cancels_without_using_a_retry_and_charges_the_reservation(make, api):
    api.script = iter([latch := Latch(), "ok"])
    plan = make({"a": {"prompt": "Work.", "retries": 0}})
    plan.run(background=True)
    latch.wait()
    with pytest.raises(PlanError, match="already running"):
        plan.run()
    plan.pause(now=True)
    assert (plan.wait().outcome, states(plan), list(plan.log.uncertain)) == ("paused", {"a": "QUEUED"}, [True])
    assert plan.run().outcome == "finished"


def test_a_new_run_takes_over_the_attempts_of_a_paused_one(make, api):
    api.script = {"a": (latch := Latch())}
    plan = make({"a": "A.", "b": "B.", "c": "{{ a }}"}, concurrency=1)
    plan.run(background=True)
    latch.wait()
    plan.pause()
    plan.run(background=True, concurrency=2)
    until(lambda: states(plan)["b"] == "READY")
    latch.release.set()
    assert (plan.wait().outcome, called(api)) == ("finished", ["a", "b", "c"])


def test_the_outcome_of_an_attempt_that_was_retried_meanwhile_is_not_used(make, api):
    api.script = iter([latch := Latch("old"), "new"])
    plan = make({"a": "Work."})
    plan.run(background=True)
    latch.wait()
    plan.retry("a")
    latch.release.set()
    assert plan.wait().results["a"] == "new"


def test_the_fourth_loss_in_a_row_blocks_the_task(make):
    plan = make({"a": ECHO})
    for expected in ("QUEUED", "QUEUED", "QUEUED", "BLOCKED(lost)"):
        plan.run()
        plan = restarted(plan, keep="seq <= (SELECT max(seq) FROM journal WHERE kind = 'starts')")
        assert states(plan) == {"a": expected}


def test_a_missing_name_pauses_the_task_that_needs_it_and_is_no_edit(make, names):
    names |= {"first": lambda: 1, "second": lambda a: a + 1}
    plan = make({"a": {"python": "first"}, "b": {"python": "second", "retries": 0}})
    plan.run(until="a")
    fresh = {"__name__": "__main__"}
    plan = restarted(plan, fresh)
    with pytest.warns(PlanWarning, match="until you define `first`"):
        report = plan.run()
    assert (report.outcome, dict(report.results)) == ("paused", {"a": 1})
    assert "`second` is not defined" in str(report)
    fresh |= names
    assert plan.run().results["b"] == 2


def test_paid_output_survives_a_crash_during_its_check(make, api, names):
    names["fine"] = lambda text: True
    plan = make({"a": {"prompt": "Work.", "check": "fine"}})
    plan.run()
    recovered = restarted(plan, names, api.client, keep="seq < (SELECT min(seq) FROM journal WHERE kind = 'attempt')")
    assert (recovered.run().outcome, len(api.requests)) == ("finished", 1)


def test_a_cycle_through_parent_links_is_found_and_what_is_behind_a_failure_is_not_called_deadlocked(make):
    tasks = {
        "p": {"tasks": {"c": {**ECHO, "needs": "x"}}},
        "x": {**ECHO, "needs": "p"},
        "bad": {"shell": "false"},
        "y": {**ECHO, "needs": "bad"},
    }
    with pytest.warns(PlanWarning, match="cycle"):
        plan = make(tasks)
    report = plan.run(keep_going=True)
    assert (report.outcome, report.cycles) == ("deadlock", [["p", "p/c", "x"]])
    assert (report.causes["x"], report.causes["y"]) == ("in a dependency cycle", "waits on `bad`, which failed")


def test_a_plan_runs_from_inside_a_running_event_loop(make, names):
    async def pause():
        await asyncio.sleep(0)
        return "awaited"

    async def cell():
        return dict(make({"a": {"python": "pause"}, "b": "Work."}).run().results)

    names["pause"] = pause
    assert asyncio.run(cell()) == {"a": "awaited", "b": "A scripted reply for b."}


class TestBudget:
    def test_parallel_calls_share_one_ledger_and_never_pass_the_cap(self, make, api):
        api.script = Reply("long", output_tokens=1000, seconds=0.02)
        plan = make({f"t{n}": {"prompt": "Work.", "max_tokens": 1000} for n in range(16)}, budget=0.1)
        report = plan.run()
        billed = api.billed
        assert report.outcome == "budget"
        assert 0.08 < billed <= 0.1
        assert report.spent == pytest.approx(billed)
        assert not report.blocked

    def test_it_caps_the_total_across_runs_and_a_raise_lasts_until_the_text_changes(self, make, api):
        tasks = {"a": "A.", "b": "B."}
        assert make(tasks, budget=0).run().outcome == "budget"
        assert make(tasks, budget=0).run(budget=1, until="a").outcome == "finished"
        assert "of $1.00" in repr(make(tasks, budget=0))
        assert make(tasks, budget=0.001).run().outcome == "budget"
        assert called(api) == ["a"]

    def test_a_cap_that_trips_in_a_subagent_gives_a_partial_report_and_a_way_on(self, make, api):
        parts = [ToolCall("spawn_subtask", name=name, prompt=f"Write {name}.") for name in "xy"]
        api.script = {"a": Turns(parts, "Split."), "a/x": Reply("long", output_tokens=60_000)}
        plan = make({"a": {"prompt": "Work.", "max_tokens": 60_000}}, concurrency=1, budget={"tokens": 67_000})
        report = plan.run()
        assert (report.outcome, dict(report.results)) == ("budget", {"a/x": "long"})
        assert report.remaining == ["a", "a/y", "a/combine"]
        assert "%plan run --budget tokens=" in str(report)
        assert plan.run(budget={"tokens": 200_000}).outcome == "finished"
        assert called(api) == ["a", "a/x", "a/y", "a/combine"]

    def test_max_tokens_is_lowered_to_what_is_left(self, make, api):
        assert make({"a": "Work."}, budget=0.03).run().outcome == "finished"
        assert 512 <= api.requests[0].body["max_tokens"] < 3000

    def test_a_reply_cut_short_by_the_budget_uses_no_retry(self, make, api):
        api.script = Reply("long", output_tokens=9000)
        plan = make({"a": {"prompt": "Work.", "retries": 0}}, budget=0.03)
        assert (plan.run().outcome, states(plan)) == ("budget", {"a": "QUEUED"})
        assert plan.run(budget=1).outcome == "finished"

    def test_a_time_budget_cancels_what_is_under_way(self, make):
        plan = make({"a": {"shell": "sleep 300"}}, budget={"time": "100ms"})
        assert (plan.run().outcome, states(plan)) == ("budget", {"a": "QUEUED"})

    def test_a_model_without_a_price_cannot_run_under_a_dollar_cap(self, make, api):
        tasks = {"first": "Work.", "a": {"prompt": "{{ first }}", "model": "local"}}
        with pytest.raises(PlanError, match=r"`local` has no known price.*`prices:"):
            make(tasks).run()
        assert api.requests == []
        log = make(tasks, prices={"local": {"input": 1e6, "output": 0}}, budget=1e5).run().log
        assert log.cost[1] == log.input_tokens[1]


def test_a_function_may_use_its_own_plan_while_it_runs(make, names):
    seen = threading.Event()
    plan = None

    def peek():
        assert states(plan) == {"a": "RUNNING"}
        seen.set()

    names["peek"] = peek
    plan = make({"a": {"python": "peek"}})
    with pytest.warns(PlanWarning):
        assert plan.run().outcome == "finished"
    assert seen.is_set()
