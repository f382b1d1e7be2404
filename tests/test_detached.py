"""Runs in a process of their own, and commands that reach whichever process holds a store."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext, suppress
from pathlib import Path

import anthropic
import psutil
import pytest
from helpers import Latch, called, states, until, worked

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.engine.session import answerer
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ToolCall
from orchestrate_kit.views.clicks import Click, Clicks
from orchestrate_kit.workers import channel

CELL = """
import pandas as pd, pydantic
class Verdict(pydantic.BaseModel):
    include: bool
papers, FLOOR = pd.DataFrame({"n": [1, 2, 3]}), 1
def above(screen):
    return screen.query("include and n > @FLOOR")
def count(task, screen):
    task.spawn("size", python="size", args={"n": len(above(screen))})
def size(n):
    return n * 10
def first(screen):
    return Verdict(include=bool(screen.include[0]))
"""
PLAN = """
tasks:
  screen: {for_each: papers, prompt: "Screen {{ item.n }}", output: Verdict}
  scope: Set the scope.
  count: {python: count}
  first: {python: first}
"""
WAITS = {"shell": "until test -e go; do sleep 0.05; done"}


@pytest.fixture
def url(api, monkeypatch):
    with api.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        yield url


@pytest.fixture(autouse=True)
def no_run_is_left():
    yield
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[-1:] == [str(Path(".orchestrate/p.duckdb").resolve())]:
                process.kill()


def runner(plan):
    return psutil.Process(session_of(plan).other_runner())


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def command_line(*words):
    return subprocess.run([sys.executable, "-m", "orchestrate_kit", *words], capture_output=True, text=True)


def test_a_run_outlives_its_kernel_and_a_new_one_watches_answers_and_sees_it_finish(kernel, api, url):
    slow = Latch({"include": True})
    api.script = {"screen/2": slow, "screen/*": {"include": True}}
    api.script["scope"] = iter([ToolCall("ask_user", question="Which ages?"), "Adults."])
    old = kernel()
    old.run(CELL)
    old.run(f"%%plan p{PLAN}")
    assert "detached" in old.run("%plan run --detach")
    slow.wait()
    old.close()

    new = kernel()
    assert "It runs detached, in process" in new.run("%recover")
    until(lambda: "Which ages?" in new.run("%plan why"))
    new.run(CELL)
    new.run(f"%%plan p{PLAN}")
    new.run("%plan run --detach")
    until(lambda: new.run("p['screen'].include.count()") in ("2", "np.int64(2)"))
    assert new.run("type(p['screen/0']) is Verdict") == "True"
    assert "Answered" in new.run("%plan answer scope Adults")
    assert "Screen 1" in new.run("%plan show screen/0")
    assert "RUNNING" in new.run("%plan sql FROM tasks")
    slow.release.set()
    assert new.run("%plan wait").startswith("p: finished")
    assert new.run("p['count'], p['first']") == "({'size': 20}, Verdict(include=True))"
    assert new.run("%plan why") == "Every task is finished and up to date.\n"
    assert sorted(called(api)) == ["scope", "scope", "screen/0", "screen/1", "screen/2"]


def test_what_ran_here_is_not_run_again_there_and_nothing_is_left_behind(api, names, url):
    exec(CELL, names)
    api.script = {"screen/*": {"include": True}}
    client = anthropic.AsyncAnthropic(api_key="a secret for the test", base_url=url)
    plan = Plan(PLAN, "p", names, client=client)
    plan.run()
    plan.add({"tasks": {"more": "More.", "waits": {"shell": "sleep 300 & echo $! > pid; " + WAITS["shell"]}}})
    assert plan.run(detach=True).outcome == "running"
    process, child = runner(plan), psutil.Process(int(until(lambda: Path("pid").exists() and Path("pid").read_text())))
    assert not [
        file for file in Path().rglob("*") if file.is_file() and b"a secret" in subprocess.check_output(["cat", file])
    ]
    Path("go").touch()
    assert (plan.wait().outcome, worked(plan)) == ("finished", ["more", "waits"])
    until(lambda: has_ended(process) and has_ended(child))
    assert [file.name for file in Path(".orchestrate").iterdir()] == ["p.duckdb"]
    assert not channel.address_of(session_of(plan).path).exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import threading\nlock = threading.Lock()\ndef f():\n with lock: return 1", "  `lock`: cannot pickle"),
        ("class C:\n def __reduce__(self): return (int, ())\nc = C()\ndef f(): return c", "would not be the same"),
        ("def f(): return later", "Define these before you detach the run: `later`"),
    ],
)
def test_what_cannot_be_taken_along_is_named_before_anything_starts(names, code, message):
    exec(code, names)
    plan = Plan({"tasks": {"a": {"shell": "touch ran"}, "b": {"python": "f"}}}, "p", names)
    with pytest.raises(PlanError, match=message):
        plan.run(detach=True)
    assert plan.log.empty


def test_a_scripted_client_is_never_swapped_for_the_default_one(make):
    with pytest.raises(PlanError, match=r"The plan's client: .*api\.serve"):
        make({"a": "Work."}).run(detach=True)


def test_an_edit_pauses_it_but_a_mistake_does_not(names):
    (plan := Plan({"tasks": {"a": WAITS, "b": {"shell": "echo old", "needs": "a"}}}, "p", names)).run(detach=True)
    with pytest.raises(PlanError, match="`fresh` is not defined"):
        plan.add({"tasks": {"b": {"python": "fresh"}}})
    assert not session_of(plan).overview().activity.stopping
    with pytest.raises(PlanError, match="this has to wait"):
        plan.preview()
    names["fresh"] = lambda a: "new"
    plan.add({"tasks": {"b": {"python": "fresh"}}})
    assert session_of(plan).overview().activity.stopping
    threading.Timer(0.5, Path("go").absolute().touch).start()
    assert (plan.run().results["b"], list(plan.log.task)) == ("new", ["a", "b"])


def test_it_ends_as_waiting_and_a_click_starts_it_again_detached_within_its_limits():
    tasks = {"a": {"shell": "true", "gate": True}, "b": {"for_each": [1, 2], "needs": "a", **WAITS}}
    Plan({"tasks": tasks}, "p", {})
    assert command_line("run", "p", "--detach", "--sample", "1").returncode == 0
    plan = Plan.recover("p", {})
    assert plan.wait().outcome == "waiting"
    version = session_of(plan).overview().tasks["a"].version
    assert Clicks(session_of(plan)).carry_out(Click("view", 1, "accept", version, "a")) == ""
    assert runner(plan).pid != os.getpid()
    threading.Timer(3, Path("go").absolute().touch).start()
    assert "The sample is done." in command_line("status", "--follow").stdout + repr(plan.wait())
    assert (states(plan)["b/0"], states(plan)["b/1"]) == ("COMPLETED", "QUEUED")


class TestWhenTheHolderFails:
    @pytest.fixture
    def plan(self):
        (plan := Plan({"tasks": {"a": WAITS, "done": {"shell": "true"}}}, "p", {})).run(detach=True)
        until(lambda: states(plan) == {"a": "RUNNING", "done": "READY"})
        return plan

    def test_its_death_is_reported_and_recovered_from(self, plan):
        threading.Timer(0.3, runner(plan).kill).start()
        with pytest.raises(PlanError, match=r"The process that was running it \(\d+\) died"):
            plan.wait()
        assert (states(plan)["a"], "died" in plan.why()) == ("QUEUED", True)
        Path("go").touch()
        assert plan.run().outcome == "finished"

    def test_a_command_gives_up_on_one_that_hangs(self, plan, monkeypatch):
        (process := runner(plan)).suspend()
        with monkeypatch.context() as hurried:
            hurried.setattr(channel, "PATIENCE", 0.5)
            with pytest.raises(PlanError, match=rf"process {process.pid}.*does not answer"):
                plan.accept("done")
        process.resume()
        assert states(plan)["done"] == "READY"

    def test_another_version_is_refused(self, plan, monkeypatch):
        monkeypatch.setattr(channel, "VERSION", "other")
        with pytest.raises(PlanError, match="another version of orchestrate_kit"):
            plan.why()

    def test_a_signal_pauses_it(self, plan):
        runner(plan).send_signal(signal.SIGTERM)
        until(lambda: session_of(plan).overview().activity.stopping)

    def test_a_command_whose_answer_is_lost_is_not_carried_out_twice(self, plan, monkeypatch):
        process, unpacked = runner(plan), channel.unpacked

        def lost(*_):
            monkeypatch.setattr(channel, "unpacked", unpacked)
            process.kill()
            raise channel.Unanswered

        monkeypatch.setattr(channel, "unpacked", lost)
        assert plan.accept("done") == ["done"]  # a second accept would find nothing waiting


def test_a_socket_folder_that_others_can_enter_is_not_used(make, monkeypatch, tmp_path):
    (tmp_path / "open").mkdir(0o755)
    monkeypatch.setattr(channel, "socket_folder", lambda: tmp_path / "open")
    plan = make({"a": {"shell": f"ls {tmp_path / 'open'}"}})
    assert plan.run().results["a"] == ""
    with pytest.raises(PlanError, match="not a private folder"):
        Plan({"tasks": {"a": WAITS}}, "p", {}).run(detach=True)


def test_commands_during_kills_are_carried_out_once_or_reported_as_failed():
    benchmark = Path(__file__).parents[1] / "benchmarks/watchers.py"
    ended = subprocess.run([sys.executable, benchmark, "--kills", "3"], capture_output=True, text=True)
    assert (ended.returncode, "no violations" in ended.stdout) == (0, True), ended.stderr


@pytest.mark.parametrize("delay", ["time.sleep(4)", "while time.time() < start + 4: pass"])
def test_a_run_that_is_slow_to_start_is_waited_for(monkeypatch, delay):
    """The detached process imports the function's module on the engine's thread."""
    Path("slow_to_import.py").write_text(
        f"import os, time\nstart = time.time()\nif os.getpid() != {os.getpid()}:\n    {delay}\ndef f(): return 1"
    )
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr(channel, "PATIENCE", 2.5)
    assert Plan({"tasks": {"a": {"python": "slow_to_import:f"}}}, "p", {}).run(detach=True).results == {"a": 1}


@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_holder_is_given_up_only_if_its_engine_stands_still(make, monkeypatch, is_stuck):
    plan, began, released = make({"a": WAITS}), threading.Event(), threading.Event()
    session_of(plan).start()
    monkeypatch.setattr(answerer, "SIGN_OF_LIFE_EVERY", 0.01)
    monkeypatch.setattr(channel, "PATIENCE", 1)

    def occupy():
        began.set()
        for _ in range(1 if is_stuck else 40):
            released.wait(None if is_stuck else 0.05)

    threading.Thread(target=on_engine, args=[occupy]).start()
    began.wait()
    outcome = pytest.raises(channel.Unanswered) if is_stuck else nullcontext()
    try:
        with channel.connect(session_of(plan).path) as connection, outcome:
            assert str(os.getpid()).encode() in channel.receive(connection)
    finally:
        released.set()
