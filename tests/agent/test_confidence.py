"""`confidence: true`, and `%plan check`, which says whether a model has it."""

import json
import math

import pytest
from helpers import restarted, worked

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.models.confidence import confidence_of
from orchestrate_kit.models.messages import Finish, Passage
from orchestrate_kit.models.messages import Reply as ModelsReply
from orchestrate_kit.testing import Fault, Reply, Server, ToolCall, Turns
from orchestrate_kit.verbs.model_checks import check_models

SETTINGS = {
    "models": {"gpt": {"id": "gpt-5.6-terra", "api": "openai"}, "local": {"id": "qwen3", "api": "openai"}},
    "prices": {"qwen3": 0},
}
ASKED = {"prompt": "Is {{ item }} odd?", "output": "bool", "confidence": True, "model": "local"}
ROWS = {"for_each": [1, 2], **ASKED}


def sure(answer, chance):
    return Reply(json.dumps(answer), probabilities={answer: chance * 0.9, not answer: (1 - chance) * 0.9, "other": 0.1})


@pytest.mark.parametrize("keys", [{}, {"model": "gpt", "effort": "none"}])
def test_it_is_the_share_among_the_allowed_answers_and_lasts_through_a_restart_and_a_replay(make, api, keys):
    api.script = {"t/0": sure(True, 0.8), "t/1": sure(False, 0.3)}
    (plan := make({"t": ROWS | keys}, **SETTINGS)).run()
    (replay := Plan.from_export(plan.export("out"))).run(offline=True)
    for each in (plan, restarted(plan), replay):
        assert list(each["t"].task_confidence) == pytest.approx([0.8, 0.3])


def test_a_later_step_can_choose_rows_by_it_and_sees_a_new_one_for_the_same_answer(make, api):
    api.script = {"t/0": iter([sure(True, 0.9), sure(True, 0.6)]), "t/1": sure(False, 0.5), "*": "Looked at."}
    again = {"for_each": "t", "when": "item.task_confidence < 0.7", "prompt": "Look at {{ item.item }}."}
    (plan := make({"t": ROWS, "again": again}, **SETTINGS)).run()
    assert list(plan["again"].task_state) == ["SKIPPED", "COMPLETED"]
    plan.retry("t/0")
    plan.run()
    assert worked(plan) == ["again/0", "t/0"]


def test_it_stays_when_a_check_is_added_and_goes_with_an_override(make, api, names):
    api.script, names["fine"] = sure(True, 0.8), lambda result: True
    make({"t": ROWS}, **SETTINGS).run()
    (plan := make({"t": ROWS | {"check": "fine"}}, **SETTINGS)).run()
    plan.override("t/1", False)
    plan.run()
    assert (list(plan["t"].task_confidence), len(api.requests)) == (pytest.approx([0.8, math.nan], nan_ok=True), 2)


def test_each_of_several_steps_has_its_own_column_and_one_with_tools_has_it_too(make, api, names):
    api.script = {"*/a": sure(True, 0.8), "*/b": Turns(ToolCall("look"), sure(True, 0.6))}
    names["look"] = lambda: "odd"
    (plan := make({"t": {"for_each": [1], "tasks": {"a": ASKED, "b": ASKED | {"tools": "look"}}}}, **SETTINGS)).run()
    assert list(plan["t"].loc[0, ["task_confidence_a", "task_confidence_b"]]) == pytest.approx([0.8, 0.6])


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"model": "low"}, "has none.*`repeat`.*`study.vote`.*a field"),
        ({"model": "gpt"}, "while it reasons.*`effort: none`"),
        ({"output": "int"}, "a bool or a choice"),
        ({"output": None}, "a bool or a choice"),
    ],
)
def test_what_cannot_have_it_is_refused_when_the_plan_is_defined(make, keys, why):
    with pytest.raises(PlanError, match=why):
        make({"t": {key: value for key, value in (ROWS | keys).items() if value}}, **SETTINGS)


def test_a_server_that_turns_out_to_have_none_stops_the_run(make, api):
    api.server = Server(has_log_probabilities=False)
    report = make({"t": ROWS}, **SETTINGS, concurrency=1).run()
    assert (report.outcome, "study.vote" in repr(report), len(api.requests)) == ("paused", True, 1)


def test_a_reply_that_came_with_none_is_not_used_again_once_the_server_gives_them(make, api, monkeypatch):
    api.script, plan = sure(True, 0.8), make({"t": ROWS}, **SETTINGS)
    with monkeypatch.context() as patch:
        patch.setattr("orchestrate_kit.testing.chat._tokens", lambda *given: [])
        assert plan.run().outcome == "paused"
    plan.run()
    assert list(plan["t"].task_confidence) == pytest.approx([0.8, 0.8])


def reply_of(text, *steps):
    """Each step has the probabilities of the listed tokens, of which the first was written."""
    listed = [[{"token": token, "logprob": math.log(chance)} for token, chance in step.items()] for step in steps]
    tokens = [{**alternatives[0], "top_logprobs": alternatives} for alternatives in listed]
    return ModelsReply(Finish.DONE, "", [Passage(text, {})], [], None, {}, tokens)


OPENING, CLOSING = {'{"value":': 1}, {'"}': 1}


@pytest.mark.parametrize(
    ("text", "choices", "steps", "expected"),
    [
        ("true", [True, False], [OPENING, {" true": 0.5, "true": 0.1, " false": 0.2, " maybe": 0.2}, {"}": 1}], 0.75),
        (
            '"very good"',
            ["very good", "very bad", "fair"],
            [OPENING, {' "': 1}, {"very": 0.5, "fair": 0.5}, {" good": 0.8, " bad": 0.2}, CLOSING],
            0.4,
        ),
        ("1", [1, 10], [OPENING, {" 1": 1}, {"}": 0.25, "0": 0.75}], 0.25),
        ('"é"', ["é", "a"], [OPENING, {'"': 1}, {"é": 0.6, "a": 0.4}, CLOSING], 0.6),
        (
            "true",
            [True, False],
            [{'<think>{"value": true}</think>': 1}, OPENING, {"true": 0.7, "false": 0.3}, {"}": 1}],
            0.7,
        ),
        ("true", [True, False], [{"true": 0.7, "false": 0.3}], 0.7),
        ("true", [True, False], [OPENING, {"true": 0.999, "yes": 0.001}, {"}": 1}], 1),
        ("true", [True, False], [OPENING, {"true": 0.1, "yes": 0.5}, {"}": 1}], None),
        ("It is true.", [True, False], [{"It is": 1}, {" true": 0.7, " false": 0.3}, {".": 1}], None),
    ],
    ids=[
        "spellings",
        "shared start",
        "a prefix",
        "accent",
        "thinking",
        "not wrapped",
        "sure",
        "far from listed",
        "prose",
    ],
)
def test_answers_of_several_tokens(text, choices, steps, expected):
    assert confidence_of(reply_of(text, *steps), choices) == pytest.approx(expected)


class TestCheck:
    def rows(self, plan):
        head, *rows = check_models(plan).partition("\n\n")[0].splitlines()
        starts = [head.index(name) for name in head.split()]
        cells = (
            [row[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)] for row in rows
        )
        return {row[0].split()[0]: row[1:] for row in cells}

    def test_it_tries_each_model_and_charges_the_plan(self, make, api):
        api.script = {"schema": '"heron"', "confidence": '"heron"'}
        api.server = Server(window=30_000, tells_window=True)
        plan = make({"a": {"prompt": "Work.", "model": "local", "success": "Fine."}}, **SETTINGS)
        assert self.rows(plan) == {
            "local": ["scripted", "yes", "yes", "yes", "30,000 (from the server)", "$0 in, $0 out", "yes"],
            "judge": ["scripted", "yes", "yes", "yes", "1,000,000 (listed)", "$2 in, $10 out", "no"],
            "gpt": ["scripted", "yes", "yes", "yes", "1,050,000 (listed)", "$2 in, $12 out", "yes, with effort none"],
        }
        assert 0 < restarted(plan).sql("FROM calls").cost.sum() == pytest.approx(api.billed)
        assert plan.run().spent == pytest.approx(api.billed)

    def test_it_says_why_something_fails(self, make, api):
        api.server, api.script = (
            Server(has_tools=False),
            lambda request: Fault(401, "No.") if "gpt" in request.model else "Hi",
        )
        said = check_models(make({"a": {"prompt": "Work.", "model": "local"}}, **SETTINGS))
        for words in ("local, schema: ", "--enable-auto-tool-choice", "gpt, reached: The API said: No."):
            assert words in said

    @pytest.mark.parametrize("budget", [0.001, 0.1, {"tokens": 3000}])
    def test_it_keeps_to_the_budget(self, make, api, budget):
        api.script = Reply("Long.", output_tokens=100_000)
        said = check_models(make({"a": "Work."}, budget=budget))
        tokens = sum(request.usage["input_tokens"] + request.usage["output_tokens"] for request in api.requests)
        assert (tokens <= 3000 if isinstance(budget, dict) else api.billed <= budget, "Too little" in said) == (
            True,
            True,
        )
