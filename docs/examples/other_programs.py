"""Two programs from PyPI, unchanged, with their model calls under a plan's budget and on its record.

    pip install mini-swe-agent gepa 'orchestrate-kit[openai]'
    python docs/examples/other_programs.py

The replies are scripted, so this needs no key. It runs the plan, exports it, and replays it offline in another folder.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from orchestrate_kit import Plan
from orchestrate_kit.testing import ScriptedAPI, ToolCall, Turns

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or LiteLLM, which both programs use, downloads its price list

SOURCE = """
budget: 2
models: {gpt: {id: gpt-5.5, api: openai}}
tasks:
  fix:
    shell: |
      export MSWEA_CONFIGURED=1 MSWEA_COST_TRACKING=ignore_errors LITELLM_LOCAL_MODEL_COST_MAP=True
      mini --model openai/gpt-5.5 --task 'Mend double.py.' --yolo --exit-immediately >&2 && cat double.py
    calls: gpt
    workspace: {copy: repo}
    sandbox: true
  optimise: {python: optimise, calls: gpt}
"""


def optimise():
    import gepa

    words = ["cat", "dog", "owl"]
    examples = [{"input": word, "answer": word.upper(), "additional_context": {}} for word in words]
    models = {"task_lm": "openai/gpt-5.5", "reflection_lm": "openai/gpt-5.5"}
    found = gepa.optimize({"system": "Repeat the word."}, examples, max_metric_calls=12, **models)
    return found.best_candidate["system"]


def for_gepa(request):
    if len(request.body["messages"]) == 1:  # it asks for a better prompt
        return "```\nRepeat the word in capitals.\n```"
    return request.prompt.upper() if "capitals" in request.body["messages"][0]["content"] else request.prompt


def main():
    commands = ["cat double.py", "sed -i 's/x + 2/x * 2/' double.py", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    api = ScriptedAPI({"fix": Turns(*(ToolCall("bash", command=one) for one in commands)), "optimise": for_gepa})
    with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        with contextlib.chdir(here):
            Path("repo").mkdir()
            Path("repo/double.py").write_text("def double(x): return x + 2\n")
            plan = Plan(SOURCE, "others", globals(), client=api.client)
            print(report := plan.run(), results := dict(report.results), f"{len(api.requests)} calls", sep="\n")
            assert results == {"fix": "def double(x): return x * 2", "optimise": "Repeat the word in capitals."}
            plan.export(Path(there, "export"))
            shutil.copytree("repo", Path(there, "repo"))
        with contextlib.chdir(there):
            print(replay := Plan.from_export("export", namespace=globals()).run(offline=True))
            assert (dict(replay.results), replay.spent) == (results, 0)


if __name__ == "__main__":
    main()
