"""`sandbox`, tried on files and a loopback server that the tests make themselves."""

import os
import shutil
import socket
import subprocess
import sys
import uuid
import venv
from pathlib import Path

import psutil
import pytest
from helpers import restarted, until, worked

from orchestrate_kit import PlanWarning
from orchestrate_kit.engine.work import confinement
from orchestrate_kit.testing import ToolCall, Turns

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="It needs bubblewrap.")


@pytest.fixture(autouse=True)
def files():
    for name in ("private.txt", "data/given.txt", "repo/test_it.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"# {name}\ndef test_it(): pass\n")


@pytest.fixture
def succeeds(make):
    def succeeds(command, **keys):
        task = {"shell": command.replace("HERE", os.getcwd()), "sandbox": True, "retries": 0, **keys}
        return make({"a": task}).run().outcome == "finished"

    return succeeds


@pytest.mark.parametrize("workspace", [None, "repo", {"copy": "repo"}])
@pytest.mark.parametrize("command", ["echo x > HERE/new.txt", "cat HERE/private.txt", "cat HERE/.orchestrate/p.duckdb"])
def test_what_works_unconfined_fails_confined(succeeds, command, workspace):
    assert succeeds("echo x > own.txt && echo x > /tmp/scratch", workspace=workspace)
    assert not succeeds(command, workspace=workspace)
    assert not Path("new.txt").exists()
    assert succeeds(command + " > /dev/null", workspace=workspace, sandbox=False)


def test_the_store_its_socket_and_git_are_protected_even_inside_the_folder(succeeds, monkeypatch, tmp_path):
    """The sockets are moved, since all that a command may read is hashed, and /tmp may hold a great deal."""
    Path(".git").mkdir()
    (sockets := tmp_path / "readable" / "sockets").mkdir(parents=True)
    (sockets / "socket").touch()
    monkeypatch.setattr(confinement, "socket_folder", lambda: sockets)
    command = f'cat private.txt && ls {sockets} && test -z "$(ls .orchestrate)$(ls {sockets})"'
    assert succeeds(command, workspace=".", sandbox={"read": str(sockets.parent)})
    assert not succeeds("touch .git/hook", workspace=".")


def test_it_reads_its_files_its_dependencies_and_what_it_is_allowed(make, succeeds):
    assert succeeds("cat data/given.txt HERE/data/given.txt", files="data/given.txt")
    assert succeeds("cat data/given.txt", files="data")
    assert not succeeds("echo x > data/given.txt", files="data")
    assert succeeds("cat HERE/private.txt", sandbox={"read": ["private.txt"]})
    first = {"shell": f"echo made > out; ln -s {os.getcwd()}/private.txt link", "workspace": "repo"}
    second = {"shell": "cat {{ first | folder }}/out; cat {{ first | folder }}/{link,test_it.py} || true"}
    assert make({"first": first, "second": second}, defaults={"sandbox": True}).run().results["second"] == "made"


def test_it_has_no_network_unless_asked_and_no_credentials(succeeds, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "dummy")
    assert succeeds('test -z "$ANTHROPIC_API_KEY$DATABASE_URL" && ! grep -q dummy /proc/*/environ')
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f'python -c "import socket; socket.create_connection({server.getsockname()})"'
        assert not succeeds(connect)
        assert succeeds(connect, sandbox={"network": True})


def test_a_background_process_ends_with_the_command(succeeds):
    seconds = f"300.{uuid.uuid4().int % 10**9}"
    assert succeeds(f"env -i setsid sleep {seconds} & sleep 0.2; kill -0 $!")
    until(lambda: all(seconds not in (one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"])))


def test_pytest_works_on_the_workspace(succeeds):
    assert succeeds("pytest -q", workspace="repo")


def test_checks_agents_and_subtasks_are_confined_too(make, api, names):
    read = f"cat {os.getcwd()}/private.txt"
    names["spawns"] = lambda task: task.spawn("child", shell=read, sandbox=False)
    names["writes"] = lambda: Path("made.txt").write_text("x")
    api.script = Turns(ToolCall("shell", command=read), "Done.")
    tasks = {
        "agent": {"prompt": "Look.", "tools": "shell"},
        "group": {"check": {"shell": read}, "tasks": {"a": {"shell": "true"}}},
        "parent": {"python": "spawns"},
        "checked": {"python": "writes", "produces": "made.txt", "check": {"shell": "cat made.txt"}},
    }
    report = make(tasks, defaults={"sandbox": True, "retries": 0}).run(keep_going=True)
    assert report.blocked == {"group/(check)": "validation", "parent/child": "error"}
    assert "No such file" in str(api.requests[-1].tool_results)


def test_localhost_resolves(succeeds):
    serve = "s = socket.create_server(('localhost', 0)); socket.create_connection(('localhost', s.getsockname()[1]))"
    assert succeeds(f'python -c "import socket; {serve}"')


@pytest.mark.parametrize("real_folder", [".venv", "../elsewhere"])
def test_pythons_environment_may_lie_in_a_given_folder_and_stays_read_only(real_folder):
    venv.create(real_folder, symlinks=True)
    if real_folder != ".venv":
        Path(".venv").symlink_to(real_folder)
    command = "python -c 'import json' && ! touch $(dirname $(command -v python))/planted"
    Path("plan.yaml").write_text(f"""
defaults: {{retries: 0}}
tasks:
  in_the_workspace: {{shell: "{command}", workspace: ., sandbox: true}}
  in_a_readable_folder: {{shell: "{command}", sandbox: {{read: .}}}}
""")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    run = [".venv/bin/python", "-m", "orchestrate_kit", "run", "plan.yaml"]
    done = subprocess.run(run, capture_output=True, text=True, env=environment)
    assert not done.returncode, done.stdout + done.stderr


@pytest.fixture
def bubblewrap(monkeypatch, tmp_path):
    """Puts a script in bubblewrap's place on the PATH, or nothing."""

    def replace_with(program):
        (tmp_path / "bin").mkdir()
        for name in ("bash", "touch", "git"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        if program:
            (tmp_path / "bin/bwrap").write_text(f"#!/bin/sh\n{program}")
            (tmp_path / "bin/bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    return replace_with


@pytest.mark.parametrize(
    ("program", "message"), [(None, "apt install bubblewrap"), ("echo denied >&2; exit 1", "denied")]
)
@pytest.mark.parametrize(
    "task",
    [
        {"shell": "true", "sandbox": True},
        {"prompt": "Work.", "tools": "shell"},
        {"prompt": "Work.", "tools": "edit", "check": {"shell": "true"}},
    ],
)
def test_without_bubblewrap_the_task_waits_and_gives_both_ways_on(make, api, bubblewrap, task, program, message):
    bubblewrap(program)
    plan = make({"a": task})
    for text in (repr(plan.preview()), plan.run().causes["a"]):
        assert message in text
        assert "`sandbox: false`" in text
    assert (worked(plan), api.requests) == ([], [])
    assert make({"b": task | {"sandbox": False}}).run().outcome == "finished"


class TestByDefault:
    LOOKS = {"prompt": "Look.", "tools": "shell"}

    @pytest.fixture(autouse=True)
    def script(self, api):
        def verdict(request):
            return "confined" if "No such file" in str(request.tool_results) else "free"

        api.script = Turns(ToolCall("shell", command=f"cat {os.getcwd()}/private.txt"), verdict)

    def test_an_agents_shell_is_confined_until_the_plan_opts_out(self, make):
        task = self.LOOKS | {"for_each": "range(3)"}
        assert set(make({"a": task}).run().results["a"].result) == {"confined"}
        assert set(make({"b": task | {"sandbox": False}}).run().results["b"].result) == {"free"}

    def test_the_opt_out_is_inherited_and_stored(self, make, api):
        tasks = {"group": {"sandbox": False, "tasks": {"a": self.LOOKS}}, "b": self.LOOKS}
        plan = restarted(make(tasks), client=api.client)
        plan.run()
        assert (plan["group/a"], plan["b"]) == ("free", "confined")
        assert make({"c": self.LOOKS}, defaults={"sandbox": False}).run().results["c"] == "free"

    def test_a_spawned_agent_is_confined_as_its_parent_is(self, make, api):
        spawn = Turns(ToolCall("spawn_subtask", name="x", prompt="Look closer."), "Split.")
        api.script = {"*/x": api.script, "*/combine": "Done.", "*": spawn}
        plan = make({"a": self.LOOKS, "b": self.LOOKS | {"sandbox": False}})
        plan.run()
        assert (plan["a/x"], plan["b/x"]) == ("confined", "free")

    def test_only_the_checks_of_an_agent_that_can_write_are_confined(self, make, api):
        api.script, check = "Done.", {"shell": f"test -e {os.getcwd()}/private.txt"}
        writer = {"prompt": "Work.", "tools": "write"}
        tasks = {
            "writer": writer | {"check": check},
            "group": {"tasks": {"a": writer}, "check": check},
            "opted_out": writer | {"check": check, "sandbox": False},
            "reader": {"prompt": "Work.", "tools": "read", "check": check},
            "command": {"shell": check["shell"], "check": check},
        }
        report = make(tasks, defaults={"retries": 0}).run(keep_going=True)
        assert report.blocked == {"writer": "validation", "group/(check)": "validation"}

    def test_a_check_that_the_sandbox_kept_from_a_file_says_how_to_allow_it(self, make, api):
        api.script = "Done."
        task = {"prompt": "Work.", "tools": "edit", "workspace": "repo", "check": {"shell": "cat ../private.txt"}}
        with pytest.warns(PlanWarning, match=r"sandbox: \{read: \[.*/private.txt\]\}"):
            assert make({"a": task}, defaults={"retries": 0}).run().blocked
        assert make({"a": task | {"sandbox": {"read": "private.txt"}}}).run().outcome == "finished"

    def test_results_made_without_a_sandbox_are_kept(self, make, api, bubblewrap):
        """A task with `sandbox: false` has the fingerprint that every release has given to one with no sandbox."""
        api.script = {"edits": Turns(ToolCall("write", path="test_it.py", content="new"), "Done."), "*": api.script}
        check = {"check": {"shell": "true"}}
        tasks = {
            "first": {"shell": "true", "workspace": "data"},
            "a": self.LOOKS | check | {"needs": "first"},
            "edits": self.LOOKS | {"tools": ["shell", "write"], "workspace": "repo", "files": "test_it.py"},
            "group": {"tasks": {"b": self.LOOKS}} | check,
        }
        assert make(tasks, defaults={"sandbox": False}).run().outcome == "finished"
        bubblewrap(None)
        (plan := make(tasks)).retry("first")  # which resets `a`, so its result has to be found by its key
        assert (plan.run().outcome, worked(plan), plan["a"]) == ("finished", ["first"], "free")

    def test_such_a_result_meets_an_edited_check_and_a_retry_is_confined(self, make):
        make({"a": self.LOOKS | {"sandbox": False}}).run()
        plan = make({"a": self.LOOKS | {"check": {"shell": "true"}}})
        assert plan.run().results["a"] == "free"
        plan.retry("a")
        assert plan.run().results["a"] == "confined"
