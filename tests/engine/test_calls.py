"""Model calls that a task's own code makes, with the real SDKs, through its endpoint and on to the scripted API."""

import asyncio
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from textwrap import indent

import anthropic
import httpx2
import openai
import pytest

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.models.relay.relay import Relay
from orchestrate_kit.testing import Fault, Reply, Server, ToolCall

MODELS = {"gpt": {"id": "gpt-5.5", "api": "openai"}, "embed": {"id": "text-embedding-3-small", "api": "openai"}}
PROTOCOLS = ["messages", "chat", "responses"]
SOURCE = """
import asyncio
from concurrent.futures import ThreadPoolExecutor

def send(client, protocol, text, most=600):
    turns = [{"role": "user", "content": text}]
    if protocol == "messages":
        return client.messages.create(model="high", max_tokens=most, messages=turns)
    if protocol == "chat":
        return client.chat.completions.create(model="gpt", max_completion_tokens=most, messages=turns)
    return client.responses.create(model="gpt", max_output_tokens=most, input=text)

def text_of(reply):
    if hasattr(reply, "choices"):
        return reply.choices[0].message.content
    return reply.output_text if hasattr(reply, "output") else reply.content[-1].text

def in_threads(task, protocol, texts):
    client = task.client("high" if protocol == "messages" else "gpt").with_options(max_retries=5)
    def ask(text):
        try:
            return text_of(send(client, protocol, text))
        except Exception:
            return "a result with a hole in it"
    with ThreadPoolExecutor(50) as pool:
        return list(pool.map(ask, texts))

async def gathered(task, protocol, texts):
    client = task.client("high" if protocol == "messages" else "gpt")
    return list(map(text_of, await asyncio.gather(*(send(client, protocol, text) for text in texts))))

def in_turn(task, protocol, texts):
    client = task.client("high" if protocol == "messages" else "gpt")
    return [text_of(send(client, protocol, text)) for text in texts]
"""


def task(function, protocol="messages", texts=("a",), **keys):
    return {"python": function, "calls": ["high", "gpt"], "args": {"protocol": protocol, "texts": list(texts)}, **keys}


def numbered():
    numbers = count()
    return lambda request: f"{request.prompt} {next(numbers)}"


@pytest.fixture(autouse=True)
def notebook(names):
    exec(SOURCE, names)


@pytest.fixture
def inside(make, names):
    """Runs a test's own function as a task, so that it can try the endpoint, and gives the report."""

    def inside(function, **settings):
        found = []

        def run(task):
            try:
                function(task.url, task.key, task.client)
            except httpx2.TransportError:  # the attempt was stopped, which the report shows
                raise
            except BaseException as error:
                found.append(error)

        names["run"] = run
        work = {"python": "run", "calls": ["high", "gpt", "embed"], "retries": 0}
        report = make({"t": work}, **{"models": MODELS, **settings}).run()
        for error in found:
            raise error
        return report

    return inside


@pytest.mark.parametrize("function", ["in_threads", "gathered"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_50_calls_at_once_pause_at_a_tight_cap_and_none_is_paid_twice(make, api, function, protocol):
    api.script = lambda request: Reply(request.prompt.upper(), output_tokens=400, seconds=0.01)
    texts = [f"text {number}" for number in range(50)]
    plan = make({"t": task(function, protocol, texts)}, models=MODELS, budget=0.25, concurrency=50)
    report = plan.run()
    assert (report.outcome, plan.tasks.state["t"]) == ("budget", "QUEUED")
    assert 0.15 < api.billed <= 0.25
    assert report.spent == pytest.approx(api.billed)
    assert plan.run(budget=20).results["t"] == [text.upper() for text in texts]
    assert sorted(request.prompt for request in api.requests) == sorted(texts)
    assert plan.sql("SELECT count(*) AS n FROM requests WHERE task = 't'").n[0] == 50


@pytest.mark.parametrize(("function", "protocol"), [("gathered", "messages"), ("in_threads", "responses")])
def test_after_a_kill_half_way_only_the_calls_that_had_no_reply_are_made(api, function, protocol):
    texts, answered = [f"text {number}" for number in range(50)], []

    async def answer(request):
        if len(answered) == 25 and not Path("killed").exists():
            await asyncio.sleep(600)
        answered.append(request.prompt)
        return request.prompt.upper()

    api.script = answer
    source = {"tasks": {"t": task(function, protocol, texts)}, "models": MODELS, "budget": 20, "concurrency": 50}
    with api.serve() as url:
        Path("run.py").write_text(f"""{SOURCE}
import anthropic, orchestrate_kit
_text_of = text_of
def send(*arguments, _send=send):
    def noted(reply):
        with open("seen", "a") as file:
            file.write(".")
        return reply
    async def later(reply):
        return noted(await reply)
    return later(reply) if asyncio.iscoroutine(reply := _send(*arguments)) else noted(reply)
client = anthropic.AsyncAnthropic(api_key="dummy", base_url={url!r})
print(orchestrate_kit.Plan({source!r}, "p", globals(), client=client).run().results["t"])""")
        Path("seen").touch()
        with subprocess.Popen([sys.executable, "run.py"]) as process:
            while len(Path("seen").read_text()) < 25 and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGKILL)
        Path("killed").touch()
        printed = subprocess.run([sys.executable, "run.py"], capture_output=True, text=True, check=True).stdout
    assert (printed.strip(), sorted(answered)) == (str([text.upper() for text in texts]), sorted(texts))
    assert api.billed <= Plan.recover("p", {}).sql("FROM calls").cost.sum() <= 20


class TestTheRecord:
    @pytest.mark.parametrize("protocol", PROTOCOLS)
    def test_identical_requests_keep_their_own_replies_through_an_edit_and_a_replay(self, make, api, names, protocol):
        api.script = numbered()
        assert make({"t": task("in_turn", protocol, "aab")}, models=MODELS).run().results["t"] == ["a 0", "a 1", "b 2"]
        plan = make({"t": task("in_turn", protocol, "baaa")}, models=MODELS)
        assert (plan.run().results["t"], len(api.requests)) == (["b 2", "a 0", "a 1", "a 3"], 4)
        replay = Plan.from_export(plan.export("out"), namespace=names, home="elsewhere")
        assert "Its own code made its calls." in Path("out/README.md").read_text()
        assert (replay.run(offline=True).results["t"], len(api.requests)) == (plan["t"], 4)

    def test_a_replay_gives_identical_requests_their_replies_in_the_order_of_asking(self, make, api, names):
        exec("async def both(task):\n    first = asyncio.ensure_future(send(task.client(), 'messages', 'a'))\n"
             "    await asyncio.sleep(0.2)\n    second = await send(task.client(), 'messages', 'a')\n"
             "    return [text_of(await first), text_of(second)]", names)  # fmt: skip
        api.script = iter([Fault(429, retry_after=0), Reply("slow", seconds=0.6), "quick"])
        (plan := make({"t": {"python": "both", "calls": "high"}})).run()
        replay = Plan.from_export(plan.export("out"), namespace=names, home="elsewhere")
        assert replay.run(offline=True).results["t"] == plan["t"]

    def test_a_bug_after_the_calls_costs_nothing_more_and_retry_asks_afresh(self, make, api, names):
        api.script = numbered()
        exec("def work(task):\n    return in_turn(task, 'messages', 'ab')[2]", names)
        plan = make({"t": {"python": "work", "calls": "high"}})
        assert plan.run().outcome == "blocked"
        exec("def work(task):\n    return in_turn(task, 'messages', 'ab')[1]", names)
        assert (plan.run().results["t"], len(api.requests)) == ("b 1", 2)
        plan.retry("t")
        assert plan.run().results["t"] == "b 3"

    def test_a_result_that_fails_its_check_gets_new_replies_and_the_old_are_kept(self, make, api, names):
        api.script, names["is_late"] = numbered(), lambda result: result[0] > "a 0"
        assert make({"t": task("in_turn", check="is_late")}, models=MODELS).run().results["t"] == ["a 1"]
        plan = make({"t": task("gathered", check="is_late")}, models=MODELS)
        assert (plan.run().results["t"], len(api.requests)) == (["a 1"], 2)
        assert (make({"t": task("in_threads")}, models=MODELS).run().results["t"], len(api.requests)) == (["a 1"], 2)

    def test_a_scripted_result_is_stale_once_the_model_that_it_used_is_real(self, make, names):
        source = {"tasks": {"t": task("in_turn")}, "models": MODELS}
        make(source["tasks"], models=MODELS).run()
        assert "scripted" in Plan(source, "p", names).why()

    def test_offline_a_new_request_holds_the_task_whatever_its_code_makes_of_the_error(self, make, api):
        make({"t": task("in_threads")}, models=MODELS).run()
        report = make({"t": task("in_threads", texts="ab")}, models=MODELS).run(offline=True)
        assert (report.outcome, "offline" in repr(report), len(api.requests)) == ("paused", True, 1)

    def test_a_short_reply_that_was_asked_for_is_kept_and_no_longer_one_stands_in(self, make, api, names):
        api.script = "A long reply, of a good many tokens."
        exec("def work(task, most):\n    return text_of(send(task.client(), 'messages', 'a', most))", names)
        plan = make({"t": {"python": "work", "calls": "high", "args": {"most": 100}}})
        plan.run()
        short = {"t": {"python": "work", "calls": "high", "args": {"most": 2}}}
        cut = make(short, recorded=str(plan.export("out"))).run().results["t"]
        exec("def work(task, most):\n    return [text_of(send(task.client(), 'messages', 'a', most))]", names)
        assert (make(short).run().results["t"], len(cut) < 10, len(api.requests)) == ([cut], True, 2)

    def test_a_refusal_that_the_code_works_round_is_replayed(self, make, api, names):
        api.script = lambda request: Fault(400, "No such thing") if request.prompt == "a" else "Fine."
        (plan := make({"t": task("in_threads", "chat", "ab")}, models=MODELS)).run()
        replay = Plan.from_export(plan.export("out"), namespace=names, home="elsewhere")
        assert replay.run(offline=True).results["t"] == plan["t"] == ["a result with a hole in it", "Fine."]

    def test_the_models_are_in_the_fingerprint_and_may_come_from_a_grid(self, make, api, names):
        exec("def work(task, m):\n    turns = [{'role': 'user', 'content': 'a'}]\n"
             "    return task.client().messages.create(model=m, max_tokens=99, messages=turns).model",
             names)  # fmt: skip
        rows = {"r": {"for_each": {"m": ["low", "high"]}, "python": "work", "calls": "{{ m }}"}}
        assert "`r` would spend on model calls is not known" in repr(make(rows).preview())
        make(rows).run()
        plan = make(rows, models={"low": "claude-sonnet-5-6"})
        assert "the list of models that it calls changed" in plan.why()
        table = plan.run().results["r"]
        assert (list(table.result), len(api.requests)) == (["claude-sonnet-5-6", "claude-opus-5-6"], 3)
        assert (list(table.task_source), table.task_cost.all()) == (["scripted"] * 2, True)


class TestTheProtocols:
    TURNS = ({"role": "user", "content": "Go."},)

    def test_streams_give_what_whole_replies_do(self, inside, api):
        api.script = Reply("Some text.", [ToolCall("look", at="it")])

        def calls(url, key, client):
            with client("high").messages.stream(model="high", max_tokens=99, messages=self.TURNS) as stream:
                assert "".join(stream.text_stream) == "Some text."
                message = stream.get_final_message()
            assert (message.content[-1].input, message.stop_reason) == ({"at": "it"}, "tool_use")
            usage = {"include_usage": True}
            with client("gpt").chat.completions.stream(model="gpt", messages=self.TURNS, stream_options=usage) as chat:
                whole = chat.get_final_completion()
            assert (whole.choices[0].message.content, whole.usage.total_tokens > 0) == ("Some text.", True)
            assert json.loads(whole.choices[0].message.tool_calls[0].function.arguments) == {"at": "it"}
            with client("gpt").responses.stream(model="gpt-5.5", input="Go.") as events:
                assert [one.snapshot for one in events if one.type == "response.output_text.delta"] == ["Some text."]
                assert json.loads(events.get_final_response().output[-1].arguments) == {"at": "it"}

        assert inside(calls).spent == pytest.approx(api.billed)

    def test_a_request_is_passed_on_as_written_with_the_tasks_limit_if_it_has_none(self, inside, api):
        asked = {"messages": list(self.TURNS), "seed": 3, "a_new_field": [1]}
        inside(lambda url, key, _: post(url, key, "/chat/completions", asked | {"model": "gpt"}).raise_for_status())
        sent = {name: value for name, value in api.requests[0].body.items() if "stream" not in name}
        assert sent == asked | {"model": "gpt-5.5", "max_completion_tokens": 16_000}

    def test_embeddings_are_charged_and_come_in_the_form_that_was_asked_for(self, inside, api):
        def calls(url, key, client):
            decoded = client("embed").embeddings.create(model="embed", input=["a b", "c"]).data
            plain = post(url, key, "/v1/embeddings", {"model": "embed", "input": "c"}).json()["data"]
            assert (len(decoded), decoded[1].embedding) == (2, plain[0]["embedding"])

        assert 0 < inside(calls).spent == pytest.approx(api.billed)

    def test_a_reply_that_is_cut_at_a_limit_which_the_code_did_not_set_fails_the_task(self, inside, api):
        api.script = Reply("Long.", output_tokens=20_000)
        report = inside(lambda url, key, _: post(url, key, "/responses", {"model": "gpt", "input": "Go."}))
        assert "Raise the task's `max_tokens`" in report.causes["t"]

    def test_our_limit_is_fitted_to_a_small_window_and_the_codes_own_is_refused_by_the_server(self, inside, api):
        api.server = Server(window=2000)

        def calls(url, key, client):
            client("gpt").chat.completions.create(model="gpt", messages=self.TURNS)
            with pytest.raises(openai.BadRequestError, match="maximum context length is 2000"):
                client("gpt").chat.completions.create(model="gpt", messages=self.TURNS, max_completion_tokens=3000)

        assert inside(calls).outcome == "finished"

    def test_each_of_several_choices_is_reserved(self, inside, api):
        asked = {"model": "gpt", "messages": self.TURNS, "max_completion_tokens": 500, "n": 100}
        report = inside(lambda url, key, _: post(url, key, "/chat/completions", asked), budget=1)
        assert (report.outcome, api.requests) == ("budget", [])

    def test_a_retry_after_the_codes_own_timeout_gets_the_call_that_is_under_way(self, inside, api):
        api.script = Reply("Slow.", seconds=0.5)

        def calls(url, key, client):
            impatient = client("high").with_options(timeout=0.2, max_retries=9)
            assert impatient.messages.create(model="high", max_tokens=99, messages=self.TURNS).content[-1].text

        assert (inside(calls).spent, len(api.requests)) == (pytest.approx(api.billed), 1)

    def test_all_else_is_refused_in_the_protocols_own_format_and_costs_nothing(self, inside, api):
        claude, gpt = {"model": "high", "max_tokens": 99, "messages": self.TURNS}, {"model": "gpt", "input": "Go."}
        search = {"type": "web_search_20250305", "name": "web_search"}
        refusals = [
            ("/v1/messages", claude | {"model": "low"}, 404, "Add that to its `calls`"),
            ("/v1/messages", claude | {"model": "gpt"}, 404, "not translated"),
            ("/v1/messages", claude | {"tools": [search]}, 400, "no bound"),
            ("/v1/messages", claude | {"speed": "fast"}, 400, "no bound"),
            ("/v1/messages", claude | {"max_tokens": "many"}, 400, "`max_tokens` cannot be"),
            ("/v1/messages", claude | {"system": "x" * 32_000_001}, 413, "32 MB"),
            ("/v1/messages", [], 400, "needs `messages`"),
            ("/v1/responses", gpt | {"previous_response_id": "r"}, 400, "no bound"),
            ("/v1/responses", gpt | {"tools": [{"type": "code_interpreter"}]}, 400, "no bound"),
            ("/v1/images/generations", gpt, 404, "not served here"),
        ]

        def calls(url, key, client):
            for path, body, status, words in refusals:
                answer = post(url, key, path, body)
                assert (answer.status_code, words in answer.json()["error"]["message"]) == (status, True), words
                assert ("type" in answer.json()) == (path == "/v1/messages")
            with pytest.raises(anthropic.AuthenticationError):
                client("high").with_options(api_key="another").messages.create(**claude)
            with pytest.raises(openai.NotFoundError):
                client("gpt").models.list()

        assert (inside(calls).outcome, api.requests) == ("finished", [])

    def test_the_endpoint_ends_with_its_attempt(self, inside):
        kept = []
        inside(lambda url, key, _: kept.extend([url, key]))
        with pytest.raises(httpx2.ConnectError):
            post(*kept, "/v1/messages", {})


def post(url, key, path, body):
    return httpx2.post(url + path, json=body, headers={"authorization": f"Bearer {key}"}, trust_env=False, timeout=60)


PROGRAM = """
import anthropic
print(anthropic.Anthropic().messages.create(
    model="low", max_tokens=99, messages=[{"role": "user", "content": "Go."}]).content[-1].text)
"""


class TestCodeThatKnowsNothingOfUs:
    @pytest.fixture(autouse=True)
    def credentials(self, monkeypatch, api):
        api.script = "Done."
        for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "THEIR_KEY", "A_COPY"):
            monkeypatch.setenv(name, "a dummy secret")
        monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")

    @pytest.mark.parametrize("sandbox", [False, True, {"network": True}])
    def test_a_command_finds_the_endpoint_and_no_real_key_and_is_not_stale_afterwards(self, make, api, sandbox):
        command = f"{sys.executable} -c {shlex.quote(PROGRAM)}; env | grep -c 'dummy secret'; test -n $OPENAI_API_KEY"
        models = {"other": {"id": "x", "api": "openai", "url": "http://127.0.0.1:9", "key_env": "THEIR_KEY"}}
        plan = make({"t": {"shell": command, "calls": "low", "sandbox": sandbox}}, models=models)
        assert (plan.run().results["t"], len(api.requests)) == ("Done.\n0", 1)
        assert "stale" not in plan.why()

    def test_a_sandbox_reaches_no_other_port(self, make):
        with socket.create_server(("127.0.0.1", 0)) as ours:
            command = f"(echo > /dev/tcp/127.0.0.1/{ours.getsockname()[1]}) 2>/dev/null && echo reached || echo shut"
            tasks = {name: {"shell": command, "calls": "low", "sandbox": name == "in"} for name in ("in", "out")}
            assert dict(make(tasks).run().results) == {"in": "shut", "out": "reached"}

    def test_a_function_that_makes_its_own_client_is_counted_and_is_not_stale_afterwards(self, make, api, names):
        exec(
            f"import os\ndef work(task):{indent(PROGRAM, '    ')}    print(task)\n"
            "    return os.environ['OPENAI_API_KEY'][:4]",
            names,
        )
        report = (plan := make({"t": {"python": "work", "calls": "low"}})).run()
        assert (report.results["t"], report.spent > 0, "stale" in plan.why()) == ("ork-", True, False)
        assert os.environ["ANTHROPIC_API_KEY"] == "a dummy secret"

    @pytest.mark.filterwarnings("ignore:.*cannot be fingerprinted")
    def test_a_client_from_the_notebook_is_refused(self, make, api, names):
        names["theirs"] = api.client
        exec("def work():\n    return theirs.messages", names)
        assert "task.client()" in make({"t": {"python": "work", "calls": "low"}}).run().causes["t"]


def test_its_timeout_runs_while_some_calls_wait_for_others(make, api):
    api.script = Reply("Slow.", seconds=0.5)
    plan = make({"t": task("gathered", texts=map(str, range(60)), timeout=4)}, models=MODELS, concurrency=1)
    assert plan.run().blocked == {"t": "timeout"}


def test_a_call_that_stalls_is_made_again(make, api, monkeypatch):
    monkeypatch.setattr(Relay, "longest_call", 1)
    api.script = iter([Reply("Never.", seconds=600), "Now."])
    assert make({"t": task("in_turn", "chat")}, models=MODELS).run().results["t"] == ["Now."]


def test_it_runs_here_even_with_an_executor(make, api):
    with ThreadPoolExecutor(1) as executor:
        executor.shutdown()
        assert make({"t": task("in_turn")}, models=MODELS).run(executor=executor).outcome == "finished"


def test_mistakes_are_explained(make):
    with pytest.raises(PlanError, match="For a `prompt`, write `model`"):
        make({"t": {"prompt": "Go.", "calls": "low"}})
    assert "`calls: [low]`" in make({"t": task("in_turn", calls=[])}).run().causes["t"]
    with pytest.raises(PlanError, match="no known price"):
        make({"t": task("in_turn", calls="unheard-of")}).run()
