"""An interrupt can land anywhere in a thread that waits for the engine, and must leave no lock held."""

import subprocess
import sys

import pytest

# Python handles a signal when a function begins or a C function returns. This interrupts each such moment in turn.
PROGRAM = """
import itertools, sys
from orchestrate_kit import Plan
from orchestrate_kit.engine.api import commands
from orchestrate_kit.plan import session_of

def is_interrupted_at(moment):
    moments = itertools.count()

    def interrupt(frame, event, _):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        session_of(plan).send(command)
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False

command = commands.{command}
plan = Plan("tasks: {{a: {{shell: 'until test -e go; do sleep 0.02; done'}}}}", "p", {{}})
plan.run(background=True)
tried = list(itertools.takewhile(is_interrupted_at, itertools.count()))
open("go", "w").close()
print(len(tried) > 5, plan.wait().outcome, plan.tasks.state["a"])
"""


@pytest.mark.parametrize("command", ["Wait(0.001)", "TakeSnapshot()"])
def test_the_run_goes_on_wherever_an_interrupt_lands(command):
    words = [sys.executable, "-c", PROGRAM.format(command=command)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True finished READY\n", "")
