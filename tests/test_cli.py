import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import until

from orchestrate_kit import Plan
from orchestrate_kit.cli import main

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
COMMAND = [sys.executable, "-m", "orchestrate_kit"]


def test_the_readmes_example_runs_to_finished_with_no_key(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    command = [*COMMAND, "run", EXAMPLES / "power.yaml", "--python", EXAMPLES / "power.py", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"]) == (0, "finished")
    assert report["results"]["study/d=0.5/n=50"] == pytest.approx(0.705, abs=0.03)  # the textbook value
    assert Path("power.txt").read_text() == report["results"]["table"] + "\n"
    assert "completed  study/d=0.5/n=50" in done.stderr


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("tasks: {a: {shell: echo the end}}", 0, "a:\nthe end"),
        ("tasks: {a: {shell: 'false'}}", 1, "`orchestrate-kit retry a`"),
        ("tasks: {a: {shel: x}}", 2, "Line 1, task `a`: unknown key `shel`"),
    ],
)
def test_the_exit_status_tells_finished_from_stuck_from_mistaken(text, status, message, capsys):
    Path("plan.yaml").write_text(text)
    assert main(["run", "plan.yaml"]) == status
    assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "words", [["run", "absent.yaml"], ["walk"], ["run", "--fast"], ["status"], ["run", "--python", "absent.py"]]
)
def test_a_bad_call_gives_one_line(words, capsys):
    assert main(words) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_pauses_and_the_attempt_under_way_is_kept(stop):
    Path("plan.yaml").write_text(
        "tasks:\n  a: {shell: 'touch started; until [ -e go ]; do sleep 0.02; done; echo kept'}\n"
        "  b: {shell: echo, needs: a}"
    )
    with subprocess.Popen(
        [*COMMAND, "run", "plan.yaml", "-p", "p"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        until(Path("started").exists)
        process.send_signal(stop)
        assert process.stderr.readline().startswith("Pausing")
        Path("go").touch()
        assert "p: paused" in process.communicate()[0]
    assert process.returncode == 1
    assert dict(Plan.recover("p").run().results) == {"a": "kept", "b": ""}


def test_without_the_python_file_a_finished_plan_says_so_and_a_changed_input_is_still_noticed(capsys):
    Path("in.txt").write_text("one")
    Path("n.yaml").write_text("tasks: {a: {python: clean, files: in.txt}}")
    Plan.from_file("n.yaml", namespace={"clean": lambda: Path("in.txt").read_text()}).run()  # as in a notebook
    for words in (["run", "n.yaml"], ["why", "-p", "n.yaml"], ["preview"]):
        capsys.readouterr()
        assert main(words) == 0
        assert "`a` may be out of date: that cannot be checked until you define `clean`" in "".join(capsys.readouterr())
    Path("in.txt").write_text("two")
    assert main(["run", "n.yaml"]) == 1
    assert "with `--python`" in capsys.readouterr().out


def test_the_run_that_is_suggested_reads_the_file_again_with_the_same_flags(capsys):
    Path("p.py").write_text("from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor()")
    Path("my plan.yaml").write_text("tasks: {a: {shell: 'false', retries: 0}}")
    assert main(["run", "my plan.yaml", "--executor", "pool", "--python", "p.py"]) == 1
    assert "`orchestrate-kit run 'my plan.yaml' --python p.py --executor pool`" in capsys.readouterr().out


def test_json_names_the_failures_that_were_tolerated(capsys):
    Path("n.yaml").write_text("tasks: {a: {for_each: [0, 3], shell: 'exit {{ item }}', tolerate: 1, retries: 0}}")
    assert main(["run", "n.yaml", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tolerated"] == {"a/1": "exit status 3"}


def test_a_log_that_is_not_utf8_gets_escapes_rather_than_a_crash(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    Path("plan.yaml").write_text("tasks: {café: {shell: echo}}", "utf-8")
    assert "caf\\xe9" in subprocess.check_output([*COMMAND, "run", "plan.yaml"], text=True)


def test_a_plan_moves_between_a_notebook_and_a_terminal_without_repeating_work(names):
    cell = """
from dataclasses import dataclass
@dataclass
class Point:
    x: int
def first():
    open("calls", "a").write("x")
    return Point(2)
def second(a):
    return Point(a.x + 1)
"""
    Path("cell.py").write_text(cell)
    exec(cell, names)
    plan = Plan({"tasks": {"a": {"python": "first"}, "b": {"python": "second", "timeout": 60}}}, "p", names)
    plan.run(until="a")
    assert subprocess.run([*COMMAND, "run", "p", "--python", "cell.py"]).returncode == 0
    assert plan["b"] == names["Point"](3)
    assert plan.run().outcome == "finished"
    assert (Path("calls").read_text(), len(plan.log)) == ("x", 2)


def test_why_takes_a_file_and_show_gives_fields(capsys):
    Path("n.yaml").write_text("tasks: {a: {shell: 'echo [1]', output: 'list[int]'}, b: {shell: 'false', retries: 0}}")
    main(["run", "n.yaml", "--keep-going"])
    capsys.readouterr()
    assert (main(["why", "n.yaml"]), "exit status 1" in capsys.readouterr().out) == (0, True)
    main(["show", "a", "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert (shown["state"], shown["result"], shown["attempts"][0]["status"]) == ("READY", [1], "DONE")
    assert shown["attempts"][0]["transcript"][0] == {"label": "command", "text": "echo [1]"}


def test_results_that_could_not_be_checked_are_named_in_json_and_for_one_task(capsys):
    Plan("tasks: {a: {python: f}, b: {shell: 'echo {{ a }}'}}", namespace={"f": lambda: 1}).run()
    main(["run", "--json"])
    assert "`a` may be out of date" in json.loads(capsys.readouterr().out)["warnings"][0]
    main(["why", "b"])
    assert "`a` may be out of date" in capsys.readouterr().out


def test_a_plans_python_file_is_remembered_and_is_run_only_by_verbs_that_need_its_names(capsys):
    Path("plan.yaml").write_text("tasks: {t: {python: f}}")
    Path("names.py").write_text("def f(): return 'first'")
    assert main(["run", "plan.yaml", "--python", "names.py"]) == 0
    Path("names.py").write_text("open('loaded', 'w')\ndef f(): return 'second'")
    assert (main(["status"]), Path("loaded").exists()) == (0, False)
    assert main(["export", "out"]) == 2
    assert "`t` is stale: `f` changed" in capsys.readouterr().err
    assert main(["run", "plan.yaml"]) == 0
    assert "second" in capsys.readouterr().out
    Path("names.py").write_text("def f(): return 'second' + ''.strip()")
    assert main(["keep", "t"]) == 0
    assert "Kept `t`, although `f` changed." in capsys.readouterr().out
    Path("names.py").unlink()
    assert main(["run"]) == 2
    assert "names.py, which is gone" in capsys.readouterr().err
