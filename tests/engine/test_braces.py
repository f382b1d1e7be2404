"""Wherever `{{ }}` can be written in a plan, it is filled in or refused."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import worked

from orchestrate_kit import PlanError
from orchestrate_kit.core.spec import Settings, Spec

SLOT = "{{ word }}"
ASK = {"prompt": "Go."}

# For each key that fills `{{ }}` in: a task or a plan that shows it, by sending or giving the value of `word`.
FILLED = {
    "prompt": {"prompt": SLOT},
    "shell": {"shell": f"echo {SLOT}"},
    "value": {"value": SLOT},
    "calls": {"shell": f"echo {SLOT}", "calls": SLOT},
    "args": {"python": "same", "args": {"value": {"deep": [f"a {SLOT}"]}}},
    "model": ASK | {"model": SLOT},
    "effort": ASK | {"effort": "{{ 'low' if word }}", "system": SLOT},
    "temperature": ASK | {"temperature": "{{ len(word) / 10 }}", "model": "claude-haiku-4-5", "system": SLOT},
    "system": ASK | {"system": SLOT},
    "success": ASK | {"success": SLOT},
    "examples": ASK | {"examples": [{"prompt": "P", "reply": SLOT}]},
    "params": ASK | {"params": {"metadata": {"user_id": SLOT}}},
    "check": {"shell": "echo marker", "check": {"shell": f"test {{{{ result }}}} = {SLOT}"}},
    "files": ASK | {"files": f"{SLOT}.txt"},
    "produces": {"shell": "touch marker.out; echo marker", "produces": f"{SLOT}.out"},
    "workspace": {"shell": "pwd", "workspace": SLOT},
    "for_each": {"prompt": "{{ item }}", "for_each": "{{ [word] }}"},
    "reduce": {"prompt": "{{ items }}", "reduce": "{{ [word] }}"},
    "when": {"shell": "echo marker", "when": "{{ word == 'marker' }}"},
    "until": {"shell": "echo marker", "until": "{{ result == word }}"},
    "tasks": {"tasks": {"inner": SLOT}},
}
FILLED_SETTINGS = {"context": {"context": SLOT}, "defaults": {"defaults": {"system": SLOT}}}

# Other keys must refuse it, alone and in a list. These are more ways to write it under a key.
ALSO_REFUSED = [
    ("output", {"type": "string", "description": SLOT}),
    ("output", {"type": "object", "properties": {SLOT: {"type": "string"}}}),
    ("output", f"Literal['{SLOT}']"),
    ("tools", [{"mcp": f"serve {SLOT}"}]),
    ("sandbox", {"read": [SLOT]}),
    ("decompose", {"depth": SLOT}),
    ("check", SLOT),
    ("for_each", [f"For {SLOT}"]),
    ("for_each", {"side": {"pro": "For {{ side }}"}}),
    ("reduce", [{"text": SLOT}]),
    ("when", f"'a' == '{SLOT}'"),
    ("when", f"{SLOT} {SLOT}"),
    ("examples", f"See {SLOT}"),
]
ALSO_REFUSED_SETTINGS = [
    ("models", {"low": SLOT}),
    ("models", {"mine": {"id": "m", "url": f"http://127.0.0.1/{SLOT}"}}),
    ("prices", {SLOT: 0}),
    ("budget", {"usd": SLOT}),
    ("defaults", {"output": {"enum": [SLOT]}}),
]


def every_other_key(model, filled):
    return [(key, value) for key in model.model_fields if key not in filled for value in (SLOT, [SLOT])]


@pytest.fixture(autouse=True)
def notebook(names):
    names.update(word="marker", same=lambda value: value)


@pytest.mark.parametrize("key", [*FILLED, *FILLED_SETTINGS])
def test_these_keys_fill_it_in(make, api, key):
    Path("marker.txt").write_text("A file.")
    plan = make(
        {"t": FILLED.get(key, ASK)}, prices={"marker": 0, "claude-haiku-4-5": 0}, **FILLED_SETTINGS.get(key, {})
    )
    assert plan.run().outcome == "finished"
    seen = json.dumps([request.body for request in api.requests]) if api.requests else str(plan["t"])
    assert ("marker" in seen, "word" in " ".join(re.findall(r"\{\{.*?\}\}", seen))) == (True, False)


@pytest.mark.parametrize(("key", "value"), every_other_key(Spec, FILLED) + ALSO_REFUSED)
def test_every_other_key_of_a_task_refuses_it(make, key, value):
    with pytest.raises(PlanError, match=r"Task `t`: .*\{\{"):
        make({"t": ({} if key == "python" else ASK) | {key: value}})


@pytest.mark.parametrize(("key", "value"), every_other_key(Settings, FILLED_SETTINGS) + ALSO_REFUSED_SETTINGS)
def test_every_other_key_of_a_plan_refuses_it(make, key, value):
    with pytest.raises(PlanError, match="is not filled in under"):
        make({"t": ASK}, **{key: value})


def test_an_example_can_hold_a_result_and_follows_it(make, api):
    second = {"prompt": "Why?", "examples": [{"prompt": "Do you, {{ item }}?", "reply": "{{ first }}"}], "bare": True}
    for answer in ("yes", "no"):
        make({"first": {"shell": f"echo {answer}"}, "second": second | {"for_each": ["Ann"]}}).run()
        assert [one["content"] for one in api.requests[-1].body["messages"][:2]] == ["Do you, Ann?", answer]


def test_an_argument_that_is_one_slot_is_the_value_itself_and_each_row_gets_a_copy(make, names):
    names.update(table=pd.DataFrame({"n": [1, 2]}), take=lambda rows, n: int(rows.pop("n").sum()) * n)
    plan = make({"t": {"for_each": [1, 2], "python": "take", "args": {"rows": "{{ table }}", "n": "{{ item + 1 }}"}}})
    assert list(plan.run().results["t"].result) == [6, 9]
    plan.run()
    assert worked(plan) == []
    names["table"] = pd.DataFrame({"n": [5]})
    assert list(plan.run().results["t"].result) == [10, 15]


def test_a_number_in_params_stays_a_number(make, api):
    make({"t": ASK | {"repeat": 2, "params": {"seed": "{{ repeat }}"}}}).run()
    assert sorted(request.body["seed"] for request in api.requests) == [1, 2]


def test_braces_in_data_stay_as_they_are(make, api, names):
    def spawner(task):
        task.spawn("child", python="same", args={"value": {SLOT: [f" {SLOT} {{{{{{", "{{"]}})

    names.update(spawner=spawner, shots=[{"prompt": SLOT, "reply": "R"}])
    tasks = {
        "spawner": {"python": "spawner"},
        "literal": {"python": "same", "args": {"value": SLOT}, "output": {"const": SLOT}, "literal": True},
        "wiki": {"for_each": ["{{cite web|a}} {{"], "python": "same", "args": {"value": "{{ item }}"}},
        "shots": ASK | {"examples": "shots"},
    }
    results = make(tasks).run().results
    assert results["spawner/child"] == {SLOT: [f" {SLOT} {{{{{{", "{{"]}
    assert (results["literal"], results["wiki/0"]) == (SLOT, "{{cite web|a}} {{")
    assert api.requests[0].body["messages"][0]["content"] == SLOT
