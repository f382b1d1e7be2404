"""Executors, through real pools and a real Dask cluster of worker processes on 127.0.0.1."""

import json
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import pytest
from dask import config as dask_config
from distributed import Client, LocalCluster
from helpers import called, states, until, worked

from orchestrate_kit import PlanError
from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.workers import chunks

pytestmark = pytest.mark.xdist_group("cluster")  # so that the module's clusters start once

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
LOOPBACK["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health routes listen even with no dashboard


@contextmanager
def dask_cluster(workers, threads=1):
    with LocalCluster(n_workers=workers, threads_per_worker=threads, **LOOPBACK) as cluster, Client(cluster) as client:
        yield client


def process_pool(workers=2, kind=ProcessPoolExecutor):
    return kind(workers, mp_context=get_context("spawn"))


@pytest.fixture(scope="module")
def dask():
    with dask_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def processes():
    with process_pool() as pool:
        yield pool


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2, "mine") as pool:
        yield pool


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["processes", "dask"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cell(names):
    """Runs code as a notebook's cell would, so that no worker can import what it defines."""
    names.update(os=os, Path=Path, HERE=str(Path.cwd()))
    return lambda code: exec(textwrap.dedent(code), names)


WAITS = """
    import time

    def wait_for(name):
        while not Path(HERE, name).exists():
            time.sleep(0.01)
"""


def test_notebook_functions_their_classes_spawns_and_printing_work_there(make, cell, names, executor):
    cell("""
        import dataclasses, threading

        @dataclasses.dataclass
        class Point:
            x: int

        OFFSET = 10

        def shifted(x):
            return Point(x + OFFSET)

        def split(task):
            print("splitting")
            for x in (1, 2):
                task.spawn(f"p{x}", python=shifted, args={"x": x})

        def total(parts):
            assert all(isinstance(part, Point) for part in parts.values())
            return sum(part.x for part in parts.values())

        def where():
            return os.getpid(), threading.current_thread().name
    """)
    plan = make({"parts": {"python": "split"}, "total": {"python": "total"}, "where": {"python": "where"}})
    report = plan.run(executor=executor)
    assert report.outcome == "finished", report
    assert (plan["total"], plan["parts/p1"]) == (23, names["Point"](11))
    assert "splitting" in str(session_of(plan).send(ReadHistory("parts")))
    pid, thread = plan["where"]
    assert thread.startswith("mine") if isinstance(executor, ThreadPoolExecutor) else pid != os.getpid()
    plan.run()
    assert worked(plan) == []  # where a task ran is no part of its fingerprint


def test_an_error_there_is_retried_with_feedback_and_keeps_what_was_printed(make, cell, executor):
    cell("""
        class Mine(Exception):
            pass

        def second_time(task):
            if not task.feedback:
                raise Mine("not yet")
            return task.feedback

        def never():
            print("about to fail")
            raise SystemExit(3)
    """)
    plan = make({"a": {"python": "second_time"}, "b": {"python": "never", "retries": 0}})
    report = plan.run(executor=executor, keep_going=True)
    assert "Mine: not yet" in report.results["a"]
    assert report.causes == {"b": "error: SystemExit: 3"}
    assert "about to fail" in str(session_of(plan).send(ReadHistory("b")))


def test_commands_run_in_the_notebooks_folder_while_agents_and_checks_stay_here(make, cell, api, remote):
    cell("def is_here(result): return os.getpid() == COORDINATOR\n" + f"COORDINATOR = {os.getpid()}")
    Path("data.txt").write_text("a; b")
    tasks = {
        "read": {"shell": "cat data.txt", "check": "is_here"},
        "parent": {"shell": "echo $PPID", "output": "int"},
        "agent": "Explain {{ read }}",
        "bad": {"shell": "echo oh >&2; exit 4", "retries": 0},
    }
    plan = make(tasks)
    report = plan.run(executor=remote, keep_going=True)
    assert (plan["read"], called(api)) == ("a; b", ["agent"])
    assert plan["parent"] != os.getpid()
    assert list(report.causes) == ["bad"]
    assert "oh" in plan.why("bad")


def test_a_timeout_ends_the_work_on_its_worker(make, cell, executor):
    cell(WAITS)
    tasks = {
        "function": {"python": "wait_for", "args": {"name": "never"}, "timeout": 0.3},
        "command": {"shell": "sleep 600", "timeout": 0.3},
        "after": {"shell": "echo free"},
    }
    plan = make(tasks)
    plan.run(executor=executor, keep_going=True)
    assert states(plan) == {"function": "BLOCKED(timeout)", "command": "BLOCKED(timeout)", "after": "READY"}


def test_time_in_the_executors_queue_does_not_count_towards_a_timeout(make):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(subprocess.run, ["sleep", "3"])
        assert make({"a": {"shell": "echo in time", "timeout": 2}}).run(executor=pool).results["a"] == "in time"


def test_a_private_workspace_is_used_there_and_a_shared_one_stays_here(make, cell, remote):
    Path("repo").mkdir()
    Path("repo/seed.txt").write_text("seed")
    script = "cp seed.txt out.txt; echo $PPID"
    tasks = {
        "private": {"shell": script, "workspace": {"copy": "repo"}, "output": "int"},
        "shared": {"shell": script, "workspace": "repo", "output": "int", "needs": "private"},
    }
    plan = make(tasks)
    plan.run(executor=remote)
    assert (plan.folder("private") / "out.txt").read_text() == "seed"
    assert plan["private"] != plan["shared"] == os.getpid()


LARGE = """
    import random

    def table(seed):
        return random.Random(seed).randbytes(1_000_000)

    def look(item, table):
        return table[item]
"""
SHARING = {"table": {"python": "table", "args": {"seed": 1}}, "rows": {"for_each": "range(30)", "python": "look"}}


def test_a_large_shared_input_goes_once_to_each_process_of_a_pool(make, cell, names):
    class Counting(ProcessPoolExecutor):
        sizes = []

        def submit(self, *call):
            self.sizes.append(len(pickle.dumps(call)))
            return super().submit(*call)

    cell(LARGE)
    with process_pool(1, Counting) as pool:
        results = make(SHARING).run(executor=pool).results
    assert list(results["rows"].result) == list(names["table"](1)[:30])
    assert sum(size > 500_000 for size in pool.sizes) == 1


def test_a_large_shared_input_goes_once_to_a_dask_cluster(make, cell, names, dask, monkeypatch):
    sizes, submit = [], dask.submit

    def counting(function, *args, **options):
        sizes.append(len(pickle.dumps(args)))
        return submit(function, *args, **options)

    monkeypatch.setattr(dask, "submit", counting)
    monkeypatch.setattr("linecache.cache", {})  # code that libraries generate is sent too, and can make a second parcel
    cell(LARGE)
    results = make(SHARING).run(executor=dask).results
    assert list(results["rows"].result) == list(names["table"](1)[:30])
    assert (len(sizes), sum(size > 500_000 for size in sizes)) == (32, 1)


def test_large_inputs_of_one_name_are_not_mixed_up(make, cell, names, remote):
    cell("def ends(item, extra): return item[0] + extra[0]")
    names["texts"] = [letter * 50_000 for letter in "ab"]
    tasks = {x: {"for_each": "texts", "python": "ends", "args": {"extra": x * 50_000}} for x in "xy"}
    results = make(tasks).run(executor=remote).results
    assert [*results["x"].result, *results["y"].result] == ["ax", "bx", "ay", "by"]


HELD = """
    def held(item):
        Path(HERE, f"started-{item}-{os.getpid()}").touch()
        wait_for("go")
        return item * item
"""


def running(plan):
    return list(states(plan).values()).count("RUNNING")


@pytest.mark.parametrize(
    ("in_plan", "in_run", "expected"), [({}, {}, 12), ({"concurrency": 3}, {}, 3), ({}, {"concurrency": 5}, 5)]
)
def test_concurrency_is_the_executors_size_unless_it_is_set(make, cell, in_plan, in_run, expected):
    cell(WAITS + HELD)
    plan = make({"rows": {"for_each": "range(20)", "python": "held"}}, **in_plan)
    with ThreadPoolExecutor(12) as pool:
        plan.run(executor=pool, background=True, **in_run)
        until(lambda: len(list(Path().glob("started-*"))) >= expected)
        at_once = running(plan)
        Path("go").touch()
        assert (at_once, plan.wait().outcome) == (expected, "finished")


def test_concurrency_grows_with_a_dask_cluster(make, cell):
    cell(WAITS + HELD)
    plan = make({"rows": {"for_each": "range(8)", "python": "held"}})
    with dask_cluster(0, threads=3) as client:
        plan.run(executor=client, background=True)
        until(lambda: running(plan) == 1)
        client.cluster.scale(2)
        until(lambda: running(plan) == 6)
        Path("go").touch()
        assert plan.wait().outcome == "finished"


def test_a_dask_worker_is_killed_in_mid_run_and_the_results_are_right(make, cell, api):
    cell(WAITS + LARGE)
    cell("""
        def square(item, table):
            Path(HERE, f"started-{item}-{os.getpid()}").touch()
            if item >= 6:
                wait_for("go")
            return item * item + len(table)

        def total(rows):
            return int(rows.result.sum())
    """)
    rows = {"for_each": "range(20)", "python": "square", "retries": 0}
    plan = make({**SHARING, "rows": rows, "total": {"python": "total"}, "note": "Explain {{ total }}"})
    with dask_cluster(2) as client:
        plan.run(executor=client, background=True)
        victim = int(until(lambda: list(Path().glob("started-6-*")))[0].name.split("-")[2])
        finished = [task for task, state in states(plan).items() if state == "COMPLETED"]
        os.kill(victim, signal.SIGKILL)
        Path("go").touch()
        assert plan.wait().outcome == "finished"
    assert plan["total"] == sum(item * item + 1_000_000 for item in range(20))
    assert called(api) == ["note"]
    assert len(list(Path().glob("started-6-*"))) == 2
    assert {len(list(Path().glob(f"started-{task.removeprefix('rows/')}-*"))) for task in finished} == {1}


def test_a_function_that_kills_every_dask_worker_is_given_up_on(make, cell):
    cell("def crash(): os.kill(os.getpid(), 9)")
    plan = make({"crash": {"python": "crash"}, "other": {"shell": "echo fine"}})
    with dask_config.set({"distributed.scheduler.allowed-failures": 0}), dask_cluster(1) as client:
        plan.run(executor=client, keep_going=True)
    assert states(plan) == {"crash": "BLOCKED(lost)", "other": "READY"}


def test_a_broken_pool_pauses_the_run_and_another_pool_continues_it(make, cell):
    cell("""
        def dies_once(first):
            if not Path(HERE, "died").exists():
                Path(HERE, "died").touch()
                os.kill(os.getpid(), 9)
            return first
    """)
    plan = make({"first": {"shell": "echo 1"}, "second": {"python": "dies_once", "retries": 0}})
    with process_pool(1) as pool:
        report = plan.run(executor=pool)
    assert report.outcome == "paused"
    assert "The executor takes no more work" in str(report)
    with process_pool(1) as pool:
        assert plan.run(executor=pool).results["second"] == "1"
    assert worked(plan) == ["second"]


def test_closing_the_dask_client_in_mid_run_pauses_it(make, cell):
    cell(WAITS + HELD)
    plan = make({"rows": {"for_each": "range(3)", "python": "held", "retries": 0}})
    with dask_cluster(1) as client:
        plan.run(executor=client, background=True)
        until(lambda: list(Path().glob("started-*")))
        client.close()
        report = plan.wait()
        Path("go").touch()
    assert (report.outcome, report.blocked) == ("paused", {})
    with pytest.raises(PlanError, match="client is closed"):
        plan.run(executor=client)
    assert list(plan.run().results["rows"].result) == [0, 1, 4]


@pytest.mark.filterwarnings("ignore::orchestrate_kit.PlanWarning")
def test_what_cannot_be_sent_fails_once_and_says_what_to_do(make, cell, remote):
    cell("""
        import threading
        lock = threading.Lock()

        def locked():
            with lock:
                return 1
    """)
    plan = make({"a": {"python": "locked"}})
    assert "cannot be sent to a worker" in plan.run(executor=remote).causes["a"]
    assert len(plan.log) == 1


def test_a_module_that_the_workers_lack_is_named(make, remote, monkeypatch):
    remote.submit(int).result()  # a pool copies sys.path when it starts a process
    for future in [remote.submit(subprocess.run, ["sleep", "0.2"]) for _ in range(2)]:
        future.result()
    Path("lib").mkdir()
    Path("lib/only_here.py").write_text("def one(): return 1")
    monkeypatch.syspath_prepend("lib")
    plan = make({"a": {"python": "only_here:one", "retries": 0}})
    assert "No module named 'only_here'" in plan.run(executor=remote).causes["a"]


def test_something_else_is_refused_before_anything_runs(make, dask):
    plan = make({"a": {"shell": "true"}})
    with pytest.raises(PlanError, match=r"not a LocalCluster. Pass `distributed.Client\(cluster\)`"):
        plan.run(executor=dask.cluster)
    assert plan.log.empty


@pytest.mark.parametrize("timeout", ["", ", timeout: 60"])
def test_in_a_kernel_an_error_on_a_worker_shows_the_cells_own_lines(kernel, dask, timeout):
    notebook = kernel()
    notebook.run(f"import distributed\nclient = distributed.Client({dask.scheduler.address!r})")
    notebook.run("def ratio(item):\n    return 6 / item")
    notebook.run(f"%%plan p\ntasks:\n  rows: {{for_each: [0, 2], python: ratio, retries: 0{timeout}}}")
    assert "`clint` is not defined" in notebook.attempt("%plan run --executor clint").text
    notebook.run("%plan run --executor client")
    assert "return 6 / item" in notebook.run("print(p.why('rows/0'))")
    assert notebook.run("p['rows/1']") == "3.0"


def test_the_command_line_takes_an_executor_from_the_python_file():
    Path("plan.yaml").write_text("tasks:\n  a: {python: name}")
    Path("mine.py").write_text(
        "import threading\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor(2, 'mine')\ndef name(): return threading.current_thread().name"
    )
    command = [sys.executable, "-m", "orchestrate_kit", "run", "plan.yaml", "--python", "mine.py", "--json"]
    done = subprocess.run([*command, "--executor", "pool"], capture_output=True, text=True)
    assert json.loads(done.stdout)["results"] == {"a": "mine_0"}


@pytest.mark.parametrize("concurrency", [None, 2])
def test_work_for_a_cluster_with_no_workers_says_so_and_does_not_hold_up_a_pause(make, concurrency):
    plan = make({"a": {"shell": "echo done"}})
    with dask_cluster(0) as client:
        plan.run(executor=client, concurrency=concurrency, background=True)
        until(lambda: "the cluster has none" in plan.why("a"))
        plan.pause()
        assert (plan.wait().outcome, states(plan)) == ("paused", {"a": "QUEUED"})


def test_quick_rows_reach_the_workers_in_chunks(make, names, executor, monkeypatch):
    monkeypatch.setattr(chunks, "QUICK_SECONDS", 60)
    exec("def double(item): return 2 * item", names)
    plan = make({"rows": {"for_each": "range(150)", "python": "double"}})
    assert list(plan.run(executor=executor).results["rows"].result) == [2 * item for item in range(150)]
    assert plan.sql("SELECT count(*) FROM events WHERE event = 'dispatched' GROUP BY time").iloc[:, 0].max() > 4
