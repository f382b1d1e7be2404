import anthropic
import pytest
from helpers import states

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.testing import Fault, Reply, ToolCall, Turns


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Reply("half", output_tokens=20_000), "cut off at 16,000 tokens"),
        (Reply("no", stop_reason="refusal"), "refused"),
        (Reply("x", stop_reason="model_context_window_exceeded"), "context window"),
        (
            Reply(calls=[ToolCall("ask_user", question="?")], stop_reason="schema_enforcement_failed"),
            "schema_enforcement_failed",
        ),
        (Reply("x", stop_reason="something_new"), "something_new"),
        ("", "empty"),
        (ToolCall("no_such_tool"), "same failing call 3 times"),
        (lambda request: ToolCall("no_such_tool", n=request.turn), "60 turns"),
        (Fault(400, "prompt is too long"), "prompt is too long"),
    ],
)
def test_a_reply_that_is_not_a_result_is_never_taken_as_one(make, api, answer, cause):
    api.script = lambda request: answer
    report = make({"a": {"prompt": "Work.", "retries": 0}}).run()
    assert (report.outcome, dict(report.results)) == ("blocked", {})
    assert cause in report.causes["a"]


def test_a_paused_turn_is_sent_back_and_an_empty_one_is_nudged(make, api):
    api.script = iter([Reply("so far", stop_reason="pause_turn"), "", "the result"])
    plan = make({"a": {"prompt": "Work.", "retries": 0}})
    assert plan.run().results["a"] == "the result"


@pytest.mark.parametrize(
    "verdict",
    ["Looks fine to me!", '{"passed": "true"}', '{"reason": "x"}', Reply('{"passed": true}', stop_reason="refusal")],
)
def test_a_judge_without_a_verdict_is_an_error_and_the_output_is_not_bought_again(make, api, verdict):
    api.judge = verdict
    report = make({"a": {"prompt": "Work.", "success": "Good."}}).run()
    assert report.blocked == {"a": "error"}
    assert [request.is_judge for request in api.requests] == [False, True, True, True]


def test_checks_come_before_the_judge_and_an_empty_criterion_means_no_judge(make, api, names):
    names["never"] = lambda result: False
    make({"a": {"prompt": "A.", "check": "never", "success": "Good."}, "b": {"prompt": "B.", "success": ""}}).run(
        keep_going=True
    )
    assert not any(request.is_judge for request in api.requests)


def test_passing_trouble_is_retried_inside_the_attempt(make, api):
    streams = [Fault(stream=how) for how in ("error", "drop", "end")]
    api.script = iter([Fault(429, retry_after=0.01), Fault(529), Fault(500), *streams, "whole"])
    plan = make({"a": {"prompt": "Work.", "retries": 0}})
    assert plan.run().results["a"] == "whole"
    calls = plan.sql("SELECT * FROM calls ORDER BY call")
    assert list(calls.uncertain) == [False] * 3 + [True] * 3 + [False]
    assert list(calls.cost[:3]) == [0, 0, 0]


def test_a_rejected_key_pauses_the_run_with_the_remedy(make, api):
    api.script = Fault(401, "invalid key")
    plan = make({"a": "A.", "b": "B."}, concurrency=1)
    report = plan.run()
    assert (report.outcome, report.spent, len(api.requests)) == ("paused", 0, 1)
    assert "Check ANTHROPIC_API_KEY" in str(report)
    assert states(plan) == {"a": "QUEUED", "b": "QUEUED"}


def test_the_default_client_finds_its_own_base_url_and_the_store_holds_no_credential(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-0123456789")
    api.script = Turns(ToolCall("no_such_tool"), "over the wire")
    with api.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        plan = Plan({"tasks": {"a": "Work."}})
        assert plan.run().results["a"] == "over the wire"
    assert "dummy-0123456789" not in plan.sql("SELECT data, blob::VARCHAR FROM journal").to_csv()


def test_a_client_that_is_not_async_is_refused():
    with pytest.raises(PlanError, match="async"):
        Plan({"tasks": {"a": "Work."}}, client=anthropic.Anthropic(api_key="dummy", base_url="http://127.0.0.1:9"))
