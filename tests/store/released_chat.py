"""Writes a store and an export whose replies came as chat completions, with the release that has only those:

PYTHONPATH=CHECKOUT_OF_b6868db python tests/store/released_chat.py tests/store/format_2_chat.zip
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from orchestrate_kit import Plan
from orchestrate_kit.testing import ScriptedAPI, ToolCall, Turns

PLAN = """
models:
  gpt: {id: gpt-5.5, api: openai}
  local: {id: qwen3, api: openai}
  judge: gpt
prices: {qwen3: 0}
tasks:
  rows: {for_each: [1, 2], prompt: "Is {{ item }} odd?", output: bool, model: gpt, success: It is a bool.}
  timed: {prompt: What is the time?, tools: clock, output: {enum: [noon, night]}, model: gpt}
  timed_here: {prompt: What is the time?, tools: clock, output: int, model: local, bare: true}
  thought: {prompt: "Which city?", model: local}
  after: {prompt: "Where is {{ thought }}?", model: local}
"""
RESULTS = {
    "rows/0": True,
    "rows/1": False,
    "timed": "noon",
    "timed_here": 12,
    "thought": "<think>Hmm.</think>Paris",
    "after": "France",
}
CELL = "def clock():\n    return 'noon'"


def notebook():
    exec(CELL, names := {"__name__": "__main__"})
    return names


if __name__ == "__main__":
    archive, call = str(Path(sys.argv[1]).resolve()), ToolCall("clock")
    script = RESULTS | {"timed": Turns(call, '"noon"'), "timed_here": Turns(call, 12)}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        plan = Plan(PLAN, "chat", notebook(), client=ScriptedAPI(script).client)
        assert plan.run().outcome == "finished"
        plan.export("published")
        shutil.make_archive(archive.removesuffix(".zip"), "zip", folder)
