"""The cap, API faults, the cache and batches. Money is counted by the scripted API's own price list."""

import asyncio
import json
import os
import random
import time
from collections import Counter
from contextlib import suppress

import anthropic
import httpx2
import pytest
from helpers import called, restarted, states, until
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate_kit import Plan
from orchestrate_kit.engine.session.session import session_for
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.engine.work import batches
from orchestrate_kit.models import calls
from orchestrate_kit.plan import session_of
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.testing import Fault, Reply, ScriptedAPI, Server, ToolCall, Turns

REFUSALS = [Fault(429, retry_after=0.002), Fault(529), Fault(500), Fault(503), Fault(408)]
BREAKS = [Fault(500, stream="error"), Fault(529, stream="error"), Fault(stream="drop"), Fault(stream="end")]


def rows(count, prompt="Rate {{ item }}", **keys):
    return {"s": {"for_each": f"range({count})", "prompt": prompt, **keys}}


def crash(plan):
    """Ends the run as a kill would: nothing more is committed."""
    session = session_for(session_of(plan).path)
    on_engine(lambda: session.runs.loop and session.runs.loop.abandon(StoreError("killed")))


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "gpt-5.6-terra"])
@settings(max_examples=int(os.environ.get("EXAMPLES", 15)))
@given(
    seed=st.integers(0, 999),
    cap=st.sampled_from([0.01, 0.05, 0.2, 1]),
    concurrency=st.integers(1, 12),
    faults=st.sampled_from([[], REFUSALS, REFUSALS + BREAKS]),
    crashes=st.sets(st.integers(1, 15), max_size=2),
    batch=st.sampled_from([False, False, True]),
)
def test_what_is_billed_never_passes_the_cap(tmp_path_factory, model, seed, cap, concurrency, faults, crashes, batch):
    rng, plan = random.Random(seed), None

    async def answer(request):
        if len(api.requests) in crashes and not batch:
            crash(plan)
        if faults and rng.random() < 0.3:
            return rng.choice(faults)
        text = '{"passed": true}' if request.is_judge else "A reply."
        tools = [ToolCall("no_such_tool", n=rng.random())] * (rng.random() < 0.2 and not request.is_judge)
        return Reply(text, tools, seconds=rng.random() / 200, output_tokens=rng.choice([5, 300, 1999, 5000]))

    api = ScriptedAPI(answer, answer, Server(service_tier="priority"))  # the dearest, which nothing asked for
    models = {"medium": {"id": model, "api": "openai" if "gpt" in model else "anthropic"}, "judge": "medium"}
    tasks = rows(
        10, "é" * rng.choice([1, 3000]) + "{{ item }}", max_tokens=2000, success=rng.choice(["", "Good."]), batch=batch
    )
    plan = Plan(
        {"tasks": tasks, "budget": cap, "concurrency": concurrency, "models": models},
        "p",
        {},
        tmp_path_factory.mktemp("h"),
        api.client,
    )
    report = None
    while not report:
        with suppress(StoreError):
            report = plan.run(keep_going=True)
    assert api.billed - 1e-9 <= report.spent <= cap + 1e-9
    assert plan.sql("FROM calls").uncertain.any() or report.spent == pytest.approx(api.billed)


@pytest.fixture(autouse=True)
def quick_batches(monkeypatch):
    monkeypatch.setattr(batches, "GATHER_SECONDS", 0.02)
    monkeypatch.setattr(batches, "POLL_SECONDS", (0.01, 0.02))


def test_a_thousand_rows_ride_out_thirty_percent_of_requests_failing(make, api):
    rng = random.Random(0)
    api.script = lambda request: rng.choice(REFUSALS + BREAKS) if rng.random() < 0.3 else f"whole {request.task}"
    plan = make(rows(1000, complexity="low", max_tokens=500, retries=0), concurrency=32)
    assert plan.run().outcome == "finished"
    assert list(plan["s"].result) == [f"whole s/{n}" for n in range(1000)]
    assert (len(api.requests) > 1350, plan.tasks.attempts.max()) == (True, 1)


def test_a_429_starts_one_cool_down_that_narrows_then_widens_and_uses_none_of_the_timeout(make, api):
    times, under_way, widths = [], set(), []

    async def answer(request):
        times.append(time.monotonic())
        under_way.add(id(request))
        widths.append(len(under_way))
        refused = len(times) <= 8
        while refused and len(times) < 8:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.03)
        under_way.remove(id(request))
        return Fault(429, retry_after=4) if refused else "ok"

    api.script = answer
    assert (
        make({f"t{n}": {"prompt": "Work.", "retries": 0, "timeout": 3.5} for n in range(40)}).run().outcome
        == "finished"
    )
    assert times[8] - times[7] >= 4
    assert (widths[7], max(widths[8:12]) <= 4, max(widths[12:]) > 4) == (8, True, True)


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (Fault(402), "Add credit"),
        (Fault(403), "allowed to use"),
        (Fault(404), "model's id"),
        (Fault(400, "Your credit balance is too low"), "Add credit"),
        (Fault(400, "You have reached your specified API usage limits"), "spend limit"),
        (Fault(429, error_code="enforced_spend_limit_reached"), "spend limit"),
        (Fault(429, retry_after=86_400), "not available"),
        (Fault(529), "not available"),
        (Fault(500), "keeps failing"),
    ],
)
def test_what_only_a_person_or_time_can_mend_pauses_the_run_and_fails_no_row(make, api, monkeypatch, fault, remedy):
    monkeypatch.setattr(calls, "OUTAGE_SECONDS", 0.05)
    api.script = fault
    plan = make(rows(50))
    report = plan.run()
    assert (report.outcome, report.blocked, report.spent, remedy in str(report)) == ("paused", {}, 0, True)
    assert len(set(called(api))) <= 8
    api.script = "ok"
    assert plan.run().outcome == "finished"


def test_a_server_that_cannot_be_reached_pauses_the_run_and_costs_nothing(monkeypatch):
    monkeypatch.setattr(calls, "UNREACHABLE_SECONDS", 0.01)
    report = Plan({"tasks": {"a": "Work."}}).run()
    assert (report.outcome, report.spent, "127.0.0.1 cannot be reached" in str(report)) == ("paused", 0, True)


RUBRIC = "Weigh the evidence. " * 1000  # 5,000 tokens


@pytest.mark.parametrize(
    ("count", "prompt"),
    [
        (500, "{{ rubric }} Rate {{ item }}"),
        (40, "Rate {{ item }} by {{ rubric }}"),
        (40, "Rate {{ item }} by " + RUBRIC),
    ],
    ids=["first", "last", "typed"],
)
def test_rows_that_share_a_rubric_cost_under_a_fifth(make, api, names, count, prompt):
    api.script, names["rubric"] = Reply("4", output_tokens=30), RUBRIC
    report = make(rows(count, prompt, complexity="low")).run()
    usage = sum((Counter(request.usage) for request in api.requests), Counter())
    uncached = ((usage.total() - usage["output_tokens"]) * 0.1 + usage["output_tokens"] * 0.5) / 1e6
    assert report.spent == pytest.approx(api.billed)
    assert report.spent < uncached / 5
    assert sum(bool(request.usage["cache_creation_input_tokens"]) for request in api.requests) == 1
    assert float(str(report).partition("caching has saved $")[2].rstrip(".")) == pytest.approx(
        uncached - report.spent, rel=0.05
    )
    assert RUBRIC.strip() in api.requests[7].prompt


def test_a_long_conversation_reads_its_history_from_the_cache(make, api, names):
    names["page"] = lambda n: "text " * 2000
    api.script = Turns(*(ToolCall("page", n=n) for n in range(4)), "Done.")
    assert make({"a": {"prompt": "Read.", "tools": "page"}}).run().spent == pytest.approx(api.billed)
    assert api.requests[-1].usage["cache_read_input_tokens"] > 7000


@pytest.mark.parametrize(
    ("keys", "usage", "factor"),
    [
        ({"prompt": "word " * 90_000, "complexity": "low"}, {}, 1),
        (
            {"prompt": "Search.", "tools": "web_search"},
            {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 0}},
            1,
        ),
        ({"prompt": "Work.", "complexity": "high"}, {"inference_geo": "us"}, 1.1),
    ],
    ids=["long prompt", "searches", "US only"],
)
def test_prices_are_exact(make, api, keys, usage, factor):
    api.script = Reply("ok", usage=usage)
    assert make({"a": keys}).run().spent == pytest.approx(api.billed * factor)


def test_a_small_budget_still_gets_work_done(make, api):
    api.script = Reply("ok", output_tokens=100)
    report = make(rows(100), budget=0.1).run()
    assert (report.outcome, len(report.results) > 50, report.spent > 0.085) == ("budget", True, True)


def test_a_list_of_models_climbs_with_each_failed_attempt(make, api):
    api.script = ToolCall("report_blocked", reason="Too hard.")
    log = make({"a": {"prompt": "Work.", "model": ["low", "medium", "high"], "retries": 3}}).run().log
    assert [model.split("-")[1] for model in log.model] == ["haiku", "sonnet", "opus", "opus"]


def test_a_client_of_another_provider_works_with_its_own_model_ids(api):
    async def vertex(request):
        model = request.url.path.rpartition("/")[2].partition(":")[0]
        body = json.loads(request.content) | {"model": model}
        return await api._handle(
            httpx2.Request("POST", "http://127.0.0.1/v1/messages", headers={"x-api-key": "dummy"}, json=body)
        )

    transport = httpx2.AsyncClient(transport=httpx2.MockTransport(vertex))
    client = anthropic.AsyncAnthropicVertex(
        region="r", project_id="p", access_token="dummy", base_url="http://127.0.0.1:9", http_client=transport
    )
    source = {
        "models": {"medium": "claude-sonnet-5-6@20261221"},
        "tasks": {"a": "Work.", "b": {"prompt": "{{ a }}", "batch": True}},
    }
    report = Plan(source, client=client).run()
    assert (list(report.results), report.spent) == (["a"], pytest.approx(api.billed))
    assert (api.requests[0].model, "Remove `batch: true`" in str(report)) == ("claude-sonnet-5-6@20261221", True)


class TestBatches:
    def test_a_fan_out_goes_as_one_batch_at_half_price(self, make, api):
        plan = make(rows(30, batch=True, complexity="low"), concurrency=2)
        report = plan.run()
        assert (report.outcome, len(api.batches), report.spent) == ("finished", 1, pytest.approx(api.billed))
        assert {request.usage["service_tier"] for request in api.requests} == {"batch"}
        assert list(plan["s"].result) == [f"A scripted reply for s/{n}." for n in range(30)]
        plan.retry("s/3")
        assert (plan.run().outcome, len(api.requests)) == ("finished", 31)

    def test_errored_and_expired_rows_are_sent_again_and_use_no_retry(self, make, api):
        api.script = {"s/0": iter([Fault(408)]), "s/1": iter([Fault(529)]), "s/2": Fault(400, "Bad row")}
        report = make(rows(5, batch=True, retries=0)).run()
        assert (report.blocked, "Bad row" in report.causes["s/2"]) == ({"s/2": "error"}, True)
        assert (len(api.requests), report.spent) == (7, pytest.approx(api.billed))

    def test_a_pause_leaves_the_batch_to_be_collected_even_if_its_rows_are_edited_meanwhile(self, make, api):
        api.hold_batches = True
        plan = make(rows(3, batch=True))
        plan.run(background=True)
        until(lambda: "waits for its batch" in plan.why())
        plan.pause()
        assert "Batches under way hold up to" in str(plan.wait())
        api.hold_batches = False
        assert make({"other": {"shell": "echo"}}).run().spent == pytest.approx(api.billed)
        plan = restarted(make(rows(3, batch=True)), client=api.client)
        assert (plan.run().spent, states(plan)["s"], len(api.batches)) == (pytest.approx(api.billed), "READY", 1)

    @pytest.mark.parametrize("model", ["claude-sonnet-5-6", "{id: gpt-5.6-terra, api: openai}"])
    def test_a_kernel_killed_while_a_batch_is_pending_finishes_with_one_submission(self, api, kernel, model):
        api.hold_batches = True
        with api.serve() as url:
            environment = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy"}
            task = "{for_each: range(20), prompt: 'Rate {{ item }}', batch: true}"
            (first := kernel(**environment)).run(f"%%plan p\nmodels: {{medium: {model}}}\ntasks:\n  s: {task}")
            first.run("%plan run --background")
            until(lambda: first.run("len(p.sql(\"FROM all_others WHERE kind = 'batched'\"))") == "20")
            first.kill()
            api.hold_batches = False
            second = kernel(**environment)
            assert "p: finished" in second.run("%recover --run")
            assert float(second.run("p.run().spent")) == pytest.approx(api.billed)
        assert (len(api.batches), len(api.requests)) == (1, 20)


USER = {"role": "user", "content": "Hello"}
THOUGHT = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "other"}]}
CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "x", "input": {}}]}
MARKED = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}


def formatted(**schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


@pytest.mark.parametrize(
    ("body", "objection"),
    [
        ({"temperature": 0}, "temperature"),
        ({"tool_choice": {"type": "any"}}, "force a tool"),
        ({"thinking": {"type": "disabled"}}, "turned off"),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "budget"),
        ({"max_tokens": 200_000}, "max_tokens"),
        ({"model": "claude-haiku-4-5", "output_config": {"effort": "low"}}, "effort"),
        ({"messages": [USER, {"role": "assistant", "content": "Well"}]}, "prefill"),
        ({"messages": [USER, THOUGHT, USER]}, "different conversation"),
        ({"messages": [USER, CALL, USER]}, "tool_result"),
        ({"messages": [{"role": "user", "content": [MARKED] * 5}]}, "at most 4"),
        ({"messages": [{"role": "user", "content": "word " * 900_000}]}, "too long"),
        (formatted(type="object"), "additionalProperties"),
        (formatted(type="integer", minimum=1), "minimum"),
        (formatted(type="array", items={"$ref": "#"}), "recursive"),
        (
            formatted(
                type="object", additionalProperties=False, properties={str(n): {"type": "string"} for n in range(25)}
            ),
            "24 optional",
        ),
    ],
)
def test_the_scripted_api_refuses_what_the_real_one_is_documented_to(api, body, objection):
    with pytest.raises(anthropic.BadRequestError, match=objection):
        asyncio.run(
            api.client.messages.create(model="claude-sonnet-5-6", max_tokens=9, messages=[USER], extra_body=body)
        )
