"""One test for each rule that the product exists to keep."""

import json

import pandas as pd
import pydantic
import pytest
from helpers import Latch, called, fails, restarted, states

from orchestrate_kit import PlanWarning
from orchestrate_kit.core.transitions import TRANSITIONS, Phase
from orchestrate_kit.engine.api.commands import TakeRecovery
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import Reply, ToolCall, Turns

ECHO = {"shell": "echo done"}
THREE_LEVELS = {"root": {**ECHO, "tasks": {"middle": {**ECHO, "tasks": {"leaf": ECHO}}}}}


def spawning(*names):
    return Turns([ToolCall("spawn_subtask", name=name, prompt=f"Write {name}.") for name in names], "Split.")


def moves(plan, task):
    return list(plan.sql(f"SELECT state FROM events WHERE task = '{task}'").state)


def before_event(plan, task, event):
    """The journal as if the process had died just before this event was recorded."""
    return f"seq < {plan.sql(f'''SELECT seq FROM events WHERE task = '{task}' AND event = '{event}' ''').seq[0]}"


class TestStates:
    def test_a_top_level_task_without_children_becomes_ready(self, make):
        plan = make({"a": ECHO})
        assert plan.run().outcome == "finished"
        assert states(plan) == {"a": "READY"}

    def test_a_subtask_without_children_completes_without_an_accept(self, make):
        plan = make({"a": {"tasks": {"b": ECHO}}})
        plan.run()
        assert moves(plan, "a/b") == ["RUNNING", "COMPLETED"]

    def test_a_subtask_with_its_own_children_goes_blocked_not_completed(self, make):
        plan = make(THREE_LEVELS)
        plan.step()
        plan.step()
        assert states(plan) == {
            "root": "BLOCKED(subtasks)",
            "root/middle": "BLOCKED(subtasks)",
            "root/middle/leaf": "QUEUED",
        }

    def test_a_grandchilds_completion_completes_the_middle_task_and_makes_the_root_ready(self, make):
        plan = make(THREE_LEVELS)
        for _ in range(3):
            plan.step()
        assert states(plan) == {"root": "READY", "root/middle": "COMPLETED", "root/middle/leaf": "COMPLETED"}
        assert plan.sql("SELECT count(DISTINCT time) AS n FROM events WHERE state IN ('READY', 'COMPLETED')").n[0] == 1

    def test_a_queued_parent_whose_children_are_all_completed_becomes_ready_without_an_attempt(self, make, api):
        plan = make({"a": {"prompt": "Never sent.", "tasks": {"b": {**ECHO, "done": True}}}})
        assert states(plan) == {"a": "READY", "a/b": "COMPLETED"}
        assert plan.run().outcome == "finished"
        assert api.requests == []

    def test_queued_never_goes_straight_to_completed(self, make):
        plan = make({"a": {"tasks": {"b": {"tasks": {"c": {**ECHO, "done": True}}}}}})
        assert moves(plan, "a/b") == ["READY", "COMPLETED"]
        assert not {target for (source, _), target in TRANSITIONS.items() if source is Phase.QUEUED} & {
            Phase.COMPLETED,
            Phase.FINISH,
        }

    def test_a_task_without_children_is_never_promoted(self, make):
        assert states(make({"a": ECHO})) == {"a": "QUEUED"}


class TestRecovery:
    def test_recovery_settles_every_depth_of_a_store_left_half_way(self, make):
        plan = make(THREE_LEVELS)
        plan.run()
        recovered = restarted(plan, keep=before_event(plan, "root/middle", "children completed"))
        assert session_of(recovered).send(TakeRecovery()).settled == {"root/middle": "COMPLETED", "root": "READY"}
        assert states(recovered) == states(plan)
        assert recovered["root"] == {"middle": {"leaf": "done"}}

    def test_recovery_promotes_a_queued_parent_whose_children_are_completed(self, make):
        plan = make({"a": {**ECHO, "tasks": {"b": {**ECHO, "done": True}}}})
        assert states(restarted(plan, keep=before_event(plan, "a", "promoted")))["a"] == "READY"

    def test_recovery_leaves_alone_a_childless_queued_task(self, make):
        assert states(restarted(make({"a": ECHO}))) == {"a": "QUEUED"}

    def test_recovery_leaves_alone_a_parent_with_an_unfinished_child(self, make):
        plan = make({"a": {"tasks": {"b": ECHO, "c": {**ECHO, "needs": "b"}}}})
        plan.step()
        assert states(restarted(plan)) == {"a": "BLOCKED(subtasks)", "a/b": "COMPLETED", "a/c": "QUEUED"}

    def test_recovery_leaves_alone_a_parent_that_timed_out(self, make):
        slow = {"shell": "sleep 60", "timeout": 0.05}
        plan = make({"first": ECHO, "a": {**slow, "needs": "first", "tasks": {"b": ECHO}}})
        plan.run()
        with_child_completed = make(
            {"first": ECHO, "a": {**slow, "needs": "first", "tasks": {"b": {**ECHO, "done": True}}}}
        )
        assert states(restarted(with_child_completed)) == {
            "first": "READY",
            "a": "BLOCKED(timeout)",
            "a/b": "COMPLETED",
        }

    def test_recovery_queues_running_tasks_and_charges_their_calls_as_uncertain(self, make, api):
        plan = make({"a": "Write."})
        plan.run()
        recovered = restarted(plan, keep="seq < (SELECT min(seq) FROM journal WHERE kind = 'charge')")
        assert states(recovered) == {"a": "QUEUED"}
        [lost] = recovered.log.itertuples()
        assert (lost.status, lost.uncertain, lost.output_tokens) == ("LOST", True, 16_000)
        assert len(api.requests) == 1


class TestAttempts:
    def test_each_attempt_is_a_fresh_subagent_without_unrelated_history(self, make, api):
        api.script = {
            "other": "UNRELATED",
            "data": "NEEDED",
            "a": iter([ToolCall("report_blocked", reason="STUCK"), "ok"]),
        }
        make(
            {"other": "Other.", "data": "Data.", "a": {"prompt": "Work.", "needs": "data"}},
            context="SETTING",
            concurrency=1,
        ).run()
        first, second = (request for request in api.requests if request.task == "a")
        assert len(first.body["messages"]) == len(second.body["messages"]) == 1
        assert all(word in second.prompt for word in ("SETTING", "NEEDED", "Work.", "STUCK"))
        assert "UNRELATED" not in json.dumps(second.body)

    def test_complexity_picks_the_model(self, make, api):
        make({tier: {"prompt": "Work.", "complexity": tier} for tier in ("low", "medium", "high")}).run()
        assert {request.task: request.model for request in api.requests} == {
            "low": "claude-haiku-5-5",
            "medium": "claude-sonnet-5-6",
            "high": "claude-opus-5-6",
        }

    def test_a_checkpoint_is_committed_before_each_attempt(self, make, api):
        api.script = latch = Latch()
        plan = make({"a": "Work."})
        plan.run(background=True)
        latch.wait()
        assert plan.sql("SELECT state FROM tasks").state[0] == "RUNNING"
        latch.release.set()
        assert plan.wait().outcome == "finished"

    def test_a_timeout_restores_the_checkpoint_and_blocks_with_no_retry(self, make, api):
        api.script = {"slow": Turns(ToolCall("spawn_subtask", name="part", prompt="Part."), Latch())}
        plan = make({"sibling": "Quick.", "slow": {"prompt": "Slow.", "timeout": 2, "needs": "sibling"}})
        report = plan.run()
        assert states(plan) == {"sibling": "READY", "slow": "BLOCKED(timeout)"}  # and no `slow/part`
        assert list(plan.log.status) == ["DONE", "TIMEOUT"]
        assert report.results["sibling"] == "A scripted reply for sibling."
        assert report.spent == pytest.approx(plan.log.cost.sum())
        assert plan.log.cost[1] > 0

    def test_an_invalid_output_is_retried_twice_with_feedback_and_then_blocked(self, make, api, names):
        def short(text):
            assert len(text) < 5, f"{len(text)} letters is too long"

        names["short"], api.script = short, iter(["x" * 9, "x" * 8, "x" * 7])
        plan = make({"a": {"prompt": "Be brief.", "check": "short"}})
        assert plan.run().blocked == {"a": "validation"}
        assert len(api.requests) == 3
        assert "9 letters is too long" in api.requests[2].prompt
        assert "8 letters is too long" in api.requests[2].prompt

    def test_an_agent_that_reports_blocked_is_retried_twice_and_then_blocked(self, make, api):
        api.script = ToolCall("report_blocked", reason="No data.")
        assert make({"a": "Work."}).run().blocked == {"a": "agent"}
        assert called(api) == ["a"] * 3

    def test_an_error_is_retried_twice_and_then_blocked(self, make, names):
        names["fail"] = fails()
        plan = make({"a": {"python": "fail"}})
        assert plan.run().blocked == {"a": "error"}
        assert moves(plan, "a") == ["RUNNING", "QUEUED", "RUNNING", "QUEUED", "RUNNING", "BLOCKED"]

    def test_done_is_judged_against_the_success_criterion_before_it_counts(self, make, api):
        api.script = iter(["No citation.", "PMID 1."])
        api.judge = lambda request: {"passed": "PMID 1." in request.prompt, "reason": "It cites nothing."}
        plan = make({"a": {"prompt": "Write.", "success": "It has a citation."}})
        assert plan.run().results["a"] == "PMID 1."
        assert [request.is_judge for request in api.requests] == [False, True, False, True]
        assert "It cites nothing." in api.requests[2].prompt

    def test_needs_context_is_answered_from_the_results_so_far_and_accumulates(self, make, api):
        asks = [
            ToolCall("need_context", request="the sizes task"),
            ToolCall("need_context", request="which dosage was chosen?"),
        ]
        api.script = {"sizes": "N IS 40", "b": "TEN MG", "a": iter([*asks, "ok"])}
        plan = make({"sizes": "Count.", "b": "Choose the dosage.", "a": "Work."}, concurrency=1)
        assert plan.run().outcome == "finished"
        assert called(api) == ["sizes", "b", "a", "a", "a"]  # the lookup makes no call of its own
        assert ["N IS 40" in request.prompt for request in api.requests[2:]] == [False, True, True]
        assert ["TEN MG" in request.prompt for request in api.requests[2:]] == [False, False, True]

    def test_needs_context_has_its_own_counter_with_the_same_cap(self, make, api):
        stuck, ask = ToolCall("report_blocked", reason="Stuck."), ToolCall("need_context", request="more")
        api.script = iter([stuck, ask, stuck, ask, ask])
        assert make({"a": "Work."}).run().blocked == {"a": "context"}
        assert len(api.requests) == 5

    def test_every_attempt_is_logged_with_status_reason_model_tokens_cost_and_duration(self, make, api):
        api.script = iter([ToolCall("report_blocked", reason="Stuck."), ToolCall("need_context", request="x"), "ok"])
        log = make({"a": "Work."}).run().log
        assert list(log.status) == ["BLOCKED", "NEEDS_CONTEXT", "DONE"]
        assert list(log.reason.fillna("")) == ["agent", "context", ""]
        assert set(log.model) == {"claude-sonnet-5-6"}
        assert list(log.input_tokens) == [request.usage["input_tokens"] for request in api.requests]
        assert list(log.cost) == pytest.approx(list((log.input_tokens * 2 + log.output_tokens * 10) / 1e6))
        assert (log.seconds > 0).all()


class TestSubtasks:
    def test_agents_and_functions_spawn_subtasks_that_spawn_in_turn(self, make, api, names):
        names["split"] = lambda task: task.spawn("agent", prompt="Write it all.")
        api.script = {"a/agent": spawning("x"), "a/agent/x": spawning("y")}
        plan = make({"a": {"python": "split"}})
        assert plan.run().outcome == "finished"
        assert states(plan)["a/agent/x/y"] == "COMPLETED"
        assert plan["a"] == {"agent": "A scripted reply for a/agent/combine."}

    def test_a_parent_gets_no_second_turn(self, make, api):
        api.script = {"a": spawning("x", "y"), "a/x": "PART X", "a/y": "PART Y", "a/combine": "whole"}
        plan = make({"a": {"prompt": "THE GOAL", "success": "It is whole."}})
        assert plan.run().results["a"] == "whole"
        assert sorted(called(api)) == ["a", "a/combine", "a/x", "a/y"]
        combine, judge = api.requests[-2:]
        assert all(word in combine.prompt for word in ("THE GOAL", "PART X", "PART Y"))
        assert [request.task for request in api.requests if request.is_judge] == [judge.task] == ["a/combine"]


class TestHowARunEnds:
    def test_a_deadlock_is_reported_with_its_cycle_and_the_rest_still_runs(self, make):
        with pytest.warns(PlanWarning, match="a → b → a"):
            plan = make({"a": {**ECHO, "needs": "b"}, "b": {**ECHO, "needs": "a"}, "free": ECHO})
        report = plan.run()
        assert (report.outcome, report.cycles, list(report.results)) == ("deadlock", [["a", "b"]], ["free"])
        assert "It breaks if `a` stops needing `b`" in str(report)

    def test_the_run_stops_when_under_a_tenth_of_the_budget_is_left(self, make, api):
        api.script = Reply("long", output_tokens=9_200)
        plan = make(
            {"a": {"prompt": "Work.", "max_tokens": 9_500}, "b": {**ECHO, "needs": "a"}}, budget={"tokens": 20_000}
        )
        assert plan.run(until="a").outcome == "finished"
        used = int(plan.log.input_tokens[0] + plan.log.output_tokens[0])
        report = plan.run(budget={"tokens": int(used / 0.91)})
        assert (report.outcome, report.remaining) == ("budget", ["b"])
        assert "%plan run --budget tokens=" in str(report)
        assert plan.run(budget={"tokens": int(used / 0.89)}).outcome == "finished"

    def test_the_run_aborts_when_over_half_of_the_critical_path_is_blocked(self, make):
        chain = {
            "a": {**ECHO, "estimate": 9},
            "b": {"shell": "false", "needs": "a", "estimate": 9},
            "c": {**ECHO, "needs": "b"},
        }
        plan = make({**chain, "side": ECHO}, concurrency=1)
        report = plan.run()
        assert (report.outcome, report.remaining) == ("aborted", ["b", "c", "side"])
        assert plan.run().outcome == "blocked"  # a new run leaves the failure alone and does the rest
        assert states(plan)["side"] == "READY"

    def test_the_run_goes_on_when_only_half_of_the_critical_path_is_blocked(self, make):
        chain = {"a": {**ECHO, "estimate": 9}, "b": {"shell": "false", "needs": "a", "estimate": 9}}
        report = make({**chain, "side": ECHO}, concurrency=1).run()
        assert (report.outcome, report.remaining) == ("blocked", ["b"])

    def test_every_outcome_gives_a_partial_report_with_causes_and_the_next_command(self, make):
        report = make({"a": ECHO, "b": {"shell": "echo no disk >&2; exit 3"}, "c": {**ECHO, "needs": "b"}}).run(
            keep_going=True
        )
        assert dict(report.results) == {"a": "done"}
        assert report.causes == {"b": "error: exit status 3: no disk", "c": "waits on `b`, which failed"}
        assert len(report.log) == 4
        assert "%plan retry b" in str(report)


def test_conditions_a_reduce_a_loop_and_a_grid_in_one_plan_survive_a_crash_at_any_commit(make, api, names):
    class Fields(pydantic.BaseModel):
        relevant: bool

    names.update(Fields=Fields, prompts={"short": "Label:"}, texts=pd.DataFrame({"id": ["t"], "text": ["Thanks."]}))
    names["docs"] = pd.DataFrame({"text": ["a trial", "a letter", "another trial"]})
    api.script = {
        "*/extract": lambda request: {"relevant": "trial" in request.prompt},
        "*/grade": lambda request: 4 * int(request.task.split("/")[1]),
        "*": lambda request: f"Text {sum(request.prompt.encode())}",
    }
    plan = make("""
tasks:
  papers:
    for_each: docs
    tasks:
      extract: {prompt: "Extract from {{ item.text }}", output: Fields}
      appraise: {prompt: "Appraise {{ extract }}", when: extract.relevant}
  synthesis:
    reduce: papers.appraise.dropna()
    prompt: Merge these appraisals. {{ items }}
  polish:
    until: grade >= 8
    rounds: 4
    tasks:
      draft: "Write up {{ synthesis }}. The last grade was {{ previous.grade }}."
      grade: {prompt: "Grade from 1 to 10: {{ draft }}", output: int}
  label:
    for_each: {row: texts, variant: prompts, m: [low, medium]}
    key: row.id
    repeat: 3
    model: "{{ m }}"
    prompt: "{{ variant }} {{ row.text }}"
""")
    assert (plan.run().outcome, len(api.requests), plan["polish"]["grade"]) == ("finished", 5 + 1 + 4 + 6, 8)
    for cut in plan.sql("SELECT max(seq) AS seq FROM journal GROUP BY time ORDER BY 1").seq[1::3]:
        again = restarted(plan, names, api.client, keep=f"seq <= {cut}")
        answered = set(again.sql("FROM requests WHERE reply NOTNULL").task)
        api.requests.clear()
        assert again.run().results["polish"] == plan["polish"]
        assert answered.isdisjoint(called(api))
