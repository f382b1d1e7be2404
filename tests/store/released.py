"""Writes a store that has every kind of record: `python tests/store/released.py tests/store/format_N.zip`.

Run it once for each new format, with the oldest Python and libraries that we support, since a pickle may not load
in an older one. The plan is left as a kill leaves it: with a call, a batch and a workspace in use.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrate_kit import Plan
from orchestrate_kit.engine.api.decisions import Accept
from orchestrate_kit.engine.session.routes import Receipt, Sender
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import Reply, ScriptedAPI, ToolCall, Turns

FINISHED = """
budget: 3
context: A small study.
tasks:
  scope: {prompt: Set the scope., gate: true, success: It names the ages.}
  report: Write the report on {{ scope }}
  rows:
    for_each: papers
    key: id
    prompt: Count the words of {{ item.text }}
    output: int
  point: {python: point}
  by_hand: Guess.
  file: {shell: echo kept > kept.txt, workspace: folder}
  undone: {shell: echo undone > undone.txt; false, workspace: folder, retries: 0, needs: file}
  dropped: {shell: echo dormant}
"""
LARGE = f"""
tasks:
  texts: {{for_each: numbers, each: obj, python: "json:dumps"}}
  rated: {{for_each: [1, 2], prompt: {"A long rubric. " * 10}}}
"""
LOOP = f"tasks: {{revised: {{until: round == 2, prompt: {'A long rubric. ' * 10}}}}}"
READING = "tasks: {t: {shell: cat read.txt}}"
UNDER_WAY = """
tasks:
  streaming: {prompt: Take your time., tools: point}
  batched: {prompt: No hurry., batch: true}
  writing: {shell: "echo half > half.txt; test -e ../go || sleep 600", workspace: folder}
"""


@dataclass
class Point:
    x: int


Point.__module__ = "__main__"  # as in a notebook, however this file is loaded


def point():
    return Point(3)


def notebook():
    import pandas as pd

    return {"Point": Point, "point": point, "papers": pd.DataFrame({"id": ["a", "b"], "text": ["one", "one two"]})}


def add_what_format_2_added(plan):
    """The record of a command from another process, labels, and a bill that changes no amount."""
    session = session_of(plan)._session
    Accept(("scope",)).execute(session, Sender({}, receipt=Receipt("a number", is_resent=False)))
    plan.add_labels("rows", notebook()["papers"].text.str.len(), by="a reviewer")
    session.use(lambda state: state.journal.stage("reconciled", None, '{"share": 0, "usd": 0}'), writing=True)


def add_a_large_plan():
    """Rows that share their keys, and a large fan-out whose rows have been carried over an edit."""
    for last in (1100, -1):
        assert (
            Plan(LARGE, "large", large_notebook(last), ".orchestrate", ScriptedAPI().client).run().outcome == "finished"
        )


def add_a_plan_that_reads():
    Path("read.txt").write_text("first")
    assert Plan(READING, "reading", {}, ".orchestrate").run().outcome == "finished"


def large_notebook(last=-1):
    return {"numbers": [*range(1100), last]}


def work(folder):
    os.chdir(folder)
    api = ScriptedAPI(
        {
            "scope": iter([ToolCall("ask_user", question="Which ages?"), "Everyone.", "Adults."]),
            "report": Turns(ToolCall("spawn_subtask", name="part", prompt="Write a part."), "Split."),
            "rows/a": 1,
            "rows/b": 2,
            "streaming": Turns(ToolCall("point"), Reply("Too late.", seconds=600)),
        }
    )
    add_a_large_plan()
    add_a_plan_that_reads()
    assert Plan(LOOP, "loop", {}, ".orchestrate", api.client).run().outcome == "finished"  # its rounds share their keys
    plan = Plan(FINISHED, "kept", notebook(), ".orchestrate", api.client)
    plan.override("by_hand", {1, 2})
    for decide in (lambda: plan.answer("scope", "Over 18."), lambda: plan.reject("scope", "Too wide."), plan.accept):
        plan.run(keep_going=True)
        decide()
    plan.run(keep_going=True, budget=4)
    plan.drop("dropped")
    add_what_format_2_added(plan)
    plan.add(UNDER_WAY)
    api.hold_batches = True
    plan.run(keep_going=True, background=True)
    calls = "FROM journal WHERE kind = 'batched' OR (kind = 'reservation' AND task = 'streaming')"
    while not Path("folder/half.txt").exists() or len(plan.sql(calls)) < 3:
        time.sleep(0.05)
    os._exit(0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (process := multiprocessing.get_context("spawn").Process(target=work, args=[folder])).start()
        process.join()
        assert process.exitcode == 0
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
