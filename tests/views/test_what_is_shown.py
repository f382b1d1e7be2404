"""What the tree, its saved copy and the charts say about loops, skipped tasks, long names and results."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import fails, restarted
from nbconvert import HTMLExporter
from nbformat import v4

from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.views import detail
from orchestrate_kit.views.board import Scene
from orchestrate_kit.views.graph_chart import graph_chart
from orchestrate_kit.views.outline import Folds, Outline
from orchestrate_kit.views.saved import StaticCopy
from orchestrate_kit.views.text import TextTree
from orchestrate_kit.views.timeline import timeline

ECHO = {"shell": "echo done"}
STEPS = {"draft": {"shell": "echo v{{ round }}"}, "grade": {"shell": "echo ok"}}


def outline_of(plan):
    return Outline(session_of(plan).overview())


def row_of(plan, task):
    return (outline := outline_of(plan)).row(outline.overview.tasks[task])


def saved(plan):
    (copy := StaticCopy(session_of(plan), "mark")).renew(Scene(outline_of(plan)))
    return copy.bundle


def words_by_line(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    ("loop", "note"),
    [
        ({"until": "draft == 'v3'", "tasks": STEPS}, "3 rounds · draft: v3, grade: ok"),
        ({"until": "round == 5", "tasks": STEPS}, "5 rounds, the most allowed · draft: v5, grade: ok"),
        ({"until": "round == 2", **ECHO}, "2 rounds · done"),
        ({"until": "round == 2", "gate": True, **ECHO}, "2 rounds · awaiting your accept · done"),
        (
            {"until": "grade == 'A'", "rounds": 3, "tasks": STEPS},
            "It ran out of rounds: grade == 'A' is still false after 3 rounds.",
        ),
        (
            {"until": "result == 'A'", "shell": "test {{ round }} = 1", "retries": 0},
            "round 2 of at most 5 · waits on loop/2, which failed",
        ),
    ],
)
def test_a_loop_shows_its_rounds(make, loop, note):
    (plan := make({"loop": loop})).run()
    assert row_of(plan, "loop").note == note


def test_a_row_that_ran_out_of_rounds_says_so_although_it_was_tolerated(make):
    loop = {"until": "item == 1 or grade == 'A'", "rounds": 2, "tasks": STEPS}
    (plan := make({"rows": {"for_each": [1, 2], "tolerate": 1, **loop}})).run()
    assert row_of(plan, "rows/0").note == "1 round · draft: v1, grade: ok"
    assert "ran out of rounds" in row_of(plan, "rows/1").note


@pytest.mark.parametrize(
    ("task", "why"),
    [("off", "`1 > 2` is false"), ("after", "it needs `off`, which was skipped"), ("rows/2", "`item < 1` is false")],
)
def test_the_details_of_a_skipped_task_give_the_reason(make, task, why):
    rows = {"for_each": "range(3)", "when": "item < 1", **ECHO}
    (plan := make({"off": {"when": "1 > 2", **ECHO}, "after": {"needs": "off", **ECHO}, "rows": rows})).run()
    history, overview = session_of(plan).send(ReadHistory(task)), session_of(plan).overview()
    assert detail.settled_parts(overview.tasks[task], history)[0].texts[0] == ("skipped because", why)


def test_the_critical_path_leaves_skipped_tasks_out(make):
    slow = {"when": "1 > 2", "estimate": 100, **ECHO}
    plan = make({"slow": slow, "slower": {"needs": "slow", **ECHO}, "a": {"gate": True, **ECHO}, "b": "{{ a }}"})
    assert row_of(plan, "slow").critical
    plan.run()
    assert [task for task in plan.tasks.index if row_of(plan, task).critical] == ["a", "b"]
    assert repr(graph_chart(session_of(plan).overview())).endswith("Critical path: a → b")
    assert list(plan.tasks.slack[["a", "b"]]) == [0, 0]
    assert plan.critical_path == ["a", "b"]


def test_a_skipped_task_does_not_keep_a_run_from_being_aborted(make, names):
    names["fail"] = fails()
    tasks = {
        "slow": {"when": "1 > 2", "estimate": 100, **ECHO},
        "a": {"python": "fail", "retries": 0, "estimate": 10},
        "other": ECHO,
    }
    assert make(tasks, concurrency=1).run().outcome == "aborted"


LONG = "_of_the_participants_in_the_second_wave_of_the_survey_"


@pytest.mark.parametrize(
    "pair",
    [(f"age{LONG}", f"sex{LONG}"), (f"{LONG}age", f"{LONG}sex"), (f"{LONG}age{LONG}", f"{LONG}sex{LONG}")],
    ids=["start", "end", "middle"],
)
def test_long_names_keep_the_part_in_which_they_differ(make, pair):
    (plan := make(dict.fromkeys(pair, ECHO), concurrency=1)).run()
    chart = timeline(plan)
    drawn = [node.text for node in ElementTree.fromstring(chart.svg) if node.get("text-anchor") == "end"]
    for first, second, *_ in (drawn, repr(chart).splitlines(), TextTree(outline_of(plan)).as_plain().splitlines()[1:]):
        assert ("age" in first, "sex" in second) == (True, True)


def test_long_names_that_differ_in_several_places_are_all_told_apart(make):
    (plan := make({f"{LONG}{one}{LONG}{other}{LONG}": ECHO for one in "ab" for other in "cd"})).run()
    labels = {line.partition(" |")[0] for line in repr(timeline(plan)).splitlines()[:-1]}
    assert (len(labels), max(map(len, labels))) == (4, 25)


def test_the_filter_finds_rows_under_a_folded_parent(make):
    (plan := make({"rows": {"for_each": "range(3)", **ECHO}})).run()
    lines = list(outline_of(plan).lines(Folds({"rows": False}, query="rows/2")))
    assert [line.depth for line in lines] == [0, 1]


def test_the_saved_copy_has_the_result_that_awaits_an_accept(make, api):
    api.script = {"*": (text := "A long abstract. " * 20 + "The end.")}
    (plan := make({"draft": {"prompt": "Write.", "gate": True}, "after": "{{ draft }}"})).run()
    for form in saved(plan).values():
        assert "awaiting your accept" in form
        assert form.count(text) == form.count("awaiting your accept") == 1


CELLS = {"arm": ["drug", "placebo", "<b>"], "n": [12, 7, 0]}


@pytest.mark.parametrize("table", [pd.DataFrame(CELLS), pl.DataFrame(CELLS)], ids=["pandas", "polars"])
def test_the_saved_copy_shows_a_small_table_without_unpickling_it(make, names, table, monkeypatch):
    names["tabulate"] = lambda: table
    (plan := make({"counts": {"python": "tabulate"}})).run()
    monkeypatch.delattr("orchestrate_kit.store.values.Codec.unpack")
    bundle = saved(again := restarted(plan))
    assert words_by_line(bundle["text/plain"])[2:] == words_by_line("arm n\n0 drug 12\n1 placebo 7\n2 <b> 0")
    assert ">placebo</td>" in bundle["text/html"]
    assert ">&lt;b&gt;</td>" in bundle["text/html"]
    assert row_of(again, "counts").note == "DataFrame 3 x 2"
    assert detail.conclusion(again).endswith("\n  0  drug     12\n  1  placebo  7\n  2  <b>      0")


@pytest.mark.parametrize("kind", [pd.DataFrame, np.array])
def test_the_saved_copy_shows_only_the_corner_of_a_large_table(make, names, kind):
    names["tabulate"] = lambda: kind(np.arange(5000).reshape(100, 50))
    (plan := make({"counts": {"python": "tabulate"}})).run()
    *_, last_row, rest = words_by_line(saved(plan)["text/plain"])
    assert (last_row[-9:], rest) == ([*map(str, range(450, 458)), "…"], ["…"])


def test_a_report_lines_up_wide_letters_and_survives_nbconverts_sanitiser(make, names):
    names["fail"] = fails("<script>")
    report = make({"要約": {"python": "fail"}, "abcd": {"python": "fail"}}).run(keep_going=True)
    assert [line.partition("failed")[0] for line in repr(report).splitlines()[1:3]] == ["  要約  ", "  abcd  "]
    output = v4.new_output("display_data", {"text/html": report._repr_html_()})
    page, _ = HTMLExporter(sanitize_html=True, template_name="basic").from_notebook_node(
        v4.new_notebook(cells=[v4.new_code_cell(outputs=[output])])
    )
    assert ">要約</td>" in page
    assert page.count("&lt;") == page.count("&lt;script&gt;") == 2
