"""Writes a store whose results rest on the fingerprints of code, and one of which is a pickled `Row`.

`format_1_code.zip` was written by the first release with `python released_code.py format_1_code.zip`, under
Python 3.11. Bytecode differs between versions of Python, so only that version can reuse its functions' results.
"""

import contextlib
import shutil
import sys
import tempfile

from orchestrate_kit import Plan
from orchestrate_kit.testing import ScriptedAPI, ToolCall, Turns

NOTEBOOK = """
import dataclasses, enum, math
import pandas as pd
from pydantic import BaseModel, Field
papers = pd.DataFrame({"id": ["a", "b"], "text": ["one", "one two"], "n": [1.5, -2.0]})
BOOK = {"x": "A code."}
class Arm(enum.StrEnum):
    CONTROL = "control"
class Verdict(BaseModel):
    include: bool = Field(description="Whether to keep it")
    arm: Arm = Arm.CONTROL
@dataclasses.dataclass
class Summary:
    mean: float
def lookup(code: str) -> str:
    "Looks a code up."
    return BOOK[code]
def keep(item): return item
def summarise(screen) -> Summary: return Summary(math.sqrt(len(screen)))
def is_included(verdict: Verdict): return verdict.include
def clipped(): return papers.n.clip(lower=0).tolist()
"""
PLAN = """
tasks:
  screen:
    for_each: papers
    key: id
    prompt: Screen {{ item.text }}
    output: Verdict
    tools: lookup
    check: is_included
    success: It is right.
  series: {for_each: "papers.sort_values('n').text", prompt: "Translate {{ item }}"}
  rows: {for_each: papers, python: keep}
  summary: {python: summarise}
  clipped: {python: clipped}
  report: {prompt: "Report {{ clipped }}", needs: [summary, screen, rows]}
"""


def notebook():
    exec(NOTEBOOK, names := {"__name__": "__main__"})
    return names


if __name__ == "__main__":
    api = ScriptedAPI({"screen/*": Turns(ToolCall("lookup", code="x"), {"include": True})})
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            assert Plan(PLAN, "code", notebook(), client=api.client).run().outcome == "finished"
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
