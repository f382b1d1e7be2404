"""OpenAI's own API, and the servers that speak its protocol, each with its own ways."""

import asyncio
import json
from itertools import repeat
from typing import Literal

import httpx2
import openai
import pytest
from helpers import restarted, until

from orchestrate_kit import Plan
from orchestrate_kit.models.openai.provider import OpenAIProvider
from orchestrate_kit.testing import Fault, Reply, ScriptedAPI, Server, ToolCall, Turns

MODELS = {"gpt": {"id": "gpt-5.6-terra", "api": "openai"}, "local": {"id": "qwen3", "api": "openai"}, "judge": "local"}
SETTINGS = {"models": MODELS, "prices": {"qwen3": 0}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
BOTH = pytest.mark.parametrize("model", ["gpt", "local"])


def clock() -> str:
    """Tells the time."""
    return "noon"


@pytest.fixture
def one(make, names):
    """Defines a plan whose only task is `t`."""
    names |= {"clock": clock, "Time": Literal["a guess", "noon"]}
    return lambda model, **keys: make({"t": {"prompt": "Say it.", "model": model, "retries": 0, **keys}}, **SETTINGS)


def completion(content="Fine.", usage=USAGE, **message):
    return {"choices": [{"message": {"content": content, **message}, "finish_reason": "stop"}], "usage": usage}


def at(host, answers, model="m", price=0, **keys):
    """A plan whose client takes itself to be at `host`. Nothing leaves the process: `answers` are given in turn."""
    sent, answers = [], iter(answers)

    def handle(request):
        if request.method != "POST":
            return httpx2.Response(404)
        sent.append((request.url.path, json.loads(request.content)))
        return answer if isinstance(answer := next(answers), httpx2.Response) else httpx2.Response(200, json=answer)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(handle))
    names = {"client": openai.AsyncOpenAI(api_key="dummy", base_url=f"https://{host}/v1", http_client=http)}
    source = {"models": {"m": {"id": model, "api": "openai", "client": "client"}}, "prices": {"m": price}}
    task = {"prompt": "Say it.", "model": "m", "retries": 0, **keys}
    return Plan(source | {"concurrency": 1, "tasks": {"t": task}}, "p", names | {"clock": clock}), sent


def stream_of(*deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": USAGE}]
    text = "".join(f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks)
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


class TestResponses:
    def test_a_current_model_calls_tools_with_its_reasoning_and_nothing_is_stored_there(self, one, api):
        api.script = Turns(ToolCall("clock"), '"noon"')
        report = one("gpt", tools="clock", output="Time").run()
        first, second = (request.body for request in api.requests)
        assert (report.results["t"], first["store"], second["store"]) == ("noon", False, False)
        assert [item.get("type") for item in second["input"]] == [
            None,
            "reasoning",
            "function_call",
            "function_call_output",
        ]
        assert report.spent == pytest.approx(api.billed)

    @pytest.mark.parametrize(
        ("host", "path"),
        [
            ("api.openai.com", "responses"),
            ("lab.openai.azure.com", "responses"),
            ("openrouter.ai", "completions"),
            ("api.openai.com.example.org", "completions"),
        ],
    )
    def test_the_address_chooses_the_protocol(self, host, path):
        plan, sent = at(host, [httpx2.Response(401)], "gpt-5.6-terra")
        plan.run()
        assert sent[0][0].endswith(path)

    def test_a_field_that_only_chat_completions_have_is_sent_there_without_the_tools_that_it_refuses(self, one, api):
        assert one("gpt", params={"seed": 1}).run().outcome == "finished"
        assert (api.requests[-1].body["seed"], api.requests[-1].tools) == (1, [])

    def test_effort_can_be_switched_off(self, one, api):
        one("gpt", effort="none").run()
        assert api.requests[0].body["reasoning"] == {"effort": "none"}

    def test_a_large_prompt_is_counted_so_that_it_fits_a_budget_that_its_bytes_would_not(self, make, api):
        task = {"prompt": "A long report. " * 40_000, "model": "gpt", "bare": True, "max_tokens": 100}
        assert make({"t": task}, **SETTINGS, budget=2).run().outcome == "finished"


@BOTH
def test_a_reply_streams_into_the_tree_and_is_stored_whole(one, api, model):
    api.script = Reply("The first half, and then the second.", seconds=1.5)
    (plan := one(model)).run(background=True)

    def so_far():
        activity = plan._session.overview().activity
        entries = activity.live["t"].transcript.read() if activity and activity.live else []
        return "".join(text for label, text in entries if label == "reply")

    assert "second." not in until(so_far)
    assert plan.wait().results["t"] == api.script.text
    assert api.script.text in plan.sql("FROM requests").reply[0]


@BOTH
@pytest.mark.parametrize("how", ["error", "drop", "end"])
def test_a_stream_that_goes_wrong_gives_no_result_and_counts_as_billed(one, api, model, how):
    api.script = iter([Fault(500, stream=how), "Whole."])
    (plan := one(model)).run()
    assert (plan["t"], list(plan.sql("FROM calls ORDER BY call").uncertain)) == ("Whole.", [True, False])


class TestTheCharge:
    @pytest.mark.parametrize(("tier", "times"), [("default", 1), ("flex", 0.5), ("priority", 2)])
    def test_it_is_that_of_the_tier_that_the_reply_names(self, one, api, tier, times):
        api.server, api.script = (
            Server(service_tier=tier),
            Reply("Fine.", output_tokens=1000, usage={"prompt_tokens": 1, "total_tokens": 1001}),
        )
        assert one("gpt").run().spent == pytest.approx(times * 0.012002) == api.billed

    def test_a_cache_that_lasts_twelve_hours_costs_twice_the_input_price(self, one, api):
        details = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}}
        api.script = Reply(
            "Fine.",
            output_tokens=0,
            usage={"prompt_tokens": 1000, "total_tokens": 1000, "input_tokens_details": details},
        )
        assert one("gpt", bare=True).run().spent == pytest.approx(0.004)

    @pytest.mark.parametrize(
        ("more", "usd"), [({}, 0.01), ({"is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21)]
    )
    def test_it_is_what_a_router_reports_and_the_router_is_told_the_most_that_was_reserved(self, more, usd):
        plan, sent = at(
            "openrouter.ai", [completion(usage=USAGE | {"cost": 0.01, **more})], price={"input": 1, "output": 3}
        )
        assert plan.run().spent == pytest.approx(usd)
        assert sent[0][1]["provider"] == {"max_price": {"prompt": 2, "completion": 6}}

    def test_a_gateway_that_bills_a_dearer_tier_for_an_unlisted_model_stays_under_the_cap(self):
        reply = completion(usage=USAGE | {"completion_tokens": 16_000}) | {"service_tier": "priority"}
        plan, sent = at("example.org", repeat(reply), price={"input": 0, "output": 200}, bare=True)
        plan.run()
        assert sent[0][1]["max_tokens"] * 2 * 200e-6 <= 5

    def test_a_server_that_bills_more_than_its_price_says_has_more_reserved_from_then_on(self, make, api):
        task = {"for_each": "range(30)", "prompt": "Work.", "model": "local", "bare": True, "max_tokens": 1000}
        plan = make({"t": task}, models=MODELS, prices={"qwen3": {"input": 0, "output": 100}}, budget=2, concurrency=1)
        api.script = lambda request: Reply(
            "Long.", output_tokens=1000, usage={"cost": 0.0003 * request.body["max_tokens"]}
        )
        assert (plan.run().outcome, 1 < api.billed <= 2 + 1e-9) == ("budget", True)


class TestBatches:
    ROWS = {"for_each": "range(6)", "prompt": "Is {{ item }} odd?", "output": "bool", "batch": True, "max_tokens": 100}

    def test_each_model_has_its_own_and_they_cost_half_and_leave_no_file_behind(self, make, api):
        api.script = {"a/2": iter([Fault(408), Fault(500), True]), "*": True}
        models = MODELS | {"older": {"id": "gpt-5.5", "api": "openai"}}
        tasks = {name: self.ROWS | {"model": model} for name, model in zip("abc", ["gpt", "older", "low"], strict=True)}
        report = (plan := make(tasks, **SETTINGS | {"models": models})).run()
        assert [list(plan[name].result) for name in "abc"] == [[True] * 6] * 3
        assert {request.usage["service_tier"] for request in api.requests if request.usage} == {"batch"}
        assert (len(api.batches), api.files, report.spent) == (5, {}, pytest.approx(api.billed))

    def test_another_process_collects_one_without_sending_it_again(self, make, api):
        api.script, api.hold_batches = lambda request: True, True
        (plan := make({"a": self.ROWS | {"model": "gpt"}}, **SETTINGS)).run(background=True)
        until(lambda: len(plan.sql("FROM all_others WHERE kind = 'batched'")) == 6)
        plan.pause(now=True)
        plan.wait()
        api.hold_batches = False
        report = restarted(plan, client=api.client).run()
        assert (report.outcome, len(api.requests), report.spent) == ("finished", 6, pytest.approx(api.billed))


class TestTools:
    def test_a_server_with_none_runs_a_task_that_needs_none_and_that_replays(self, make, api):
        api.server = Server(has_tools=False)
        plan = make(
            {"t": {"for_each": "range(5)", "prompt": "{{ item }}", "model": "local"}}, **SETTINGS, concurrency=1
        )
        assert (plan.run().outcome, [bool(one.tools) for one in api.requests]) == ("finished", [True] + [False] * 5)
        assert Plan.from_export(plan.export("out")).run(offline=True).outcome == "finished"

    @pytest.mark.parametrize("keys", [{"tools": "clock"}, {"decompose": True}])
    def test_a_task_that_needs_some_fails_there_with_the_servers_words(self, one, api, keys):
        api.server = Server(has_tools=False)
        assert "--enable-auto-tool-choice" in one("local", **keys, retries=2).run().causes["t"]
        assert len(api.requests) == 1

    @pytest.mark.parametrize(("final", "calls"), [('"noon"', 2), ("It is noon.", 3)])
    def test_a_schema_is_held_back_until_the_tools_have_been_called(self, one, api, names, final, calls):
        api.server = Server(schema_blocks_tools=True)
        api.script = Turns(ToolCall("clock"), lambda request: '"noon"' if "response_format" in request.body else final)
        (plan := one("local", tools="clock", output="Time", bare=True)).run()
        assert (plan["t"], len(api.requests), api.requests[-1].tool_results) == ("noon", calls, ["noon"])
        assert Plan.from_export(plan.export("out"), namespace=names).run(offline=True).results["t"] == "noon"

    def test_a_replay_gives_each_row_its_own_reply_when_only_some_were_asked_again(self, one, api, names):
        api.script = {"t/1": "1", "t/2": lambda request: "2" if "response_format" in request.body else "Two."}
        (plan := one("local", tools="clock", output="int", repeat=2)).run()
        (replay := Plan.from_export(plan.export("out"), namespace=names)).run(offline=True)
        assert list(replay["t"].result) == list(plan["t"].result) == [1, 2]

    def test_where_no_schema_can_be_enforced_a_message_that_does_not_fit_is_paid_for_once(self, one, api):
        api.script = lambda request: (
            Fault(400, "No response_format here") if "response_format" in request.body else "Hm."
        )
        assert one("local", tools="clock", output="int").run().blocked == {"t": "validation"}
        assert sum(bool(request.usage) for request in api.requests) == 1

    def test_mistral_gets_a_reply_between_a_tools_turn_and_a_users(self):
        call = {"id": "c", "function": {"name": "clock"}}
        plan, sent = at(
            "api.mistral.ai", [completion("", tool_calls=[call]), completion(""), completion()], tools="clock"
        )
        assert plan.run().results["t"] == "Fine."
        assert [message["role"] for message in sent[2][1]["messages"]][-3:] == ["tool", "assistant", "user"]


class TestWindows:
    LONG = "Sum up: " + "a long report " * 2000

    @pytest.mark.parametrize("tells", [False, True])
    def test_the_task_and_the_judge_get_as_much_room_as_there_is(self, one, api, tells):
        api.server = Server(window=2000, tells_window=tells)
        assert one("local", success="It is fine.").run().outcome == "finished"
        assert [request.is_judge for request in api.requests if request.usage] == [False, True]
        assert len(api.requests) == 2 + (not tells)

    def test_a_window_in_the_plan_is_kept_to(self, make, api):
        settings = SETTINGS | {"models": {"local": MODELS["local"] | {"window": 1000}}}
        tasks = {name: {"prompt": prompt, "model": "local"} for name, prompt in {"a": "Hi.", "b": self.LONG}.items()}
        report = make(tasks, **settings).run(keep_going=True)
        assert ("takes 1,000" in report.causes["b"], [one.body["max_tokens"] < 1000 for one in api.requests]) == (
            True,
            [True],
        )

    @pytest.mark.parametrize(
        "server",
        [
            Server(window=2048),
            Server(window=2048, cuts_prompts=True),
            Server(6000, tells_window=True, cuts_prompts=True),
        ],
        ids=["refused", "cut by far", "cut by a little"],
    )
    def test_a_prompt_that_does_not_fit_gives_no_result_even_in_a_replay(self, one, api, server):
        api.server = server
        report = (plan := one("local", prompt=self.LONG, bare=True, retries=2)).run()
        assert ("t" in report.results, "OLLAMA_CONTEXT_LENGTH" in plan.why("t"), len(api.requests)) == (False, True, 1)
        assert "t" not in Plan.from_export(plan.export("out")).run(offline=True).results

    def test_a_pause_before_the_window_is_known_does_not_let_a_cut_prompt_through(self, one, api, monkeypatch):
        api.server, window = Server(6000, tells_window=True, cuts_prompts=True), OpenAIProvider.window
        plan = one("local", prompt=self.LONG, bare=True)

        async def slowly(*given):
            await asyncio.sleep(60 * len(api.requests))

        monkeypatch.setattr(OpenAIProvider, "window", slowly)
        plan.run(background=True)
        until(lambda: len(plan.sql("FROM calls")))
        plan.pause(now=True)
        plan.wait()
        monkeypatch.setattr(OpenAIProvider, "window", window)
        assert "cut the prompt" in plan.run().causes["t"]

    def test_a_conversation_that_fits_is_not_taken_for_cut_by_a_rough_count(self, one, api):
        api.server, shots = Server(4096, tells_window=True, cuts_prompts=True), [{"prompt": "Hi.", "reply": "Hello."}]
        assert one("local", prompt="considerable " * 1150, examples=shots, bare=True).run().outcome == "finished"

    def test_a_count_that_is_only_what_would_not_fit_is_not_believed(self):
        words = "This model's maximum context length is 4096 tokens. Your prompt contains at least 30 input tokens"
        refusals = [httpx2.Response(400, json={"message": words}) for _ in range(2)]
        plan, sent = at("example.org", [*refusals, completion()], bare=True)
        assert (plan.run().outcome, sent[-1][1]["max_tokens"] <= 2048) == ("finished", True)

    def test_a_list_of_models_climbs_to_one_with_room(self, one, api):
        api.server = Server(window=2048, cuts_prompts=True)
        assert one(["local", "low"], prompt=self.LONG, retries=1).run().outcome == "finished"

    @pytest.mark.parametrize("text", [" " * 50_000, "-" * 50_000, "a b " * 5000, "漢字" * 3000], ids=range(4))
    def test_text_that_has_few_tokens_is_not_taken_for_cut(self, one, text):
        assert one("local", prompt=f"Look: {text}.", bare=True).run().outcome == "finished"

    @pytest.mark.parametrize(
        "words",
        [
            "max_tokens is too large: 16000. This model supports at most 4096 completion tokens",
            "`max_tokens` must be less than or equal to `4096`, the maximum value",
            "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]",
            "'max_tokens' is too large: 16000. This model's maximum context length is 4106 tokens and your request "
            "has 10 input tokens",
        ],
    )
    def test_a_limit_on_replies_is_learnt_from_the_refusal(self, words):
        plan, sent = at("example.org", [httpx2.Response(400, json={"message": words}), completion()])
        assert (plan.run().outcome, sent[1][1]["max_tokens"]) == ("finished", 4096)


class TestThinking:
    @pytest.mark.parametrize("is_parsed", [True, False])
    def test_it_is_on_record_and_goes_back_and_is_not_in_the_result(self, one, api, is_parsed):
        api.server = Server(parses_thinking=is_parsed)
        api.script = Turns(Reply(calls=[ToolCall("clock")], thinking="First."), Reply("noon", thinking="Second."))
        (plan := one("local", tools="clock")).run()
        assert (plan["t"], "First." in str(api.requests[1].body)) == ("noon", True)
        assert "Second." in plan.sql("FROM requests").reply[1]

    @pytest.mark.parametrize(
        ("content", "result"),
        [
            ("Hmm.\n</think>\n\nyes", "yes"),
            ("A ```x``` block.</think>yes", "yes"),
            ("Write </think> to end it.", None),
            ('{"a": "b</think>"}', None),
            ("```\n</think>\n```", None),
            ("Use <think>a</think> tags.", None),
        ],
    )
    def test_only_what_comes_before_the_answer_is_taken_for_it(self, content, result):
        assert at("example.org", [completion(content)])[0].run().results["t"] == (result or content)

    def test_what_a_router_streams_in_pieces_goes_back_whole(self):
        def detail(**fields):
            return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

        def call(**fields):
            return {"tool_calls": [{"index": 0, **fields}]}

        signed = {"id": "c", "function": {"name": "clock", "arguments": "{"}, "extra_content": {"signature": "g"}}
        pieces = [
            detail(text="A\u2028"),
            detail(text="B"),
            detail(signature="s"),
            call(**signed),
            call(function={"arguments": "}"}),
        ]
        plan, sent = at("openrouter.ai", [stream_of(*pieces), completion()], tools="clock")
        plan.run()
        turn = sent[1][1]["messages"][-2]
        assert turn["reasoning_details"] == detail(text="A\u2028B", signature="s")["reasoning_details"]
        assert turn["tool_calls"] == [signed | {"function": {"name": "clock", "arguments": "{}"}}]


class TestErrors:
    @pytest.mark.parametrize(
        ("status", "body"),
        [
            (400, [{"error": {"code": 400, "message": "Its own words"}}]),
            (400, {"error": "Its own words"}),
            (422, {"detail": [{"msg": "Its own words"}]}),
            (400, {"error": {"message": "Provider returned error", "metadata": {"raw": "Its own words"}}}),
            (403, {"error": {"message": "Its own words: your input was flagged by moderation"}}),
            (500, {"error": {"message": "Its own words: image input is not supported"}}),
            (200, {"error": {"code": 400, "message": "Its own words"}}),
        ],
    )
    def test_a_fault_of_one_request_fails_one_row_with_the_servers_words(self, status, body):
        answers = [completion(), httpx2.Response(status, json=body), completion()]
        plan, _ = at("example.org", answers, for_each=[1, 2, 3], tolerate=1)
        assert plan.run().outcome == "finished"
        assert ["Its own words" in str(error) for error in plan["t"].task_error] == [False, True, False]

    @pytest.mark.parametrize("answer", [{"error": {"code": 502, "message": "Gone"}}, {"choices": []}])
    def test_an_answer_that_is_no_reply_is_asked_for_again(self, answer):
        assert at("example.org", [answer, completion()])[0].run().results["t"] == "Fine."

    def test_a_rate_limit_inside_a_reply_costs_nothing(self):
        answers = [{"error": {"code": "rate_limit_exceeded", "message": "Slow down"}}, completion()]
        plan, _ = at("example.org", answers, price={"input": 1, "output": 1})
        assert plan.run().spent == pytest.approx(110e-6)

    @pytest.mark.parametrize(
        "error", [{"message": "API key not valid."}, {"message": "No.", "code": "model_not_found"}]
    )
    def test_a_fault_that_every_row_would_meet_pauses_the_run(self, error):
        assert at("example.org", [httpx2.Response(400, json={"error": error})])[0].run().outcome == "paused"

    def test_a_server_that_cannot_stream_is_asked_for_whole_replies(self):
        refusal = httpx2.Response(422, json={"detail": "stream_options: extra inputs are not permitted"})
        plan, sent = at("example.org", [refusal, completion()])
        assert (plan.run().outcome, ["stream" in body for _, body in sent]) == ("finished", [True, False])


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
@pytest.mark.parametrize("way", ["url", "client", "environment"])
def test_a_model_on_this_machine_is_not_reached_through_a_proxy(monkeypatch, kind, way):
    import anthropic

    with ScriptedAPI("Local.").serve() as url, (proxy := ScriptedAPI("Proxy.")).serve() as proxy_url:
        for name in ("http_proxy", "all_proxy", "no_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, "" if name == "no_proxy" else proxy_url)
        url, client = (f"{url}/v1", openai.AsyncOpenAI) if kind == "openai" else (url, anthropic.AsyncAnthropic)
        monkeypatch.setenv(f"{kind.upper()}_BASE_URL", url)
        monkeypatch.setenv(f"{kind.upper()}_API_KEY", "dummy")
        model = {"id": "m", "api": kind} | {"url": {"url": url}, "client": {"client": "mine"}}.get(way, {})
        source = {"models": {"medium": model}, "prices": {"m": 0}, "tasks": {"t": "A patient's notes."}}
        assert (Plan(source, "p", {"mine": client()}).run().results["t"], proxy.requests) == ("Local.", [])
