"""The manual's examples run, and it names all that a user can type."""

import os
import re
import sys
from pathlib import Path

import pytest

from orchestrate_kit import Plan, cli
from orchestrate_kit.core.spec import Document, Spec
from orchestrate_kit.core.transitions import TRANSITIONS, Event, Phase
from orchestrate_kit.verbs.table import VERBS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the examples say that the notebook holds.
NOTEBOOK = """
import pandas as pd, pydantic
papers = pd.DataFrame({"pmid": [1, 2], "abstract": ["A trial.", "A survey."]})
class Verdict(pydantic.BaseModel):
    include: bool
def keep_included(screen):
    return screen[screen.include]
"""
FILES = {
    "repo/train.py": "print(0.5)",
    "repo/test_train.py": "def test_imports():\n    import train",
    "specs/tasks.md": "- [ ] T001 Set up\n- [ ] T002 Build",
}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(*languages):
    fence = rf"(?ms)^```(?:{'|'.join(languages)})\n(.*?)^```"
    return [pytest.param(code, id=path.stem) for path in PAGES for code in re.findall(fence, path.read_text())]


def quoted(text):
    """The words that stand between backticks."""
    return {word for span in re.findall(r"`([^`\n]+)`", text) for word in re.findall(r"[\w-]+", span)}


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run_and_their_assertions_hold(code):
    assert "assert" in code
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("code", blocks("yaml", "text"))
def test_cells_run_to_the_end_in_a_kernel(code, kernel, api, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    api.script = {"screen/*": {"include": True}}
    with api.serve() as url:
        notebook = kernel(ANTHROPIC_BASE_URL=url)
        notebook.run(NOTEBOOK)
        assert "Warning" not in notebook.run(code.replace("http://127.0.0.1:8080", url))
        assert ": finished · " in notebook.run("%plan run")


def test_the_cell_for_colab_loads_the_magics_and_sets_the_key(kernel):
    """Colab's own module is stood in for, and the package is installed already."""
    Path("google").mkdir()
    Path("google/colab.py").write_text("userdata = {'ANTHROPIC_API_KEY': 'another dummy'}")
    [cell] = blocks("ipython")
    (notebook := kernel()).run(re.sub("%pip .*", "", cell.values[0]))
    assert "another dummy" in notebook.run("print(os.environ['ANTHROPIC_API_KEY'])")


@pytest.mark.parametrize("row", re.findall(r"(?m)^\| .*`pip install.*", page("models")), ids=lambda row: row.split()[1])
def test_the_lines_for_each_server_make_a_plan_with_a_known_price(row):
    """It is only previewed, since these addresses are real."""
    lines = re.findall(r"`((?:models|prices): .*?)`", row)
    low, high = Plan("\n".join([*lines, "tasks: {a: Work.}"]), "p", {}).preview().cost
    assert 0 <= low <= high < 0.1


def test_no_example_goes_untested():
    """The shell examples are the README's: CI runs one, and test_cli.py the other."""
    languages = {found for path in PAGES for found in re.findall(r"(?m)^```(\w+)", path.read_text())}
    assert languages == {"python", "yaml", "text", "ipython", "sh", "mermaid"}
    example, tests = (block.values[0].strip() for block in blocks("sh"))
    assert example.endswith("orchestrate-kit run docs/examples/power.yaml --python docs/examples/power.py")
    assert tests in (ROOT / ".ci" / "run").read_text()


def test_every_plan_key_has_a_row():
    first_cells = " ".join(re.findall(r"(?m)^\| (.+?) \|", page("language")))
    assert {*Document.model_fields, *Spec.model_fields} - quoted(first_cells) == set()


def test_every_verb_has_a_row_and_every_flag_is_named():
    first_cells = " ".join(re.findall(r"(?m)^\| ([^|]+)", page("interface")))
    flags = {one.name for verb in (*VERBS.values(), *cli.VERBS.values()) for one in verb.options if one.name[0] == "-"}
    assert VERBS.keys() - quoted(first_cells) == set()
    assert flags - quoted(page("interface")) == set()


def test_every_public_member_of_plan_and_report_is_named(make):
    plan = make({"a": {"shell": "true"}})
    members = {name for one in (plan, plan.run(), plan.preview()) for name in dir(one) if name[0] != "_"}
    assert members - quoted(page("interface")) == set()


def test_the_views_are_as_described(make):
    plan = make({"a": "Work."})
    described = dict(re.findall(r"(?m)^\| `(\w+)` \| [^|]+ \| ([^|(]+)[^|]*\|$", page("store")))
    views = plan.sql("SELECT view_name FROM duckdb_views WHERE NOT internal AND view_name !~ 'all_.*'").view_name
    assert {view: ", ".join(plan.sql(f"FROM {view}")) for view in views} == {
        view: columns.strip() for view, columns in described.items()
    }


def diagram():
    events = {}
    for (source, event), target in TRANSITIONS.items():
        if event is not Event.RESET:
            events.setdefault((source.name, target.name), []).append(event)
    lines = [f'state "{phase}" as {phase.name}' for phase in Phase if phase != phase.name]
    lines += ["state FINISH <<choice>>", "[*] --> QUEUED"]
    lines += [f"{source} --> {target}: {', '.join(names)}" for (source, target), names in events.items()]
    lines += ["FINISH --> READY: top-level", "FINISH --> COMPLETED: subtask"]
    return "\n    ".join(["stateDiagram-v2", *lines])


def test_the_diagram_is_drawn_from_the_transition_table():
    print(diagram())
    assert f"```mermaid\n{diagram()}\n```" in page("engine")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


def test_the_readme_lists_every_page_and_tutorial():
    readme = PAGES[0].read_text()
    files = [*PAGES[1:], *(ROOT / "notebooks").glob("*.ipynb")]
    assert [path.name for path in files if f"({path.relative_to(ROOT).as_posix()})" not in readme] == []
