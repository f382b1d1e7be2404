"""Tables, file columns and images, as people really have them."""

import json
import math
from pathlib import Path

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import called
from PIL import Image

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.testing import ToolCall, Turns

BIG = 2**60 + 1
TABLES = {"polars": pl.DataFrame, "arrow": pa.table, "datasets": datasets.Dataset.from_dict}


def images_in(request):
    return json.dumps(request.body).count('"media_type": "image/png"')


@pytest.mark.parametrize("key", [None, "item"])
@pytest.mark.parametrize("index", [[2, 0, 1], ["x", "y", "z"], pd.MultiIndex.from_product([["a"], [1, 2, 3]])])
def test_a_series_keeps_its_index(make, names, index, key):
    names |= {"df": (df := pd.DataFrame({"t": ["b", "c", "a"]}, index)), "up": lambda item: item.upper()}
    df["answer"] = make({"x": {"for_each": "df.t", "python": "up", "key": key}}).run().results["x"]["result"]
    assert list(df.answer) == ["B", "C", "A"]


def test_a_series_that_is_sorted_is_not_paid_for_again(make, names, api):
    api.script = lambda request: request.prompt.partition("Say ")[2][0]
    for names["s"] in (pd.Series(["b", "a"]), pd.Series(["b", "a"]).sort_values(), pd.Series(["a", "b"], [5, 6])):
        table = make({"x": {"for_each": "s", "prompt": "Say {{ item }}"}}).run().results["x"]
        assert table.result.to_dict() == names["s"].to_dict()
    assert len(api.requests) == 2


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_other_libraries_tables_are_read_exactly(make, names, api, table):
    names["df"] = table({"id": [BIG, None], "tags": [["a"], []]})
    plan = make({"x": {"for_each": "df", "prompt": "Id {{ item.id }} {{ item.tags }}"}, "all": "See {{ df }}"})
    assert plan.run().results["x"].id[0] == BIG
    prompts = {request.task: request.prompt for request in api.requests}
    assert f'Id {BIG} ["a"]' in prompts["x/0"]
    assert f'id,tags\n{BIG},"[""a""]"\n,[]' in prompts["all"]


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        (lambda: pl.LazyFrame({"a": [1]}), "collect"),
        (lambda: datasets.DatasetDict(train=datasets.Dataset.from_dict({"a": [1]})), "Choose a split"),
        (lambda: datasets.Dataset.from_dict({"a": [1]}).to_iterable_dataset(), "Take its rows"),
    ],
)
@pytest.mark.parametrize("task", [{"for_each": "df", "prompt": "Look."}, "See {{ df }}"], ids=["rows", "text"])
def test_what_is_not_yet_a_table_is_refused_with_the_remedy(make, names, api, value, remedy, task):
    names["df"] = value()
    try:
        said = make({"x": task}).run().causes["x"]
    except PlanError as error:
        said = str(error)
    assert (remedy in said, api.requests) == (True, [])


def test_a_table_is_fingerprinted_by_its_content_and_not_its_layout(make, names):
    exec("def total(): return sum(df['a']) + sum(data['a'])", names)
    whole = datasets.Dataset.from_dict({"a": [1, 2]})
    whole.save_to_disk("saved")
    pieces = pl.concat([pl.DataFrame({"a": [1]}), pl.DataFrame({"a": [2]})], rechunk=False)
    for names["df"], names["data"] in [
        (pl.DataFrame({"a": [1, 2]}), whole),
        (pieces, datasets.load_from_disk("saved")),
    ]:
        (plan := make({"x": {"python": "total"}})).run()
    assert len(plan.log) == 1


def test_columns_on_two_levels_give_no_warning(make, names, recwarn):
    names["df"] = pd.DataFrame({("m", "b"): [1], ("m", "a"): [2]})
    plan = make({"x": {"for_each": "df", "prompt": "Look."}, "y": "See {{ x }}"})
    assert (plan.run().results["x"]["result"][0], list(recwarn)) == ("A scripted reply for x/0.", [])


@pytest.mark.parametrize("folder", ["d/", ""])
@pytest.mark.parametrize("cell", ["", " ", None, math.nan, []], ids=repr)
def test_an_empty_cell_attaches_nothing(make, names, api, cell, folder):
    Path("d").mkdir(), Path(f"{folder}a.txt").write_text("Alpha.")
    files = folder + "{{ item.f }}"
    names["df"] = pd.DataFrame({"f": [cell, "a.txt"]})
    assert make({"x": {"for_each": "df", "files": files, "prompt": "Read."}}).run().outcome == "finished"
    assert {request.task: "Alpha." in request.prompt for request in api.requests} == {"x/0": False, "x/1": True}


def test_a_list_in_a_cell_attaches_each_file(make, names, api):
    Path("a.txt").write_text("Alpha."), Path("b.txt").write_text("Beta.")
    names["df"] = pd.DataFrame({"f": [["a", "b"]]})
    make({"x": {"for_each": "df", "files": "{{ item.f }}.txt", "prompt": "Read."}}).run()
    assert ("Alpha." in api.requests[0].prompt, "Beta." in api.requests[0].prompt) == (True, True)


@pytest.mark.parametrize("key", ["produces", "workspace"])
def test_an_empty_cell_does_not_turn_an_output_path_into_its_folder(make, key):
    assert "is empty" in make({"x": {"for_each": [""], "shell": "true", key: "out/{{ item }}"}}).run().causes["x/0"]


class TestImages:
    @pytest.mark.parametrize("prompt", ["Describe {{ item.img }}", "Describe {{ item }}", "Describe this."])
    def test_one_in_a_cell_is_sent_as_an_image_and_fingerprinted_by_its_pixels(self, make, names, api, prompt):
        for colour in ("red", "red", "blue"):
            names["df"] = pd.DataFrame({"img": [Image.new("RGB", (4, 4), colour)]})
            make({"x": {"for_each": "df", "prompt": prompt}}).run()
        assert list(map(images_in, api.requests)) == [1, 1]

    def test_so_is_a_result_to_its_judge_and_its_dependent_and_a_tools_answer(self, make, names, api):
        names["Image"] = Image
        exec("def draw(): return Image.new('L', (2, 2))", names)
        api.script = {"tool": Turns(ToolCall("draw"), "Seen.")}
        drawn = {"python": "draw", "success": "It is dark."}
        make({"drawn": drawn, "next": "See {{ drawn }}", "tool": {"prompt": "Draw.", "tools": "draw"}}).run()
        assert {one.task: images_in(one) for one in api.requests} == {"drawn": 1, "next": 1, "tool": 1}

    def test_it_cannot_be_put_in_a_command(self, make, names):
        names["img"] = Image.new("L", (2, 2))
        assert "Save it to a file" in make({"x": {"shell": "echo {{ img }}"}}).run().causes["x"]


@pytest.mark.parametrize("name", ["c", "a", "cost", "main", "journal", "calls"])
def test_a_plan_may_have_a_name_that_the_views_use(api, name):
    plan = Plan({"tasks": {"x": "Hello."}}, name, {}, client=api.client)
    assert plan.run().spent == plan.sql("FROM calls").cost[0] == plan.sql("FROM tasks").cost[0]


def test_a_correction_keeps_the_rows_cost(make):
    plan = make({"x": {"for_each": "range(2)", "prompt": "Label {{ item }}"}})
    costs = list(plan.run().results["x"].task_cost)
    for value in ("mended", "mended again"):
        plan.override("x/0", value)
    assert list(plan["x"].task_cost) == costs


def test_a_number_of_thousands_of_digits_is_exported_and_inserted(make, names, api):
    names["big"] = lambda: 10**5000
    plan = make({"a": {"python": "big"}, "b": "See {{ a }}"})
    plan.run()
    digits = "1" + "0" * 5000
    assert (digits in (plan.export("out") / "results.jsonl").read_text(), digits in api.requests[0].prompt) == (
        True,
        True,
    )


def test_a_row_that_fails_does_not_leave_its_old_file_in_place(make):
    task = {"for_each": ["a", "b"], "produces": "{{ item }}.txt", "retries": 0, "tolerate": 1}
    make({"x": task | {"shell": "echo old > {{ item }}.txt"}}).run()
    report = make({"x": task | {"shell": "test {{ item }} = a && echo new > {{ item }}.txt"}}).run()
    assert {file.name: file.read_text() for file in Path().glob("*.txt")} == {"a.txt": "new\n"}
    [kept] = Path(".orchestrate").rglob("b.txt")
    assert (kept.read_text(), str(kept.parent) in report.tolerated["x/1"]) == ("old\n", True)


def test_a_connection_that_is_left_open_gets_the_remedy(make, api):
    plan = make({"a": "Work."})
    with duckdb.connect(".orchestrate/p.duckdb", read_only=True), pytest.raises(PlanError, match=r"Call `.close\(\)`"):
        plan.run()
    assert (plan.run().outcome, called(api)) == ("finished", ["a"])
