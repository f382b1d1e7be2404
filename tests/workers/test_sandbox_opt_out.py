"""`sandbox: false` is a value of its own, since leaving the key out confines an agent."""

import shutil

import pytest

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.store.records import parse
from orchestrate_kit.testing import ToolCall, Turns


@pytest.mark.skipif(not shutil.which("bwrap"), reason="It needs bubblewrap.")
@pytest.mark.parametrize("in_defaults", [False, True])
def test_opting_out_is_an_edit_and_is_exported(make, api, monkeypatch, in_defaults):
    monkeypatch.setenv("PLACE", "outside")
    api.script = Turns(ToolCall("shell", command="echo ${PLACE:-inside}"), lambda asked: str(asked.tool_results[-1]))
    task, opt_out = {"prompt": "Look.", "tools": "shell"}, {"sandbox": False}
    assert "inside" in make({"a": task}).run().results["a"]
    plan = make({"a": task}, defaults=opt_out) if in_defaults else make({"a": task | opt_out})
    assert "outside" in plan.run().results["a"]
    plan.export("out")
    assert "outside" in Plan.from_file("out/plan.yaml", name="copy", client=api.client).run().results["a"]


def test_a_stored_null_is_an_opt_out():
    assert (parse(Spec, '{"sandbox": null}').sandbox, parse(Spec, "{}").sandbox) == (False, None)


def test_a_misspelt_key_is_named(make):
    with pytest.raises(PlanError, match="network"):
        make({"a": {"shell": "true", "sandbox": {"netwrok": True}}})
