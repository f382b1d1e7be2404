"""The tree's estimate of what is left agrees with `preview`."""

import pytest
from helpers import Latch, restarted, states, until

from orchestrate_kit.engine.run.estimates import MEASURED_RANGE
from orchestrate_kit.plan import session_of
from orchestrate_kit.reports.forecast import forecast

ROWS = {"for_each": "range(10)", "prompt": "Work."}


def left_in(plan):
    return forecast(session_of(plan).overview(), 1)


@pytest.mark.parametrize("restart", [False, True], ids=["cancelled", "killed"])
def test_a_call_that_was_cut_off_does_not_raise_the_estimate(make, api, restart):
    api.script = {"rows/1": (latch := Latch()), "*": "ok"}
    (plan := make({"rows": ROWS}, concurrency=1)).run(background=True)
    latch.wait()
    if restart:
        last = plan.sql("SELECT max(seq) AS seq FROM journal").seq[0]
    plan.pause(now=True)
    plan.wait()
    if restart:
        plan = restarted(plan, client=api.client, keep=f"seq <= {last}")
    api.script = {"*": "ok"}
    plan.run(sample=3)
    assert session_of(plan).overview().ledger.uncertain.usd > 10 * plan.tasks.cost["rows/0"]

    estimate, (low, _), before = left_in(plan).usd, plan.preview().cost, plan.tasks.cost.sum()
    assert estimate == pytest.approx(low / MEASURED_RANGE[0])
    plan.run()
    assert estimate == pytest.approx(plan.tasks.cost.sum() - before, rel=0.05)


def test_a_task_is_not_priced_like_another(make, api):
    api.script = {"essay": "word " * 3000, "*": "ok"}
    (plan := make({"essay": "Write at length.", "title": {"prompt": "Name it.", "needs": "essay"}})).run(until="essay")
    assert not left_in(plan).usd


def test_a_task_that_has_not_been_measured_makes_the_estimate_a_lower_bound(make, api):
    api.script = {"rows/0": "ok", "*": (latch := Latch())}
    (plan := make({"rows": ROWS, "summary": "Sum up {{ rows }}"}, concurrency=1)).run(background=True)
    latch.wait()
    until(lambda: states(plan)["rows/0"] == "COMPLETED")
    assert left_in(plan).usd == pytest.approx(9 * plan.tasks.cost["rows/0"])
    assert left_in(plan).money.startswith("over $")
