import os
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import states, until, worked

from orchestrate_kit import PlanError
from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.views import detail

VANDAL = """echo changed > edited; echo new > 'new "é"'; rm gone; chmod 600 tool; mkdir -p made/deep; rmdir empty
rm -r sub; ln -s /nowhere sub; rm link; echo file > link; echo ignored > ignored; echo inner > vendor/file
sleep 300 & echo $! > ../pid.new; mv ../pid.new ../pid; wait"""


def contents(folder="w"):
    paths = (path for path in Path(folder).rglob("*") if ".git" not in path.parts)
    return {
        str(path): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes(),
        )
        for path in paths
    }


def git(*words, folder="w"):
    return subprocess.check_output(["git", "-C", folder, *words])


@pytest.fixture
def workspace():
    for folder in ("w/sub", "w/empty", "w/vendor"):
        Path(folder).mkdir(parents=True)
    for name in ("edited", "gone", "tool", "sub/file", "ignored", "vendor/file"):
        Path("w", name).write_bytes(b"as it\r\nwas\xff")
    Path("w/tool").chmod(0o751)
    Path("w/link").symlink_to("edited")
    Path("w/.gitignore").write_text("ignored")
    Path("w/.gitattributes").write_text("* text=auto")
    git("init", "-q", folder="w/vendor")
    git("init", "-q")
    git("add", "edited")


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


TASKS = {"first": {"shell": "echo kept > earlier"}, "vandal": {"shell": VANDAL, "needs": "first"}}


def test_a_timeout_rolls_back_byte_for_byte_and_restore_brings_the_changes_back(make, workspace):
    plan = make({**TASKS, "vandal": {**TASKS["vandal"], "timeout": 2}}, defaults={"workspace": "w"})
    plan.run(until="first")
    before, index = contents(), Path("w/.git/index").read_bytes()
    assert plan.run().blocked == {"vandal": "timeout"}
    assert (contents(), Path("w/earlier").read_text(), Path("w/.git/index").read_bytes()) == (before, "kept\n", index)
    assert is_gone(int(Path("pid").read_text()))
    overview = session_of(plan).overview()
    assert "~ edited\n    - gone" in detail.as_text(
        overview, overview.tasks["vandal"], session_of(plan).send(ReadHistory("vandal"))
    )

    Path("w/ignored").write_text("mine, since")
    assert "ignored.restored-" in plan.restore("vandal")
    assert [Path("w", name).read_text() for name in ("edited", 'new "é"', "link", "ignored")] == [
        "changed\n",
        "new\n",
        "file\n",
        "mine, since",
    ]
    assert (Path("w/gone").exists(), os.readlink("w/sub"), Path("w/tool").stat().st_mode & 0o777) == (
        False,
        "/nowhere",
        0o600,
    )


def test_after_sigkill_the_next_attempt_starts_from_the_checkpoint(kernel, workspace):
    tasks = {**TASKS, "vandal": {"shell": f"test -e ../pid && exec cp -a . ../seen\n{VANDAL}", "needs": "first"}}
    first = kernel()
    first.run(
        f"from orchestrate_kit import Plan\np = Plan({ {'tasks': tasks, 'defaults': {'workspace': 'w'}} }, 'p')\n"
        "p.run(until='first')"
    )
    before = contents()
    first.run("p.run(background=True)")
    until(Path("pid").exists)
    first.kill()
    until(lambda: is_gone(int(Path("pid").read_text())))
    second, spoiled = kernel(), contents()
    assert "w/edited" in second.run("%recover")
    assert contents() == spoiled != before
    assert second.run("%plan run").startswith("p: finished")
    assert {name.replace("seen", "w", 1): entry for name, entry in contents("seen").items()} == before
    second.run("%plan restore vandal")
    assert Path("w/edited").read_text() == "changed\n"


def test_a_failed_check_rolls_back_all_but_notebooks_and_the_store(make):
    Path("work.ipynb").write_text("{}")
    plan = make(
        {
            "a": {
                "shell": "echo x >> log; echo saved > work.ipynb",
                "workspace": ".",
                "check": {"shell": "test {{ result }} = never"},
            }
        }
    )
    assert plan.run().blocked == {"a": "validation"}
    assert (sorted(os.listdir()), Path("work.ipynb").read_text()) == ([".orchestrate", "work.ipynb"], "saved\n")


def test_tasks_that_share_a_workspace_run_one_at_a_time_and_copies_run_together(make, names):
    Path("w").mkdir()
    names["here"] = os.getcwd()
    together = "echo {{ item }} > mine; cd {{ here }}; touch {{ item }}; until [ -e 0 -a -e 1 ]; do sleep 0.01; done"
    plan = make(
        {
            "shared": {
                "for_each": "range(3)",
                "shell": "mkdir lock && sleep 0.05 && rmdir lock",
                "workspace": "w",
                "retries": 0,
            },
            "copies": {"for_each": "range(2)", "shell": together, "workspace": {"copy": "w"}, "timeout": 60},
        }
    )
    assert plan.run().outcome == "finished"
    assert ([Path(folder, "mine").read_text() for folder in plan["copies"].task_folder], os.listdir("w")) == (
        ["0\n", "1\n"],
        [],
    )


def test_functions_and_checks_run_in_the_workspace_and_dependents_find_the_files(make, names):
    names |= {
        "write": lambda: Path("out.txt").write_text("made"),
        "exists": lambda result: Path("out.txt").exists(),
        "use": lambda task: (task.folders["a"] / "out.txt").read_text(),
    }
    Path("w").mkdir()
    plan = make(
        {
            "a": {"python": "write", "workspace": {"copy": Path("w")}, "check": "exists"},
            "b": {"python": "use", "needs": "a"},
        }
    )
    assert plan.run().results["b"] == "made"


def test_done_without_a_declared_file_is_not_done(make):
    assert "was to produce `*.csv`" in make({"a": {"shell": "echo done", "produces": "*.csv"}}).run().causes["a"]


def test_files_are_results_too(make):
    def tasks(word):
        return {"a": {"shell": f"echo {word} | head -c 1 > f", "produces": "f"}, "b": {"shell": "cat f", "needs": "a"}}

    plan = make(tasks("one"))
    plan.run()
    make(tasks("only")).run()
    assert worked(plan) == ["a"]  # the file came out the same
    assert make(tasks("two")).run().results["b"] == "t"
    Path("f").unlink()
    assert "`f` is not as the plan left it" in plan.why("a")
    plan.run()
    assert worked(plan) == ["a"]


def test_what_a_later_task_does_to_a_file_is_no_edit(make):
    Path("w").mkdir()
    Path("w/f").write_text("0")
    plan = make(
        {"a": {"shell": "echo 1 >> f", "files": "f"}, "b": {"shell": "echo 2 >> f", "needs": "a"}},
        defaults={"workspace": "w"},
    )
    plan.run()
    plan.run()
    assert (worked(plan), Path("w/f").read_text(), states(plan)["a"]) == ([], "01\n2\n", "READY")
    with pytest.raises(PlanError, match="No rollback"):
        plan.restore("a")


def test_input_globs_never_take_in_the_store(make, api):
    Path("note.txt").write_text("THE NOTE")
    assert make(
        {"a": {"prompt": "Read.", "files": ["**/*", "note.txt"]}, "b": {"prompt": "Read.", "files": ".orchestrate/*"}}
    ).run().blocked == {"b": "error"}
    assert api.requests[0].prompt.count("THE NOTE") == 1


class TestEnvironmentsAndCaches:
    HEAVY = (".venv/lib/big", "envs/conda/lib/big", "web/node_modules/big", "target/big")

    @pytest.fixture(autouse=True)
    def project(self):
        markers = (".venv/pyvenv.cfg", "envs/conda/conda-meta/history", "target/CACHEDIR.TAG")
        for name in (*self.HEAVY, *markers, "src/a.py"):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(os.urandom(200_000) if name in self.HEAVY else b"old")

    def test_they_are_not_copied_and_are_no_part_of_a_result(self, make):
        plan = make({"a": {"shell": "echo new > target/big; echo made > out", "workspace": "."}})
        plan.run()
        assert sum(path.stat().st_size for path in Path(".orchestrate/p.files").rglob("*") if path.is_file()) < 100_000
        Path("target/big").unlink()
        assert (plan.run().outcome, worked(plan)) == ("finished", [])

    def test_a_rollback_leaves_them_alone_even_if_the_attempt_unmarked_one(self, make):
        make({"a": {"shell": "rm .venv/pyvenv.cfg src/a.py; false", "workspace": ".", "retries": 0}}).run()
        assert all(Path(name).exists() for name in (*self.HEAVY, "src/a.py"))

    def test_one_that_the_attempt_made_is_rolled_back_and_can_be_restored(self, make):
        command = "mkdir new; touch new/pyvenv.cfg src/CACHEDIR.TAG; echo new > src/a.py; false"
        plan = make({"a": {"shell": command, "workspace": ".", "retries": 0}})
        plan.run()
        assert (Path("new").exists(), os.listdir("src"), Path("src/a.py").read_text()) == (False, ["a.py"], "old")
        plan.restore("a")
        assert Path("new/pyvenv.cfg").exists()
