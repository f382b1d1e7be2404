"""The live tree in a real browser. Text is typed key by key, since `fill` hides keys that are lost."""

import os
import re
import subprocess
import sys

import nbformat
import pytest
from helpers import Latch, called, until
from kernels import OLD_PACKAGES
from lab import CHROMIUM
from playwright.sync_api import expect

from orchestrate_kit.testing import ToolCall

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH")
needs_old = pytest.mark.skipif(not OLD_PACKAGES.exists() and not os.environ.get("CI"), reason="see .ci/run")
LOAD = "%load_ext orchestrate_kit"
ASKING = """%%plan p --run
tasks:
  slow: Take your time.
  scope: Set the scope.
  size: Set the size.
  protocol: {prompt: Write the protocol., gate: true}
  after: Follow {{ protocol }}
  last: Wait for {{ slow }}
"""


@pytest.fixture
def api(lab_api):
    return lab_api


def asking(question):
    return lambda request: "ok" if "researchers_answer" in request.prompt else ToolCall("ask_user", question=question)


def row(cell, name):
    return cell.get_by_role("treeitem", name=re.compile(f"^{name},"))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(cell, task):
    return cell.get_by_role("group", name=task, exact=True)


def static_copy(cell):
    return cell.locator("[class*=ok-version]")


def last_prompt(api, task):
    return [request.prompt for request in api.requests if request.task == task][-1]


@pytest.mark.parametrize(
    "where", [{}, {"front_end": "notebooks"}, pytest.param({"kernel": "old"}, marks=needs_old)], ids=str
)
def test_typing_and_clicks_arrive_whole_while_the_cell_is_busy(opened, api, where):
    api.script |= {"slow": (slow := Latch()), "scope": asking("Which ages?"), "size": asking("How many?")}
    with opened([LOAD, ASKING], **where) as lab:
        lab.run_to(1, wait=False)
        cell = lab.cell(1)
        expect(row(cell, "slow")).to_contain_class("ok-running")
        expect(static_copy(cell)).to_be_hidden()
        card(cell, "size").get_by_role("textbox").press_sequentially("Give 25")
        card(cell, "scope").get_by_role("textbox").press_sequentially("Adults aged 18 to 35")
        button(card(cell, "scope"), "Answer").click()
        expect(row(cell, "scope")).to_contain_class("ok-ready")
        card(cell, "size").get_by_role("textbox").click()
        lab.page.keyboard.type("00\n")
        expect(row(cell, "size")).to_contain_class("ok-ready")
        assert "Adults aged 18 to 35\n" in last_prompt(api, "scope")
        assert "Give 2500\n" in last_prompt(api, "size")
        button(cell, "Accept").click()
        expect(row(cell, "after")).to_contain_class("ok-ready")

        button(cell, "Pause").click()
        expect(cell.locator(".ok-pill")).to_have_text("pausing")
        button(cell, "Resume").click()
        expect(cell.locator(".ok-pill")).to_have_text("running")
        button(cell, "Pause").click()
        expect(cell.locator(".ok-pill")).to_have_text("pausing")
        expect(cell.locator(".jp-InputPrompt")).to_have_text("[*]:")
        slow.release.set()
        expect(cell.get_by_text("p: paused · 5 of 6")).to_be_visible()
        assert sorted(called(api)) == ["after", "protocol", "scope", "scope", "size", "size", "slow"]

        button(cell, "Resume").click()
        expect(cell.locator(".ok-pill")).to_have_text("finished")
        expect(cell.get_by_text("p: paused · 5 of 6")).to_be_hidden()  # the report, which is no longer true


@needs_old
def test_the_tree_says_so_when_the_kernel_holds_its_clicks_back(opened):
    busy = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    with opened([LOAD, "%%plan p --run\ntasks: {a: {shell: echo, gate: true}}", busy], kernel="old") as lab:
        lab.run_to(1)
        expect(button(cell := lab.cell(1), "Accept")).to_be_visible()
        lab.run(2, wait=False)
        button(cell, "Accept").click()
        expect(cell.locator(".ok-notice")).to_contain_text("holds clicks back")
        (lab.folder / "go").touch()
        expect(row(cell, "a")).to_contain_class("ok-completed")
        expect(cell.locator(".ok-notice")).to_be_hidden()


def test_a_double_click_decides_once_and_text_about_an_older_attempt_is_refused_and_kept(opened, api):
    gates = "%%plan p --run\ndefaults: {gate: true}\ntasks: {a: Work., b: Work., c: Work., d: Work., e: Work.}"
    with opened([LOAD, gates, "p.retry('c'); p.run();"]) as lab:
        lab.run_to(1)
        cell = lab.cell(1)
        expect(cell.locator(".ok-card")).to_have_count(3)
        button(cell, "2 more wait for you").click()
        expect(cell.locator(".ok-card")).to_have_count(5)
        button(card(cell, "a"), "Accept").dblclick(delay=150)
        row(cell, "b").click()
        button(cell.locator(".ok-pane"), "Accept").dblclick(delay=150)  # Retry then takes its place
        expect(cell.locator(".ok-card")).to_have_count(3)

        (note := card(cell, "c").get_by_role("textbox")).press_sequentially("Too vague")
        lab.run(2)
        expect(row(cell, "c")).to_contain_text("×2")
        note.press("Enter")
        expect(card(cell, "c").get_by_role("alert")).to_contain_text("has changed since you saw it")
        expect(note).to_have_value("Too vague")
        assert sorted(called(api)) == [*"abccde"]
        expect(cell.locator(".ok-counts")).to_contain_text("3 ready✓2 completed")
        note.press("Enter")
        expect(row(cell, "c")).to_contain_text("×3")
        assert "Too vague" in last_prompt(api, "c")


HOSTILE = """%%plan p --run
tasks:
  group: {tasks: {inner: {shell: echo one}, other: {shell: echo two}}}
  "<img src=x onerror=hit()>": {shell: "echo '<b id=injected>$bold$' >&2; test -e mended", retries: 0}
"""


def test_the_whole_tree_works_by_keyboard_and_text_stays_text(opened):
    with opened([LOAD, HOSTILE]) as lab:
        lab.run_to(1)
        cell, press = lab.cell(1), lab.page.keyboard.press
        tree, cursor = cell.get_by_role("tree", name="Tasks"), cell.locator(".ok-cursor")
        cell.get_by_role("searchbox").click()
        press("Tab")
        expect(tree).to_be_focused()
        for key, name in [("ArrowRight", "inner"), ("ArrowDown", "other"), ("ArrowLeft", "group")]:
            press(key)
            expect(cursor).to_have_accessible_name(re.compile(f"^{name},"))
        assert tree.get_attribute("aria-activedescendant") == cursor.get_attribute("id")
        expect(row(cell, "other")).to_have_attribute("aria-level", "2")
        press("ArrowLeft")
        expect(row(cell, "group")).to_have_attribute("aria-expanded", "false")
        expect(tree.get_by_role("treeitem")).to_have_count(2)
        for key in ("d", "d", "End", "Enter"):  # `d d` is the notebook's shortcut that deletes a cell
            press(key)
        expect(cursor).to_have_attribute("aria-selected", "true")
        expect(cell.locator(".ok-pane")).to_contain_text("<b id=injected>$bold$")
        assert cell.locator("img, #injected, mjx-container").count() == 0
        (lab.folder / "mended").touch()
        press("Tab")
        expect(button(cell, "Retry")).to_be_focused()
        press("Enter")
        expect(cell.locator(".ok-pill")).to_have_text("finished")
        row(cell, "group").click()
        expect(cell.locator(".ok-pane .ok-header")).to_contain_text("group group")


READING = """%%plan p
tasks:
  long: {python: long, gate: true}
  group: {gate: true, tasks: {first: {shell: echo one}, second: {shell: echo two}}}
  rows: {for_each: range(50), python: square, gate: true}
"""


def test_a_sample_shows_its_rows_and_every_result_can_be_read_before_it_is_accepted(opened):
    code = f"{LOAD}\ndef long(): return 'word ' * 5000 + 'THE END'\ndef square(item): return item * item"
    with opened([code, READING, "%plan run --sample 8"]) as lab:
        lab.run_to(2)
        cell = lab.cell(2)
        pane = cell.locator(".ok-pane")
        expect(row(cell, "7")).to_contain_text("49")
        expect(cell.locator(".ok-controls").first).to_contain_text("Run all the rest42 tasks to go")
        button(cell, "Run all the rest").click()

        button(card(cell, "rows"), "Read it all").click()
        expect(pane).to_contain_text("50 rows, page 1 of 3")
        for page in (2, 3):
            button(pane, "Next").click()
            expect(pane).to_contain_text(f"page {page} of 3")
        expect(pane.get_by_role("row").last).to_contain_text("2401")
        button(card(cell, "group"), "Read it all").click()
        expect(pane).to_contain_text("── first one ── second two")
        button(card(cell, "long"), "Read it all").click()
        button(pane, "Next").click()
        expect(pane).to_contain_text("word THE END")


def test_a_large_plan_scrolls_and_filters_with_few_rows_on_the_page(opened):
    code = f"{LOAD}\ndef inverse(item): return 1 / (item - 1234)"
    plan = "%%plan p --run\ntasks: {rows: {for_each: range(3000), python: inverse, retries: 0}}"
    with opened([code, plan]) as lab:
        lab.run_to(1)
        cell = lab.cell(1)
        cell.get_by_role("treeitem", name="2,994 more").click()
        expect(row(cell, "20")).to_be_attached()
        cell.get_by_role("tree").evaluate("tree => { tree.scrollTop = 26 * 2000 }")
        expect(row(cell, "2005")).to_be_in_viewport()
        assert cell.get_by_role("treeitem").count() < 100
        lab.page.keyboard.press("End")
        expect(cell.locator(".ok-cursor")).to_contain_text("2999")
        lab.page.keyboard.press("ArrowLeft")
        expect(row(cell, "rows")).to_be_in_viewport()
        cell.get_by_role("searchbox").press_sequentially("zerodivision")
        expect(cell.get_by_role("treeitem")).to_have_text([re.compile("rows"), re.compile("1234")])


def test_the_tree_follows_an_edited_function_a_retry_and_another_process(opened):
    plan = """%%plan p --run
concurrency: 1
tasks:
  made: {python: make}
  check: {shell: test -e mended, retries: 0, estimate: 100}
  gate: {shell: echo, gate: true}
  after: {shell: echo, needs: [gate, check], estimate: 100}
"""
    cells = [f"{LOAD}\ndef make(): return 1", plan, "p.run(until='made');", "def make(): return 2", "p.run();"]
    with opened(cells) as lab:
        lab.run_to(1)
        cell = lab.cell(1)
        pill = cell.locator(".ok-pill")
        expect(pill).to_have_text("aborted")
        row(cell, "check").click()
        (lab.folder / "mended").touch()
        button(cell, "Retry").click()
        expect(row(cell, "check")).to_contain_class("ok-ready")
        expect(pill).to_have_text("paused")
        expect(cell.locator(".ok-header").first).not_to_contain_text("critical path is blocked")

        lab.run(2)
        expect(row(cell, "made")).to_contain_class("ok-ready")
        lab.run(3)
        expect(row(cell, "made")).to_contain_text("stalemake changed")
        lab.run(4)
        expect(pill).to_have_text("waiting")
        for verb in (["accept", "gate"], ["run"]):
            subprocess.run([sys.executable, "-m", "orchestrate_kit", *verb], cwd=lab.folder, check=True)
        expect(pill).to_have_text("finished")


def test_a_background_run_shows_its_warnings_and_the_error_that_it_died_of(opened):
    code = f"""{LOAD}
import resource
def lenient(result): return "too short"
def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    return str(list(range(200_000)))"""
    plan = "%%plan p\ntasks: {a: {shell: echo, check: lenient, gate: true}, b: {python: fill_the_disk, needs: a}}"
    with opened([code, plan, "%plan run --background", "%plan why"]) as lab:
        lab.run_to(2)
        expect(lab.cell(2).locator(".ok-header").first).to_contain_text("Warning: The check lenient returned")
        lab.run(3)
        expect(lab.cell(3)).to_contain_text("Warning: The check `lenient` returned")
        button(lab.cell(2), "Accept").click()
        expect(lab.cell(2).locator(".ok-header .ok-error").first).to_contain_text("The store")
        expect(lab.cell(2).locator(".ok-pill")).not_to_have_text("running")
        lab.run(3)
        expect(lab.cell(3)).to_contain_text("The store")


def test_after_a_reload_or_a_restart_the_tree_says_what_is_old(opened, api):
    api.script |= {"first": (first := Latch("Many words. " * 30 + "The end.")), "second": (second := Latch())}
    plan = "%%plan p\ntasks: {first: Work., second: 'Go on from {{ first }}'}"
    with opened([LOAD, plan, "%plan run --background", "%plan status", "%recover"]) as lab:
        lab.run_to(2)
        lab.reload()
        expect(row(lab.cell(2), "first")).to_contain_class("ok-running")
        first.release.set()
        expect(row(lab.cell(2), "second")).to_contain_class("ok-running")
        expect(lab.cell(2).locator(".ok-notice")).to_contain_text("Run %plan status to renew it")
        lab.run(3)
        expect(row(lab.cell(3), "second")).to_contain_class("ok-running")
        expect(lab.cell(2).locator(".ok-root, .ok-notice")).to_have_count(0)

        lab.restart()
        expect(lab.cell(3).locator(".ok-notice")).to_contain_text("The kernel has stopped")
        expect(lab.cell(3).locator(".ok-root")).to_be_hidden()
        expect(static_copy(lab.cell(3))).to_be_visible()
        lab.reload()
        expect(static_copy(lab.cell(3))).to_contain_text("1 of 2 done")
        expect(static_copy(lab.cell(3))).to_be_visible()
        second.release.set()
        lab.run(0)
        lab.run(4)
        button(lab.cell(4), "Resume").click()
        expect(lab.cell(4).locator(".ok-pill")).to_have_text("finished")

        def saved():
            lab.save()
            return nbformat.read(lab.notebook, 4).cells[4].outputs[-1].data["text/plain"]

        until(lambda: "2 of 2 done" in saved())
        assert "The end." in saved()


def test_a_missing_widget_leaves_the_saved_copy_alone(opened):
    with opened([LOAD, "%%plan p --run\ntasks: {a: {shell: echo}}"]) as lab:
        lab.run_to(1)
        expect(row(cell := lab.cell(1), "a")).to_be_visible()
        lab.restart()
        lab.reload()
        expect(error := cell.get_by_text("model not found")).to_be_attached()
        expect(static_copy(cell)).to_be_visible()
        expect(error).to_be_hidden()


@pytest.mark.parametrize("ending", ["shut down", "crash"])
def test_the_tree_gives_way_to_the_saved_copy_when_its_kernel_has_gone(opened, ending):
    with opened([LOAD, "%%plan p --run\ntasks: {a: {shell: echo, gate: true}}", "import os; os._exit(1)"]) as lab:
        lab.run_to(1)
        expect(accept := (cell := lab.cell(1)).locator("button", has_text="Accept")).to_be_visible()
        lab.shut_down() if ending == "shut down" else lab.run(2, wait=False)
        expect(cell.locator(".ok-notice")).to_contain_text("The kernel has stopped")
        expect(accept).to_be_hidden()
        expect(static_copy(cell)).to_be_visible()


def test_the_report_of_an_interrupt_goes_when_the_plan_moves_on(opened, api):
    api.script["slow"] = slow = Latch()
    with opened([LOAD, "%%plan p --run\ntasks: {slow: Wait., after: 'Go on from {{ slow }}'}"]) as lab:
        lab.run_to(1, wait=False)
        expect(row(cell := lab.cell(1), "slow")).to_contain_class("ok-running")
        lab.command("notebook:interrupt-kernel")
        expect(report := cell.get_by_text("p: paused · 0 of 2")).to_be_visible()
        slow.release.set()
        button(cell, "Resume").click()
        expect(cell.locator(".ok-pill")).to_have_text("finished")
        expect(report).to_be_hidden()


def test_a_question_that_was_answered_elsewhere_loses_its_card_and_errors_do_not_linger(opened, api):
    api.script |= {"scope": asking("Which ages?"), "size": asking("How many?")}
    with opened([LOAD, "%%plan p --run\ntasks: {scope: Set it., size: Set it.}"]) as lab:
        lab.run_to(1)
        cell = lab.cell(1)
        card(cell, "scope").get_by_role("textbox").press_sequentially("Adul")
        button(card(cell, "size"), "Answer").click()
        expect(error := cell.get_by_text("The answer is empty")).to_be_visible()
        subprocess.run([sys.executable, "-m", "orchestrate_kit", "answer", "scope", "All"], cwd=lab.folder, check=True)
        expect(card(cell, "scope")).to_have_count(0)
        expect(typed := cell.get_by_text("scope no longer waits for you. You had typed: Adul")).to_be_visible()
        button(cell, "Resume").click()
        expect(row(cell, "scope")).to_contain_class("ok-ready")
        expect(error).to_be_hidden()
        button(cell, "Dismiss").click()
        expect(typed).to_be_hidden()


CHANGED_IN_PLACE = """%%plan p --run
tasks:
  rows: {for_each: range(30), prompt: "{{ cfg['ask'] }} {{ item }}", check: is_good, retries: 0}
  gate: {shell: echo, gate: true}
  after: {shell: echo, needs: gate}
"""


def test_no_click_pays_for_results_that_went_stale_unseen(opened, api):
    api.script["rows/7"] = "bad"
    code = f"{LOAD}\ncfg = dict(ask='Rate')\ndef is_good(result): return result != 'bad'"
    with opened([code, CHANGED_IN_PLACE, "cfg['ask'] = 'Score'"]) as lab:
        lab.run_to(2)
        cell, api.script = lab.cell(1), {"*": "ok"}
        api.requests.clear()
        expect(cell.locator(".ok-cards")).to_contain_text("resumes the run: 1 task to go")
        button(cell, "Accept").click()
        expect(error := cell.get_by_text("not resumed. That would run 31 tasks, about $")).to_be_visible()
        expect(cell.locator(".ok-counts")).to_contain_text("29 stale")
        cell.get_by_role("searchbox").press_sequentially("rows/7")
        row(cell, "7").click()
        button(cell, "Retry").click()
        expect(cell.locator(".ok-controls").first).to_contain_text("Run all the rest30 tasks to go, about $")
        expect(error).to_be_hidden()
        assert called(api) == ["rows/7"]
        button(cell, "Run all the rest").click()
        expect(cell.locator(".ok-pill")).to_have_text("finished")
        assert len(api.requests) == 30


def test_a_page_that_is_reloaded_while_the_cell_is_busy_has_its_buttons(opened, api):
    api.script["slow"] = slow = Latch()
    with opened([LOAD, "%%plan p --run\ntasks: {slow: Wait., after: 'Go on from {{ slow }}'}"]) as lab:
        lab.run_to(1, wait=False)
        expect(row(cell := lab.cell(1), "slow")).to_contain_class("ok-running")
        lab.reload(wait=False)
        button(cell, "Pause").click()
        expect(cell.locator(".ok-pill")).to_have_text("pausing")
        slow.release.set()
        expect(cell.locator(".ok-pill")).to_have_text("paused")
