import json
from pathlib import Path

import pytest

from orchestrate_kit import Plan, PlanError


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ("  a:\n    promt: x", "Line 3, task `a`: unknown key `promt`. Did you mean `prompt`?"),
        ("  a:\n    prompt: x\n    depends_on: b", "Did you mean `needs`?"),
        (
            "  draft: x\n  b:\n    prompt: x\n    needs: darft",
            "Line 5, task `b`: it needs `darft`, but there is no such task. Did you mean `draft`?",
        ),
        ("  a: x\n  b: x\n  c:\n    prompt: x\n    needs: a, b", "write `needs: [a, b]`"),
        ("  a: x\n  a: y", "Line 3: `a` is a duplicate of line 2"),
        (
            "  a: Use {{ topik }}",
            "Line 2, task `a`: `topik` is not a task or a variable in the notebook. Did you mean `topic`?",
        ),
        ("  a: Use {{ topic", "is never closed"),
        ("  a: Use {{ topic + }}", "cannot be read"),
        ("  a: {python: analyze}", "`analyze` is not defined. Did you mean `analyse`?"),
        ("  a: {python: analyse}", "nothing fills the parameter `data`"),
        ("  a: {python: analyse, args: {data: 1, sed: 2}}", "has no parameter `sed`. Did you mean `seed`?"),
        ("  a: {python: analyse(1)}", "is not a name"),
        ("  a: {python: topic}", "is a str, not a function"),
        ("  a: Fix issue #12 today", "YAML would drop `#12 today`"),
        ("  a: Count the # of rows", "YAML would drop `# of rows`"),
        ("  a: &c and more", "YAML would drop `&c`"),
        ("  a: !important task", "as a tag"),
        ("  a: *bold* text", "quotes"),
        ("  a: {{ topic }}", "Line 2: YAML reads a leading `{{` as a mapping"),
        ("  a: {{ topic }} is it", "Line 2: YAML reads a leading `{{` as a mapping"),
        ("  a: Answer this: why?", "Line 2: YAML reads the colon inside this text"),
        ("  a:\n    Answer this: why?", "because of the colon"),
        ("  a:\n    shell: [ -f x ]", "`shell` must be text"),
        ("\ta: x", "tabs"),
        ("  - a: x", "not a list"),
        ("  a:", "nothing to do"),
        ("  a: {prompt: x, shell: y}", "both `prompt` and `shell`"),
        ("  a: {prompt: x, timeout: soon}", "`timeout` cannot be 'soon': write seconds"),
        ("  a: {prompt: x, complexity: hard}", "'low', 'medium' or 'high'"),
        ("  a: {prompt: x, retries: -1}", "`retries` cannot be '-1'"),
        ("  a: {tasks: {b: {prompt: x, gate: true}}}", "only a top-level task"),
        ("  a/b: x", "cannot hold `/`"),
        ("  a: {python: analyse, args: {data: no}}", "could be text or a truth value"),
        ("  a: x\nbudget: lots", "Line 3: `budget.usd` cannot be 'lots'"),
        ("  a: x\nbudget: {dollars: 1}", "unknown key `dollars`"),
        ("  a: x\nb: y", "write it under `tasks:`"),
        ("  a: x\ncontext: On {{ topik }}", "Line 3: `topik` is not a variable"),
        ("  a: x\n---\ntasks: {b: y}", "second YAML document"),
        ("", "no tasks"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(make, names, tasks, message):
    names |= {"topic": "sleep", "analyse": lambda data, seed=0: data}
    with pytest.raises(PlanError) as raised:
        make(f"tasks:\n{tasks}\n")
    assert message in str(raised.value)
    assert not list(Path().glob(".orchestrate/*"))


def test_a_bad_edit_leaves_the_stored_plan_as_it_was(make):
    plan = make({"a": {"shell": "echo kept"}})
    plan.run()
    with pytest.raises(PlanError):
        make({"b": {"shell": "echo", "needs": "nothing"}})
    assert plan["a"] == "kept"


def test_yamls_traps_do_not_change_a_plan(make, names):
    names["echo"] = lambda **arguments: arguments
    plan = make("""
        tasks:
          no: {shell: echo no}
          1.10: {shell: true}
          1.1: {shell: echo one, needs: [1.10, no], timeout: 1.5m}
          note:
            shell: echo a   # a real comment
          typed:
            python: echo
            args: {rate: 1e-3, code: 007, time: 12:30, day: 2026-01-02, quoted: "1", flag: true, none: null}
    """)
    assert dict(plan.run().results) == {
        "no": "no",
        "1.10": "",
        "1.1": "one",
        "note": "a",
        "typed": {
            "rate": 0.001,
            "code": "007",
            "time": "12:30",
            "day": "2026-01-02",
            "quoted": "1",
            "flag": True,
            "none": None,
        },
    }


def test_json_a_dict_and_yaml_with_anchors_read_alike(make, api):
    tasks = {"a": {"prompt": "Work.", "complexity": "low"}, "b": {"prompt": "More.", "complexity": "low"}}
    make(tasks).run()
    make(json.dumps({"tasks": tasks}, indent="\t")).run()
    make("tasks:\n  a: &low {prompt: Work., complexity: low}\n  b: {<<: *low, prompt: More.}").run()
    assert len(api.requests) == 2


def nested(levels):
    return "{tasks: {a: " * levels + "x" + "}}" * levels


def aliased(levels):
    lines = [
        f"  l{n}: &l{n} {{tasks: {{{', '.join(f'{k}: *l{n - 1}' for k in 'abcdefghij')}}}}}" for n in range(1, levels)
    ]
    return "\n".join(["tasks:", "  l0: &l0 {prompt: x}", *lines])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (lambda: nested(101), "100 levels"),
        (lambda: "[" * 100_000, "100 levels"),
        (lambda: aliased(12), "1,000,000 tasks"),
        (lambda: "#" * (2**26 + 1), "64 MB"),
    ],
)
def test_input_past_a_limit_is_refused_by_name(text, limit):
    with pytest.raises(PlanError, match=limit):
        Plan(text())


def test_a_plan_at_the_nesting_limit_is_stored_and_edited():
    plan = Plan(nested(100))
    plan.add("tasks: {b: x}")
    assert len(plan.tasks) == 101


def test_files_in_different_folders_do_not_share_a_store():
    for folder in ("one", "two"):
        Path(folder).mkdir()
        Path(folder, "tasks.yaml").write_bytes(f"\ufefftasks:\r\n  a:\r\n    shell: echo {folder}\r\n".encode())
    one, two = Plan.from_file("one/tasks.yaml"), Plan.from_file("two/tasks.yaml")
    assert (one.run().results["a"], two.run().results["a"], one["a"]) == ("one", "two", "one")
