"""Paying only for what changed. Calls are counted at the scripted API."""

import importlib
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Latch, called, restarted, states, until, worked
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrate_kit import Plan, PlanError, PlanWarning
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import Fault, Reply, ScriptedAPI, ToolCall, Turns

NOTEBOOK = """
from pydantic import BaseModel
class Verdict(BaseModel):
    include: bool
def keep_included(screen):
    return list(screen.pmid[screen.include].sort_values())
"""
REVIEW = """
tasks:
  screen:
    for_each: papers
    prompt: "WORDING: {{ item.abstract }}"
    complexity: low
    output: Verdict
  included: {python: keep_included}
  synthesis: Summarise {{ included }}
"""


def cell(names, code):
    exec(code, names)


def test_five_hundred_rows_are_each_paid_for_once(make, api, names):
    def calls():
        made, api.requests[:] = [task.partition("/")[0] for task in called(api)], []
        return made.count("screen"), made.count("synthesis")

    api.script = {"screen/*": lambda request: {"include": "trial" in request.prompt}}
    cell(names, NOTEBOOK)
    papers = names["papers"] = pd.DataFrame(
        {"pmid": range(500), "abstract": [f"{'trial' if n % 2 else 'essay'} {n}" for n in range(500)]}
    )
    plan = make(REVIEW)
    assert (plan.run(sample=20).outcome, calls()) == ("paused", (20, 0))
    assert plan["screen"].task_state.value_counts().to_dict() == {"QUEUED": 480, "COMPLETED": 20}
    assert (plan.run().outcome, calls()) == ("finished", (480, 1))

    fresh = {"__name__": "__main__", "papers": papers.copy()}  # Restart and Run All
    cell(fresh, NOTEBOOK)
    assert (Plan(REVIEW, "p", fresh, session_of(restarted(plan)).path.parent, api.client).run().outcome, calls()) == (
        "finished",
        (0, 0),
    )

    for edit, expected in [
        (lambda: papers.loc.__setitem__((7, "abstract"), "another trial"), (1, 0)),
        (lambda: papers.loc.__setitem__((8, "abstract"), "a trial after all"), (1, 1)),
        (lambda: names.update(papers=papers.sample(frac=1, random_state=0).reset_index(drop=True)), (0, 0)),
        (lambda: names.update(papers=papers.assign(year=2020)), (0, 0)),
        (lambda: make(REVIEW.replace("WORDING", "REWORDED")), (500, 0)),
        (lambda: make(REVIEW), (0, 0)),
    ]:
        edit()
        assert (plan.run().outcome, calls()) == ("finished", expected)


EDITS = st.lists(
    st.fixed_dictionaries(
        {},
        optional={
            "rows": st.lists(st.sampled_from("abcd"), max_size=4),
            "wording": st.sampled_from(["One", "Two"]),
            "scale": st.integers(1, 2),
            "helper": st.sampled_from(["len", "bool"]),
            "context": st.sampled_from(["", "Setting"]),
            "keyed": st.booleans(),
            "parts": st.integers(0, 2),
            "prepare": st.sampled_from(["x", "y"]),
            "sample": st.sampled_from([None, 1]),
            "notes": st.dictionaries(st.sampled_from("pqr"), st.sampled_from("12")),
            "variable": st.sampled_from([None, "1", "2"]),
        },
    ),
    min_size=2,
    max_size=5,
)


def set_surroundings(notes, variable):
    """Every file is written anew, whether or not its text changes."""
    shutil.rmtree("notes", ignore_errors=True)
    Path("notes").mkdir()
    for name, text in notes.items():
        Path("notes", name).write_text(text)
    os.environ.pop("SETTING", None)
    os.environ.update({"SETTING": variable} if variable else {})


def assert_as_previewed(plan, foreseen):
    """A fan-out itself does no work. Tasks that "may run" can go either way, and new spawns cannot be foreseen."""
    attempted, fan_outs = set(worked(plan)), set(plan.tasks.query("kind == 'fan-out'").index)
    assert not set(foreseen.query("action in ('reuse', 'skip')").index) & attempted
    assert set(foreseen.query("action == 'run'").index) - fan_outs <= attempted


@settings(max_examples=15)
@given(edits=EDITS)
@example(edits=[{"parts": 1}, {"parts": 0, "context": "Setting"}])
@example(edits=[{"prepare": "x"}, {"prepare": "y"}, {"prepare": "x"}])
@example(edits=[{"notes": {"p": "1"}}, {"notes": {"p": "2", "q": "1"}}, {"notes": {"p": "1"}, "variable": "1"}, {}])
def test_after_any_edits_the_results_equal_a_clean_runs_and_only_what_had_to_run_did(edits, tmp_path_factory):
    done_before = set()

    def run(home, names, rows, wording, scale, helper, context, keyed, parts, prepare, sample, notes, variable):
        set_surroundings(notes, variable)
        code = f"""
import os
def note(item): return open(f"notes/{{item}}").read() if os.path.exists(f"notes/{{item}}") else "none"
def listed(): return sorted(os.listdir("notes"))
def setting(): return os.environ.get("SETTING", "none")
def measure(text): return {helper}(text)
def score(item, rate): return measure(rate.result[item.place]) * SCALE
def split(task, scores):
    for n in range({parts}):
        task.spawn(f"part{{n}}", prompt=f"Part {{n}} of {{list(scores.result)}}")
def read(): return open(FILE).read()
"""
        cell(names, code)
        names |= {
            "SCALE": scale,
            "FILE": str(home / "f"),
            "table": pd.DataFrame({"text": rows, "place": range(len(rows))}),
        }
        tasks = {
            "prepare": {"shell": f"printf {prepare} > {{{{ FILE }}}}"},
            "read": {"python": "read", "needs": "prepare"},
            "rate": {
                "for_each": "table",
                "key": "place" if keyed else None,
                "prompt": wording + " {{ item.text }} {{ read }}",
            },
            "scores": {"for_each": "table", "python": "score"},
            "report": {"python": "split"},
            "note": {"for_each": ["p", "q"], "key": "item", "python": "note"},
            "listed": {"python": "listed"},
            "setting": {"python": "setting"},
        }
        api = ScriptedAPI(lambda request: request.prompt.replace(request.task, ""))
        plan = Plan({"tasks": tasks, "context": context}, "p", names, home, api.client)
        foreseen = plan.preview(sample=sample).tasks
        results = plan.run(sample=sample).results
        assert_as_previewed(plan, foreseen)
        values = {task: list(one.result) if isinstance(one, pd.DataFrame) else one for task, one in results.items()}
        # Each of these results shows all that went into it, so one that comes twice was made needlessly.
        telling = ("note/", "listed", "setting", *["rate/"] * (len({*rows}) == len(rows)))
        done = {(home, task, repr(values[task])) for task in worked(plan) if task.startswith(telling)}
        done = {(*one, *(context, keyed) * one[1].startswith("rate/")) for one in done}
        assert not done & done_before
        done_before.update(done)
        set_surroundings(notes, variable)
        plan.run(sample=sample)
        assert worked(plan) == []
        return values

    now = {
        "rows": ["a"],
        "wording": "One",
        "scale": 1,
        "helper": "len",
        "context": "",
        "keyed": False,
        "parts": 1,
        "prepare": "x",
        "sample": None,
        "notes": {},
        "variable": None,
    }
    home, names = tmp_path_factory.mktemp("edited"), {"__name__": "__main__"}
    for edit in edits:
        run(home, names, **(now := now | edit))
    now["sample"] = None
    assert run(home, names, **now) == run(tmp_path_factory.mktemp("clean"), {"__name__": "__main__"}, **now)
    set_surroundings({}, None)


BASE = """
import functools, numpy as np, pandas as pd
LIMIT, TABLE, ARRAY, SEEN, UNREAD = 1, pd.DataFrame({"a": [1, 2]}), np.zeros(2000), [], 0
class Model:
    def predict(self): return 1
MODEL = Model()
@functools.cache
def helper(): return LIMIT
def work(scale=1):
    "The docstring."
    SEEN.append(1)
    rows = len(TABLE.query("a > @CUT"))
    return [helper.__wrapped__(), rows, ARRAY.sum(), MODEL.predict(), [n for n in {"x", "y"}] and scale]
CUT = 0
"""


@pytest.mark.parametrize(
    ("edit", "runs"),
    [
        (
            "\n\n# a comment\n"
            + BASE.replace("The docstring.", "Reworded.").replace("    SEEN", "    # why\n\n    SEEN"),
            False,
        ),
        ("UNREAD = 1; TABLE = TABLE.copy(); ARRAY = np.zeros(4000)[::2]", False),
        ("LIMIT = 2", True),
        ("LIMIT = 1.0", True),
        ("CUT = 1", True),
        ("TABLE.loc[0, 'a'] = 5", True),
        ("ARRAY[1000] = 1", True),
        ("MODEL.weights = [1]", True),
        ("Model.predict = lambda self: 2", True),
        ("helper = functools.cache(lambda: -LIMIT)", True),
        ("work.__defaults__ = (2,)", True),
    ],
)
def test_a_function_runs_again_only_if_what_it_reads_has_changed(make, names, edit, runs):
    cell(names, BASE)
    plan = make({"a": {"python": "work"}})
    assert plan.run().outcome == "finished"
    cell(names, edit)
    assert ("stale" in plan.why("a")) == runs
    plan.run()
    assert worked(plan) == ["a"] * runs


def test_fingerprints_are_the_same_in_another_process(kernel):
    plan = "%%plan p --run\ntasks: {a: {python: work}, b: {for_each: TABLE, python: row, output: Verdict}}"
    for seed in "12":
        notebook = kernel(PYTHONHASHSEED=seed)
        notebook.run(
            NOTEBOOK + BASE + "WORDS = {'a', 'b', 'c'}\ndef row(item): return Verdict(include=item.a in WORDS)"
        )
        assert notebook.run(plan).startswith("p: finished")
        assert notebook.run("len(p.log)") == "4"


@pytest.mark.parametrize(
    "code", ["import mine\ndef work(): return mine.helper()", "def work():\n from mine import helper\n return helper()"]
)
def test_editing_a_module_of_your_own_counts(make, names, monkeypatch, code):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("mine.py").write_text("def helper(): return 1")
    cell(names, code)
    plan = make({"a": {"python": "work"}})
    plan.run()
    Path("mine.py").write_text("def helper(): return 22")
    importlib.reload(sys.modules["mine"])
    assert plan.run().results["a"] == 22


def test_a_global_that_changes_during_its_attempt_is_used_but_not_reused(make, names):
    cell(names, "N = 0\ndef count():\n global N\n N += 1\n return N")
    plan = make({"a": {"python": "count"}, "b": {"shell": "echo {{ a }}"}})
    with pytest.warns(PlanWarning, match="`N` changed during the run"):
        plan.step()
    assert plan.step().results["b"] == "1"
    names["N"] = 0
    with pytest.warns(PlanWarning):
        plan.run()
    assert worked(plan) == ["a"]


def test_an_edited_check_or_type_is_first_tried_on_the_stored_output(make, api, names):
    api.script = iter([{"include": True}, {"include": False}])
    cell(names, NOTEBOOK + "def check(verdict): return True")
    plan = make({"a": {"prompt": "Judge.", "output": "Verdict", "check": "check"}})
    plan.run()
    cell(
        names,
        NOTEBOOK.replace("bool", "bool\n    def label(self): return 'in'")
        + "def check(verdict): return verdict is not None",
    )
    assert (plan.run().results["a"].label(), len(api.requests)) == ("in", 1)
    cell(names, "def check(verdict): return not verdict.include")
    assert (plan.run().results["a"].include, len(api.requests)) == (False, 2)
    cell(names, NOTEBOOK.replace("    include", "    'Words for the model.'\n    include"))
    assert "stale: the output type changed" in plan.why("a")


def test_limits_and_estimates_are_not_edits_and_default_models_are_kept(make, api, monkeypatch):
    make({"a": "Work."}).run()
    monkeypatch.setattr("orchestrate_kit.engine.define.written.DEFAULT_MODELS", {"medium": "a-newer-model"})
    plan = make({"a": {"prompt": "Work.", "timeout": 5, "estimate": 9, "retries": 0}}, budget=9)
    assert (states(plan), plan.run().outcome, len(api.requests)) == ({"a": "READY"}, "finished", 1)


def test_undoing_an_edit_brings_back_the_spawned_subtree_and_the_accept(make, api):
    api.script = {
        "a": lambda request: Turns(ToolCall("spawn_subtask", name="x", prompt=request.prompt[-20:]), "Split.")
    }
    plan = make({"a": "First."})
    plan.run()
    plan.accept("a")
    make({"a": "Second."}).run()
    assert states(plan)["a"] == "READY"
    api.requests.clear()
    make({"a": "First."}).run()
    assert (states(plan), api.requests) == ({"a": "COMPLETED", "a/x": "COMPLETED", "a/combine": "COMPLETED"}, [])


def test_editing_a_command_that_prints_nothing_runs_what_depends_on_it(make):
    for word in ("one", "two", "one"):
        assert (
            make({"write": {"shell": f"echo {word} > f"}, "read": {"shell": "cat f", "needs": "write"}})
            .run()
            .results["read"]
            == word
        )


def test_a_result_that_an_agent_asked_for_is_part_of_what_made_its_own(make, api):
    api.script = {
        "a": lambda request: (
            request.prompt if "found_for" in request.prompt else ToolCall("need_context", request="data")
        )
    }
    for word in ("ONE", "TWO"):
        assert (
            word
            in make({"data": {"shell": f"echo {word}", "estimate": 99}, "a": "Work."}, concurrency=1).run().results["a"]
        )


def test_reuse_false_runs_every_time_but_not_while_a_plan_is_being_continued(make, api):
    plan = make({"a": {"prompt": "News?", "reuse": False}, "b": "{{ a }}"})
    plan.step()
    plan.step()
    plan.run()
    assert called(api) == ["a", "b", "a"]


def test_run_all_over_add_cells_loses_and_repeats_nothing(make, api):
    api.script = {"g/bad": ToolCall("report_blocked", reason="No."), "asks": ToolCall("ask_user", question="?")}

    def run_all():
        plan = make({"g": {"prompt": "Outline.", "tasks": {"good": "Good."}}})
        plan.add({"tasks": {"g": {"tasks": {"bad": "Bad."}}, "gate": {"prompt": "Gate.", "gate": True}}})
        plan.add({"tasks": {"after": "{{ gate }}", "asks": "Ask."}, "defaults": {"complexity": "low"}, "budget": 9})
        return plan

    plan = run_all()
    plan.run(keep_going=True, budget=3)
    plan.accept("gate")
    plan.run()
    before, calls = states(plan), len(api.requests)
    assert "of $3.00" in str(run_all().run())
    assert (states(plan), len(api.requests)) == (before, calls)


def test_a_dropped_task_comes_back_as_it_was(make):
    plan = make({"a": "A.", "b": "B."})
    plan.run()
    plan.accept("b")
    plan.drop("b")
    assert states(make({"a": "A.", "b": "B."})) == {"a": "READY", "b": "COMPLETED"}


def test_an_edit_during_a_background_run_pauses_it_and_keeps_what_was_under_way(make, api):
    api.script = latch = Latch()
    plan = make({"a": "First.", "b": "Same.", "c": "{{ b }}"})
    plan.run(background=True)
    until(lambda: len(api.requests) == 2)
    make({"a": "Second.", "b": "Same.", "c": "{{ b }}"})
    latch.release.set()
    assert (plan.wait().outcome, states(plan)) == ("paused", {"a": "QUEUED", "b": "READY", "c": "QUEUED"})
    make({"a": "First.", "b": "Same.", "c": "{{ b }}"}).run()
    assert sorted(called(api)) == ["a", "b", "c"]


def test_a_restart_with_a_helper_not_yet_defined_loses_and_repeats_nothing(make, names):
    cell(names, "def helper(): return 1\ndef work(): return helper()")
    tasks = {"a": {"python": "work"}, "b": {"python": "work", "needs": "a"}}
    make(tasks).run(until="a")
    helper = names.pop("helper")
    with pytest.warns(PlanWarning, match="`a` may be out of date"):
        report = make(tasks).run()
    assert (report.outcome, list(report.results), report.causes) == ("paused", ["a"], {"b": "`helper` is not defined."})
    names["helper"] = helper
    plan = make(tasks)
    plan.run()
    assert list(plan.log.task) == ["a", "b"]


@pytest.mark.parametrize("failure", [Fault(400), Reply("half", stop_reason="max_tokens"), "invalid"])
def test_what_a_failed_attempt_gave_is_never_reused(make, api, failure):
    api.script = iter([failure, "valid"])
    plan = make({"a": {"prompt": "Work.", "retries": 0, "check": {"shell": "test {{ result }} != invalid"}}})
    assert plan.run().outcome == "blocked"
    plan = restarted(plan, client=api.client)
    plan.retry("a")
    assert (plan.run().results["a"], called(api)) == ("valid", ["a", "a"])


class TestOverrides:
    def test_it_reaches_dependents_and_lasts_until_a_retry(self, make, api):
        plan = make({"a": "A.", "b": "Use {{ a }}"})
        plan.run()
        plan.override("a", "MINE")
        assert plan["a"] == "MINE"
        make({"a": "Edited.", "b": "Use {{ a }}"}).run()
        assert (called(api), "MINE" in api.requests[-1].prompt) == (["a", "b", "b"], True)
        plan.retry("a")
        assert plan.run().results["a"] == "A scripted reply for a."

    def test_rejecting_it_gives_a_new_attempt_with_the_note(self, make, api):
        plan = make({"a": "A."})
        plan.run()
        plan.override("a", "MINE")
        plan.reject("a", "In French")
        plan.run()
        assert "In French" in api.requests[1].prompt

    def test_it_is_kept_and_flagged_when_its_inputs_change(self, make):
        plan = make({"a": {"shell": "echo 1"}, "b": "{{ a }}"})
        plan.run()
        plan.override("b", "MINE")
        report = make({"a": {"shell": "echo 2"}, "b": "{{ a }}"}).run()
        assert report.results["b"] == "MINE"
        assert "The inputs of `b` have changed since you overrode it" in str(report)

    def test_it_must_fit_the_output_type(self, make):
        plan = make({"a": {"prompt": "Count.", "output": "int"}})
        with pytest.raises(PlanError, match="cannot take that value"):
            plan.override("a", "many")
        plan.override("a", 3)
        assert "override no longer fits" in make({"a": {"prompt": "Count.", "output": "list[int]"}}).run().causes["a"]
        with pytest.warns(PlanWarning, match="override of `a` is not used"):
            assert len(make({"a": {"prompt": "Count.", "for_each": [1, 2]}}).run().results["a"]) == 2


VALUES = {
    "table": """pd.DataFrame({"n": pd.array([1, None], "Int64"), "c": pd.Categorical(["x", "y"]),
        "t": pd.to_datetime(["2026-01-01", None], utc=True)}, pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]))""",
    "array": "np.arange(6, dtype='float32').reshape(2, 3)",
    "model": "[Verdict(include=True)]",
    "plain": "[(1, 2), {1: 'a'}, {'x'}, float('nan'), float('inf'), b'\\xff', 2**80, 1.0, True, None, 'é\\ud800']",
}


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_a_result_reads_the_same_after_a_restart(make, names, value):
    notebook = f"import numpy as np, pandas as pd{NOTEBOOK}def make(): return {value}"
    cell(names, notebook)
    plan = make({"a": {"python": "make"}})
    plan.run()
    cell(fresh := {"__name__": "__main__"}, notebook)
    got, expected = restarted(plan, fresh)["a"], fresh["make"]()
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(got, expected)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert (repr(got), list(map(type, got))) == (repr(expected), list(map(type, expected)))


def test_a_missing_class_is_named_and_a_result_that_cannot_be_stored_fails_its_task(make, names):
    cell(names, NOTEBOOK + "def verdict(): return Verdict(include=True)")
    names["lock"] = lambda: threading.Lock()
    plan = make({"a": {"python": "verdict"}, "b": {"python": "lock"}})
    assert "this lock cannot be stored" in plan.run().causes["b"]
    with pytest.raises(PlanError, match="`Verdict` is not defined"):
        restarted(plan)["a"]


class Node:
    pass


@pytest.mark.parametrize("shape", ["cycles", "diamonds"])
def test_objects_that_refer_to_each_other_are_fingerprinted_by_value(make, names, shape):
    nodes = [Node() for _ in range(60)]
    for place, node in enumerate(nodes):
        node.weight, node.others = 1, nodes if shape == "cycles" else nodes[place + 1 :]
    names["total"] = lambda: sum(node.weight for node in nodes)
    plan = make({"a": {"python": "total"}})
    plan.run()
    assert plan.why() == "Every task is finished and up to date."
    nodes[-1].weight = 2
    assert plan.run().results["a"] == 61


def test_a_tangle_of_sets_is_named_in_a_warning(make, names):
    nodes = {Node() for _ in range(60)}
    for node in nodes:
        node.others = nodes - {node}
    names["count"] = lambda: len(nodes)
    with pytest.warns(PlanWarning, match="deeply nested"):
        assert make({"a": {"python": "count"}}).run().results["a"] == 60


def test_a_tool_may_read_its_own_plan_and_is_not_paid_for_twice(make, names, api):
    exec("def lookup(code: str) -> str:\n    return study['book']", names)
    api.script = {"book": "Codes.", "code": Turns(ToolCall("lookup", code="x"), lambda asked: asked.tool_results[0])}
    names["study"] = plan = make({"book": "Draft.", "code": {"prompt": "Code.", "needs": "book", "tools": ["lookup"]}})
    for _ in range(2):
        with pytest.warns(PlanWarning, match="`study` is or holds a Plan"):
            assert plan.run().results["code"] == "Codes."
    assert called(api) == ["book", "code"]
