import re
import shlex
import sys
import threading
from pathlib import Path

import psutil
import pytest
from helpers import until

from orchestrate_kit import PlanError, PlanWarning
from orchestrate_kit.testing import ToolCall, Turns
from orchestrate_kit.verbs.drafts import draft


@pytest.fixture
def use(make, api):
    """Has an agent make these calls in one turn, and gives the answers."""

    def use(*calls, **keys):
        api.script = {"a": Turns(list(calls), "Done.")}
        assert make({"a": {"prompt": "Work.", **keys}}).run().outcome == "finished"
        return api.requests[-1].tool_results

    return use


def test_a_function_is_described_by_its_hints_and_its_errors_go_back_to_the_model(use, api, names):
    async def ratio(top: float, bottom: int = 2) -> dict:
        """Divides.

        Args:
            top: The numerator.
        """
        return {"ratio": top / bottom}

    names["ratio"] = ratio
    good, raised, invalid = use(
        ToolCall("ratio", top=1), ToolCall("ratio", top=1, bottom=0), ToolCall("ratio", top="x"), tools="ratio"
    )
    declared = api.requests[0].body["tools"][0]
    assert (declared["description"], declared["input_schema"]["required"]) == ("Divides.", ["top"])
    assert declared["input_schema"]["properties"]["top"]["description"] == "The numerator."
    assert (good, raised[:17], "top" in invalid) == ('{"ratio": 0.5}', "ZeroDivisionError", True)
    assert [block["is_error"] for block in api.requests[1].body["messages"][-1]["content"]] == [False, True, True]


def test_a_turns_function_calls_run_together_and_long_output_is_cut_with_a_mark(use, names):
    barrier = threading.Barrier(2, timeout=60)
    names["meet"] = lambda: barrier.wait() * 0 or "x" * 100_000
    with pytest.warns(PlanWarning):
        answers = use(ToolCall("meet"), ToolCall("meet"), tools="meet")
    assert all("[Cut: 60,000 characters are left out here.]" in answer for answer in answers)


def test_files_are_written_edited_listed_and_searched_in_order(use):
    answers = use(
        ToolCall("write", path="src/a.py", content="x = 1\r\ny = 1\r\n"),
        ToolCall("edit", path="src/a.py", old="= 1", new="= 2"),
        ToolCall("edit", path="src/a.py", old="1\ny = 1", new="2\ny = 3"),
        ToolCall("read", path="src/a.py"),
        ToolCall("read"),
        ToolCall("read", search="Y ="),
        tools=["read", "write", "edit"],
    )
    assert "occurs 2 times" in answers[1]
    assert answers[3:] == ["x = 2\r\ny = 3\r\n", "src/a.py", "src/a.py:2: y = 3"]
    assert not Path("src").exists()


def test_file_tools_stay_inside_the_workspace(use):
    Path("w/.git").mkdir(parents=True)
    Path("outside").write_text("PRIVATE")
    Path("w/link").symlink_to("../outside")
    Path("w/up").symlink_to("..")
    paths = [
        "../outside",
        str(Path("outside").resolve()),
        "link",
        "up/outside",
        "up/.orchestrate/p.duckdb",
        ".git/config",
    ]
    calls = [
        call for path in paths for call in (ToolCall("read", path=path), ToolCall("write", path=path, content="x"))
    ]
    *refusals, search = use(
        *calls,
        ToolCall("write", path="n.ipynb", content=""),
        ToolCall("read", search="priv"),
        tools=["read", "write"],
        workspace="w",
    )
    assert all(re.search("outside your folder|off limits", answer) for answer in refusals)
    assert (search, Path("outside").read_text()) == ("Nothing was found.", "PRIVATE")


def test_the_shell_tool_is_opt_in_and_gets_no_keys(use, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "dummy")
    assert "There is no tool `shell`" in use(ToolCall("shell", command="env"), tools="read")[0]
    environment, failed = use(
        ToolCall("shell", command="env"), ToolCall("shell", command="echo no >&2; exit 2"), tools="shell"
    )
    assert ("PATH=" in environment, "dummy" in environment, failed) == (True, False, "no\n\n[exit status 2]")


def test_an_agent_can_read_what_a_dependency_produced(make, api):
    def reader(request):
        return (
            request.tool_results[0]
            if request.turn
            else ToolCall("read", path=re.search(r"(\S+) \(from a\)", request.prompt)[1])
        )

    api.script = {"a": Turns(ToolCall("write", path="f", content="FROM A"), "Done."), "b": reader}
    assert (
        make({"a": {"prompt": "A.", "tools": "write"}, "b": {"prompt": "B.", "tools": "read", "needs": "a"}})
        .run()
        .results["b"]
        == "FROM A"
    )


def test_input_too_large_for_the_model_is_read_in_parts_or_refused_before_the_call(make, api):
    Path("big.txt").write_text("word " * 1_000_000 + "THE END")
    report = make({"a": {"prompt": "Read.", "files": "big.txt"}}).run()
    assert re.search(
        r"about 1,25\d,\d+ tokens, and `claude-sonnet-5-6` takes 1,000,000.*`tools: \[read\]`", report.causes["a"]
    )
    assert (api.requests, len(report.log)) == ([], 1)
    path = str(Path("big.txt").resolve())
    api.script = Turns([ToolCall("read", path=path), ToolCall("read", path=path, offset=5_000_000)], "Done.")
    assert make({"a": {"prompt": "Read.", "files": "big.txt", "tools": "read"}}).run().outcome == "finished"
    first, last = api.requests[1].tool_results
    assert (path in api.requests[0].prompt, "Read on with offset=" in first, last) == (True, True, "THE END")


def test_web_search_is_capped(make, api):
    make({"a": {"prompt": "Search.", "tools": "web_search"}}).run()
    assert api.requests[0].body["tools"][-1] == {"type": "web_search_20250305", "name": "web_search", "max_uses": 5}


SERVER = '''
import os
from mcp.server import MCPServer
server = MCPServer("sums")
@server.tool()
def add(a: int, b: int) -> str:
    """Adds."""
    return f"{a + b} from {os.getpid()}"
server.run()
'''


def test_a_real_mcp_server_serves_a_call_and_ends_with_the_attempt(use):
    Path("server.py").write_text(SERVER)
    good, bad = use(
        ToolCall("add", a=2, b=3), ToolCall("add", a="x"), tools={"mcp": f"{shlex.quote(sys.executable)} server.py"}
    )
    total, _, pid = good.split()
    assert (total, "validation error" in bad) == ("5", True)
    assert until(lambda: not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE)


def test_an_mcp_server_that_does_not_start_is_explained(make):
    server = {"mcp": f"{shlex.quote(sys.executable)} absent.py"}
    assert "can't open file" in make({"a": {"prompt": "Work.", "tools": server, "retries": 0}}).run().causes["a"]


def test_a_misspelt_tool_is_named(make):
    with pytest.raises(PlanError, match="Did you mean `web_search`"):
        make({"a": {"prompt": "Work.", "tools": "websearch"}})


class TestDraft:
    def test_it_asks_again_on_errors_and_runs_nothing(self, api, names):
        class Table:
            def wipe(self):
                Path("wiped").touch()

        good = "tasks:\n  a: Use {{ table.wipe() }}\n  b: {shell: touch ran}"
        mistakes = ["tasks: {a: {promt: x}}", "tasks: {a: {python: 'this:s'}}", "tasks: {a: '{{ b }}', b: '{{ a }}'}"]
        api.script, names["table"] = iter([*mistakes, f"```yaml\n{good}\n```"]), Table()
        text, spent = draft("Do it.", names, api.client)
        assert (text, spent > 0, list(Path().iterdir())) == (good, True, [])
        assert all(
            words in api.requests[3].prompt
            for words in ("Did you mean `prompt`", "notebook's own names", "has a cycle")
        )

    def test_it_gives_up_with_the_cause(self, api):
        api.script = "Certainly! Here is a plan."
        with pytest.raises(PlanError, match=r"No plan was drafted.*This is not a plan"):
            draft("Do it.", {}, api.client)

    def test_it_lands_in_the_next_cell(self, api, kernel):
        api.script = "tasks:\n  a: {python: tidy}"
        with api.serve() as url:
            notebook = kernel(ANTHROPIC_BASE_URL=url)
            notebook.run("def tidy(): 'Cleans the table.'")
            reply = notebook.client.execute_interactive('%plan draft "Clean it"', output_hook=lambda _: None)
        assert reply["content"]["payload"][0]["text"] == "%%plan drafted\ntasks:\n  a: {python: tidy}"
        assert "def tidy(): Cleans the table." in api.requests[0].prompt
