import json
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import called
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate_kit import Plan, PlanError, PlanWarning
from orchestrate_kit.cli import main
from orchestrate_kit.readers import formats
from orchestrate_kit.store.values import Codec

# Each sample, with its leaves in order: `x` for one that is done, and else what it needs.
SAMPLES = {
    "native": ("tasks:\n  café:\n    prompt: Étude 研究\n  b: Use {{ café }}\n", {"café": "", "b": "café"}),
    "implementation": (
        """Use {{ care }}.

## Task 0: Étude 研究
- [x] Step
## Task 1 — Write
- [x] Step
- [ ] Step
```markdown
```bash
# Task 8: quoted
```
## Task 9: quoted
```
## Task 2: Test
## Task 3.1: Ship
**Depends on:** Task 1 (for its 2 files)
## Checklist
- [ ] No task
""",
        {"0": "x", "1": "0", "2": "1", "3.1": "1"},
    ),
    "experiment": (
        "### T001: Étude\n- **Success**: It runs.\n- **Dependencies**: none\n### T002: Fit\n- **Duration**: 30 min\n"
        "### T003: Plot\n- **Dependencies**: T001, T002\n- **Model**: Opus\n",
        {"T001": "", "T002": "", "T003": "T001 T002"},
    ),
    "speckit": (
        """## Phase 1: Setup
- [X] T001 Étude 研究
- [ ] T002 [P] One
- [ ] T003 [P] Two
- [ ] T004 Join
## Phase 2: Core
- [ ] T005 Early
  - **Depends on**: T-007
- [ ] T006 Late (depends on T002\u2013T004)
- [ ] T007 Plain
- [ ] T008 Last
## Dependencies
- T003 blocks T008; T002 is independent
""",
        {
            "T001": "x",
            "T002": "T001",
            "T003": "T001",
            "T004": "T001 T002 T003",
            "T005": "T007",
            "T006": "T002 T003 T004",
            "T007": "T006",
            "T008": "T003",
        },
    ),
    "kiro": (
        "- [ ] 1. Étude\n  - [x] 1.1 One\n  - [ ]* 1.2 Two\n    - _Requirements: 2.1_\n- [ ] 1.3 Three\n"
        "- [x] 2. Done\n  - [x] 2.1 Too\n",
        {"1.1": "x", "1.2": "1.1", "1.3": "1.2", "2.1": "x"},
    ),
    "checklist": (
        "- [ ] Étude\n  - [ ] One\n  - [x] Two\n  - [ ] Three\n* [ ] Last\n",
        {"1.1": "", "1.2": "x", "1.3": "1.1 1.2", "2": "1"},
    ),
    "taskmaster": (
        """{"master": {"tasks": [
  {"id": 1, "title": "Étude", "status": "done"},
  {"id": "2", "title": "B", "subtasks": [
    {"id": 1, "title": "C"}, {"id": 2.10, "title": "D", "dependencies": [1]}]},
  {"id": 3, "title": "E", "dependencies": ["2.10", 1]}]}}
""",
        {"1": "x", "2.1": "", "2.10": "2.1", "3": "1 2.10"},
    ),
    "beads": (
        "".join(
            json.dumps(
                {
                    "id": name,
                    "title": "Étude",
                    "status": status,
                    "dependencies": [{"depends_on_id": other, "type": kind} for other, kind in links],
                }
            )
            + "\n"
            for name, status, links in [
                ("a", "open", [("c", "blocks"), ("gone", "blocks"), ("b", "related")]),
                ("b", "open", []),
                ("c", "closed", [("b", "parent-child")]),
                ("gone", "tombstone", []),
            ]
        ),
        {"a": "c", "c": "x"},
    ),
    "crewai": (
        "".join(
            f'{name}:\n  description: Étude {{"k":1}}\n  expected_output: A list\n{more}'
            for name, more in [("a", ""), ("b", ""), ("c", ""), ("d", "  context: [a_task]\n")]
        ),
        {"a": "", "b": "a", "c": "a b", "d": "a"},
    ),
}


VARIATIONS = {
    "as it is": lambda text: text,
    "CRLF and a byte-order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines and trailing spaces": lambda text: "\n\n" + text.replace("\n", "  \n\n"),
    "in a Markdown fence": lambda text: f"````{'markdown' if '```' in text else ''}\n{text}````\n",
    "no final newline": str.rstrip,
    "a title": lambda text: text if text[0] == "{" else f"# My plan\n\n{text}",
    "tabs": lambda text: text.replace("  ", "\t") if "- [" in text or text[0] == "{" else text,
    "letter case": lambda text: (
        text.replace("Task ", "TASK ").replace("Depends", "depends").replace("[x]", "[X]").replace('"done"', '"Done"')
    ),
}


@pytest.mark.parametrize("vary", VARIATIONS.values(), ids=VARIATIONS)
@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_recognised_and_reads_the_same_however_it_is_saved(name, vary):
    text, expected = SAMPLES[name]
    Path("plan").write_bytes(vary(text).encode())
    plan = Plan.from_file("plan")
    needs = {
        task: " ".join(sorted(other.rpartition("/")[2] for other in plan.graph.predecessors(task)))
        for task in plan.graph
    }
    tasks = plan.tasks[~plan.tasks.index.isin(plan.tasks.parent)]
    assert {
        task.rpartition("/")[2]: "x" if state == "COMPLETED" else needs[task] for task, state in tasks.state.items()
    } == expected


@pytest.mark.parametrize("name", SAMPLES)
def test_what_is_left_runs_in_a_legal_order_and_done_tasks_make_no_call(make, api, name):
    text, expected = SAMPLES[name]
    assert make(text).run().outcome == "finished"
    order = [task.rpartition("/")[2] for task in called(api)]
    assert sorted(order) == sorted(task for task, needs in expected.items() if needs != "x")
    assert all(
        order.index(other) < order.index(task) for task in order for other in expected[task].split() if other in order
    )


def test_beads_is_recognised_whatever_the_order_of_its_keys(make):
    issues = [json.loads(line) for line in SAMPLES["beads"][0].splitlines()]
    plan = make("\n".join(json.dumps(issue, sort_keys=True) for issue in issues))
    assert list(plan.graph.edges) == [("b/c", "a")]


def test_beads_issues_may_be_one_json_array(make):
    issues = [json.loads(line) for line in SAMPLES["beads"][0].splitlines()]
    assert list(make(json.dumps(issues, indent=2)).graph.edges) == [("b/c", "a")]


@pytest.mark.parametrize(
    "text",
    [
        "Install dependencies: numpy, pandas",
        "Set up\n  - **Dependencies**: `numpy`, pandas>=2.2",
        "Set up\n  - Dependencies: numpy, pandas and scikit-learn",
        "Set up\n  - **Dependencies:** Spring Boot, Lombok 1.18",
        "Set up (dependencies: express, @types/node)",
        "Set up - dependencies: requests",
    ],
)
def test_a_list_of_packages_is_no_dependency_between_tasks(make, text):
    assert list(make(f"- [ ] T001 {text}\n- [ ] T002 Fit").graph.edges) == [("T001", "T002")]


def test_nor_is_it_in_an_implementation_plan(make):
    assert list(make("## Task 1: A\n\n## Task 2: B\n**Dependencies:** numpy, pandas").graph.edges) == [("1", "2")]


def test_a_no_break_space_inside_a_prompt_is_text(make, api):
    make("tasks:\n  a: Note\xa0 5\xa0kg\n  b: |\n    Dose:\xa05\n").run()
    assert ["Note\xa0 5\xa0kg" in api.requests[0].prompt, "Dose:\xa05" in api.requests[1].prompt] == [True, True]


def test_text_is_literal_and_fields_become_keys(make, api, names):
    make(SAMPLES["implementation"][0]).run()
    assert "Use {{ care }}." in api.requests[0].prompt
    plan = make(SAMPLES["experiment"][0])
    plan.run()
    assert (plan.tasks.estimate["T002"], plan.tasks.model["T003"]) == (1800, "claude-opus-5-6")
    assert "It runs." in next(request.prompt for request in api.requests if request.is_judge)
    names["topic"] = "sleep"
    with pytest.warns(PlanWarning, match="`year`"):
        make("a:\n  description: On {topic} in {year}, {{x}}\n  expected_output: Text\n").run()
    assert "On sleep in {year}, {{x}}" in api.requests[-1].prompt


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("- [ ] T001 A (depends on T002)\n- [ ] T002 B (depends on T001)", "T001 → T002 → T001"),
        ("- [ ] T001 A (depends on T009)", "`T001` depends on `T009`, which is not in the file"),
        ("## Task 1: A\n**Depends on:** the schema being agreed", "only in words"),
        ("- [ ] T001 A\n  - Dependencies: the schema being agreed", "only in words"),
        ("- [ ] T001 A\n  - Dependencies: Setup, US1", "only in words"),
        ("- [ ] T001 A\n  - Dependencies: Phase 2.1", "only in words"),
        ("- [x] 1. Parser\n- [x] 1.1 Write\n- [ ] 1.2 Test\n- [ ] 2. Ship", "`1` is marked done.*not run: `1.2`"),
        ('[{"id": "a", "title": "A", "dependency_count": 2}]', "does not list"),
    ],
)
def test_cycles_and_unclear_dependencies_are_named_in_the_files_own_ids(make, text, warning):
    with pytest.warns(PlanWarning, match=warning):
        make(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- [ ] T001 A\n- [ ] T-1 B", "`T-1` is a duplicate, on lines 1 and 2"),
        ('{"tasks": [{"id": 1}, {"id": "1"}]}', "`1` is a duplicate"),
        ('{"a": {"tasks": [{"id": 1}]}, "b": {"tasks": [{"id": 1}]}}', "taskmaster:TAG"),
        ('{"id": "a", "title": "A"}\n{"id": "b", ', "Line 2: this is not valid JSON"),
        ("# Notes\n\nJust some prose.", "not a plan"),
        ("My plan\ntasks:\n  a: x", "If it is a title, start it with `#`"),
        ('{"tasks": []}', "tasks"),
        ("", "not a plan"),
        ("```yaml\ntasks:\n  a: x\n", "code fence"),
        ('{"id": "a", "title": "A"}\n// note\n', "Line 2.*JSON has no comments"),
        ("tasks:\n  a:\n    python:\xa0f\n    args: {n: 1}", "Line 3.*no-break space"),
        ("tasks:\n  a:\n    shell:\xa0echo", "Line 3.*no-break space"),
        ("tasks:\n\xa0\xa0a: Work.", "Line 2.*no-break space"),
        ("tasks:\n  a:\n    needs:\n    -\xa0b", "Line 4.*no-break space"),
        ("- [ ] x\n" * 1_000_001, "1,000,000 tasks"),
        ("tasks:\n" + "  a: x\n" * 1_000_001, "1,000,000 tasks"),
        ('{"tasks": [{"id": 1, "x": ' + "[" * 100_000, "100 levels"),
        ("".join(" " * n + "- [ ] x\n" for n in range(200)), "100 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_usable_plan_is_refused(text, message):
    with pytest.raises(PlanError, match=message):
        Plan(text)


PIECES = [
    "\n",
    "  ",
    "- [ ] ",
    "## ",
    "T001",
    "Task 1: ",
    "1.1 ",
    "```",
    "{",
    "}",
    "[",
    "]",
    '"id"',
    ": ",
    ",",
    "null",
    "depends on ",
    "/",
    "{{",
    "\0",
    "*a",
    "&a ",
]


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(SAMPLES)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.text(max_size=3)), max_size=4),
    st.booleans(),
)
def test_any_damage_gives_a_plan_or_a_plan_error(name, edits, forced):
    text = SAMPLES[name][0]
    for place, removed, inserted in edits:
        text = text[: int(place * len(text))] + inserted + text[int(place * len(text)) + removed :]
    with suppress(PlanError):
        source = formats.read(text, Codec({}), {}, name if forced else None)
        assert source.document.tasks or not source.is_imported


def test_settings_last_and_the_native_cell_repeats_nothing(kernel, api):
    Path("tasks.md").write_text(SAMPLES["speckit"][0])
    with api.serve() as url:
        notebook = kernel(ANTHROPIC_BASE_URL=url)
        notebook.run("%plan load tasks.md -p p --budget 3 --workspace w --tools read,edit")
        assert "of $3.00" in notebook.run("%plan run")
        assert api.requests[0].tools[:2] == ["read", "edit"]
        Path("tasks.md").write_text(SAMPLES["speckit"][0].replace("[ ] T002", "[x] T002"))
        reply = notebook.client.execute_interactive("%plan load tasks.md -p p --edit", output_hook=lambda _: None)
        notebook.run(reply["content"]["payload"][0]["text"])
        assert "finished · 8 of 8 tasks done" in notebook.run("%plan run")
    assert len(api.requests) == 7


def test_a_loaded_plan_never_borrows_another_plans_client(kernel):
    Path("tasks.md").write_text("- [ ] Work")
    notebook = kernel()
    notebook.run("from orchestrate_kit.testing import ScriptedAPI\nclient = ScriptedAPI('tasks: {a: x}').client")
    notebook.run("%plan load tasks.md -p one --client client")
    notebook.run("%plan load tasks.md -p two")
    assert notebook.run("one._session.model_client is client, two._session.model_client") == "(True, None)"
    assert notebook.run("%plan draft --client client Do it").startswith("Drafted")


def test_the_command_line_takes_any_format_and_a_tag(capsys):
    Path("tasks.json").write_text(
        '{"a": {"tasks": [{"id": 1}]}, "b": {"tasks": [{"id": 7}, {"id": 8, "dependencies": [7]}]}}'
    )
    assert main(["graph", "tasks.json", "--format", "taskmaster:b"]) == 0
    assert "Critical path: 7 → 8" in capsys.readouterr().out
    assert main(["status", "--json"]) == 0
    assert [task["id"] for task in json.loads(capsys.readouterr().out)] == ["7", "8"]
    assert (main(["--version"]), main(["run", "--help"])) == (0, 0)
    assert "--workspace" in capsys.readouterr().out
