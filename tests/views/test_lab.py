import os

import nbformat
import pytest
from helpers import Latch, until
from lab import CHROMIUM, opened
from playwright.sync_api import expect

from orchestrate_kit.testing import ToolCall

PLAN = """%%plan p
tasks:
  slow: Take your time.
  protocol: {prompt: Write the protocol., gate: true}
  after: Follow {{ protocol }}
  scope: Set the scope.
  later: Ask later about {{ after }}
  "<img src=x onerror=hit()>": {shell: "echo '<b id=injected>bold' >&2; test -e mended"}
"""


def asking(question):
    return lambda request: "ok" if "researchers_answer" in request.prompt else ToolCall("ask_user", question=question)


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH")
@pytest.mark.timeout(400)
def test_the_tree_in_jupyterlab(api):
    api.script = {"slow": (slow := Latch()), "scope": asking("Which ages?"), "later": asking("Which year?")}
    cells = ["%load_ext orchestrate_kit", PLAN, "%plan run --background", "%recover"]
    with api.serve() as url, opened(cells, {"ANTHROPIC_BASE_URL": url}) as lab:

        def standing_of(name, cell=2):
            return lab.cell(cell).locator(".ok-row", has=lab.page.locator(".ok-name", has_text=name))

        for index in range(3):
            lab.run(index)
        tree = lab.cell(2)
        expect(standing_of("slow")).to_contain_class("ok-running")
        expect(tree.locator("pre", has_text="protocol")).to_be_hidden()  # the static copy

        expect(standing_of("after")).to_contain_text("awaits your accept")
        tree.get_by_role("button", name="Accept", exact=True).click()
        expect(standing_of("after")).to_contain_class("ok-ready")

        card = tree.locator(".ok-card", has_text="Which ages?")
        card.get_by_placeholder("Your answer").fill("Adults only")
        card.get_by_role("button", name="Answer").click()
        expect(standing_of("scope")).to_contain_class("ok-ready")
        assert "Adults only" in [request for request in api.requests if request.task == "scope"][-1].prompt

        tree.get_by_role("button", name="<img").click()
        expect(tree.locator(".ok-pane")).to_contain_text("<b id=injected>bold")
        assert tree.locator("img, #injected").count() == 0
        open("mended", "w").close()
        tree.get_by_role("button", name="Retry").click()
        expect(standing_of("<img")).to_contain_class("ok-ready")

        tree.get_by_role("button", name="Pause").click()
        expect(tree.locator(".ok-pill")).to_have_text("pausing")
        tree.get_by_role("button", name="Resume").click()
        expect(tree.locator(".ok-pill")).to_have_text("running")
        until(lambda: "? later" in tree.locator("pre", has_text="protocol").last.text_content())

        lab.restart_and_reload()
        slow.release.set()
        expect(tree.locator("pre", has_text="Which year?")).to_be_visible()
        assert "? later" in nbformat.read("work.ipynb", 4).cells[2].outputs[-1].data["text/plain"]
        lab.run(0)
        lab.run(3)
        lab.cell(3).get_by_placeholder("Your answer").first.fill("2020")
        lab.page.keyboard.press("Enter")
        expect(standing_of("later", 3)).to_contain_class("ok-queued")
        lab.cell(3).get_by_role("button", name="Resume").click()
        expect(lab.cell(3).locator(".ok-pill")).to_have_text("finished")
