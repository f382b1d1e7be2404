import io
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
from orchestrate_kit.engine.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ToolCall
from orchestrate_kit.views import controls, detail, terminal, text
from orchestrate_kit.views.board import Board
from orchestrate_kit.views.graph_chart import graph_chart
from orchestrate_kit.views.looks import LOOKS
from orchestrate_kit.views.outline import Folds, Gap, Outline, Row
from orchestrate_kit.views.timeline import timeline

ECHO = {"shell": "echo done"}
HOSTILE = "<script>alert(1)<\\script> \x1b[2J\x1b]0;title\x07\x9b31m [red]x"


def board_of(plan):
    board = Board(plan, lambda: None)
    board.update(session_of(plan).overview())
    return board


def html_of(board):
    return "".join(widget.value for widget in board.widgets() if type(widget).__name__ == "HTML")


def click(board, label):
    def visible(widget):
        if widget.layout.display != "none":
            yield widget
            for child in getattr(widget, "children", ()):
                yield from visible(child)

    next(one for one in visible(board.widget) if getattr(one, "description", "") == label).click()
    board.update(session_of(board._plan).overview())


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
    overview, board = session_of(hostile).overview(), board_of(hostile)
    pages = [text.as_html(text.tree_lines(overview)), graph_chart(overview).svg, timeline(hostile).svg]
    screen = io.StringIO()
    terminal.print_tree(hostile, Console(file=screen, force_terminal=True, width=200))
    texts = [
        re.sub(r"\x1b\[(38;[\d;]+|0|3\d|9\d)m", "", screen.getvalue()),
        repr(hostile.wait()),
        repr(graph_chart(overview)),
    ]
    for task in overview.tasks.values():
        click(board, task.id)
        pages.append(html_of(board))
        texts += [detail.as_text(overview, task, session_of(hostile).send(ReadHistory(task.id))), hostile.why(task.id)]
    for page in pages:
        assert "<script" not in page
        assert "&lt;script&gt;" in page
    assert not re.search("[\x07\x1b\x9b]", "".join(pages + texts))
    assert "[red]x" in texts[0]


def test_the_static_tree_survives_nbconverts_sanitiser(make):
    plan = make({"first": ECHO})
    plan.run()
    output = v4.new_output("display_data", {"text/html": text.as_html(text.tree_lines(session_of(plan).overview()))})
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
    window = Outline(session_of(large).overview(), Folds(), 36).window()
    assert [row.name for row in window if isinstance(row, Row)] == ["rows", "150", "0", "1", "2", "3", "4", "after"]
    assert window[7] == Gap(1, "194 more: 194 completed", "rows")
    assert (window[0].note, window[-1].status) == ("waits on rows/150, which failed", "stranded")


@pytest.mark.parametrize(
    ("query", "shown"), [("zerodivision", ["rows", "150"]), ("rows/199", ["rows", "199"]), ("nothing", [])]
)
def test_the_filter_finds_names_states_and_errors(large, query, shown):
    assert [row.name for row in Outline(session_of(large).overview(), Folds(query=query), 36).window()] == shown


def test_every_row_can_be_reached_through_a_window_of_fixed_size(make):
    overview, folds, seen = session_of(make({f"t{n}": ECHO for n in range(100)})).overview(), Folds(), []
    while True:
        window = Outline(overview, folds, 36).window()
        assert len(window) <= 36
        seen += [row.name for row in window if isinstance(row, Row)]
        if isinstance(window[-1], Row):
            break
        folds.first = window[-1].scroll
    assert seen == [f"t{n}" for n in range(100)]


def test_the_number_of_widgets_does_not_grow_with_the_plan(make, large):
    many = len(set(board_of(large).widgets()))
    assert len(set(board_of(make({"a": ECHO})).widgets())) == many


def test_a_click_continues_a_run_that_was_waiting_for_it_and_a_double_click_decides_once(make, api, monkeypatch):
    monkeypatch.setattr(controls, "DOUBLE_CLICK", 600)
    gates = {name: {"prompt": "Work.", "gate": True} for name in "abcd"}
    plan = make({**gates, "after": "{{ a }}"})
    assert plan.run().outcome == "waiting"
    board = board_of(plan)
    click(board, "Accept")
    click(board, "Accept")
    plan.wait()
    assert states(plan) == {"a": "COMPLETED", "b": "READY", "c": "READY", "d": "READY", "after": "READY"}


def test_reject_needs_a_note_and_hands_it_on(make, api):
    plan = make({"a": {"prompt": "Work.", "gate": True}, "after": "{{ a }}"})
    plan.run()
    board = board_of(plan)
    click(board, "Reject")
    assert "Say what is wrong" in html_of(board)
    board._cards[0]._decisions._text.value = "Too vague"
    click(board, "Reject")
    plan.wait()
    assert (called(api), "Too vague" in api.requests[1].prompt) == (["a", "a"], True)


def test_the_header_estimates_what_is_left_from_rows_that_have_finished(make, api):
    api.script = {"rows/0": "ok", "*": (latch := Latch())}
    plan = make({"rows": {"for_each": "range(11)", "prompt": "Work."}}, concurrency=1)
    plan.run(background=True)
    latch.wait()
    until(lambda: states(plan)["rows/0"] == "COMPLETED")
    assert float(re.search(r"and \$([\d.]+) left", html_of(board_of(plan)))[1]) == pytest.approx(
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


def test_tab_completes_verbs_flags_and_task_ids(kernel):
    notebook = kernel()
    notebook.run("%%plan p --run\ntasks: {lit-review: {tasks: {part: {shell: echo}}}, late: {shell: 'false'}}")

    def completed(line):
        request = notebook.client.complete(line)
        while (reply := notebook.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        return [line[: reply["content"]["cursor_start"]] + match for match in reply["content"]["matches"]]

    assert completed("%plan ti") == ["%plan timeline"]
    assert completed("%plan run --keep-g") == ["%plan run --keep-going"]
    assert completed("%plan show lit-review/") == ["%plan show lit-review/part"]
    assert completed("%plan run --until la") == ["%plan run --until late"]
    assert completed("%plan accept l") == ["%plan accept lit-review"]
    assert completed("%recover ") == ["%recover p"]
    assert "Run to the end" in notebook.run("get_ipython().object_inspect_text('%plan')")


def test_terminal_ipython_gets_a_text_tree():
    cells = ["%load_ext orchestrate_kit", "%%plan p --run\ntasks: {first: {shell: echo hello}}", "%plan status"]
    code = "; ".join(f"get_ipython().run_cell({cell!r})" for cell in cells)
    printed = subprocess.check_output([sys.executable, "-m", "IPython", "-c", code], text=True)
    assert re.search(r"◆ first +ready +shell .* hello", printed)
