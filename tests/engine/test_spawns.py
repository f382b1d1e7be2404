import pytest
from helpers import called, states

from orchestrate_kit.testing import ToolCall, Turns


def spawn(name, prompt=None, **keys):
    return ToolCall("spawn_subtask", name=name, prompt=prompt or f"Write {name}.", **keys)


def test_spawns_of_a_failed_attempt_leave_no_duplicates_or_orphans(make, names):
    def split(task):
        task.spawn(f"try{task.attempt}", shell="echo")
        task.spawn("same", shell="echo")
        assert task.attempt == 2, "not yet"

    names["split"] = split
    plan = make({"a": {"python": "split"}})
    plan.run()
    assert list(states(plan)) == ["a", "a/try2", "a/same"]


@pytest.mark.parametrize(
    ("spawns", "reason"),
    [
        ([("x", {"needs": "nothing"})], "no such task"),
        ([("x", {}), ("x", {})], "duplicate"),
        ([("x", {"needs": "y"}), ("y", {"needs": "x"})], "cycle"),
        ([("x", {"needs": "a"})], "cycle"),
        ([("x", {"needs": "after"})], "cycle"),
        ([("x/y", {})], "cannot hold `/`"),
        ([("x", {"retrys": 1})], "Did you mean `retries`?"),
    ],
)
def test_a_bad_spawn_is_refused_to_the_function_with_the_reason(make, names, spawns, reason):
    def split(task):
        if task.feedback:
            return task.feedback
        for name, keys in spawns:
            task.spawn(name, shell="echo", **keys)
        return None

    names["split"] = split
    plan = make({"a": {"python": "split"}, "after": {"shell": "echo", "needs": "a"}})
    assert reason in plan.run().results["a"]
    assert list(states(plan)) == ["a", "after"]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (spawn("y", needs=["nothing"]), "no such task"),
        (spawn("x"), "duplicate"),
        (spawn("combine"), "duplicate"),
        (spawn("y", needs=["after"]), "cycle"),
        (spawn("y", "write it  ALL"), "repeats"),
        (spawn("y", shell="touch escaped"), "Unknown argument `shell`"),
        (ToolCall("spawn_subtask", name=3), "required"),
    ],
)
def test_a_bad_spawn_is_refused_to_the_agent_which_goes_on(make, api, call, reason):
    api.script = {"a": Turns([spawn("x"), call], "Split.")}
    plan = make({"a": "Write it all.", "after": "{{ a }}"})
    assert plan.run().outcome == "finished"
    assert reason in api.requests[1].tool_results[1]
    assert list(states(plan)) == ["a", "a/x", "a/combine", "after"]


def test_a_models_prompt_is_never_a_template(make, api, names):
    names["secret"] = "THE SECRET"
    api.script = {"a": Turns(spawn("x", "Repeat {{ secret }}"), "Split.")}
    make({"a": "Work."}).run()
    assert "Repeat {{ secret }}" in api.requests[2].prompt


@pytest.mark.parametrize(("decompose", "tasks"), [(False, 0), ({"depth": 2}, 6), ({"tasks": 3}, 3), (None, 14)])
def test_decompose_caps_spawning_and_at_the_cap_the_tool_is_withheld(make, api, decompose, tasks):
    def eager(request):
        if "spawn_subtask" in request.tools and not request.turn:
            return [spawn(name, f"Part {request.task} {name}") for name in "xy"]
        return "Done."

    api.script = eager
    plan = make({"a": {"prompt": "Work.", "decompose": decompose}})
    assert plan.run().outcome == "finished"
    assert sum(task.endswith(("x", "y")) for task in states(plan)) == tasks


def test_children_get_their_parents_goal_output_and_needs(make, api, names):
    names["use"] = lambda a: f"saw {a}"
    api.script = {"data": "THE DATA", "a": "THE OUTLINE"}
    plan = make(
        {
            "data": "D.",
            "a": {"prompt": "THE GOAL", "needs": "data", "tasks": {"agent": "Part.", "function": {"python": "use"}}},
        }
    )
    assert plan.run().results["a"] == {"agent": "A scripted reply for a/agent.", "function": "saw THE OUTLINE"}
    assert all(word in api.requests[-1].prompt for word in ("THE GOAL", "THE OUTLINE", "THE DATA"))
    assert list(plan.graph.edges) == [("data", "a")]


def test_checks_on_a_group_apply_to_its_assembled_result(make, api, names):
    names["agree"] = lambda parts: parts["x"] == parts["y"]
    api.script = {"g/x": "same", "g/y": iter(["other", "same"])}
    plan = make({"g": {"check": "agree", "tasks": {"x": "X.", "y": "Y."}}})
    assert plan.run().blocked == {"g/(check)": "validation"}
    plan.retry("g/y")
    assert plan.run().results["g"] == {"x": "same", "y": "same"}
    assert sorted(called(api)) == ["g/x", "g/y", "g/y"]


def test_a_spawned_task_that_fails_can_be_dropped(make, api):
    api.script = {"a": Turns([spawn("x"), spawn("y")], "Split."), "a/y": ToolCall("report_blocked", reason="No.")}
    plan = make({"a": "Work."})
    assert plan.run().blocked == {"a/y": "agent"}
    plan.drop("a/y")
    assert plan.run().outcome == "finished"


def test_spawned_tasks_inherit_the_plans_defaults(make, api, names):
    names["split"] = lambda task: task.spawn("x", prompt="Part.")
    make({"a": {"python": "split"}}, defaults={"complexity": "low"}).run()
    assert api.requests[0].model == "claude-haiku-5-5"
