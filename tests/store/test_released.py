"""Stores that released versions wrote. They must open whole, and go on without paying for anything twice."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from helpers import called, states

from orchestrate_kit import Plan
from orchestrate_kit.store.migrations import MIGRATIONS

HERE = Path(__file__).parent
WRITER = runpy.run_path(HERE / "released.py")
KINDS = re.findall(r"`(\w+)`(?=.* \|.* \|)", (HERE / "../../docs/store.md").read_text().partition("| `kind` |")[2])


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def plan(request, api):
    shutil.unpack_archive(HERE / f"format_{request.param}.zip")
    return Plan.recover("kept", WRITER["notebook"](), client=api.client)


def test_it_holds_every_kind_of_record(plan):
    assert set(plan.sql("SELECT DISTINCT kind FROM journal").kind) == set(KINDS)


def test_its_states_results_decisions_and_costs_are_all_there(plan):
    completed = ["scope", "report/part", "report/combine", "rows", "rows/a", "rows/b", "point", "by_hand", "file"]
    assert states(plan) == {
        **dict.fromkeys(completed, "COMPLETED"),
        **dict.fromkeys(["streaming", "batched", "writing"], "QUEUED"),
        "report": "READY",
        "undone": "BLOCKED(error)",
    }
    assert (plan["scope"], plan["report"]) == ("Adults.", "A scripted reply for report/combine.")
    assert (plan["point"], plan["by_hand"], list(plan["rows"].result)) == (WRITER["Point"](3), {1, 2}, [1, 2])
    history = plan._history("scope")
    assert history.decisions.answers == (("Which ages?", "Over 18."),)
    assert history.decisions.rejections == ("Too wide.",)
    assert ("reply", "Everyone.") in history.attempts[1].transcript
    assert plan.sql("SELECT sum(cost) FROM calls WHERE NOT uncertain").iloc[0, 0] == pytest.approx(0.011234)
    assert list(plan.sql("SELECT task FROM calls WHERE uncertain").task) == ["streaming"]
    assert list(plan.sql("FROM runs").outcome) == [*["blocked"] * 4, "lost"]
    assert "of $4.00" in repr(plan)


def test_it_goes_on_with_only_the_work_that_was_under_way(plan, api):
    Path("go").touch()
    Path("folder/half.txt").write_text("rolled back first")
    assert plan.run(keep_going=True).remaining == ["undone"]
    assert sorted(called(api)) == ["batched", "streaming"]  # this API has never heard of the stored batch
    assert {file.name: file.read_text() for file in Path("folder").iterdir()} == {
        "kept.txt": "kept\n",
        "half.txt": "half\n",
    }
    plan.restore("undone")
    assert Path("folder/undone.txt").read_text() == "undone\n"


def test_its_own_text_is_no_edit_and_brings_back_what_was_dropped(plan, api):
    plan = Plan(WRITER["FINISHED"], "kept", WRITER["notebook"](), client=api.client)
    assert plan["dropped"] == "dormant"
    plan.run(keep_going=True)
    assert api.requests == []
