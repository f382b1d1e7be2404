"""Commands and agents follow what they read too, with no tracer on the machine."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from helpers import Latch, called, worked
from hypothesis import given
from hypothesis import strategies as st

from orchestrate_kit.fingerprint.accesses import Recording, with_outcome
from orchestrate_kit.fingerprint.scripts import ScriptReader
from orchestrate_kit.testing import ToolCall, Turns

PYTHON = shlex.quote(sys.executable)


def command(text, **keys):
    return {"t": {"shell": text.replace("PYTHON ", f"{PYTHON} "), "retries": 0, **keys}}


@pytest.fixture(autouse=True)
def project(isolated, write, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write("train.py", "import helper\nprint(helper.load('x'))")
    write("helper.py", "def load(name): return open(f'data/{name}.txt').read()")
    write("plain.py", "print(open('data/x.txt').read())")
    write("run.sh", "# it's only a comment\ncd data\ncat x.txt")
    write("named.sh", 'cat "data/$1.txt"')
    write("data/x.txt", 0)


@pytest.mark.parametrize(
    "text",
    [
        "cat data/x.txt",
        "cat data/*.txt | tr -d a",
        "wc -c < data/x.txt",
        'name=x.txt; echo "$(cat data/$name)"',
        "for file in data/*.txt; do cat $file; done",
        "for name in x; do cat data/$name.txt; done",
        "test -f data/x.txt || echo 0 > data/x.txt; cat data/x.txt",
        "sh named.sh x",
        "grep -rh . data",
        "sh run.sh",
        "cat {{ 'data/x.txt' }}",
        "PYTHON train.py",
        "PYTHON -m train",
        "PYTHONPATH=. PYTHON train.py",
        "PYTHON -I plain.py",
        "PYTHON - <<'END'\nprint(open('data/' + 'x.txt').read())\nEND",
        "PYTHON -c \"import duckdb; print(duckdb.read_csv('data/x.txt', header=False).fetchall())\"",
        "perl -e 'open F, \"data/x.txt\"; print <F>'",
    ],
)
def test_data_that_a_command_reads(make, write, follows, text):
    follows(make(command(text)), lambda n: write("data/x.txt", n), "`data/x.txt` changed")


@pytest.mark.parametrize("text", ["PYTHON train.py", "PYTHON -m train", "env -i PYTHON -B train.py"])
def test_a_module_that_a_script_imports(make, write, follows, text):
    follows(make(command(text)), lambda n: write("helper.py", f"def load(name): return {n}"), "`helper.py` changed")


@pytest.mark.parametrize("text", ["ls data", "find . -name '*.txt'", "echo data/*", "test -f data/22.txt; echo $?"])
def test_a_file_that_appears(make, write, follows, text):
    follows(make(command(text)), lambda n: write(f"data/{n}.txt"), "`data/22.txt` is new")


@pytest.mark.parametrize("text", ["echo ${CUTOFF:-0}", "printenv CUTOFF", "PYTHON cutoff.py"])
def test_a_variable_that_a_command_uses(make, write, follows, monkeypatch, text):
    write("cutoff.py", "import os; print(os.environ['CUTOFF'])")
    follows(make(command(text)), lambda n: monkeypatch.setenv("CUTOFF", str(n)), "`CUTOFF` changed")


def test_what_is_no_change_to_a_command(make, write, monkeypatch):
    write("save.py", "import os, sys; open(sys.argv[1] + '/model.txt', 'w').write(os.environ['CUTOFF'])")
    text = "echo data; mkdir -p out; CUTOFF=3 PYTHON save.py out; cp data/x.txt out; date >> log.txt; echo $PWD > a.txt"
    (plan := make(command(text))).run()
    monkeypatch.setenv("CUTOFF", "4")
    for path in ("out/model.txt", "out/x.txt", "out/other.txt", "log.txt", "a.txt", "data/other.txt", "train.py"):
        write(path, "edited")
    assert plan.why() == "Every task is finished and up to date."


def test_pytest_depends_on_the_tests_and_what_they_import_but_not_on_their_neighbours(make, write):
    write("test_a.py", "import helper\ndef test_it(): assert helper.load")
    (plan := make(command("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHON -m pytest -q"))).run()
    write("run.sh", "edited"), write("figure.png"), write("data/x.txt", "edited")
    assert plan.why() == "Every task is finished and up to date."
    write("helper.py", "load = 0"), write("more/test_b.py")
    assert "`helper.py` changed" in plan.why()
    assert "`more/test_b.py` is new" in plan.why()


def test_a_script_sees_nothing_of_being_watched(make, write, monkeypatch):
    write("site/sitecustomize.py", "import builtins; builtins.MINE = 'mine'")
    write("look.py", "import sys; print(MINE, any('startup' in folder for folder in sys.path))")
    text = "PYTHON look.py; echo 'a; PYTHONPATH=b'"
    monkeypatch.setenv("PYTHONPATH", "site")
    assert make(command(text)).run().results["t"] == "mine False\na; PYTHONPATH=b"


WORDS = ["cat", "cd", "ls", "find", "cp", "sh", "-c", "for", "test", "data", "run.sh", "train.py", "python", "x=", "$x"]
WORDS += [
    "$(",
    ")",
    "`",
    "'",
    '"',
    "\\",
    "<<E",
    "E",
    "\n",
    ">",
    "<",
    "|",
    ";",
    "*",
    "[",
    "~",
    ".",
    "#",
    "\0",
    "\udcff",
    " ",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12), st.sampled_from(["", " "]))
def test_no_text_that_a_model_may_send_as_a_command_breaks_the_reading_of_it(words, between):
    ScriptReader(found := Recording(), found, {}).script(between.join(words), os.getcwd())
    assert all(os.path.isabs(name) for kind, name in with_outcome(found.accesses) if kind != "variable")


def test_a_mended_script_is_run_again_without_a_retry(make, write):
    write("helper.py", "oops")
    assert (plan := make(command("PYTHON train.py"))).run().outcome != "finished"
    write("helper.py", "def load(name): return 'mended'")
    assert plan.run().results["t"] == "mended"


def test_the_source_of_a_copied_workspace(make, write, follows):
    plan = make(command("cat $(echo x).txt", workspace={"copy": "data"}))
    follows(plan, lambda n: write("data/x.txt", n), "`data/x.txt` changed")


def test_what_a_sandbox_may_read(make, write, follows):
    plan = make(command(f"cat $(echo {Path('data').resolve()})/x.txt", sandbox={"read": ["data"]}))
    follows(plan, lambda n: write("data/x.txt", n), "`data/x.txt` changed")


def reporting(call):
    return {"t": Turns(call, lambda request: str(request.tool_results[-1]))}


@pytest.mark.parametrize(
    "call",
    [
        ToolCall("read", path="data/x.txt"),
        ToolCall("read", path="data", search="2"),
        ToolCall("shell", command="cat data/x.txt"),
        ToolCall("shell", command="python train.py"),
        ToolCall("look_up", name="x"),
    ],
)
def test_what_an_agent_looked_at(make, api, names, write, follows, call):
    exec("def look_up(name: str) -> str: return open(f'data/{name}.txt').read()", names)
    api.script = reporting(call)
    plan = make({"t": {"prompt": "Look.", "tools": ["read", "shell", "look_up"], "workspace": "."}})
    follows(plan, lambda n: write("data/x.txt", n), "`data/x.txt` changed")
    assert called(api) == ["t"], "the first reply is not paid for twice"
    write("run.sh", "it never looked at this")
    plan.run()
    assert worked(plan) == []


@pytest.mark.filterwarnings("ignore:.*cannot be fingerprinted")
def test_a_result_that_a_tool_reads_from_the_plan(make, api, names):
    exec("LIMIT = 1\ndef limit(): return LIMIT\ndef look_up() -> int: return p['limit']", names)
    api.script = reporting(ToolCall("look_up"))
    names["p"] = plan = make(
        {"limit": {"python": "limit"}, "t": {"prompt": "Look.", "tools": "look_up"}}, concurrency=1
    )
    assert plan.run().results["t"] == "1"
    names["LIMIT"] = 22
    assert "22" in plan.run().results["t"]


def test_a_file_that_an_agent_looked_for(make, api, write, follows):
    api.script = reporting(ToolCall("read", path="22.txt"))
    plan = make({"t": {"prompt": "Look.", "tools": ["read"], "workspace": "data"}})
    follows(plan, lambda n: write(f"data/{n}.txt", n), "`data/22.txt` is new")


def test_what_a_sandbox_keeps_from_an_agent_is_not_its_input(make, api, write):
    api.script = reporting(ToolCall("shell", command=f"cat {Path('run.sh').resolve()}; echo $CUTOFF"))
    (plan := make({"t": {"prompt": "Look.", "tools": ["shell"]}})).run()
    write("run.sh", "edited")
    assert plan.why() == "Every task is finished and up to date."


@pytest.mark.parametrize("is_edited_in_the_pause", [False, True])
def test_an_interrupted_agent_still_depends_on_what_it_read_before(make, api, write, is_edited_in_the_pause):
    api.script = {"t": Turns(ToolCall("read", path="x.txt"), latch := Latch())}
    plan = make({"t": {"prompt": "Look.", "tools": ["read"], "workspace": "data"}})
    plan.run(background=True)
    latch.wait(), plan.pause(now=True), plan.wait()
    api.script = reporting(ToolCall("read", path="x.txt"))
    if not is_edited_in_the_pause:
        plan.run()
    write("data/x.txt", "edited")
    assert "edited" in plan.run().results["t"]
