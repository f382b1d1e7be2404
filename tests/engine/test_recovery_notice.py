"""What was cut off is reported to whoever asks, whichever process put the store right."""

import subprocess
import sys

import pytest
from helpers import states, until

from orchestrate_kit import Plan

CUT_OFF = "Queued again, having been under way: `slow`."


def recover():
    return subprocess.check_output([sys.executable, "-m", "orchestrate_kit", "recover"], text=True)


@pytest.mark.parametrize("ending", ["crash", "restart"])
def test_a_second_notebook_that_is_watching_does_not_swallow_the_notice(kernel, ending):
    first = kernel()
    first.run("def slow():\n    import time; time.sleep(60)")
    first.run("%%plan p\ntasks: {slow: {python: slow}}")
    first.run("%plan run --background")
    watching = Plan.recover("p", {})
    until(lambda: states(watching) == {"slow": "RUNNING"})
    first.kill() if ending == "crash" else first.manager.shutdown_kernel()
    until(lambda: states(watching) == {"slow": "QUEUED"})
    assert CUT_OFF in recover()
    assert CUT_OFF not in recover()
