"""What carries over, and what does not, from a scripted run to a real one and from one release to the next."""

import pytest
from helpers import real_client, restarted

from orchestrate_kit import Plan, cli
from orchestrate_kit.engine.define import written

TASKS = {"rate": {"for_each": "range(3)", "prompt": "Rate {{ item }}.", "max_tokens": 600}}


@pytest.mark.parametrize("cap", [{"usd": 0.05}, {"tokens": 12_000}])
def test_a_budget_that_a_rehearsal_used_up_is_whole_for_the_real_run(make, api, names, cap):
    api.script = "word " * 300
    plan = make(TASKS, budget=cap)
    for _ in range(30):
        if (rehearsal := plan.run()).outcome != "finished":
            break
        plan.retry("rate", all=True)
    assert rehearsal.outcome == "budget"
    assert restarted(plan, client=api.client).run().outcome == "budget"

    real, before = Plan.recover("p", names, client=real_client(api)), plan.log.cost.sum()
    assert "measured" not in repr(real.preview())
    report = real.run()
    assert report.outcome == "finished"
    assert report.spent == pytest.approx(real.log.cost.sum() - before)
    assert restarted(real).run().spent == pytest.approx(report.spent)


def test_real_spend_is_never_set_aside(make, api, names):
    real = Plan({"tasks": {"a": "Work."}}, "p", names, client=real_client(api))
    paid = real.run().spent
    assert make({"a": "Work.", "b": "More."}).run().spent > paid
    real = Plan({"tasks": {"a": "Work.", "b": "More."}}, "p", names, client=real_client(api))
    assert real.run().spent == pytest.approx(paid + real.log.cost.iloc[-1])


def test_a_plan_keeps_its_default_models_when_the_package_has_new_ones(make, api, names, monkeypatch):
    def tasks(rows):
        return {"rate": TASKS["rate"] | {"for_each": f"range({rows})", "success": "It is a rating."}}

    make(tasks(1)).run()
    first = {request.model for request in api.requests}
    monkeypatch.setattr(written, "DEFAULT_MODELS", dict.fromkeys(written.DEFAULT_MODELS, "claude-opus-5"))
    make(tasks(2)).run()
    cli.main(["clean", "--yes"])
    (plan := make(tasks(3))).run()
    plan.export("out")
    Plan.from_file("out/plan.yaml", name="copy", client=api.client).run()
    assert (len(api.requests) >= 6, {request.model for request in api.requests}) == (True, first)
    Plan({"tasks": {"a": "Work."}}, "new", names, client=api.client).run()
    assert api.requests[-1].model == "claude-opus-5"
