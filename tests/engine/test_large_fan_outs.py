"""What keeps a fan-out small and quick. test_any_number_of_rows.py checks that none of it changes what a user sees."""

import json
import warnings
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import called, restarted, worked

from orchestrate_kit import Plan, PlanError, PlanWarning
from orchestrate_kit.core.task import digest, digest_with_list
from orchestrate_kit.engine.api.queries import ReadRows
from orchestrate_kit.engine.api.upkeep import Clean
from orchestrate_kit.fingerprint.hashes import digest_of, hash_value, is_same_data
from orchestrate_kit.plan import session_of
from orchestrate_kit.store.tables import LAST_RECORD
from orchestrate_kit.testing import ToolCall
from orchestrate_kit.views.outline import Folds, Outline
from orchestrate_kit.views.panel import Panel, Wanted

CELL = """
import os
scale, word = 2, "Rate"
def work(item):
    if item.n < 0 and not os.environ.get("MENDED"):
        raise ValueError("negative")
    return item.n * scale
def named(item, task):
    return f"{task.id}:{item.n}"
def total(rows):
    return repr(rows.result.tolist())
"""


@pytest.fixture
def large(make, names):
    exec(CELL, names)
    names["table"] = pd.DataFrame({"n": range(1200)})
    return make({"rows": {"for_each": "table", "python": "work", "retries": 0}, "sum": {"python": "total"}})


def made(plan):
    return len(session_of(plan).overview().tasks)


def records(plan):
    return plan.sql(f"SELECT seq FROM {LAST_RECORD}").iloc[0, 0]


def test_finished_rows_leave_the_tree_and_take_two_records_each(large):
    report = large.run()
    assert (made(large), len(large.tasks), "1,201 of 1,201 tasks done" in str(report)) == (2, 1202, True)
    assert records(large) < 3.2 * 1200  # each start also has a number, although starts share a record
    assert (large["rows/1100"], large["1101"], report.results["rows/1102"], "rows/1103" in large) == (
        2200,
        2202,
        2204,
        True,
    )
    assert large.sql("SELECT event FROM events WHERE task = 'rows/1100'").event.tolist() == ["dispatched", "done"]
    with pytest.raises(PlanError, match="no task `rows/1200`"):
        large["rows/1200"]


def test_after_an_edit_to_one_row_the_others_are_carried_over_without_a_record_each(large, names):
    large.run()
    before = records(large)
    names["table"].loc[700, "n"] = 5000
    assert list(large.preview().tasks.query("action == 'run'").index) == ["rows/700", "sum"]
    large.run()
    assert (worked(large), records(large) - before < 300) == (["rows/700", "sum"], True)
    assert list(large.compare().index) == ["rows/700", "sum", "rows/700"]  # with one cell, it counts as another row
    session_of(large).send(Clean(is_confirmed=True))
    assert list(restarted(large, names)["rows"].result) == list(2 * names["table"].n)


def test_a_dropped_fan_out_leaves_the_view_with_its_rows_and_comes_back_with_them(make):
    tasks = {"rows": {"for_each": [1, 2], "tasks": {"inner": {"for_each": [1], "prompt": "Rate."}}}}
    make(tasks).run()
    assert list(make({"other": "Hello."}).sql("SELECT id FROM tasks").id) == ["other"]
    plan = make(tasks)
    assert (set(plan.sql("SELECT state FROM tasks").state), len(plan.sql("FROM tasks"))) == ({"READY", "COMPLETED"}, 7)


def test_a_table_of_all_tasks_asks_the_session_only_a_few_times(large, monkeypatch):
    large.run(sample=600)
    asked, carry_out = [], ReadRows.carry_out
    monkeypatch.setattr(ReadRows, "carry_out", lambda *given: asked.append(1) or carry_out(*given))
    assert (large.tasks.attempts.filter(like="rows/").sum(), len(asked) < 12) == (600, True)


def test_an_edit_to_the_class_of_some_items_is_noticed_although_their_data_is_the_same(make, names):
    cell = "class Odd:\n    def value(self): return {}\ndef work(item): return 0 if item == 0 else item.value()"
    for number in (1, 2):
        exec(cell.format(number), names)
        names["items"] = [0, 0, names["Odd"]()]
        plan = make({"rows": {"for_each": "items", "python": "work"}})
        assert list(plan.run().results["rows"].result) == [0, 0, number]


def test_a_prompt_that_reads_a_file_for_one_row_is_checked_for_each(make, names, api):
    for name in "abc":
        Path(name).write_text("old")
    names["read"] = lambda name: Path(name).read_text()
    (plan := make({"rows": {"for_each": list("abc"), "prompt": "Rate {{ read(item) }}"}})).run()
    Path("b").write_text("new")
    assert "`rows/1` is stale" in plan.why()
    plan.run()
    assert called(api)[3:] == ["rows/1"]


def test_an_agent_that_asked_for_a_finished_row_is_given_it_and_is_not_stale(make, api):
    api.script = {"asks": iter([ToolCall("need_context", request="Show me rows/2."), "Done."]), "rows/2": "Third."}
    plan = make({"rows": {"for_each": [1, 2, 3], "prompt": "Work."}, "asks": {"prompt": "Ask.", "needs": "rows"}})
    plan.run()
    assert ("Result of rows/2:\nThird." in api.requests[-1].prompt, "stale" in plan.why()) == (True, False)


def test_a_sample_and_a_pilot_do_not_make_the_other_rows(large, names):
    report = large.run(sample=50)
    assert (
        len(worked(large)),
        made(large),
        "Not started: `rows/50`, `rows/51`, `rows/52` and 1,147 more" in str(report),
    ) == (50, 2, True)
    large.run(sample=60, through=True)
    with warnings.catch_warnings(action="ignore", category=PlanWarning):
        for plan in (large, restarted(large, names)):
            assert (len(plan["rows"]), plan["sum"]) == (60, repr([2 * n for n in range(60)]))
            assert plan.sql("SELECT count(*) FROM tasks WHERE is_pilot AND state = 'SKIPPED'").iloc[0, 0] == 1140
            assert "Only a pilot" in str(session_of(plan).report())
    assert (large.run().outcome, len(worked(large)), len(large["rows"])) == ("finished", 1141, 1200)


def test_a_pilot_that_could_not_finish_leaves_the_other_rows_queued_as_the_store_has_them(large, names):
    names["table"].loc[3, "n"] = -1
    assert large.run(sample=50, through=True).outcome == "blocked"
    for plan in (large, restarted(large, names)):
        assert plan.tasks.state.value_counts()["QUEUED"] == 1151


def test_a_preview_prices_new_rows_from_a_sample_and_counts_what_follows_from_them(make):
    tasks = {"first": {"for_each": "range(4000)", "prompt": "Rate."}, "second": {"for_each": "first", "prompt": "Sum."}}
    preview, small = make(tasks).preview(), make({"first": tasks["first"] | {"for_each": "range(10)"}}).preview()
    assert (preview.tasks.action.value_counts()["run"], "priced from a sample" in str(preview)) == (8000, True)
    assert preview.tasks.high.filter(like="first/").sum() == pytest.approx(400 * small.cost[1], rel=0.01)


def test_with_no_key_only_some_rows_are_tried(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    plan = Plan({"tasks": {"rows": {"for_each": "range(20_000)", "prompt": "Rate."}}})
    assert ("No Anthropic credentials" in str(plan.run()), made(plan) < 1300) == (True, True)


def test_the_tree_pages_and_filters_rows_that_are_not_tasks(large, names):
    names["table"].loc[900, "n"] = -1
    large.run()
    panel, outline = Panel(session_of(large)), Outline(session_of(large).overview())

    def shown(*wanted, **more):
        panel.wanted = Wanted(*wanted, **more)
        return panel.sections(outline, can_read=True)

    assert shown()["rows"]["shown"][-2]["more"] == "1,194 more: 1,194 completed"
    page = shown(Folds(whole=frozenset({"rows"})), 880, chosen="rows/899")
    assert (page["rows"]["total"], page["rows"]["above"], page["record"]["result"]["text"]) == (1202, [0], "1798")
    assert [(row["name"], row["note"]) for row in page["rows"]["shown"][21:23]] == [("899", "1798"), ("901", "1802")]
    assert [row["task"] for row in shown(Folds(query="completed 119"))["rows"]["shown"]][:3] == [
        "rows",
        "rows/119",
        "rows/1119",
    ]
    assert shown(chosen="rows", page=45)["record"]["result"]["rows"][1][:3] == ["901", "901", "1802"]


def test_an_export_has_every_row_and_a_parquet_table_with_the_types(large, names):
    names["table"] = names["table"].assign(
        tags=[["=a"]] * 1200, when=pd.Timestamp("2026-01-02"), text=pd.Series(["=é\ud800"] * 1200, dtype=object)
    )
    large.run()
    folder = large.export("out")
    last = json.loads((folder / "results.jsonl").read_text().splitlines()[-2])
    assert (last["task"], last["result"], len(pd.read_csv(folder / "tasks.csv"))) == ("rows/1199", 2398, 1202)
    row = duckdb.read_parquet(str(folder / "tables/1_rows.parquet")).fetchall()[-1]
    assert row[:6] == (1199, '["=a"]', pd.Timestamp("2026-01-02"), "=é\\ud800", 2398, "COMPLETED")
    assert [path.name for path in Path(".orchestrate").iterdir()] == ["p.duckdb"]


def test_a_long_prompt_is_stored_once_for_all_the_rows(make, names):
    plan = make({"rows": {"for_each": "range(50)", "tasks": {"step": "A rubric. " * 1000}}})
    plan.run()
    assert plan.sql("SELECT sum(length(data)) FROM all_others WHERE kind != 'document'").iloc[0, 0] < 30_000
    assert session_of(restarted(plan, names)).overview().tasks["rows/7/step"].spec.prompt.count("rubric") == 1000


@pytest.mark.parametrize("value", [0, -5, 2**70, True, None, 1.5, float("nan"), "é", [1]], ids=repr)
def test_the_quick_hashes_are_the_same_as_the_general_ones(value):
    assert digest_of(value) == hash_value(value).digest
    for length in (0, 1, 10_001):
        assert digest_with_list(value, [("é", value)] * length) == digest(value, [("é", value)] * length)
    assert is_same_data(value, value)


@pytest.mark.parametrize(("one", "other"), [(1, 1.0), (1, True), (0.0, -0.0), ([1], [1.0]), ({"a": 1}, {"b": 1})])
def test_values_that_a_function_could_tell_apart_are_not_the_same_data(one, other):
    assert not is_same_data(one, other)
