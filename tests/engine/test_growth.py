"""Work grows no faster than the plan. We count Python's function calls on the engine's thread, and never time them."""

import cProfile
import pstats

import pytest

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.engine.session.thread import on_engine


def deep(task, n):
    if n:
        task.spawn("d", python="deep", args={"n": n - 1})


NAMES = {"deep": deep, "inverse": lambda item: 1 / item, "pair": lambda item: [item, 0], "fail": lambda: 1 / 0}
NAMES["read"] = lambda item, first: first.result.iloc[item][0]
SHAPES = {
    "one failed row": lambda n: {"t": {"for_each": f"range({n})", "python": "inverse", "retries": 0, "tolerate": 1}},
    "rows that read another fan-out": lambda n: {
        "first": {"for_each": f"range({n})", "python": "pair"},
        "second": {"for_each": f"range({n})", "python": "read"},
    },
    "deep spawns": lambda n: {"t": {"python": "deep", "args": {"n": n}}},
    "many failures": lambda n: {
        "long": {"python": "pair", "args": {"item": 1}, "estimate": 99},
        **{f"t{place}": {"python": "fail", "retries": 0} for place in range(n)},
    },
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_five_times_the_tasks_take_about_five_times_the_calls(shape):
    def calls(size):
        plan, profile = Plan({"concurrency": 1, "tasks": shape(size)}, f"p{size}", NAMES), cProfile.Profile()
        on_engine(profile.enable)
        try:
            plan.run()
        finally:
            on_engine(profile.disable)
        return pstats.Stats(profile).total_calls

    _, small, large = calls(2), calls(60), calls(300)  # the first one does the imports
    assert large < 6 * small


def test_rows_that_read_one_table_cannot_change_it_for_each_other(make, names):
    def spoil(item, first):
        seen = (first.result[0][:], first.item[0])
        first.result[0].append("spoiled")
        first.loc[0, "item"] = -1
        return seen

    names |= NAMES | {"spoil": spoil}
    tasks = {"first": {"for_each": [7], "python": "pair"}, "second": {"for_each": "range(30)", "python": "spoil"}}
    assert list(make(tasks, concurrency=2).run().results["second"].result) == [([7, 0], 7)] * 30


@pytest.mark.parametrize(
    ("rows", "inside", "count"),
    [
        ("range(90000)", {f"s{n}": "Work." for n in range(60)}, "5,490,001"),
        ("range(3000)", {"b": {"for_each": "range(2000)", "prompt": "Work."}}, "6,006,001"),
        ("[range(2000)] * 3000", {"b": {"for_each": "item", "prompt": "Work."}}, "5,000,997"),
    ],
)
def test_too_many_tasks_are_refused_before_any_is_made(make, rows, inside, count):
    with pytest.raises(PlanError, match=f"at least {count} tasks"):
        make({"a": {"for_each": rows, "tasks": inside}})


def test_so_are_those_that_come_from_a_result(make, names):
    names["many"] = lambda: list(range(3000))
    plan = make({"n": {"python": "many"}, "a": {"for_each": "n", "tasks": {"b": {"for_each": "n", "prompt": "Go."}}}})
    assert ("over the limit" in plan.run().causes["a"], len(plan.tasks)) == (True, 2)
