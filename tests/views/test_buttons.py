"""No button of the tree starts more work than it has said."""

import json

import pytest
from helpers import Latch, called, restarted, states, until, worked

from orchestrate_kit import Plan
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ToolCall
from orchestrate_kit.views.board import Board, Scene
from orchestrate_kit.views.outline import Outline

ROWS = {"for_each": "range(8)", "prompt": "{{ cfg['ask'] }} {{ item }}", "retries": 0, "check": "is_good"}


class Page:
    """Speaks to a board as `tree.js` does, and waits for the run that a click starts."""

    def __init__(self, plan):
        self.plan, self.session, self.sections, self.answer, self.number = plan, session_of(plan), {}, {}, 0
        self.board = Board(self.session, self._scene(), self._receive, self.refresh)
        self._send(type="wants", wanted={})

    def _scene(self):
        return Scene(Outline(self.session.overview()))

    def refresh(self):
        self.board.show(self._scene())

    def _receive(self, message):
        message = json.loads(json.dumps(message))
        self.sections |= message.get("sections", {})
        self.answer = message if "refusal" in message else self.answer

    def _send(self, **message):
        self.number += 1
        self.board.receive({"view": "v", "number": self.number, **message})

    @property
    def hint(self):
        return self.sections["header"]["button"]["hint"]

    def click(self, action, task="", text="", wait=True, **overrides):
        self._send(type="wants", wanted={"chosen": task or None})
        header = self.sections["header"]
        seen = self.sections["pane"]["seen"] if task else header["button"]["seen"]
        context = {"announced": header.get("announced"), "follows": self.answer.get("answers", 0)} | overrides
        self._send(type="click", action=action, task=task, seen=seen, text=text, **context)
        if wait:
            until(lambda: not self.session.overview().activity)
            self.refresh()
        return self.answer["refusal"]


@pytest.fixture(autouse=True)
def both_forms(names):
    names |= {"cfg": {"ask": "Rate"}, "is_good": lambda result: result != "bad"}


@pytest.fixture
def failed(make, api):
    """Two of eight rows have failed, and would now succeed."""
    api.script = {"rows/3": "bad", "rows/5": "bad", "*": "ok"}
    (plan := make({"rows": ROWS, "after": "Sum up {{ rows }}"})).run(keep_going=True)
    api.script = {"*": "ok"}
    api.requests.clear()
    return Page(plan)


def test_retry_on_a_row_runs_that_row_although_a_value_has_changed_in_place(failed, api, names):
    names["cfg"]["ask"] = "Score"
    assert (failed.click("retry", "rows/3"), called(api)) == ("", ["rows/3"])
    assert failed.hint.startswith("8 tasks to go, about $")
    assert "stale: " in failed.hint
    names["cfg"]["ask"] = "Rate"
    failed.refresh()
    assert failed.hint.startswith("1 task to go")  # the same row: nothing that was paid for is lost


def test_the_stale_rows_that_a_retry_queued_can_still_be_kept(failed, api, names):
    names["cfg"]["ask"] = "Score"
    failed.click("retry", "rows/3")
    assert len(failed.plan.keep()) == 6
    assert (failed.plan.run().outcome, called(api)) == ("finished", ["rows/3", "rows/5", "after"])


def test_retry_on_a_row_runs_that_row_although_a_file_that_the_rows_read_has_changed(make, names, tmp_path):
    (limit := tmp_path / "work" / "limit.txt").write_text("3")
    exec("def divide(item):\n    with open('limit.txt') as file:\n        return 1 / (item - int(file.read()))", names)
    (plan := make({"rows": {"for_each": "range(8)", "python": "divide", "retries": 0}})).run()
    page = Page(plan)
    limit.write_text("100")
    assert page.click("retry", "rows/3") == ""
    assert worked(plan) == ["rows/3"]
    assert page.hint.startswith("7 tasks to go")


@pytest.mark.parametrize("through", [False, True])
def test_retry_after_a_sample_runs_that_row(make, api, through):
    api.script = {"*": "ok"}
    (plan := make({"rows": ROWS})).run(sample=2, through=through)
    page = Page(plan)
    assert (page.click("retry", "rows/1"), sorted(called(api))) == ("", ["rows/0", "rows/1", "rows/1"])
    assert page.sections["header"]["button"]["label"] == "Run all the rest"
    assert page.hint.startswith("6 tasks to go, about $")


def test_retry_runs_a_row_that_is_outside_the_limits_of_the_last_run(failed, api):
    failed.plan.add({"tasks": {"gate": {"shell": "true", "gate": True}, "last": {"shell": "true", "needs": "gate"}}})
    failed.plan.run(sample=1, until="last")
    failed.refresh()
    assert (failed.click("retry", "rows/5"), called(api)) == ("", ["rows/5"])
    assert failed.session.overview().limits.until == "last"


def test_retry_on_a_row_runs_its_later_steps_too(make, api):
    api.script = {"rows/1/a": "bad", "*": "ok"}
    steps = {"a": {"prompt": "{{ item }}", "check": "is_good", "retries": 0}, "b": "{{ a }}"}
    (plan := make({"rows": {"for_each": "range(3)", "tasks": steps}})).run()
    api.script, before = {"*": "ok"}, len(api.requests)
    assert (Page(plan).click("retry", "rows/1"), called(api)[before:]) == ("", ["rows/1/a", "rows/1/b"])


def test_retry_in_a_detached_plan_runs_that_row_in_a_process_of_its_own(tmp_path):
    rows = {"for_each": "range(3)", "shell": "test -e mended", "retries": 0}
    (plan := Plan({"tasks": {"rows": rows, "other": {"shell": "true"}}}, "p", {})).run(detach=True, keep_going=True)
    plan.wait()
    plan.retry("other")
    (tmp_path / "work" / "mended").touch()
    assert (Page(plan).click("retry", "rows/1"), worked(plan)) == ("", ["rows/1"])
    assert session_of(plan).overview().limits.detach


def test_retry_says_so_if_stale_work_has_to_come_first(make, api, names):
    api.script = {"second": "bad", "*": "ok"}
    plan = make({"first": "{{ cfg['ask'] }}", "second": {"prompt": "{{ first }}", "check": "is_good", "retries": 0}})
    plan.run()
    page = Page(plan)
    names["cfg"]["ask"] = "Score"
    assert (page.click("retry", "second"), called(api)) == ("", ["first", "second"])
    assert "`second` did not run, since other tasks have to run first." in page.sections["header"]["messages"]


def test_retry_on_a_parent_first_says_how_many_and_at_what_cost(failed, api, names):
    names["cfg"]["ask"] = "Score"
    assert failed.click("retry", "rows").startswith("Nothing was done yet. That would run 2 tasks, about $")
    assert "Nothing was done yet" in failed.click("retry", "rows", follows=0)  # made before that was on the screen
    assert (called(api), states(failed.plan)["rows/3"][:7]) == ([], "BLOCKED")
    assert (failed.click("retry", "rows"), sorted(called(api))) == ("", ["rows/3", "rows/5"])


def test_reject_runs_that_task_and_not_the_rows_that_were_made_from_it(make, api):
    api.script = {"rubric": lambda request: request.prompt, "rows/3": "bad", "*": "ok"}
    (plan := make({"rubric": "Write.", "rows": ROWS | {"prompt": "{{ rubric }} {{ item }}"}})).run()
    api.requests.clear()
    page = Page(plan)
    assert (page.click("reject", "rubric", "Too vague"), called(api)) == ("", ["rubric"])
    assert page.hint.startswith("8 tasks to go, about $")


def test_in_mid_run_reject_first_says_what_would_be_made_again(make, api):
    api.script = {"slow": (slow := Latch()), "*": "ok"}
    plan = make({"rubric": "Write.", "rows": ROWS | {"prompt": "{{ rubric }} {{ item }}"}, "slow": "Wait."})
    plan.run(background=True)
    until(lambda: states(plan)["rows"] == "READY")
    assert "That would run 9 tasks, about $" in Page(plan).click("reject", "rubric", "Too vague", wait=False)
    slow.release.set()
    plan.wait()
    assert len(api.requests) == 10


def test_resume_does_not_run_what_went_stale_after_it_was_drawn(failed, api, names):
    failed.plan.retry("rows")
    failed.refresh()
    assert failed.hint.startswith("3 tasks to go, about $")
    names["cfg"]["ask"] = "Score"
    assert failed.click("resume").startswith("Nothing was started yet. That would run 9 tasks, about $")
    assert not api.requests
    assert (failed.click("resume"), len(api.requests)) == ("", 9)


@pytest.mark.parametrize("action", ["accept", "answer"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_decision_resumes_only_what_its_card_says(make, api, names, action, is_changed):
    question = ToolCall("ask_user", question="Which?")
    api.script = {"answer": lambda request: "ok" if "researchers_answer" in request.prompt else question, "*": "ok"}
    later = {"for_each": "range(4)", "prompt": "{{ item }}", "needs": action}
    plan = make({"rows": ROWS, action: {"prompt": "Work.", "gate": action == "accept"}, "later": later})
    assert plan.run().outcome == "waiting"
    api.requests.clear()
    page, said = Page(plan), 4 + (action == "answer")
    assert f"resumes the run: {said} tasks to go, about $" in page.sections["header"]["onDecision"]
    names["cfg"]["ask"] = "Score" if is_changed else "Rate"
    refusal = page.click(action, action, "Adults")
    assert len(api.requests) == (0 if is_changed else said)
    assert page.answer["isSaved"]
    assert (f"not resumed. That would run {said + 8} tasks" in refusal) if is_changed else not refusal


def test_stale_work_is_announced_in_a_notebook_that_lacks_its_functions(make, names, tmp_path):
    """A detached run would still have them."""
    (limit := tmp_path / "work" / "limit.txt").write_text("3")
    exec("def add(item):\n    with open('limit.txt') as file:\n        return item + int(file.read())", names)
    plan = make({"rows": {"for_each": "range(8)", "python": "add"}, "new": {"shell": "true", "needs": "rows"}})
    plan.run(until="rows")
    page = Page(restarted(plan))
    limit.write_text("100")
    assert "8 stale: " in page.click("resume")


def test_a_plan_that_is_too_large_to_estimate_unasked_is_estimated_at_the_click(make, api, monkeypatch):
    monkeypatch.setattr("orchestrate_kit.views.clicks.MOST_CHECKED", 5)
    page = Page(make({"rows": ROWS}))
    assert page.sections["header"]["announced"] is None
    assert ("That would run 8 tasks" in page.click("resume"), called(api)) == (True, [])
