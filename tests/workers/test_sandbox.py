"""`sandbox`, tried on files and a loopback server that the tests make themselves."""

import os
import shutil
import socket
import uuid
from pathlib import Path

import psutil
import pytest
from helpers import until, worked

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


def test_the_store_its_socket_and_git_are_protected_even_inside_the_folder(succeeds):
    Path(".git").mkdir()
    sockets = f"/tmp/orchestrate-kit-{os.getuid()}"
    assert succeeds(
        f'cat private.txt && test -z "$(ls .orchestrate)$(ls {sockets})"', workspace=".", sandbox={"read": "/tmp"}
    )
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


@pytest.mark.parametrize(
    ("program", "message"), [(None, "apt install bubblewrap"), ("echo denied >&2; exit 1", "denied")]
)
def test_without_bubblewrap_the_task_waits_and_never_runs_unconfined(make, monkeypatch, tmp_path, program, message):
    plan = make({"a": {"shell": f"touch {os.getcwd()}/ran", "sandbox": True}})
    (tmp_path / "bin").mkdir()
    for name in ("bash", "touch", "git"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    if program:
        (tmp_path / "bin/bwrap").write_text(f"#!/bin/sh\n{program}")
        (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert message in plan.run().causes["a"]
    assert (worked(plan), Path("ran").exists()) == ([], False)


def test_preview_points_out_a_shell_with_no_sandbox_and_adding_one_buys_nothing(make, api):
    task = {"prompt": "Look.", "tools": "shell"}
    plan = make({"a": task})
    assert "no `sandbox`, the agents of `a`" in repr(plan.preview())
    plan.run()
    plan = make({"a": task | {"sandbox": True}})
    assert "no `sandbox`" not in repr(plan.preview())
    assert (plan.run().outcome, len(api.requests)) == ("finished", 1)
