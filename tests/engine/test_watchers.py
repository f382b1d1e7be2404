"""Whichever command or process reads a changed store first, the others still hear of the change."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
from helpers import states, until

from orchestrate_kit import Plan
from orchestrate_kit.plan import session_of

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


def test_a_tree_is_told_when_a_query_has_taken_in_the_run_of_another_process():
    plan = Plan({"tasks": {"a": {"shell": "true"}}}, "p", {})
    session_of(plan).watchers.add(tree := Mock())
    subprocess.run([sys.executable, "-m", "orchestrate_kit", "run"], check=True)
    plan.preview()
    tree.notice.assert_called_once()
