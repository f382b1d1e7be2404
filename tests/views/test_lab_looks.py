"""How names, loops, reports and the saved copy look in a real browser."""

import os
import re

import nbformat
import pytest
from lab import CHROMIUM
from nbconvert import HTMLExporter
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH")
LOAD = "%load_ext orchestrate_kit"
ARABIC, HEBREW = "تلخيص_المقالات_العلمية", "סיכום_המאמרים_המדעיים_של_השנה_שעברה_לפי_נושא_ולפי_מחבר_ולפי_שפה"

# The left edge and the line of each letter in an element, in the order in which they are written.
LETTERS = """element => {
  const [walker, range, found] = [document.createTreeWalker(element, NodeFilter.SHOW_TEXT), new Range(), []];
  while (walker.nextNode()) [...walker.currentNode.data].forEach((letter, place) => {
    range.setStart(walker.currentNode, place);
    range.setEnd(walker.currentNode, place + 1);
    const box = range.getBoundingClientRect();
    found.push([letter, box.left, Math.round(box.top)]);
  });
  return found;
}"""


def row(cell, name):
    return cell.get_by_role("treeitem", name=re.compile(f"^{name},"))


def test_names_read_from_right_to_left_and_the_tree_explains_loops_skips_and_matches(opened):
    plan = f"""%%plan p --run
tasks:
  {ARABIC}: {{shell: echo one}}
  {HEBREW}: {{shell: echo two}}
  polish: {{until: round == 3, tasks: {{draft: {{shell: echo text}}, grade: {{shell: echo 9}}}}}}
  extra: {{when: 1 > 2, shell: echo never}}
"""
    with opened([LOAD, plan]) as lab:
        lab.run_to(1)
        cell = lab.cell(1)
        for name in (ARABIC, HEBREW):
            letters = row(cell, name).locator(".ok-name").evaluate(LETTERS)
            edges = [left for letter, left, _ in letters if letter.isalpha()]
            assert len(edges) > 10
            assert edges == sorted(edges, reverse=True)
        expect(row(cell, ARABIC)).to_contain_text(ARABIC)
        expect(row(cell, HEBREW)).to_contain_text(re.compile(f"{HEBREW[:10]}.*…{HEBREW[-5:]}"))

        row(cell, "extra").click()
        expect(cell.locator(".ok-pane")).to_contain_text("skipped because`1 > 2` is false")
        row(cell, "polish").locator(".ok-fold").click()
        expect(row(cell, "grade")).to_have_count(0)
        expect(row(cell, "polish")).to_contain_text("3 rounds")
        cell.get_by_role("searchbox").press_sequentially("grade")
        expect(row(cell, "grade")).to_have_count(3)
        row(cell, "2").locator(".ok-fold").click()
        expect(row(cell, "grade")).to_have_count(2)
        cell.get_by_role("searchbox").clear()
        expect(row(cell, "polish")).to_have_attribute("aria-expanded", "false")


def assert_reads_well(report):
    letters = report.evaluate(LETTERS)
    text = "".join(letter for letter, _, _ in letters)
    words = [letters[slice(*word.span())] for word in re.finditer("unforeseeable", text)]
    assert len({top for word in words for _, _, top in word}) > 3
    assert all(len({top for _, _, top in word}) == 1 for word in words)
    assert len({round(letters[word.start()][1]) for word in re.finditer("failed(?= *error)", text)}) == 1


def test_reports_and_the_saved_copy_read_well_in_the_notebook_and_in_its_html(opened):
    functions = """import pandas as pd
def fail(): raise ValueError("unforeseeable " * 20)
def tabulate(): return pd.DataFrame({"arm": ["drug", "placebo", "none"], "n": [12, 7, 0]})"""
    plan = """%%plan p
tasks:
  要約する: {python: fail, retries: 0}
  check: {python: fail, retries: 0}
  counts: {python: tabulate, gate: true}
  draft: {shell: echo The drug works., gate: true}
"""
    with opened([LOAD, functions, plan, "%plan run --keep-going", "p.wait()", "p.preview()"], width=1000) as lab:
        lab.run_to(5)
        for index in (3, 4):
            assert_reads_well(lab.cell(index).locator(".jp-OutputArea-executeResult"))
        lab.save()
        page, _ = HTMLExporter().from_notebook_node(nbformat.read(lab.notebook, 4))
        exported = lab.page.context.new_page()
        exported.route("**/*", lambda route: route.abort())  # nbconvert's page names scripts on other hosts
        exported.set_content(page)
        assert_reads_well(exported.locator(".jp-OutputArea-executeResult").first)
        copy = exported.locator("[class*=ok-version]").last
        expect(copy.get_by_role("cell", name="placebo", exact=True)).to_be_visible()
        expect(copy).to_contain_text("The drug works.")
