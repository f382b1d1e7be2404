"""What is sent, in both protocols."""

import asyncio
import json
import re
from pathlib import Path
from typing import Literal
from unittest.mock import Mock

import anthropic
import httpx2
import pandas as pd
import pytest
from helpers import called, states, until
from PIL import Image
from pydantic import BaseModel

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import Fault, Reply, ScriptedAPI, ToolCall, Turns
from orchestrate_kit.testing.server import serving

GPT = {"gpt": {"id": "gpt-5.5", "api": "openai"}}
LOCAL = "{id: m, api: openai, url: 'http://127.0.0.1:9/v1'}"
BOTH = pytest.mark.parametrize("model", ["claude-haiku-4-5", "gpt"])
SHOTS = [{"prompt": "Clear lungs.", "reply": {"label": "normal"}}]


class Finding(BaseModel):
    note: str | None = None
    label: Literal["normal", "abnormal"]


def sent(api):
    return json.dumps([request.body for request in api.requests])


@BOTH
def test_a_bare_task_sends_what_a_plain_sdk_call_sends(make, api, names, model):
    api.script = {"*": {"label": "abnormal"}}
    names |= {"Finding": Finding, "shots": pd.DataFrame(SHOTS), "reports": ["A mass.", "A <b>nodule</b>."]}
    task = {"for_each": "reports", "system": "You are a radiologist.", "examples": "shots", "prompt": "{{ item }}"}
    task |= {"model": model, "temperature": 0, "params": {"seed": 1}, "bare": True, "output": "Finding"}
    plan = make({"label": task}, models=GPT, concurrency=1)
    assert plan.preview().requests["label/0"]["messages"][-1]["content"] == "A mass."
    assert "of which 0 are the kit's" in repr(plan.preview())
    plan.run()
    assert (list(plan["label"].label), api.requests[0].prompt, api.requests[0].turn) == (["abnormal"] * 2, "A mass.", 0)

    turns = [("user", "Clear lungs."), ("assistant", '{"label": "normal"}'), ("user", "A mass.")]
    messages = [{"role": role, "content": text} for role, text in turns]

    async def plainly():
        if model == "gpt":
            system = {"role": "system", "content": "You are a radiologist."}
            settings = {"max_completion_tokens": 16000, "temperature": 0, "seed": 1, "store": False}
            return await api.openai_client.chat.completions.parse(
                model="gpt-5.5", messages=[system, *messages], response_format=Finding, **settings
            )
        settings = {"system": "You are a radiologist.", "extra_body": {"temperature": 0, "seed": 1}}
        async with api.client.messages.stream(
            model=model, max_tokens=16000, messages=messages, output_format=Finding, **settings
        ) as stream:
            return await stream.get_final_message()

    asyncio.run(plainly())
    ours, plain = (
        {key: value for key, value in request.body.items() if not key.startswith("stream")}
        for request in (api.requests[0], api.requests[-1])
    )
    assert ours == plain == json.loads(plan.sql("FROM requests").request[0])


def test_a_bare_retry_is_a_new_sample_of_the_same_request(make, api):
    api.script = {"a": iter(["four", "4", "5"])}
    plan = make({"a": {"prompt": "2 + 2?", "bare": True, "output": "int"}})
    plan.run()
    plan.reject("a", "Wrong.")
    plan.run()
    assert (plan["a"], len(api.requests), len({json.dumps(one.body) for one in api.requests})) == (5, 3, 1)


def test_a_system_prompt_replaces_ours_and_keeps_the_steering_tools(make, api):
    plan = make({"a": {"prompt": "Work.", "system": "Be {{ 'brief' }}."}})
    assert "ask_user" in repr(plan.preview())
    plan.run()
    assert (api.requests[0].body["system"], "ask_user" in api.requests[0].tools) == ("Be brief.", True)
    for edit in ({"system": "Be long."}, {"examples": SHOTS}, {"params": {"stop_sequences": ["."]}}, {"bare": True}):
        make({"a": {"prompt": "Work.", "system": "Be brief.", **edit}}).run()
    assert len(api.requests) == 5


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ("temperature: 0", "Line 5, task `a`: `claude-sonnet-5-6` refuses `temperature`"),
        ("params: {top_p: 0.5}", "refuses `top_p`"),
        ("params: {n: 3}", "`n` cannot be in `params`"),
        ("params: {max_tokens: 9}", "Use the key `max_tokens`"),
        ("params: {service_tier: priority}", "budget could not be kept"),
        ("model: local\n    batch: true", "`batch` needs"),
        ("effort: none", "has no effort `none`"),
        ("model: gpt\n    params: {truncation: auto}", "the record would not show"),
        ("model: gpt\n    tools: web_search", "`web_search` is a tool of Anthropic's API"),
        ("bare: true\n    output: dict", "cannot enforce this `output`"),
        ("bare: true\n    decompose: true", "no tool with which to split"),
        ("examples: [{prompt: Hello}]", "example 1 needs both"),
        ("examples: nowhere", "`nowhere` is not"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_spend(make, keys, why):
    models = f"models: {{gpt: {{id: gpt-5.5, api: openai}}, local: {LOCAL}}}"
    with pytest.raises(PlanError, match=why):
        make(f"{models}\ntasks:\n  a:\n    prompt: Work.\n    {keys}")


@pytest.mark.parametrize(
    "entry", ["{id: m, key_env: sk-secret-123}", "{id: m, url: 'http://me:secret@host/v1'}", "{id: m, api_key: secret}"]
)
def test_a_credential_in_a_plan_is_refused_and_not_repeated(make, entry):
    with pytest.raises(PlanError, match=r"key_env|name of a variable") as refusal:
        make(f"models: {{m: {entry}}}\ntasks: {{a: Work.}}")
    assert "secret" not in str(refusal.value)


def test_no_rows_key_and_no_tasks_own_id_reaches_a_model(make, api, names):
    for name in ("positive", "negative"):
        Path(name).mkdir()
        Path(name, "1.txt").write_text("A review.")
    names["rows"] = pd.DataFrame({"file": ["positive/1.txt", "negative/1.txt"], "stars": [5, 1]})
    spawn = ToolCall("spawn_subtask", name="part", prompt="Do a part.")
    api.script = {
        "*/asks": lambda request: "ok" if "found_for" in request.prompt else ToolCall("need_context", request="reads"),
        "*/splits": Turns([spawn, ToolCall("spawn_subtask", name="b", prompt="B.", needs=["gone"])], "Split."),
        "*": "fine",
    }
    steps = {
        "reads": {"prompt": "Label it.", "files": "{{ item.file }}", "success": "It is a label."},
        "asks": {"prompt": "Ask.", "needs": "reads"},
        "splits": {"prompt": "Split it.", "decompose": True},
        "counts": {"shell": "echo 1", "success": "It is a number."},
    }
    fan_out = {"for_each": "rows", "key": "file"}
    plan = make({"secretly": {**fan_out, "prompt": "Label it."}, "steps": {**fan_out, "tasks": steps}})
    assert plan.run().outcome == "finished"
    assert "secretly/positive%2F1.txt" in called(api)
    assert "stars" in sent(api)
    assert [word for word in ("positive", "negative") if word in sent(api)] == []
    for request in api.requests:
        assert not re.search(
            rf"(?<!\w){request.task.split('/')[0]}/\*/{request.task.split('/')[-1]}", str(request.body)
        )
        assert not request.task.startswith("secretly") or "secretly" not in str(request.body)


class TestOpenAI:
    def test_types_tools_images_and_the_judge_work_and_are_billed(self, make, api, names):
        def draw(size: int):
            """Draws a square."""
            return Image.new("RGB", (size, size))

        names |= {"draw": draw, "photo": Image.new("RGB", (4, 4)), "Finding": Finding}
        api.script = {"n": [1, 2], "look": Turns(ToolCall("draw", size=3), {"label": "Normal"})}
        look = {"prompt": "Is {{ photo }} {{ n }}?", "tools": "draw", "output": "Finding", "success": "Fine."}
        tasks = {"n": {"prompt": "Count.", "output": "list[int]"}, "look": look}
        plan = make(tasks, models=GPT | {"judge": "gpt"}, defaults={"model": "gpt"})
        report = plan.run()
        assert (plan["n"], plan["look"].label) == ([1, 2], "normal")
        assert json.dumps(api.requests[2].body).count("data:image/png;base64") == 2
        assert [(request.model, request.is_judge) for request in api.requests[2:]] == [
            ("gpt-5.5", False),
            ("gpt-5.5", True),
        ]
        assert report.spent == pytest.approx(api.billed)
        assert report.spent > 0

    def test_a_list_of_models_climbs_across_providers(self, make, api):
        api.script = lambda request: Reply(refusal="bio") if request.model == "gpt-5.5" else "Done."
        plan = make({"a": {"prompt": "Work.", "model": ["gpt", "high"]}}, models=GPT)
        plan.run()
        assert list(plan.sql("FROM requests").api) == ["openai", "anthropic"]
        assert plan["a"] == "Done."

    def test_the_cap_holds(self, make, api):
        api.script = {"*": Reply("long", output_tokens=16000)}
        plan = make({"rows": {"for_each": "range(30)", "prompt": "Work.", "model": "gpt"}}, models=GPT, budget=2)
        assert plan.run().outcome == "budget"
        assert 1 < api.billed <= 2

    @pytest.mark.parametrize(
        ("fault", "outcome", "words"),
        [
            (Fault(429, retry_after=0), "finished", ""),
            (Fault(500), "finished", ""),
            (Fault(stream="drop"), "finished", "uncertain"),
            (Fault(429, error_code="insufficient_quota"), "paused", "Add credit"),
            (Fault(401), "paused", "Check OPENAI_API_KEY"),
            (Fault(400, "Invalid schema for response_format"), "finished", ""),
        ],
    )
    def test_faults(self, make, api, fault, outcome, words):
        api.script = {"a": iter([fault, "7"])}
        plan = make({"a": {"prompt": "Work.", "model": "gpt", "output": "int", "retries": 0}}, models=GPT)
        assert (report := plan.run()).outcome == outcome
        assert words in repr(report)
        assert plan.sql("FROM requests").error[0]

    def test_one_providers_cool_down_does_not_hold_up_the_other(self, make, api):
        api.script = {"a": Fault(429, retry_after=300), "*": "ok"}
        plan = make({"a": {"prompt": "A.", "model": "gpt"}, "b": {"shell": "sleep 0.3"}, "c": "{{ b }} C."}, models=GPT)
        plan.run(background=True)
        until(lambda: states(plan)["c"] == "READY")
        assert states(plan)["a"] == "RUNNING"

    def test_an_unknown_model_needs_a_price_which_may_be_zero(self, make, api):
        models = {"local": {"id": "qwen3", "api": "openai"}}
        with pytest.raises(PlanError, match="0 if it is free"):
            make({"a": {"prompt": "Work.", "model": "local"}}, models=models).run()
        report = make({"a": {"prompt": "Work.", "model": "local"}}, models=models, prices={"qwen3": 0}).run()
        assert (report.outcome, report.spent, api.requests[0].body["max_tokens"]) == ("finished", 0, 16000)


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
@pytest.mark.parametrize("key_env", [None, "MY_KEY"])
def test_a_default_key_goes_to_no_other_url_and_no_key_is_stored(monkeypatch, kind, key_env):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, "dummy-default")
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: dummy-default\nAuthorization: dummy-default")
    monkeypatch.setenv("MY_KEY", "dummy-of-my-own")
    headers = []

    async def refuse(request):
        headers.append(str(request.headers.raw))
        return httpx2.Response(401, json={"error": {"type": "authentication_error", "message": headers[-1]}})

    with serving(refuse) as url:
        model = {"id": "m", "api": kind, "url": url, "key_env": key_env}
        plan = Plan({"models": {"medium": model}, "prices": {"m": 0}, "tasks": {"a": "Work."}}, namespace={})
        assert plan.run().outcome == "paused"
    assert ("dummy-default" in headers[0], "dummy-of-my-own" in headers[0]) == (False, bool(key_env))
    assert "scripted" not in headers[0]
    assert "dummy-" not in plan.sql("SELECT data, decode(blob) FROM journal").to_csv()


def test_the_served_api_knows_the_task_in_both_protocols_and_in_batches():
    api = ScriptedAPI(lambda request: request.task)
    with api.serve() as url:
        namespace = {"claude": anthropic.AsyncAnthropic(api_key="dummy", base_url=url)}
        models = {"gpt": {**GPT["gpt"], "url": f"{url}/v1"}, "own": {"id": "claude-opus-5-6", "client": "claude"}}
        tasks = {"a": {"model": "gpt"}, "b": {"model": "own"}, "c": {"batch": True}}
        tasks = {name: {"prompt": "Who?", "bare": True, **keys} for name, keys in tasks.items()}
        report = Plan({"models": models, "tasks": tasks}, namespace=namespace, client=namespace["claude"]).run()
    assert dict(report.results) == {name: name for name in "abc"}


class TestStreaming:
    ROWS = {
        "rows": {"for_each": "range(30)", "prompt": "Rate {{ item }}."},
        "report": {"prompt": "Write.", "needs": "rows"},
    }

    def streamed(self, api):
        return [request.task for request in api.requests if request.body.get("stream")]

    def test_rows_whose_replies_are_short_stop_streaming_and_are_recorded_and_charged_alike(self, make, api):
        plan = make(self.ROWS, concurrency=1)
        plan.run()
        assert self.streamed(api) == [*(f"rows/{row}" for row in range(16)), "report"]
        replies = plan.sql("SELECT reply FROM requests WHERE task IN ('rows/0', 'rows/29')").reply
        assert len({tuple(sorted(json.loads(reply))) for reply in replies}) == 1
        assert (plan["rows/29"], plan.log.cost.sum()) == ("A scripted reply for rows/29.", pytest.approx(api.billed))

    def test_they_go_on_streaming_while_a_tree_is_shown(self, make, api):
        plan, watcher = make(self.ROWS), Mock()
        session_of(plan).watchers.add(watcher)
        plan.run()
        assert len(self.streamed(api)) == 31

    def test_a_reply_that_breaks_off_counts_as_billed_and_is_asked_for_again_as_a_stream(self, make, api):
        api.script = {"rows/20": iter([Fault(stream="drop"), "Whole."])}
        plan = make(self.ROWS, concurrency=1)
        plan.run()
        assert (plan["rows/20"], self.streamed(api).count("rows/20")) == ("Whole.", 1)
        assert list(plan.sql("SELECT task FROM calls WHERE uncertain").task) == ["rows/20"]
