"""Interrupt, Restart Kernel, and running a notebook again from the top."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from helpers import Latch, called, states, until

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.testing import ToolCall

SLEEPERS = """%%plan p
tasks:
  command: {for_each: range(3), retries: 0, shell: "touch on{{ item }}; sleep 60; echo ok"}
  child: {python: sleeper, timeout: 600, retries: 0}
  agent: Work.
"""
SLEEPER = "import os\ndef sleeper():\n    os.system(f'touch on{SUFFIX}; sleep 60')\n    return 'ok'\nSUFFIX = '_child'"


@pytest.mark.parametrize("ending", ["restart", "SIGTERM"])
def test_work_that_the_kernels_end_cuts_off_is_neither_a_result_nor_a_failure(kernel, api, ending):
    api.script = slow = Latch()
    with api.serve() as url:
        notebook = kernel(ANTHROPIC_BASE_URL=url)
        notebook.run(SLEEPER), notebook.run(SLEEPERS), notebook.start("%plan run")
        until(lambda: len(list(Path().glob("on*"))) == 4), slow.wait()
        started = psutil.Process(notebook.pid).children(recursive=True)
        if ending == "SIGTERM":
            os.kill(notebook.pid, signal.SIGTERM)
            until(lambda: not notebook.manager.is_alive())
        notebook.manager.restart_kernel()
        until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in started))
        notice = (second := kernel()).run("%recover")
    assert set(states(Plan.recover("p", {})).values()) == {"QUEUED", "BLOCKED(subtasks)"}
    assert all(f"`{task}`" in notice.partition("under way")[2] for task in ("command/2", "child", "agent"))
    assert "The work that was cut off had cost $0.18" in notice
    assert "Define these again before you run: `sleeper`, `os`, `SUFFIX`." in notice
    assert "cut off" not in second.run("%recover")


@pytest.mark.parametrize("run", ["%plan run", "p.run()", "%plan step"])
def test_an_interrupt_pauses_the_plan_and_stops_the_queued_cells(kernel, run):
    notebook = kernel()
    notebook.run("%%plan p\ntasks:\n  a: {shell: touch on; sleep 2}\n  b: {shell: 'true', needs: a}")
    notebook.client.execute(run)
    last = notebook.client.execute("open('went_on', 'w')")
    until(Path("on").exists)
    notebook.manager.interrupt_kernel()
    while (reply := notebook.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != last:
        pass
    assert (reply["content"]["status"], Path("went_on").exists()) == ("aborted", False)
    assert notebook.run("%plan wait").startswith("p: paused · 1 of 2")


def asks(*questions):
    def answer(request):
        left = [one for one in questions if f"<question>\n{one}" not in request.prompt]
        return ToolCall("ask_user", question=left[0]) if left else "Done."

    return answer


@pytest.mark.parametrize("accepts", [True, False])
def test_answers_and_rejections_that_are_run_again_change_nothing_and_say_so(make, api, capsys, accepts):
    api.script = {"ask": asks("Adults?", "Since 2020?")}
    for _ in range(2):
        api.requests.clear()
        plan = make({"idea": "Think.", "ask": "Ask.", "rows": {"for_each": [1], "prompt": "Rate."}})
        for _ in range(2):
            plan.run(), plan.answer("ask", "Yes"), plan.reject("idea", "Shorter.")
        plan.reject("rows", "Be strict."), plan.run()
        accepts and plan.accept()
        assert plan.run().outcome == "finished"
    said = capsys.readouterr().out
    assert (api.requests, said.count("has had that answer already"), said.count("that note already")) == ([], 2, 3)
    plan.retry("idea"), plan.run()
    assert called(api) == ["idea"]


def test_an_old_answer_is_not_given_to_a_new_question_unless_it_is_repeated(make, api, capsys):
    api.script = asks("Adults?", "Delete the data?")
    for _ in range(2):
        (plan := make({"ask": "Ask."})).run(), plan.answer("ask", "Yes"), plan.run()
    assert (plan.run().blocked, "It now asks: Delete" in capsys.readouterr().out) == ({"ask": "question"}, True)
    plan.answer("ask", "Yes")
    assert plan.run().outcome == "finished"
    with pytest.raises(PlanError, match="has not asked anything"):
        plan.answer("ask", "No")


def test_a_note_applies_again_to_the_result_of_an_edit(make, api):
    for prompt in ("First.", "Second."):
        (plan := make({"a": prompt})).run(), plan.reject("a", "Shorter."), plan.run(), plan.accept()
    assert called(api) == ["a"] * 4


def test_cells_that_replace_a_command_do_not_pay_for_its_dependents_again(make, api, names):
    names["read"] = lambda: Path("f").read_text()
    for _ in range(2):
        api.requests.clear()
        tasks = {"write": {"shell": "echo one > f"}, "copy": {"shell": "cp f g", "needs": "write"}}
        plan = make(
            tasks | {"agent": {"prompt": "Go on.", "needs": "copy"}, "read": {"python": "read", "needs": "write"}}
        )
        assert (plan.run().results["read"], Path("g").read_text()) == ("one\n", "one\n")
        plan.reject("agent", "Again."), plan.run()
        plan.add({"tasks": {"write": {"shell": "echo two > f"}}})
        assert (plan.run().results["read"], Path("g").read_text()) == ("two\n", "two\n")
    assert api.requests == []


def test_a_function_sees_what_a_command_did_this_time(make, names):
    names["count"] = lambda: len(Path("log").read_text().split())
    plans = (
        make({"log": {"shell": f"echo {word} >> log"}, "n": {"python": "count", "needs": "log"}}) for word in "aba"
    )
    assert [plan.run().results["n"] for plan in plans] == [1, 2, 3]


def test_an_override_and_a_drop_that_are_run_again_change_nothing(make, api):
    api.script = {"lead": iter([[ToolCall("spawn_subtask", name=name, prompt=f"Do {name}.") for name in "xy"]])}
    for is_first in (True, False):
        api.requests.clear()
        (plan := make({"lead": "Lead.", "g": {"prompt": "Guess.", "gate": True}, "after": "{{ g }}"})).run()
        plan.drop("x"), plan.override("g", "Mine.")
        is_first and plan.accept("g")
        assert plan.run().outcome == "finished"
    assert api.requests == []


def test_an_override_that_was_rejected_does_not_come_back(make, api):
    for _ in range(2):
        (plan := make({"a": "Work."})).run(), plan.override("a", "Mine."), plan.reject("a", "Too vague.")
        assert (plan.run().results["a"], called(api)) == ("A scripted reply for a.", ["a", "a"])


def test_a_draft_is_paid_for_once(kernel, api):
    api.script = "tasks: {a: Work.}"
    with api.serve() as url:
        notebook = kernel(ANTHROPIC_BASE_URL=url)
        said = [notebook.run("%plan draft Do it") for _ in range(2)]
    assert (len(api.requests), "Drafted for $" in said[0], "reword the goal" in said[1]) == (1, True, True)


def test_preview_doubts_an_agent_that_asked_for_a_result_which_may_change(make, api):
    api.script = {
        "a": lambda request: "Done." if "found_for" in request.prompt else ToolCall("need_context", request="b")
    }
    tasks = {"a": "Use it.", "c": "{{ a }}"}
    make({"b": {"prompt": "One.", "estimate": "1h"}, **tasks}, concurrency=1).run()
    actions = make({"b": {"prompt": "Two.", "estimate": "1h"}, **tasks}).preview().tasks.action
    assert actions.to_dict() == {"b": "run", "a": "maybe", "c": "maybe"}


@pytest.mark.parametrize("keys", [{"model": "claude-sonet-5-6"}, {"model": ["low", "mine"]}, {"success": "Right."}])
def test_preview_never_calls_an_unpriced_model_free(make, keys):
    preview = make({"a": {"prompt": "Work.", **keys}}, models={"judge": "mine"}).preview()
    assert ("there is no price for" in str(preview), preview.tasks.high.isna().all()) == (True, True)
