"""Random draws in templates: each task has its own, and keeps them."""

import os
import random
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import restarted

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.values.chance import Draws

ARM = "{{ arms | random }}"
NUMBER = "{{ range(10**9) | random }}"


@pytest.fixture(autouse=True)
def notebook(names, api):
    names.update(arms=["gain", "loss"], pool=pd.DataFrame({"word": list("abcdef")}), random=random, np=np)
    names.update(people=pd.DataFrame({"id": [f"p{n}" for n in range(12)]}), same=lambda value: value)
    api.script = lambda request: request.prompt


def bare(prompt, **keys):
    return {"prompt": prompt, "bare": True, **keys}


def given(template, **keys):
    return {"python": "same", "args": {"value": template}, **keys}


def by_person(plan, task="t"):
    return dict(zip(plan[task].id, plan[task].result, strict=True))


def test_draws_are_worked_out_as_they_always_were(make):
    """Another result here means that every study with a draw would be assigned anew, and paid for again."""
    plan = make({"t": given("{{ range(1000) | random }} {{ range(4) | shuffle }}", for_each=[1, 2])}, seed=7)
    assert list(plan.run().results["t"].result) == ["479 [3, 0, 2, 1]", "844 [3, 1, 0, 2]"]


def test_each_value_and_each_order_is_about_as_likely():
    draws = Draws()
    for counts in (
        Counter(draws.choice("abcdef") for _ in range(6000)),
        Counter(str(draws.shuffled([1, 2, 3])) for _ in range(6000)),
    ):
        assert (len(counts), min(counts.values()) > 880) == (6, True)


@pytest.mark.parametrize("key", [None, "id"])
def test_a_row_keeps_its_draw(make, api, names, key):
    task = bare(f"{{{{ item.id }}}} {NUMBER}", for_each="people", key=key)
    shown = (plan := make({"t": task})).preview().prompts["t/p0" if key else "t/0"]
    plan.run(sample=3), plan.run()
    first = by_person(plan)
    assert (first["p0"], len({text.split()[1] for text in first.values()})) == (shown, 12)
    names["people"] = pd.DataFrame({"id": ["new", *names["people"].id[::-1]], "age": 30})
    (plan := make({"renamed": task})).run()
    (plan := restarted(plan, names, api.client)).run()
    assert (by_person(plan, "renamed").items() > first.items(), len(api.requests)) == (True, 13)


def test_a_replay_makes_the_same_draws_and_the_methods_give_the_seed(make, names):
    (plan := make({"t": bare(NUMBER, for_each="people")}, seed=42)).run()
    assert "`seed: 42`" in (plan.export("out") / "README.md").read_text()
    again = Plan("recorded: out\n" + Path("out/plan.yaml").read_text(), "again", names)
    assert again.run(offline=True).outcome == "finished"
    assert by_person(again) == by_person(plan)


def test_another_seed_gives_other_draws_and_costs_nothing_elsewhere(make, api):
    tasks = {"t": bare(NUMBER), "other": bare("Other.")}
    first = make(tasks).run().results["t"]
    assert "the seed changed" in make(tasks, seed=1).why("t")
    assert make(tasks, seed=1).run().results["t"] != first == make(tasks).run().results["t"]
    assert len(api.requests) == 3


def test_every_draw_is_independent_of_every_other(make, api, names):
    names["both"] = lambda a, b: f"{a} {b}"
    everywhere = {"system": NUMBER, "examples": [{"prompt": NUMBER, "reply": NUMBER}], "params": {"top": NUMBER}}
    steps = {"one": bare(f"{NUMBER} {NUMBER}", **everywhere), "two": bare(NUMBER)}
    tasks = {
        "rows": {"for_each": ["same", "same"], "repeat": 2, "tasks": steps},
        "a": bare(NUMBER),
        "b": bare(NUMBER),
        "loop": bare(NUMBER, until="round == 2"),
        "f": {"python": "both", "args": {"a": NUMBER, "b": NUMBER}},
    }
    numbers = (plan := make(tasks)).run().results["f"].split()
    for body in (request.body for request in api.requests):
        numbers += [one for text in (body.get("system"), body.get("top")) if text for one in [str(text)]]
        numbers += [one for message in body["messages"] for one in str(message["content"]).split()]
    assert len(set(numbers)) == len(numbers) == 4 * 7 + 6
    plan.run()
    assert len(api.requests) == 12


@pytest.mark.parametrize(
    "expression",
    [
        "arms | random",
        "sets | random",
        "named | random",
        "pool.word | random",
        "(pool | random).word",
        "[arms] | map('random') | first",
        "(arms | shuffle)[0]",
        "random.choice(arms)",
        "random.random() < 0.5",
        "np.random.choice(arms)",
        "pool.sample(2)",
        "pool.word.sample(1).item()",
    ],
)
def test_each_way_to_draw_differs_by_row_and_is_kept(make, api, names, expression):
    names.update(sets={"x", "y"}, named={"a": "x", "b": "y"})
    before = random.getstate()
    plan = make({"t": bare(f"{{{{ {expression} }}}}", for_each="people")})
    for _ in range(2):
        assert plan.run().results["t"].result.nunique() > 1
    assert (len(api.requests), random.getstate()) == (12, before)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ({"prompt": "Go.", "when": "[true, false] | random"}, {}),
        ({"prompt": "Go.", "model": "{{ ['low', 'high'] | random }}"}, {}),
        ({"prompt": "Go.", "files": "{{ arms | random }}.txt"}, {}),
        ({"prompt": "Go.", "examples": "pool.sample(2).assign(prompt='P').rename(columns={'word': 'reply'})"}, {}),
        ({"prompt": "Go."}, {"context": ARM}),
        ({"tasks": {"inner": bare("{{ n }}", for_each="[range(99) | random]", each="n")}}, {}),
        (bare("{{ items }}", reduce="range(9) | shuffle"), {}),
    ],
)
def test_a_draw_under_any_key_differs_by_row_and_is_kept(make, api, tmp_path, task, settings):
    for arm in ("gain", "loss"):
        (tmp_path / "work" / f"{arm}.txt").write_text(arm)
    plan = make({"t": {"for_each": [0] * 12, **task}}, **settings)
    assert plan.run().outcome == "finished"
    sent = [str(request.body) for request in api.requests]
    assert 0 < len(sent) < 12 if "when" in task else len(set(sent)) > 1
    plan.run()
    assert len(api.requests) == len(sent)


def test_a_command_runs_with_the_draw_that_it_is_fingerprinted_by(make):
    check = {"shell": f"echo {NUMBER} >> checked"}
    plan = make({"t": {"for_each": "range(3)", "shell": f"echo {NUMBER} | tee -a ran", "check": check}})
    plan.run(), plan.run()
    numbers = (Path("ran").read_text() + Path("checked").read_text()).split()
    assert len(set(numbers)) == len(numbers) == 6


@pytest.mark.parametrize("expression", ["pick()", "rng.choice(arms)", "uuid.uuid4()", "fresh(item)"])
def test_chance_that_cannot_be_seeded_is_refused(make, names, expression):
    names.update(pick=lambda: random.choice("ab"), rng=np.random.default_rng(0), uuid=uuid)
    names["fresh"] = lambda item: np.random.default_rng().random()
    with pytest.raises(PlanError, match="another one each time"):
        make({"t": bare(f"{{{{ {expression} }}}}", for_each="range(3)")})


def test_it_is_refused_before_any_spend_if_it_shows_only_in_the_run(make, api, names):
    names["vary"] = lambda text: f"{text} {random.random()}"
    report = make({"a": {"shell": "echo a"}, "b": "{{ vary(a) }}"}).run()
    assert ("another one each time" in report.causes["b"], api.requests) == (True, [])


def test_a_generator_with_a_seed_of_its_own_is_left_alone(make):
    template = "{{ random.Random(item).random() }} {{ pool.sample(1, random_state=item).word.item() }}"
    word = pd.Series(list("abcdef")).sample(1, random_state=5).item()
    assert make({"t": given(template, for_each=[5])}).run().results["t/0"] == f"{random.Random(5).random()} {word}"


def test_a_set_has_the_same_order_in_every_process():
    code = """if True:
        from orchestrate_kit.values.templates import slot
        uses = slot("[s | join, s | first, list(s), s | map('upper') | list, s | random]", ())
        print(uses.evaluate({"s": set("abcdefgh"), "list": list}.get))"""
    shown = {
        subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True
        ).stdout
        for seed in "12"
    }
    assert len(shown) == 1
