"""The magics in real kernels, which are really interrupted and killed."""

from collections import Counter
from pathlib import Path

import psutil
import pytest
from helpers import Latch, called, until

from orchestrate_kit.testing import ToolCall, Turns

THREE_LEVELS = """%%plan study
tasks:
  scope: Set the scope.
  report:
    prompt: Write the report on {{ scope }}
  count:
    python: count
"""
COUNT = "def count(report): return len(report)"


@pytest.fixture
def url(api):
    with api.serve() as url:
        yield url


def spawning(*names):
    return Turns([ToolCall("spawn_subtask", name=name, prompt=f"Write {name}.") for name in names], "Split.")


def test_after_sigkill_recover_and_run_repeat_only_the_attempts_that_were_under_way(kernel, api, url):
    stuck = Latch()
    api.script = {
        "report": spawning("intro", "methods"),
        "report/methods": spawning("data", "stats"),
        "report/methods/stats": stuck,
    }
    first = kernel(ANTHROPIC_BASE_URL=url)
    first.run(COUNT)
    first.run(THREE_LEVELS)
    first.run("%plan run --background")
    stuck.wait()
    until(lambda: first.run("list(study.tasks.state).count('COMPLETED')") == "2")
    first.kill()
    stuck.release.set()

    second = kernel(ANTHROPIC_BASE_URL=url)
    before = len(api.requests)
    notice = second.run("%recover")
    assert "Queued again, having been under way: `report/methods/stats`" in notice
    assert "Define these again before you run: `count`" in notice
    assert len(api.requests) == before
    second.run(COUNT)
    assert second.run("%plan run").startswith("study: finished")
    assert second.run("study['count']") == str(len("A scripted reply for report/combine."))
    assert [task for task, times in Counter(called(api)).items() if times > 1] == ["report/methods/stats"]
    assert len(called(api)) == 9


def test_an_interrupt_returns_the_cell_while_the_attempt_goes_on_and_is_stored(kernel, api, url):
    api.script = {"a": (slow := Latch("paid for"))}
    notebook = kernel(ANTHROPIC_BASE_URL=url)
    notebook.run("%%plan p\ntasks:\n  a: Work.\n  b: Use {{ a }}")
    request = notebook.start("%plan run")
    slow.wait()
    notebook.manager.interrupt_kernel()
    cell = notebook.finish(request)  # the reply is still held back
    assert (cell.error, cell.traceback[0][:9]) == ("KeyboardInterrupt: ", "p: paused")
    slow.release.set()
    notebook.run("%plan wait")
    assert (notebook.run("p['a']"), called(api)) == ("'paid for'", ["a"])
    assert notebook.run("%plan run").startswith("p: finished")
    assert called(api) == ["a", "b"]


def test_a_second_kernel_attaches_to_a_running_plan(kernel, api, url):
    api.script = slow = Latch()
    first, second = kernel(ANTHROPIC_BASE_URL=url), kernel(ANTHROPIC_BASE_URL=url)
    first.run("%%plan p\ntasks: {a: Work.}")
    first.run("%plan run --background")
    slow.wait()
    assert f"It runs in process {first.pid}" in second.run("%recover p")
    assert f"is being run by process {first.pid} already" in second.attempt("%plan run").text
    assert second.run("%%plan other --run\ntasks: {a: {shell: echo}}").startswith("other: finished")
    slow.release.set()
    assert first.run("%plan wait").startswith("p: finished")
    second.run("%recover p")
    assert (second.run("p['a']"), len(api.requests)) == ("'released'", 1)


def test_commands_end_with_a_killed_kernel(kernel):
    notebook = kernel()
    notebook.run("%%plan p\ntasks:\n  a:\n    shell: (setsid sleep 300 & echo $! > pid.new; mv pid.new pid); sleep 300")
    notebook.run("%plan run --background")
    until(Path("pid").exists)
    orphan = psutil.Process(int(Path("pid").read_text()))
    notebook.kill()
    assert until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)


def test_mistakes_give_a_short_message_with_no_traceback_and_spend_nothing(kernel, api, url):
    notebook = kernel(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=None)
    notebook.run("taken = 1")
    for code, message in [
        ("%plan run", "There is no plan in this kernel yet. Define one in a `%%plan NAME` cell."),
        ("%%plan p\ntasks:\n  a:\n    promt: Work.", "Line 4, task `a`: unknown key `promt`. Did you mean `prompt`?"),
        ("%%plan taken\ntasks: {a: Work.}", "The variable `taken` holds a"),
        ("%%plan p\ntasks: {draft: Work., free: {shell: echo}}", None),
        ("%plan rnu", "There is no verb `rnu`. Did you mean `run`?"),
        ("%plan override draft x", "In Python, a plan has `.override`."),
        ("%plan run --budget +1", "A budget is the plan's total"),
        ("%plan run --executor taken.pool", "`taken.pool` is not defined"),
        ("%plan run --backgrund", "Did you mean `--background`?"),
        ("%plan show darft", "There is no task `darft`. Did you mean `draft`?"),
        ("%plan sql DELETE FROM journal", "Give one query that only reads"),
        ("%recover q", "There is no plan `q`"),
    ]:
        cell = notebook.attempt(code)
        assert not cell.traceback
        assert cell.text == "" if message is None else message in cell.text and len(cell.text.splitlines()) == 1
    report = notebook.run("%plan run")
    assert report.startswith("p: paused · 1 of 2 tasks done · $0.00")
    assert "Set ANTHROPIC_API_KEY" in report
    assert notebook.attempt("p['nothing']").traceback == [
        "PlanError: There is no task `nothing`. The tasks are `draft`, `free`."
    ]
    assert api.requests == []
    notebook.run("import os; os.environ['ANTHROPIC_API_KEY'] = 'dummy'")
    assert notebook.run("%plan run").startswith("p: finished")


def test_a_plan_is_grown_steered_and_queried_with_verbs(kernel, api, url):
    api.script = {"scope": iter([ToolCall("ask_user", question="Which ages?"), "first", "second"])}
    notebook = kernel(ANTHROPIC_BASE_URL=url)
    notebook.run("%%plan p\ntasks:\n  scope: {prompt: Set the scope., gate: true}")
    assert "scope  question" in notebook.run(
        "%%plan p --add --run\ntasks:\n  use: Use {{ scope }}\n  spare: {shell: echo}"
    )
    assert "asks: Which ages?" in notebook.run("%plan why scope")
    notebook.run("%plan answer scope It's adults, at $5 {each} -- #1")
    assert "scope: queued → ready" in notebook.run("%plan step  # one pass")
    assert "It's adults, at $5 {each} -- #1" in api.requests[-1].prompt
    notebook.run('%plan reject -p p scope "Why so short?"')
    assert "accept" in notebook.run("%plan -p p help")
    assert notebook.run("%plan run p").startswith("p: waiting")
    assert "Why so short?" in notebook.run("%plan show scope")
    assert notebook.run("%plan accept scope") == "Accepted `scope`. Go on with `%plan run`.\n"
    assert notebook.run("%plan drop spare") == "Dropped `spare`.\n"
    assert notebook.run("report = %plan run\nreport.outcome, dict(report.results)['scope']") == "('finished', 'second')"
    assert notebook.run("%plan retry use") == "Queued `use` again. Go on with `%plan run`.\n"
    assert notebook.run("%plan pause") == "`p` is not running.\n"
    assert notebook.run("%plan list").startswith("p: 1 of 2 tasks done")
    assert notebook.run("rows = %plan sql SELECT id FROM tasks WHERE state = 'QUEUED'\nlist(rows.id)") == "['use']"
    widget, static = notebook.attempt("%plan status").displays[-2:]
    assert "application/vnd.jupyter.widget-view+json" in widget or "scope" in widget["text/plain"]
    assert "✓ scope" in static["text/plain"]


def test_a_tree_that_a_newer_one_replaces_is_saved_as_its_own_cell_left_it(kernel, api, url):
    notebook = kernel(ANTHROPIC_BASE_URL=url)
    notebook.run("%%plan p --run\ntasks: {a: {prompt: Work., gate: true}, b: {prompt: Go on., needs: a}}")
    notebook.run("p.accept('a'); p.run()")
    shown = notebook.attempt("p.add('tasks: {c: More.}'); import time; time.sleep(0.5)\n%plan status").displays
    *_, earlier, newer = (text for one in shown if (text := one["text/plain"]))
    assert earlier.startswith("p · 1 of 2 done")
    assert newer.startswith("p · 2 of 3 done")
