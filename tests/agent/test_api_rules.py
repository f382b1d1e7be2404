"""What the API and MCP are documented to refuse, bill or send. The scripted API holds us to it."""

import asyncio
import base64
import io
import json
import sys
from enum import Enum
from pathlib import Path
from typing import Literal

import anthropic
import pytest
from helpers import called, until
from PIL import Image
from pydantic import BaseModel

from orchestrate_kit import PlanError
from orchestrate_kit.engine.work import batches
from orchestrate_kit.testing import Fault, Reply, ToolCall, Turns


class Trial(BaseModel):
    size: int | None = None
    design: Literal["Randomised trial", "Cohort study"]


def picture(kind="PNG", size=(4, 4)):
    Image.new("RGB", size).save(data := io.BytesIO(), kind)
    return data.getvalue()


def image_block(data, kind):
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": base64.b64encode(data).decode()}}


def formatted(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        (formatted({"anyOf": [{"type": "null"}], "$defs": {}}), "'anyOf', '.defs' is not supported"),
        (formatted({"enum": list(range(2000))}), "grammar is too large"),
        ({"tools": [{"name": "t", "input_schema": {"type": "object", "oneOf": []}}]}, "no anyOf"),
        ({"tools": [{"name": "t", "input_schema": {"type": "object", "properties": {"é": {}}}}]}, "keys must match"),
        ({"content": [image_block(picture("JPEG"), "image/png")]}, "does not match"),
        ({"content": [image_block(picture(size=(8001, 1)), "image/png")]}, "8000 pixels"),
        ({"content": [image_block(picture() + bytes(8_000_000), "image/png")]}, "10 MB"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}], "count": True}, "server tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_scripted_api_refuses_what_the_real_one_does(api, keys, refusal):
    keys = dict(keys)
    request = {"model": "claude-haiku-5-5", "messages": [{"role": "user", "content": keys.pop("content", "Hi")}]}
    messages = api.client.messages
    send, more = (messages.count_tokens, {}) if keys.pop("count", False) else (messages.create, {"max_tokens": 9})
    with pytest.raises(anthropic.BadRequestError, match=refusal):
        asyncio.run(send(**request, **keys, **more))


class TestRefusals:
    @pytest.mark.parametrize("batch", [False, True])
    @pytest.mark.parametrize(("category", "is_billed"), [("bio", True), ("a_new_one", True), ("cyber", False)])
    def test_they_are_charged_as_they_are_billed_and_not_repeated(self, make, api, category, is_billed, batch):
        api.script = Reply(refusal=category)
        report = make({"a": {"prompt": "Work.", "batch": batch}}).run()
        assert (report.spent, api.billed > 0, called(api)) == (pytest.approx(api.billed), is_billed, ["a"])
        assert f"refused ({category})" in report.causes["a"]

    def test_they_cannot_take_a_plan_past_its_cap(self, make, api):
        api.script = Reply(refusal="bio")
        task = {"for_each": "range(30)", "tolerate": 30, "prompt": "{{ item }}", "model": "high"}
        report = make({"t": task}, budget=0.03).run()
        assert (report.outcome, api.billed <= 0.03) == ("budget", True)

    def test_the_next_model_is_still_tried(self, make, api):
        api.script = lambda request: Reply(refusal="bio") if "haiku" in request.model else "Done."
        assert make({"a": {"prompt": "Work.", "model": ["low", "medium"]}}).run().results["a"] == "Done."


class TestLostCalls:
    @pytest.mark.parametrize("budget", [1, 0.1, {"tokens": 100_000}])
    def test_a_cheap_plan_finishes_after_its_calls_were_cut_off(self, make, api, budget):
        api.script = Reply("Yes.", seconds=600)
        plan = make({"f": {"for_each": "range(8)", "prompt": "Label {{ item }}"}}, budget=budget)
        plan.run(background=True)
        until(lambda: api.requests)
        plan.pause(now=True), plan.wait()
        api.script = "Yes."
        assert plan.run().outcome == "finished"

    def test_so_it_does_after_broken_streams(self, make, api):
        api.script = iter([Fault(stream="drop")] * 6)
        report = make({"f": {"for_each": "range(8)", "prompt": "Label {{ item }}"}}, budget=1).run()
        assert (report.outcome, api.billed <= report.spent <= 1) == ("finished", True)


class TestBatches:
    def test_they_are_split_by_their_real_size(self, make, api, monkeypatch):
        monkeypatch.setattr(batches, "MOST_BYTES", 250_000)
        Path("scan.png").write_bytes(picture() + bytes(100_000))
        make({"t": {"for_each": "range(4)", "prompt": "See {{ item }}", "files": "scan.png", "batch": True}}).run()
        assert list(map(len, api.batches.values())) == [2, 2]

    def test_a_reply_that_the_budget_cut_short_is_asked_for_again_once_there_is_room(self, make, api):
        api.script = Reply("long", output_tokens=8000)
        plan = make({"a": {"prompt": "Write.", "batch": True}}, budget=0.03)
        assert [plan.run().outcome, plan.run(budget=100).outcome, len(api.requests)] == ["budget", "finished", 2]


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    "fault",
    [Fault(400, error_code="organization_on_hold"), Fault(400, error_code="inference_geo_required"), Fault(402)],
)
def test_an_error_of_the_whole_account_pauses_and_fails_nothing(make, api, fault, batch):
    api.script = fault
    report = make({name: {"prompt": "Work.", "batch": batch} for name in "abc"}).run()
    assert (report.outcome, report.blocked) == ("paused", {})


class TestTypedReplies:
    def test_an_optional_model_is_enforced_with_its_required_fields_first(self, make, api, names):
        names["Trial"], api.script = Trial, {"a": {"design": "Cohort study"}}
        assert make({"a": {"prompt": "Read.", "output": "Trial | None"}}).run().results["a"].design == "Cohort study"
        [model, _] = api.requests[0].body["output_config"]["format"]["schema"]["anyOf"]
        assert list(model["properties"]) == ["design", "size"]

    @pytest.mark.parametrize("batch", [False, True])
    def test_a_schema_that_the_api_cannot_compile_is_left_to_the_prompt(self, make, api, names, batch):
        names["Code"], api.script = Enum("Code", {f"c{n}": f"c{n}" for n in range(1500)}), '"c7"'
        task = {"for_each": [1, 2], "prompt": "Code {{ item }}", "output": "Code", "retries": 0, "batch": batch}
        plan = make({"a": task}, concurrency=1)
        assert list(plan.run().results["a"].result) == [names["Code"].c7] * 2
        assert len(api.requests) == (4 if batch else 3)

    @pytest.mark.parametrize(
        ("output", "reply", "value"),
        [
            ("dict[str, int]", 'Here it is:\n\n```json\n{"a": 1}\n```\nAnything else?', {"a": 1}),
            ("dict[str, str]", 'As [1] says, it is {"a": "} {"}.', {"a": "} {"}),
            ("list[int]", "The list is [1, 2]. To repeat: [1,2]", [1, 2]),
            ("int", "My rating:\n4", 4),
            ("int", "```\r\n4\r\n```", 4),
            ("list[Trial]", '[{"design": "Randomised Trial"}]', [Trial(design="Randomised trial")]),
            ({"enum": ["Yes", "No"]}, '"yes"', "Yes"),
            ("int", "I cannot rate 3 of these.", None),
            ("list[int]", "I found none [1].", None),
            ("list[str]", "- [ ] todo\n- [x] done", None),
            ("list[int]", "It is [1] or else: [2].", None),
            ("list[int]", "Either [1] or [2].", None),
            ("list[int]", 'Here: {"rows": [1, 2], "more": ', None),
            ("Literal['Ab', 'aB']", '"ab"', None),
        ],
    )
    def test_json_is_found_beside_prose_but_never_guessed(self, make, api, names, output, reply, value):
        names["Trial"], api.script = Trial, reply
        report = make({"a": {"prompt": "Work.", "output": output, "retries": 0}}).run()
        assert (report.results.get("a"), report.blocked) == (value, {"a": "validation"} if value is None else {})


class TestWebSearch:
    URL = "https://example.org/trial"

    def test_cited_sources_reach_the_result_and_the_judge(self, make, api):
        api.script = Reply("It helps.", citations=[self.URL])
        plan = make({"a": {"prompt": "Search.", "tools": "web_search", "success": "It has sources."}})
        assert plan.run().results["a"] == f"It helps. [1]\n\nSources:\n[1] A page {self.URL}"
        assert self.URL in api.requests[-1].prompt

    def test_a_typed_result_stays_typed_and_its_judge_sees_the_sources(self, make, api):
        api.script = Reply("[2]", citations=[self.URL])
        plan = make({"a": {"prompt": "Search.", "tools": "web_search", "output": "list[int]", "success": "Sourced."}})
        assert (plan.run().results["a"], self.URL in api.requests[-1].prompt) == ([2], True)

    def test_a_pdf_is_still_counted(self, make):
        Path("paper.pdf").write_bytes(b"%PDF-1.4" + bytes(800_000))
        assert (
            make({"a": {"prompt": "Check.", "files": "paper.pdf", "tools": "web_search"}}).run().outcome == "finished"
        )


def test_the_judge_has_as_much_room_to_think_as_the_task(make, api):
    api.judge = Reply('{"passed": true}', output_tokens=30_000)
    assert make({"a": {"prompt": "Work.", "success": "Right.", "max_tokens": 64_000}}).run().outcome == "finished"


class TestImages:
    def test_one_is_sent_as_what_it_is_whatever_its_name(self, make, api):
        Path("photo.png").write_bytes(picture("JPEG"))
        assert make({"a": {"prompt": "See.", "files": "photo.png"}}).run().outcome == "finished"

    @pytest.mark.parametrize(
        ("data", "cause"),
        [(picture() + bytes(8_000_000), "Scale it down"), (picture(size=(1, 8001)), "8,001 pixels"), (b"<", "Convert")],
        ids=["bytes", "pixels", "no image"],
    )
    def test_one_that_the_api_would_refuse_is_named_before_any_call(self, make, api, data, cause):
        Path("a.png").write_bytes(data)
        assert (cause in make({"a": {"prompt": "See.", "files": "a.png"}}).run().causes["a"], api.requests) == (
            True,
            [],
        )


SERVER = """
import json, sys
either = {"type": "object", "oneOf": [{"properties": {"a": {}}, "required": ["a"]}, {"properties": {"$b": {}}}]}
link = {"type": "resource_link", "uri": "file:///r", "name": "r"}
sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
for message in map(json.loads, sys.stdin):
    params = message.get("params", {})
    if message["method"] == "initialize":
        info = {"name": "s", "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    elif message["method"] == "tools/list":
        result = {"tools": [{"name": "either", "inputSchema": either}]}
    elif "id" in message:
        result = {"content": [link, sound], "structuredContent": params["arguments"]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


class TestToolSchemas:
    def test_an_mcp_tool_with_a_union_gets_its_own_names_and_all_of_its_result_is_read(self, make, api):
        Path("server.py").write_text(SERVER)
        api.script = Turns(ToolCall("either", _b=42), lambda request: request.tool_results[0])
        lines = make({"a": {"prompt": "Go.", "tools": {"mcp": f"{sys.executable} server.py"}}}).run().results["a"]
        link, sound, structured = lines.splitlines()
        assert ("file:///r" in link, "audio/wav" in sound, json.loads(structured)) == (True, True, {"$b": 42})

    def test_a_parameter_may_have_any_name(self, make, api, names):
        exec("def papers(año: int, ano: int): return año - ano", names)
        api.script = Turns(ToolCall("papers", ano2=5, ano=1), lambda request: request.tool_results[0])
        assert make({"a": {"prompt": "Go.", "tools": "papers"}}).run().results["a"] == "4"

    def test_one_that_has_no_name_is_refused(self, make, names):
        exec("def total(*numbers: float): return sum(numbers)", names)
        with pytest.raises(PlanError, match="ordinary parameter"):
            make({"a": {"prompt": "Go.", "tools": "total"}})
