"""A real kernel's functions in other processes, and a detached run that a fresh notebook starts again."""

import importlib
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import anthropic
import psutil
import pytest
from helpers import called, states, until
from notebook_kinds import CELLS, IMPORTS, MODULE
from test_detached import command_line, has_ended, no_run_is_left, url  # noqa: F401

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.core.errors import PlanWarning
from orchestrate_kit.launcher import Setup
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ToolCall
from orchestrate_kit.workers import keeper

FIND_STALE = """
from orchestrate_kit.engine.api.queries import FindStale
from orchestrate_kit.plan import session_of
session_of(p).send(FindStale())
"""
UP_TO_DATE = "({}, {})"  # no task is stale, and none could not be checked
EXECUTORS = {
    "child": "pool = None",
    "forked": "import concurrent.futures\npool = concurrent.futures.ProcessPoolExecutor(1)",
    "spawned": """import concurrent.futures, multiprocessing
pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))""",
    "dask": """import distributed
pool = distributed.Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None,
    worker_dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})""",
}
CLICK = """
from orchestrate_kit.plan import session_of
from orchestrate_kit.views.clicks import Click, Clicks
seen = session_of(p).overview().tasks["scope"].version
print(Clicks(session_of(p)).carry_out(Click("view", 1, "answer", seen, "scope", "Adults")), end="")
"""


@pytest.fixture
def notebook(kernel):
    Path("my_decorators.py").write_text(MODULE)
    Path("data.txt").write_text("data")
    (started := kernel()).run(IMPORTS + "os.environ['SPLIT'] = 'test'")
    for cell in CELLS.values():
        started.run(cell)
    return started


def test_an_ordinary_notebook_detaches_and_both_sides_agree_on_what_is_up_to_date(notebook):
    notebook.run("%%plan p\ntasks:\n" + "".join(f"  {name}_: {{python: {name}}}\n" for name in CELLS))
    assert "The run is detached" in notebook.run("%plan run --detach")
    warning, report = notebook.run("%plan wait").splitlines()
    assert ("get_ipython(), which cannot be fingerprinted" in warning, report[:11]) == (True, "p: finished")
    assert notebook.run(f"[name for name in {list(CELLS)} if p[name + '_'] is not True]") == "[]"
    assert (notebook.run(FIND_STALE), Path("out.txt").read_text()) == (UP_TO_DATE, "hi")
    assert "shown" in notebook.run("%plan show displays_")

    Path("data.txt").write_text("data, corrected")
    assert "`data.txt` changed" in notebook.run("%plan why")
    notebook.run("%plan run")
    notebook.run("attempts = len(p.log)\n%plan run --detach\n%plan wait")
    assert notebook.run("attempts, len(p.log)") == str((len(CELLS) + 1,) * 2)
    notebook.run("os.environ['SPLIT'] = 'other'\n%plan run --detach\n%plan wait")
    assert (notebook.run("p['opens_']"), notebook.run(FIND_STALE)) == ("False", UP_TO_DATE)


@pytest.mark.parametrize("where", EXECUTORS)
def test_an_ordinary_notebooks_functions_run_in_other_processes(notebook, where):
    notebook.run(f"""
def everything(task):
    task.spawn("spawned", python=fib, args={{"n": 10}})
    assert os.getpid() != {notebook.pid}
    assert not [one for one in ({", ".join(CELLS)}) if one() is not True]
def point():
    return Named(1)
{EXECUTORS[where]}""")
    timeout = ", timeout: 80" * (where == "child")
    notebook.run(f"%%plan p\ntasks:\n  a: {{python: everything{timeout}}}\n  b: {{python: point{timeout}}}")
    try:
        assert "p: finished" in notebook.run("p.run(executor=pool)")
    finally:
        notebook.run("pool and pool.shutdown()")
    assert notebook.run("p['a'], p['b'] == Named(1)") == "({'spawned': 55}, True)"
    assert notebook.run(FIND_STALE) == UP_TO_DATE
    assert "shown" in notebook.run("%plan show a")


def test_a_fresh_notebook_answers_and_the_run_starts_again_as_it_was(kernel, api, url, tmp_path):  # noqa: F811
    api.script = {"scope": iter([ToolCall("ask_user", question="Which ages?"), "Adults."])}
    old = kernel(forked=False, ANTHROPIC_API_KEY=None, SPLIT="dev")
    old.run("""
import dataclasses, os
os.environ.update(ANTHROPIC_API_KEY="hunter2" + "-key", SPLIT="test")
login = {"with": "hunter2" + "-word"}
@dataclasses.dataclass
class Split:
    name: str
def split():
    return Split(os.environ["SPLIT"])
def save(first, scope):
    with open("out.txt", "w") as file:
        file.write(f"{first == split()} {first.name} {scope} {len(login['with'])}")
""")
    old.run("%%plan p\ntasks:\n  first: {python: split}\n  scope: Set the scope.\n  last: {python: save}")
    old.run("%plan run --detach")
    assert old.run("%plan wait").startswith("p: waiting")
    old.close()
    assert subprocess.run(["grep", "-rE", "hunter2-(key|word)", tmp_path]).returncode == 1

    new = kernel(forked=False, ANTHROPIC_API_KEY=None, SPLIT="dev")
    assert "start it again with the functions that it had" in new.run("%recover")
    [held] = keepers()
    assert new.run(CLICK) == ""
    assert new.run("%plan wait").startswith("p: finished")
    assert (Path("out.txt").read_text(), called(api)) == ("True test Adults. 12", ["scope", "scope"])
    assert new.run("list(p.log.task).count('first'), 'save' in globals()") == "(1, False)"
    until(lambda: has_ended(held) and not keepers())


def keepers():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = " ".join(process.cmdline())
            found += [process] if "keeper_process" in words and os.getcwd() in words else []
    return found


class TestARunThatWaits:
    CELL = "FACTOR = 2\ndef double(): return 21 * FACTOR"

    @pytest.fixture(autouse=True)
    def waiting(self, names):
        exec(self.CELL, names)
        tasks = {"gate": {"shell": "true", "gate": True}, "b": {"python": "double", "needs": "gate"}}
        (plan := Plan({"tasks": tasks}, "p", names)).run(detach=True)
        assert plan.wait().outcome == "waiting"
        yield
        for process in keepers():
            process.kill()

    def fresh(self, code="", name="p"):
        exec(code, names := {"__name__": "__main__"})
        return Plan.recover(name, names)

    def test_names_that_differ_are_never_replaced_by_the_old_ones(self):
        (plan := self.fresh("FACTOR = 3")).accept("gate")
        with pytest.raises(PlanError, match=r"Define these.*`double`.*has changed `FACTOR`"):
            session_of(plan).resume()
        session_of(plan := self.fresh(self.CELL + "\nFACTOR = 3")).resume()
        assert plan.wait().results["b"] == 63

    def test_names_that_are_the_same_are_no_obstacle_nor_is_a_run_that_lacked_some(self, monkeypatch):
        plan = self.fresh("def double(): return 21 * FACTOR\nother = 1")
        with monkeypatch.context() as patch:
            patch.setattr(pickle, "loads", None)
            assert session_of(plan).can_detach_as_before()
        plan.accept("gate")
        assert plan.run().outcome == "paused"
        plan.run(detach=True)
        assert plan.wait().results["b"] == 42

    def test_the_old_names_do_not_come_back_after_a_run_with_others(self):
        self.fresh("def double(): return 0").run()
        with pytest.raises(PlanError, match=r"Define these before you detach the run: `double`\.$"):
            self.fresh().run(detach=True)
        until(lambda: not keepers())

    def test_it_survives_clean_and_rename_and_starts_from_a_terminal(self):
        for words in ("clean p --yes", "rename p q", "accept gate --plan q", "run q --detach"):
            assert (done := command_line(*words.split())).returncode == 0, done.stderr
        assert self.fresh(name="q").wait().results["b"] == 42
        until(lambda: not keepers())

    def test_clean_ends_the_keeper_of_a_plan_that_has_nothing_left_to_do(self):
        (plan := self.fresh()).accept("gate")
        plan.override("b", 1)
        plan.accept("b")
        assert set(states(plan).values()) == {"COMPLETED"}
        assert "1 idle process" in command_line("clean", "p", "--yes").stdout
        until(lambda: not keepers())

    def test_delete_ends_the_keeper(self):
        store = session_of(self.fresh()).path
        assert keepers()
        command_line("delete", "p", "--yes")
        assert not keeper.fetch(store)
        until(lambda: not keepers())


@pytest.mark.parametrize("cause", ["time", "no store"])
def test_a_keeper_ends_by_itself(monkeypatch, cause):
    (store := Path("p.duckdb").resolve()).touch()
    monkeypatch.setattr(keeper, "LIFETIME", 3 if cause == "time" else 300)
    keeper.keep(store, b"one\ntwo")
    assert (keeper.fetch(store, first_line_only=True), keeper.fetch(store)) == (b"one\n", b"one\ntwo")
    if cause == "no store":
        store.unlink()
    until(lambda: not keepers())


def test_a_new_key_or_client_is_used_and_an_old_key_never_goes_to_a_new_url(monkeypatch):
    old = Setup.of_this_process([], {}, anthropic.AsyncAnthropic(api_key="old"))
    old = old._replace(inherited=dict(os.environ), environment={"ANTHROPIC_API_KEY": "old", "SPLIT": "test"})
    assert old.updated(None) == old
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:8")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    new = old.updated(anthropic.AsyncAnthropic(api_key="new"))
    assert new.environment == {"ANTHROPIC_BASE_URL": "http://127.0.0.1:8", "SPLIT": "test"}
    assert pickle.loads(bytes.fromhex(new.client)).api_key == "new"


class TestAModuleThatTheNotebookHasChanged:
    MODULE = """
import threading
RATE, NOTHING, lock = 1, object(), threading.Lock()
class Limits:
    most = 1
def rate(given=NOTHING):
    with lock:
        return [RATE, Limits.most, given is NOTHING]
"""

    @pytest.fixture(autouse=True)
    def module(self, names, monkeypatch):
        Path("my_settings.py").write_text(self.MODULE)
        monkeypatch.syspath_prepend(os.getcwd())
        exec("import my_settings\nmy_settings.RATE = my_settings.Limits.most = 3", names)
        exec("def f(): return my_settings.rate()", names)
        yield
        del sys.modules["my_settings"]

    @pytest.mark.parametrize(
        ("keys", "detach"), [({"timeout": 80}, False), ({}, True), ({"python": "my_settings:rate"}, True)]
    )
    def test_another_process_gets_its_values(self, names, keys, detach):
        (plan := Plan({"tasks": {"a": {"python": "f", **keys}}}, "p", names)).run(detach=detach, background=True)
        with pytest.warns(PlanWarning, match="lock"):
            assert plan.wait().results["a"] == [3, 3, True]

    @pytest.mark.filterwarnings("ignore:.*cannot be fingerprinted")
    def test_a_worker_follows_its_values_and_never_runs_its_old_code(self, names):
        plan, module = Plan({"tasks": {"a": {"python": "f", "retries": 0}}}, "p", names), names["my_settings"]
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for module.RATE in (3, 1):
                assert plan.run(executor=pool).results["a"] == [module.RATE, 3, True]
            Path("my_settings.py").write_text(self.MODULE.replace("[RATE,", "[-RATE,"))
            importlib.reload(module)
            assert "an older version of the module `my_settings`" in repr(plan.run(executor=pool))


def test_a_function_with_a_timeout_is_not_written_to_disk(make, names):
    exec("import os, sys\ndef f(): return os.listdir(sys.argv[1])", names)
    assert make({"a": {"python": "f", "timeout": 80}}).run().results["a"] == ["started"]
