import io
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers import Latch, called, states, until
from nbconvert import HTMLExporter
from nbformat import v4
from rich.console import Console

from orchestrate_kit import PlanWarning
from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ToolCall
from orchestrate_kit.views import detail, terminal
from orchestrate_kit.views.board import Board, Scene
from orchestrate_kit.views.comms import without_repeats
from orchestrate_kit.views.graph_chart import graph_chart
from orchestrate_kit.views.looks import LOOKS
from orchestrate_kit.views.outline import Folds, Outline
from orchestrate_kit.views.text import TextTree
from orchestrate_kit.views.timeline import timeline

ECHO = {"shell": "echo done"}
HOSTILE = "<script>alert(1)<\\script> \x1b[2J\x1b]0;title\x07\x9b31m [red]x"


def outline_of(plan):
    return Outline(session_of(plan).overview())


class Browser:
    """Speaks to a board as `tree.js` does."""

    def __init__(self, plan):
        self.sections, self.refusal, self.number = {}, None, 0
        self.board = Board(
            session_of(plan), Scene(outline_of(plan)), self._receive, lambda: self.board.show(Scene(outline_of(plan)))
        )
        self._deliver = without_repeats(self.board.receive)
        self.want()

    def _receive(self, message):
        message = json.loads(json.dumps(message, ensure_ascii=False).encode())
        self.sections |= message.get("sections", {})
        self.refusal = message.get("refusal", self.refusal)

    def _send(self, **message):
        self.number += 1
        for _ in range(2):  # as when a cell is busy
            self._deliver({"view": "v", "number": self.number, **message})

    def want(self, **wanted):
        self._send(type="wants", wanted=wanted)
        return self.sections

    def click(self, action, about, text=""):
        self._send(type="click", action=action, task=about["task"], seen=about["seen"], text=text)
        return self.refusal


@pytest.fixture
def hostile(make, api, names):
    def fail():
        print(HOSTILE)
        raise ValueError(HOSTILE)

    names["fail"], api.script = fail, {"asks": ToolCall("ask_user", question=HOSTILE), "*": HOSTILE}
    plan = make({"<script>x": {"prompt": HOSTILE, "gate": True}, "fails": {"python": "fail"}, "asks": "Ask."})
    plan.run(keep_going=True)
    return plan


def test_names_results_and_errors_stay_text_in_every_view(hostile):
    overview, browser = session_of(hostile).overview(), Browser(hostile)
    pages = [TextTree(Outline(overview)).as_html(), graph_chart(overview).svg, timeline(hostile).svg]
    screen = io.StringIO()
    terminal.print_tree(hostile, Console(file=screen, force_terminal=True, width=200))
    texts = [
        re.sub(r"\x1b\[(38;[\d;]+|0|3\d|9\d)m", "", screen.getvalue()),
        repr(hostile.wait()),
        repr(graph_chart(overview)),
    ]
    for task in overview.tasks.values():
        texts.append(json.dumps(browser.want(chosen=task.id)).encode().decode("unicode_escape"))
        texts += [detail.as_text(overview, task, session_of(hostile).send(ReadHistory(task.id))), hostile.why(task.id)]
    for page in pages:
        assert "<script" not in page
        assert "&lt;script&gt;" in page
    assert not re.search("[\x07\x1b\x9b]", "".join(pages + texts))
    assert "[red]x" in texts[0]


def test_the_static_tree_survives_nbconverts_sanitiser(make):
    plan = make({"first": ECHO})
    plan.run()
    output = v4.new_output("display_data", {"text/html": TextTree(outline_of(plan)).as_html()})
    page, _ = HTMLExporter(sanitize_html=True, template_name="basic").from_notebook_node(
        v4.new_notebook(cells=[v4.new_code_cell(outputs=[output])])
    )
    assert "first" in page
    assert "&lt;" not in page


def test_every_standing_has_its_own_glyph_and_colour():
    assert len({look.glyph for look in LOOKS.values()}) == len({look.colour for look in LOOKS.values()}) == len(LOOKS)


@pytest.fixture
def large(make, names):
    names["inverse"] = lambda item: 1 / (item - 150)
    plan = make({"rows": {"for_each": "range(200)", "python": "inverse"}, "after": {**ECHO, "needs": "rows"}})
    plan.run()
    return plan


def test_a_large_parent_folds_to_counts_with_what_needs_attention_first(large):
    rows = Browser(large).sections["rows"]["shown"]
    assert [row.get("name") or row["more"] for row in rows] == [
        *("rows", "150", "0", "1", "2", "3", "4", "194 more: 194 completed", "after")
    ]
    assert (rows[0]["note"], rows[-1]["status"]) == ("waits on rows/150, which failed", "stranded")


@pytest.mark.parametrize(
    ("query", "shown"), [("zerodivision", ["rows", "150"]), ("rows/199", ["rows", "199"]), ("nothing", [])]
)
def test_the_filter_finds_names_states_and_errors(large, query, shown):
    assert [line.task.definition.name for line in outline_of(large).lines(Folds(query=query))] == shown


def test_asking_for_the_rest_of_a_finished_fan_out_leaves_it_open(make, names):
    names["same"] = lambda item: item
    (plan := make({"rows": {"for_each": "range(50)", "python": "same"}})).run()
    assert Browser(plan).want(folds={"whole": ["rows"]})["rows"]["total"] == 51


def test_every_row_can_be_reached_through_pages_of_a_fixed_size(make):
    browser, seen = Browser(make({f"t{n}": ECHO for n in range(200)})), {}
    for first in (0, 90, 180):
        page = browser.want(first=first)["rows"]
        assert (len(page["shown"]), page["total"]) == (90, 200)
        seen |= {index: row["name"] for index, row in enumerate(page["shown"], page["first"])}
    assert seen == {n: f"t{n}" for n in range(200)}


def test_a_click_continues_a_run_that_was_waiting_for_it_and_a_second_one_is_refused(make, api):
    plan = make({"a": {"prompt": "Work.", "gate": True}, "b": {"prompt": "Work.", "gate": True}, "after": "{{ a }}"})
    assert plan.run().outcome == "waiting"
    card = (browser := Browser(plan)).sections["cards"]["shown"][0]
    assert browser.click("accept", card) == ""
    assert "has changed since you saw it" in browser.click("retry", card)
    plan.wait()
    assert states(plan) == {"a": "COMPLETED", "b": "READY", "after": "READY"}
    assert called(api) == ["a", "b", "after"]


def test_reject_needs_a_note_and_hands_it_on(make, api):
    plan = make({"a": {"prompt": "Work.", "gate": True}, "after": "{{ a }}"})
    plan.run()
    card = (browser := Browser(plan)).sections["cards"]["shown"][0]
    assert "Say what is wrong" in browser.click("reject", card)
    assert browser.click("reject", card, "Too vague") == ""
    plan.wait()
    assert (called(api), "Too vague" in api.requests[1].prompt) == (["a", "a"], True)


def test_the_header_estimates_what_is_left_from_rows_that_have_finished(make, api):
    api.script = {"rows/0": "ok", "*": (latch := Latch())}
    plan = make({"rows": {"for_each": "range(11)", "prompt": "Work."}}, concurrency=1)
    plan.run(background=True)
    latch.wait()
    until(lambda: states(plan)["rows/0"] == "COMPLETED")
    assert float(re.search(r"and \$([\d.]+) left", Browser(plan).sections["header"]["left"])[1]) == pytest.approx(
        10 * plan.tasks.cost["rows/0"], rel=0.06
    )


def test_the_graph_has_one_node_for_a_fan_out_and_names_the_critical_path_and_cycles(large):
    with pytest.warns(PlanWarning):
        large.add({"tasks": {"x": {**ECHO, "needs": "y"}, "y": {**ECHO, "needs": "x"}}})
    chart = graph_chart(session_of(large).overview())
    labels = [node.text for node in ElementTree.fromstring(chart.svg) if node.tag.endswith("text")]
    assert {"rows", "199 of 200 rows", "after", "in a cycle"} <= set(labels)
    assert "150" not in labels
    assert "Critical path: rows → after\nCycle: x → y → x" in repr(chart)


def test_the_timeline_has_a_bar_for_each_attempt(large):
    bars = [node.get("fill") for node in ElementTree.fromstring(timeline(large).svg) if node.tag.endswith("rect")]
    assert (bars.count("#2da44e"), bars.count("#e5484d")) == (199 + 1, 3 + 1)  # and one each in the legend


def test_terminal_ipython_gets_a_text_tree():
    cells = ["%load_ext orchestrate_kit", "%%plan p --run\ntasks: {first: {shell: echo hello}}", "%plan status"]
    code = "; ".join(f"get_ipython().run_cell({cell!r})" for cell in cells)
    printed = subprocess.check_output([sys.executable, "-m", "IPython", "-c", code], text=True)
    assert re.search(r"◆ first +ready +shell .* hello", printed)
