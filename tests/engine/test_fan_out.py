import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import called, restarted, states
from pydantic import BaseModel

from orchestrate_kit import PlanError, PlanWarning
from orchestrate_kit.testing import ToolCall

RATE = {"for_each": "table", "prompt": "Rate {{ item.text }}"}
OURS = ["result", "task_state", "task_error", "task_cost", "task_source"]


def texts(letters, **columns):
    return pd.DataFrame({"text": list(letters), **columns})


@pytest.fixture(autouse=True)
def echo(api):
    api.script = lambda request: request.prompt.split("\n")[1]


@pytest.mark.parametrize(
    ("table", "key", "rows"),
    [
        (texts("ab", id=["é/1", "中 2"]), "id", ["é%2F1", "中 2"]),
        (texts("ab", id=[1.0, 2.5]), "id", ["1", "2.5"]),
        (texts("ab", id=["x", "y"]).set_index("id"), "id", ["x", "y"]),
        (texts("ab").set_axis([7, 7]), None, ["7", "7#2"]),
        (
            texts("ab").set_axis(pd.MultiIndex.from_tuples([("x", 1), ("x", 2)], names=["g", None])),
            None,
            ["x,1", "x,2"],
        ),
        (
            texts("ab", when=pd.to_datetime(["2026-01-02", "2026-01-03"], utc=True)),
            "when",
            ["2026-01-02 00:00:00+00:00", "2026-01-03 00:00:00+00:00"],
        ),
        (texts("aa", **{"a b": pd.Categorical(["x", None]), "n": pd.array([1, None], "Int64")}), None, ["0", "1"]),
        (texts(""), None, []),
    ],
)
def test_every_row_comes_back_with_its_index_columns_and_dtypes(make, api, names, table, key, rows):
    names["table"] = table
    plan = make({"s": {**RATE, "key": key}})
    assert plan.run().outcome == "finished"
    result = restarted(plan)["s"]
    assert sorted(called(api)) == sorted(f"s/{row}" for row in rows)
    assert list(result.result) == [f"Rate {text}" for text in table.text]
    pd.testing.assert_frame_equal(result.drop(columns=OURS), table)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (texts("ab", id=[1, 1]), {"key": "id"}, "`id` has duplicate values (`1`)"),
        (texts("ab", id=[1, None]), {"key": "id"}, "`id` is missing in row 1"),
        (texts("ab"), {"key": "txet"}, "Did you mean `text`?"),
        (texts("ab").rename(columns={"text": "texts"}), {}, "there is no `text` in it. Did you mean `texts`?"),
        (pd.concat([texts("ab")] * 2, axis=1), {}, "more than one column called `text`"),
        ("abc", {}, "rows come from a DataFrame or a list"),
        (iter([1]), {}, "Wrap it in `list()`"),
        (None, {"for_each": {"a": "range(3000)", "b": "range(2000)"}}, "limit of 5,000,000"),
    ],
)
def test_rows_that_cannot_work_are_refused_before_anything_is_spent(make, names, table, keys, message):
    names["table"] = table
    with pytest.raises(PlanError) as raised:
        make({"s": RATE | keys})
    assert message in str(raised.value)


def test_missing_values_and_awkward_column_names_reach_prompts_and_functions(make, names):
    names["table"] = pd.DataFrame(
        {"a b": [1, None], "values": ["v", None], "result": [5, 6], "when": pd.to_datetime(["2026-01-02", None])}
    )
    names["read"] = lambda item, result: (item.values, item["a b"], result)
    plan = make(
        {
            "s": {"for_each": "table", "prompt": "{{ item['a b'] }}, {{ item.values }}, {{ item.when }}"},
            "f": {"for_each": "table", "python": "read"},
        }
    )
    plan.run()
    assert list(plan["s"].result) == ["1, v, 2026-01-02 00:00:00", "(missing), (missing), (missing)"]
    assert (list(plan["s"].result_input), plan["f"].result[0]) == ([5, 6], ("v", 1, 5))


class Verdict(BaseModel):
    text: str
    score: int


def test_output_fields_become_columns_and_an_invalid_output_is_retried_with_the_error(make, api, names):
    names |= {"table": texts("ab"), "Verdict": Verdict}
    api.script = {"s/0": iter([{"text": "x", "score": "high"}, {"text": "x", "score": 1}]), "s/1": "no JSON"}
    plan = make({"s": {**RATE, "output": "Verdict", "tolerate": "50%"}})
    assert plan.run().outcome == "finished"
    first, second = (request for request in api.requests if request.task == "s/0")
    assert first.body["output_config"]["format"]["schema"]["required"] == ["text", "score"]
    assert "score: Input should be a valid integer" in second.prompt
    result = plan["s"]
    assert (list(result.text), result.text_output[0], list(result.score)) == (["a", "b"], "x", [1, pd.NA])
    assert "Invalid JSON" in result.task_error[1]
    assert result.task_cost.sum() == pytest.approx(plan.log.cost.sum())
    names["table"] = texts("")
    assert "score" in plan.run().results["s"]


@pytest.mark.parametrize(
    ("output", "reply", "enforced"),
    [
        ("list[str]", ["a"], True),
        ('Literal["in", "out"]', "in", True),
        ("dict[str, int]", {"a": 1}, False),
        ({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}, {"n": 1}, True),
    ],
)
def test_a_type_or_schema_is_sent_if_the_api_can_enforce_it_and_is_always_validated(make, api, output, reply, enforced):
    api.script = iter([{"n": 0.5}, f"```json\n{json.dumps(reply)}\n```"])
    assert make({"a": {"prompt": "Work.", "output": output}}).run().results["a"] == reply
    assert ("output_config" in api.requests[0].body) == enforced


def test_a_mapping_gives_every_combination_and_new_seeds_run_only_new_rows(make, names):
    names |= {
        "train": lambda variant, seed: {"loss": seed / len(variant)},
        "variants": lambda: ["a", "bb"],
        "seeds": np.arange(2),
    }
    plan = make({"v": {"python": "variants"}, "s": {"for_each": {"variant": "v", "seed": "seeds"}, "python": "train"}})
    assert plan.run().results["s"][["variant", "seed", "loss"]].to_numpy().tolist() == [
        ["a", 0, 0],
        ["a", 1, 1],
        ["bb", 0, 0],
        ["bb", 1, 0.5],
    ]
    names["seeds"] = [0, 1, 2]
    log = plan.run().log
    assert sorted(log.task[(log.run == 2) & (log.status == "DONE")]) == ["s/variant=a,seed=2", "s/variant=bb,seed=2"]


def test_rows_may_have_subtasks_and_fan_outs_of_their_own(make, names):
    names["papers"] = [{"id": "p", "authors": ["x", "y"]}, {"id": "q", "authors": []}]
    inner = {
        "each": {"for_each": "paper.authors", "shell": "echo {{ paper.id }}{{ item }}{{ mark }}"},
        "all": {"shell": "echo {{ each.result | join }}"},
    }
    plan = make(
        {"mark": {"shell": "echo +"}, "s": {"for_each": "papers", "each": "paper", "key": "id", "tasks": inner}}
    )
    assert list(plan.graph.edges) == [("mark", "s")]
    assert list(plan.run().results["s"]["all"]) == ["px+py+", ""]


@pytest.mark.parametrize(
    ("tolerate", "outcome"), [(0, "blocked"), (1, "blocked"), (2, "finished"), ("50%", "finished")]
)
@pytest.mark.parametrize(
    "row",
    [
        {"shell": "test {{ item }} -gt 1"},
        {"tasks": {"a": {"shell": "test {{ item }} -gt 1"}, "b": {"shell": "echo", "needs": "a"}}},
    ],
)
def test_failed_rows_stay_in_the_table_and_tolerate_lets_the_plan_go_on(make, row, tolerate, outcome):
    plan = make(
        {"s": {"for_each": "range(4)", "tolerate": tolerate, **row}, "after": {"shell": "echo", "needs": "s"}},
        defaults={"retries": 0},
    )
    assert plan.run().outcome == outcome
    assert list(plan["s"].task_error.notna()) == [True, True, False, False]
    assert len(plan.retry()) >= 2
    assert states(plan)["after"] == "QUEUED"


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table[::-1].reset_index(drop=True),
        lambda table: table.assign(n=[7, 8, 9], note="new"),
        lambda table: pd.concat([texts("z", n=[None]), table], ignore_index=True),
        lambda table: table[1:].reset_index(drop=True),
    ],
)
@pytest.mark.parametrize("key", [None, "text"])
@pytest.mark.filterwarnings("ignore:Your override of `s/0` is not used")  # when its row is dropped
def test_results_failures_answers_and_overrides_follow_their_rows(make, api, names, edit, key):
    def answer(request):
        if "Rate b" in request.prompt:
            return ToolCall("report_blocked", reason="No.")
        return (
            ToolCall("ask_user", question="?")
            if "Rate c" in request.prompt and "ANSWER" not in request.prompt
            else "ok"
        )

    api.script, names["table"] = answer, texts("dbc", n=[1, 2, 3])
    task = {"for_each": "table", "prompt": "Rate {{ item.text }}", "tolerate": 1}
    plan = make({"s": task})
    plan.run()
    plan.answer("s/2", "ANSWER")
    plan.override("s/0", "MINE")
    api.requests.clear()
    original, names["table"] = names["table"], edit(names["table"])
    assert make({"s": {**task, "key": key}}).run().outcome == "finished"
    assert sorted(request.prompt.split("\n")[1] for request in api.requests) == [
        "Rate c",
        *["Rate z"] * (len(names["table"]) > 3),
    ]
    names["table"] = original
    assert list(plan.run().results["s"].result.fillna("failed")) == ["MINE", "failed", "ok"]


def test_an_override_does_not_pass_to_another_row_in_the_same_place(make, names):
    names["table"] = texts("ab", year=2020)
    plan = make({"s": RATE})
    plan.run()
    plan.override("s/1", "MINE")
    names["table"] = texts("xy", year=2020)
    with pytest.warns(PlanWarning, match="override of `s/1` is not used"):
        assert list(plan.run().results["s"].result) == ["Rate x", "Rate y"]


def test_rows_with_the_same_inputs_are_separate_samples_even_when_their_other_cells_change(make, api, names):
    api.script, names["table"] = (f"sample {n}" for n in range(9)), texts("aa", x=[1, 2], y=[3, 4])
    plan = make({"s": RATE})
    plan.run()
    names["table"] = texts("aaa", x=[5, 6, 7], y=[8, 9, 0])
    assert sorted(plan.run().results["s"].result) == ["sample 0", "sample 1", "sample 2"]


def test_a_column_that_nothing_reads_and_a_gap_in_numbers_run_no_row_again(make, names):
    names |= {"table": texts("ab", n=[1, 2]), "work": lambda item: item.text * item["n"]}
    plan = make(
        {
            "f": {"for_each": "table", "python": "work", "tolerate": 1, "retries": 0},
            "g": {"for_each": "f", "prompt": "{{ item.n }}"},
        }
    )
    plan.run()
    names["table"] = texts("abc", n=[1, 2, None], unread=0)
    log = plan.run().log
    assert list(log.task[(log.run == 2) & log.attempt.notna()]) == ["f/2", "g/2"]


def test_rows_in_a_combination_are_named_by_their_place(make, names):
    names["table"] = texts("ab")
    plan = make({"s": {"for_each": {"row": "table", "seed": [1, 2]}, "shell": "echo {{ row.text }}{{ seed }}"}})
    results = plan.run().results
    assert [results[f"s/row={row},seed={seed}"] for row in (0, 1) for seed in (1, 2)] == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize(("grid", "results"), [({}, ["once"]), ({"seed": []}, [])])
def test_no_factors_make_one_combination_and_an_empty_factor_makes_none(make, names, grid, results):
    names["grid"] = grid
    assert list(make({"s": {"for_each": "grid", "shell": "echo once"}}).run().results["s"].result) == results


def test_a_row_that_is_not_there_is_answered_with_those_that_are(make):
    plan = make({"s": {"for_each": ["running", "yoga"], "prompt": "Rate."}})
    plan.run()
    with pytest.raises(PlanError, match=r"The tasks are `s/0`, `s/1`\."):
        plan["s/running"]


def test_the_rows_that_a_sample_leaves_share_one_line_of_the_report(make):
    report = make({"s": {"for_each": "range(20)", "prompt": "Rate."}}).run(sample=2)
    assert "\nNot started: `s/2`, `s/3`, `s/4` and 15 more.\n" in repr(report)
    assert "s/5" not in repr(report)


HALF_IMPORTED = """
import sys, threading, time
from orchestrate_kit import Plan

half_way = threading.Event()

class Slow:
    def find_spec(name, *_):
        if name.startswith("pandas.") and not half_way.is_set():
            half_way.set()
            time.sleep(0.5)

def importing():
    import pandas

def letters():
    assert half_way.wait(60)
    return ["a", "b"]

assert "pandas" not in sys.modules
sys.meta_path.insert(0, Slow)
rows = {"for_each": "letters", "shell": "echo {{ item }}"}
print(Plan({"tasks": {"importing": {"python": importing}, "letters": {"python": letters}, "rows": rows}}).run())
"""


def test_tasks_start_while_another_thread_is_importing_pandas():
    said = subprocess.check_output([sys.executable, "-c", HALF_IMPORTED], text=True)
    assert said.startswith("plan: finished"), said


def test_attempts_model_and_cost_follow_a_row_that_moves(make, names):
    names["table"] = texts("bc")
    plan = make({"s": RATE})
    plan.run()
    names["table"] = texts("abc")
    plan.run()
    costs = pytest.approx(list(plan["s"].task_cost))
    for rows in (plan.tasks, plan.sql("FROM tasks").set_index("id"), restarted(plan).tasks):
        rows = rows.loc[["s/0", "s/1", "s/2"]]
        assert (list(rows.attempts), set(rows.model), list(rows.cost)) == ([1, 1, 1], {"claude-sonnet-5-6"}, costs)
