"""`clean`, `rename`, `delete` and `reconcile`, through the command line's verbs."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import Latch, restarted, worked

from orchestrate_kit import Plan, PlanError, cli
from orchestrate_kit.testing import ToolCall, Turns

LONG = "A long rubric that every row shares. " * 20


@pytest.fixture
def verb(capsys):
    def verb(line):
        cli.main(line.split())
        return "".join(capsys.readouterr())

    return verb


def on_disk():
    return sum(path.lstat().st_blocks * 512 for path in Path(".orchestrate").rglob("*"))


def test_private_copies_of_a_dropped_task_are_freed_and_nothing_is_repeated(make, verb):
    Path("repo").mkdir()
    for number in range(50):
        Path(f"repo/{number}").write_bytes(random.Random(number).randbytes(100_000))
    kept = {"kept": {"prompt": "Work.", "tools": "write"}}
    make(kept | {"copies": {"for_each": "range(6)", "shell": "echo x > new", "workspace": {"copy": "repo"}}}).run()
    (plan := make(kept)).run()
    before = on_disk()
    assert "would free about 3" in verb("clean")
    assert on_disk() == before > 30e6
    assert "6 private folders" in verb("clean --yes")
    assert on_disk() < 2e6
    assert (plan.run().outcome, worked(plan), plan.folder("kept").is_dir()) == ("finished", [], True)
    assert verb("clean") == "There is nothing to clean.\n"


@pytest.fixture
def used(make, api):
    """A plan with a replaced version, a retry, an answer, an override and an accept."""
    asks = lambda request: "Fine." if "answer" in request.prompt else ToolCall("ask_user", question="Which?")  # noqa: E731
    api.script = {"asks": asks, "typed": lambda request: "1" if "feedback" in request.prompt else "no", "*": "Reply."}

    def version(word):
        rows = {"for_each": [1, 2], "prompt": f"{LONG} {word} {{{{ item }}}}", "success": "It is fine."}
        return make(
            {"rows": rows, "asks": "Ask.", "typed": {"prompt": "Count.", "output": "int"}, "after": "On {{ rows }}"}
        )

    (plan := version("old")).run()
    plan.answer("asks", "This one.")
    plan.override("rows/1", "Mine.")
    version("new").run()
    plan.accept()
    return plan, version


def state_of(plan):
    current = "FROM requests WHERE request NOT LIKE '% old %' AND (task, attempt) != ('after', 1)"
    tables = (plan["rows"], plan.tasks, plan.log, plan.sql("FROM calls"), plan.sql(current))
    return [table.to_csv() for table in tables]


def test_current_results_their_calls_decisions_and_the_total_all_stay(used, verb, api):
    plan, version = used
    before, calls = state_of(plan), len(api.requests)
    assert "old requests" in verb("clean --yes")
    assert state_of(restarted(plan)) == state_of(plan) == before
    assert "old 1" not in plan.sql("FROM requests").to_csv()
    assert "This one." in (plan.export("out") / "decisions.jsonl").read_text()
    plan.retry("rows/1")  # which drops the override
    assert (version("new").run().outcome, len(api.requests)) == ("finished", calls + 3)
    assert version("old").run().outcome == "finished"
    with pytest.raises(PlanError, match="cleaned after run 2"):
        plan.compare(1, 3)


def test_cleaning_between_an_edit_and_the_next_run_costs_that_run_nothing(make, api, verb):
    for first, rows in [("One.", "rows"), ("Two.", "renamed")]:
        api.script = "Same."
        plan = make({"a": first, rows: {"for_each": [1, 2], "prompt": "Row {{ item }} {{ a }}"}})
        verb("clean --yes")
        plan.run()
    assert worked(plan) == ["a"]


def test_an_interrupted_conversation_and_the_latest_rollback_outlast_it(make, api, verb):
    api.script = Turns(ToolCall("write", path="f", content="half"), slow := Latch("Done."))
    failing = {"shell": "echo x > undone; false", "workspace": "w", "retries": 1}
    plan = make({"fails": failing, "a": {"prompt": "Work.", "tools": "write"}}, concurrency=1)
    plan.run(until="fails")
    plan.run(background=True, keep_going=True)
    slow.wait()
    assert "has to wait" in verb("clean --yes")
    plan.pause(now=True)
    plan.wait()
    assert "1 old checkpoint" in verb("clean --yes")
    slow.release.set()
    plan.run(keep_going=True)
    plan.restore("fails")
    assert ((plan.folder("a") / "f").read_text(), Path("w/undone").exists(), len(api.requests)) == ("half", True, 3)


KILLED_AT = """
import os, pathlib
from orchestrate_kit import cli
from orchestrate_kit.engine.api import upkeep
{} = lambda *_: os._exit(9)
cli.main(["clean", "--yes"])
"""


@pytest.mark.parametrize("step", ["upkeep.compacting.connect", "pathlib.Path.replace", "upkeep._remove"])
def test_a_kill_in_the_middle_loses_nothing(used, verb, step):
    plan, _ = used
    plan.add({"tasks": {"copy": {"shell": "touch f", "workspace": "w"}}})
    plan.run()
    before = state_of(plan)
    assert subprocess.run([sys.executable, "-c", KILLED_AT.format(step)]).returncode == 9
    assert state_of(plan) == before
    assert "Freed" in verb("clean --yes")
    assert state_of(plan) == before


def test_a_renamed_plan_keeps_its_results_and_shares_no_files_with_a_new_one_of_its_old_name(make, api, verb):
    tasks = {"a": {"prompt": "Write.", "tools": "write"}, "b": "Read {{ a | folder }}"}
    (old := make(tasks)).run()
    Plan({"tasks": tasks}, "taken", {})
    assert "There is a plan `taken` already" in verb("rename p taken")
    assert "Renamed" in verb("rename p q")
    with pytest.raises(PlanError, match="deleted, renamed or moved"):
        old["a"]
    make(tasks).run()
    assert "would delete p: 2 of 2 tasks done" in verb("delete p")
    assert "Deleted" in verb("delete p --yes")
    renamed = Plan({"tasks": tasks}, "q", {}, client=api.client)
    assert (renamed.run().outcome, worked(renamed), renamed.folder("a").is_dir()) == ("finished", [], True)
    assert [line.partition(":")[0] + line[-1] for line in verb("list").splitlines()] == ["qB", "takenB"]


def test_reconcile_replaces_the_uncertain_spend_once(make, api, verb):
    def lose_a_call():
        api.script = {"slow": (slow := Latch()), "*": "Fine."}
        (plan := make({"a": "Work.", "slow": "Wait for {{ a }}"})).run(background=True)
        slow.wait()
        plan.pause(now=True)
        return plan, plan.wait().spent

    plan, spent = lose_a_call()
    certain = plan.sql("FROM calls WHERE NOT uncertain").cost.sum()
    assert "can have cost at most" in verb("reconcile 5")
    assert "now counts as $0.0100" in verb("reconcile 0.01")
    for one in (plan, restarted(plan)):
        assert "uncertain" not in repr(one)
        assert [one.tasks.cost.sum(), one.log.cost.sum(), one.sql("FROM tasks").cost.sum()] == pytest.approx(
            [certain + 0.01] * 3
        )
    plan, again = lose_a_call()
    assert again == pytest.approx(spent + 0.01)
    assert "reconciled before" in verb("reconcile 0.01")
    assert "now counts as $0.0000" in verb("reconcile 0")
    assert plan.log.cost.sum() == pytest.approx(certain + 0.01)
