"""Stored results are filed under these values. If one changes, users pay again for work that they have.

Add to the plan freely, and write the new values with `python tests/engine/test_golden.py`. Never change an old one.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from orchestrate_kit import Plan
from orchestrate_kit.plan import session_of
from orchestrate_kit.store.records import dump
from orchestrate_kit.testing import ScriptedAPI, ToolCall, Turns

GOLDEN = Path(__file__).with_name("golden.json")
NOTEBOOK = """
import pandas as pd, pydantic
papers, LIMIT, TOPIC = pd.DataFrame({"id": ["a", "b"], "n": [1, 2]}), 2, "sleep"
class Verdict(pydantic.BaseModel):
    include: bool
def lookup(code: str) -> int: return LIMIT
def double(item, scale): return round(item.n * scale, ndigits=1)
def split(task, command): task.spawn("part", prompt="A part.")
def is_fine(result): return True
"""
PLAN = """
context: On {{ TOPIC }}.
tasks:
  command: {shell: "echo {{ TOPIC }} > out.txt", produces: out.txt, check: {shell: "test -z {{ result }}"}}
  effect: {shell: echo effect, workspace: folder, output: str}
  lead: {prompt: Lead., needs: effect, files: out.txt, success: Whole., effort: low, model: [low, high]}
  group:
    needs: command
    success: Both are there.
    tasks: {first: One., second: "After {{ first }}"}
  outline: {prompt: Outline., tasks: {below: Go on.}}
  rows: {for_each: papers, key: id, tasks: {read: "Read {{ item.n }}", inner: {for_each: [1], prompt: Look.}}}
  grid: {for_each: {seed: [1, 2], word: [x]}, prompt: Try.}
  table: Sum up {{ grid }}
  code_typed: {prompt: Judge., output: Verdict, tools: [lookup, read], check: is_fine}
  code_rows: {for_each: papers, python: double, args: {scale: 2}, output: float}
  code_split: {python: split, check: is_fine}
"""


def values():
    exec(NOTEBOOK, names := {"__name__": "__main__"})
    spawn = Turns(ToolCall("spawn_subtask", name="part", prompt="A part."), "Split.")
    plan = Plan(PLAN, "p", names, client=ScriptedAPI({"lead": spawn, "code_typed": {"include": True}}).client)
    assert plan.run().outcome == "finished"
    found = {}
    for task in session_of(plan).overview().every_task():
        found[task.id] = json.loads(dump(task.definition)) | {"spec": None}
        found[task.id].pop("sample_place", None)  # it only orders a sample
        fingerprint = json.loads(dump(task.status)).get("fingerprint")
        if fingerprint:
            fingerprint.pop("shared", None)  # it only lets rows be checked together
        found[task.id] |= {"fingerprint": fingerprint, "digest": task.status.result.digest}
    for task, data in plan.sql("SELECT task, data FROM all_attempts ORDER BY seq").values:
        found[task]["key"] = json.loads(data)["key"]
    return found


def test_identities_and_fingerprints_are_as_they_were():
    found = values()
    for task, expected in json.loads(GOLDEN.read_text()).items():
        if sys.version_info[:2] == (3, 11) or not task.startswith("code_"):  # bytecode differs between versions
            assert found[task] == expected, task


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = (f"{json.dumps(task)}: {json.dumps(value)}" for task, value in sorted(values().items()))
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
