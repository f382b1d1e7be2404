"""A function's result follows the files, folders, variables and libraries that it used, and nothing else."""

import contextlib
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import restarted, until, worked

from orchestrate_kit import Plan
from orchestrate_kit.fingerprint import accesses, files

F = {"t": {"python": "f", "retries": 0}}
IMPORTS = "import glob, os, shutil, sqlite3, subprocess, duckdb, numpy as np, pandas as pd, polars as pl\n"
IMPORTS += "import pyarrow.parquet as pq\nfrom pathlib import Path\nfrom concurrent.futures import ThreadPoolExecutor\n"


def define(names, body, parameters=""):
    exec(f"{IMPORTS}def f({parameters}):\n    {body}", names)


def parquet(n):
    Path("data").mkdir(exist_ok=True)
    pd.DataFrame({"x": [n]}).to_parquet("data/a.parquet")


@pytest.mark.parametrize(
    "body",
    [
        "return open('data/x.txt').read()",
        "return Path('data', 'x' + '.txt').read_text()",
        "return int(np.loadtxt('data/x.txt'))",
        "return list(pd.read_csv(os.path.abspath('data/x.txt')))",
        "return os.path.getsize('data/x.txt')",
        "return open(shutil.copy('data/x.txt', 'copy.txt')).read()",
        "return ThreadPoolExecutor(1).submit(Path('data/x.txt').read_text).result()",
        "return subprocess.check_output(['cat', 'data/x.txt'], text=True)",
        "return os.popen('cd data && cat x.txt').read()",
    ],
)
def test_a_file_that_python_reads(make, names, write, follows, body):
    define(names, body)
    follows(make(F), lambda n: write("data/x.txt", n), "`data/x.txt` changed")


@pytest.mark.parametrize(
    "body",
    [
        "return pl.read_parquet('data/' + 'A.PARQUET'.lower())['x'].sum()",
        "return pl.scan_parquet('data').collect()['x'].sum()",
        "return pl.read_parquet('data/*.parquet')['x'].sum()",
        "return pq.read_table(Path('data') / 'a.parquet').to_pydict()",
        "return int(pd.read_parquet('data').x.sum())",
        "return duckdb.connect().sql(\"SELECT x FROM 'data/a.parquet'\").fetchall()",
        "return duckdb.connect().sql(\"FROM read_parquet('data/*.parquet')\").fetchall()",
        "return duckdb.connect().sql(f\"FROM 'data/{name}.parquet'\").fetchall()",
        "return duckdb.connect().read_parquet(os.path.join('data', f'{name}.parquet')).fetchall()",
    ],
)
def test_a_file_that_compiled_code_reads(make, names, follows, body):
    define(names, body, "name")
    follows(make({"t": F["t"] | {"args": {"name": "a"}}}), parquet, "`data/a.parquet` changed")


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_a_database_that_the_notebook_keeps_open(make, names, follows, mode):
    define(names, "return sqlite3.connect('a.db').execute('SELECT sum(x) FROM t').fetchone()[0]")
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t (x)")
        follows(make(F), lambda n: db.execute("INSERT INTO t VALUES (?)", [n]), "`a.db` changed")


def test_hashing_a_database_leaves_the_notebooks_lock_on_it():
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE t (x); BEGIN EXCLUSIVE")
        assert files.file_hash(Path("a.db"))
        other = "import sqlite3; sqlite3.connect('a.db', timeout=0).execute('BEGIN EXCLUSIVE')"
        assert "locked" in subprocess.run([sys.executable, "-c", other], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "found",
    [
        "os.listdir('a [1]')",
        "list(Path('a [1]').iterdir())",
        "list(Path('a [1]').glob('*.txt'))",
        "list(Path().rglob('*.txt'))",
        "glob.glob('*/*.txt')",
        "[name for _, _, found in os.walk('a [1]') for name in found]",
        "[1] * os.path.exists('a [1]/22.txt')",
        "[1] * Path('a [1]/22.txt').is_file()",
    ],
)
def test_a_file_that_appears(make, names, write, follows, found):
    define(names, f"return len({found})")
    follows(make(F), lambda n: write(f"a [1]/{n}.txt"), "`a [1]/22.txt` is new")


@pytest.mark.parametrize(
    "value", ["os.environ['MAX_TOKENS']", "os.getenv('max_tokens'.upper())", "dict(os.environ)['MAX_TOKENS']"]
)
def test_an_environment_variable(make, names, follows, monkeypatch, value):
    define(names, f"return len({value})")
    plan = make(F)
    follows(plan, lambda n: monkeypatch.setenv("MAX_TOKENS", f"private{n}"), "variable `MAX_TOKENS` changed")
    plan.export("out")
    kept = [path for folder in ("out", ".orchestrate") for path in Path(folder).rglob("*") if path.is_file()]
    assert not any(b"private" in path.read_bytes() for path in kept)


@pytest.mark.parametrize("version_in_code", ["", "__version__ = '{0}.0'"])
def test_the_version_of_a_library(make, names, write, follows, monkeypatch, tmp_path, version_in_code):
    site = tmp_path / "site-packages"
    monkeypatch.syspath_prepend(site)

    def install(n):
        shutil.rmtree(site, ignore_errors=True)
        write(site / "stemmer/__init__.py", f"{version_in_code.format(n)}\ndef stem(): return {n}")
        write(site / f"py_stemmer-{n}.0.dist-info/METADATA", f"Name: py-stemmer\nVersion: {n}.0\n")
        write(site / f"py_stemmer-{n}.0.dist-info/RECORD", "stemmer/__init__.py,,\n")
        sys.modules.pop("stemmer", None)
        sys.path_importer_cache.pop(str(site), None)

    exec("def f():\n    import stemmer\n    return stemmer.stem()", names)
    follows(make(F), install, "`stemmer` went from version 1.0 to 22.0")
    del sys.modules["stemmer"]


@contextlib.contextmanager
def dask_client():
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **loopback) as cluster:
        yield Client(cluster)


@pytest.mark.parametrize("where", ["child", "threads", "processes", "dask"])
def test_wherever_the_function_runs(make, names, write, follows, where):
    exec("def f(): return open('x.txt').read()", names)
    executors = {
        "child": contextlib.nullcontext,
        "threads": ThreadPoolExecutor,
        "processes": lambda: ProcessPoolExecutor(1, get_context("spawn")),
        "dask": dask_client,
    }
    plan = make({"t": {"python": "f", "timeout": 60 if where == "child" else None}})
    with executors[where]() as executor:
        follows(plan, lambda n: write("x.txt", n), "`x.txt`", executor=executor)


def test_in_a_detached_run(names, write):
    exec("def f(): return open('x.txt').read()", names)
    write("x.txt", 1)
    (plan := Plan({"tasks": F}, "p", names)).run(detach=True)
    plan.wait()
    write("x.txt", 2)
    assert "`x.txt` changed" in plan.why()


@pytest.mark.parametrize(
    "reader", ["open(f'{item}.csv').read()", "duckdb.connect().execute(f\"FROM '{item}.csv'\").fetchall()"]
)
def test_each_row_by_itself_and_an_undone_edit_is_free(make, names, write, reader):
    define(names, f"return str({reader})", "item")
    for n in range(50):
        write(f"{n}.csv", "x\nold")
    plan = make({"t": {"for_each": "range(50)", "python": "f"}})
    plan.run()
    write("45.csv", "x\nnew")
    assert plan.preview().tasks.query("action == 'run'").index.tolist() == ["t/45"]
    assert plan.run().results["t"].result.str.contains("new").tolist() == [n == 45 for n in range(50)]
    assert worked(plan) == ["t/45"]
    write("45.csv", "x\nold")
    assert plan.run().results["t"].result.str.contains("old").all()
    assert worked(plan) == []


def test_a_change_to_what_a_check_reads_repeats_only_the_check(make, api, names, write):
    exec("def allowed(result): return result in open('allowed.txt').read()", names)
    api.script = {"t": "yes"}
    write("allowed.txt", "yes no")
    plan = make({"t": {"prompt": "Say yes.", "check": "allowed", "retries": 0}})
    plan.run()
    write("allowed.txt", "yes no maybe")
    assert plan.preview().tasks.action["t"] == "check"
    assert (plan.run().outcome, len(api.requests)) == ("finished", 1)
    write("allowed.txt", "no")
    assert plan.run().outcome != "finished"
    asked = len(api.requests)
    write("allowed.txt", "yes")
    assert (plan.run().results["t"], len(api.requests)) == ("yes", asked)


def test_a_failure_is_tried_again_once_the_file_that_it_missed_is_there(make, names, write):
    define(names, "return open('x.txt').read()")
    (plan := make(F)).run()
    plan.run()
    assert worked(plan) == []
    write("x.txt", "here")
    assert plan.run().results["t"] == "here"


def test_a_file_that_is_edited_while_the_function_runs(make, names, write):
    names["edit"] = lambda: subprocess.run([sys.executable, "-c", "open('x' + '.txt', 'w').write('new')"])
    define(names, "text = open('x.txt').read(); text == 'old' and edit(); return text")
    write("x.txt", "old")
    assert (plan := make(F)).run().results["t"] == "old"
    assert plan.run().results["t"] == "new"


def test_a_file_that_the_function_waits_for_counts_as_it_was_found_in_the_end(make, names, write):
    define(names, "while not os.path.exists('x.txt'): open('waiting', 'a')\n    return open('x.txt').read()")
    (plan := make(F)).run(background=True)
    until(Path("waiting").exists), write("draft", "here"), os.rename("draft", "x.txt")
    assert (plan.wait().results["t"], plan.why()) == ("here", "Every task is finished and up to date.")


HARMLESS = """
    import tempfile
    text = open('x.txt').read() + str(sorted(os.listdir()) != []) + str(os.getenv('JPY_PARENT_PID') is None)
    os.environ['OPENAI_API_KEY'], os.environ['DATABASE_URL'], open('.env').read(), open('token.txt').read()
    os.environ.setdefault('SET_BY_THE_TASK', '1'), {**os.environ}
    open('run.log', 'a').write('ran'), Path('out.txt').write_text(text), Path('out.txt').read_text()
    pl.DataFrame({'x': [1]}).write_parquet('out.parquet')
    with tempfile.NamedTemporaryFile() as scratch:
        open(scratch.name).read()
    return text
"""


@pytest.mark.parametrize(
    "change",
    [
        "write('x.txt', 'same')",
        "write('analysis.ipynb', '{}'); write('.ipynb_checkpoints/a'); write('__pycache__/a.pyc'); write('.x.txt.swp')",
        "write('run.log'); write('out.txt', 'edited'); os.remove('out.parquet')",
        "set('OPENAI_API_KEY', 'b'); set('DATABASE_URL', 'postgres://me:b@127.0.0.1/db')",
        "write('.env', '\\ufeff HF_TOKEN = b\\r\\nN=1\\n\\n'); write('token.txt', 'b')",
        "set('JPY_PARENT_PID', '7'); set('UNRELATED', 'b'); os.environ.pop('SET_BY_THE_TASK')",
        "move(shutil.copytree('.', '../moved')); shutil.rmtree('../work')",
    ],
)
def test_what_is_no_change(make, names, write, monkeypatch, change):
    define(names, HARMLESS.strip())
    for name, value in {
        "OPENAI_API_KEY": "a",
        "DATABASE_URL": "postgres://me:a@127.0.0.1/db",
        "UNRELATED": "a",
    }.items():
        monkeypatch.setenv(name, value)
    write("x.txt", "same"), write(".env", "HF_TOKEN=a\nN=1"), write("token.txt", "a")
    assert make(F).run().outcome == "finished"
    exec(change, {"write": write, "os": os, "shutil": shutil, "set": monkeypatch.setenv, "move": monkeypatch.chdir})
    assert make(F).why() == "Every task is finished and up to date."
    os.environ.pop("SET_BY_THE_TASK", None)


def test_the_functions_that_are_hooked_are_the_same_to_a_fingerprint_a_class_and_a_pickle(make, names):
    names |= {"stat": accesses.real_stat, "expanduser": accesses.real_expanduser}  # as imported before any run
    exec("def f(): return stat(expanduser('/')).st_mode", names)
    (plan := make({"t": {"python": "f", "timeout": 60}, "u": {"python": "f"}})).run()
    exec("from os import stat\nfrom os.path import expanduser", names)
    assert names["stat"] is not accesses.real_stat
    assert plan.why() == "Every task is finished and up to date."
    assert type("Holder", (), {"stat": os.stat})().stat(".") == os.stat(".")
    assert pickle.loads(pickle.dumps([os.stat, os.path.expanduser])) == [os.stat, os.path.expanduser]


def test_a_large_file_is_not_read_again_after_a_restart(make, names, monkeypatch):
    define(names, "return len(open('big.bin', 'rb').read())")
    Path("big.bin").write_bytes(bytes(files.REMEMBERED_FROM))
    monkeypatch.setattr(files, "COARSEST_CLOCK", 0)
    (plan := make(F)).run()
    files._remembered.cache_clear()
    monkeypatch.setattr(files, "_read_and_hash", lambda path: "it was read again")
    assert plan.why() == "Every task is finished and up to date."


def test_a_file_whose_name_is_not_text(make, names, write):
    define(names, "return [open(f'odd/{name}').read() for name in os.listdir('odd')]")
    write("odd/100%\udcff.txt", 1)
    (plan := make(F)).run()
    assert restarted(plan, names).why() == "Every task is finished and up to date."
    write("odd/100%\udcff.txt", 2)
    assert plan.run().results["t"] == ["2"]
