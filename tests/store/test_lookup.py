"""What tasks did before is fetched for many at a time, and gives the same answers however little of it is cached."""

import random

import pandas as pd
import pytest
from helpers import called, restarted, worked

from orchestrate_kit import Plan
from orchestrate_kit.engine.state import past_cache
from orchestrate_kit.store import journal, lookup
from orchestrate_kit.testing import ScriptedAPI


@pytest.fixture
def fetches(monkeypatch):
    """How many owners each lookup asked for."""
    sizes, records_of = [], lookup.records_of
    monkeypatch.setattr(
        lookup, "records_of", lambda store, owners: sizes.append(len(owners)) or records_of(store, owners)
    )
    return sizes


def double(item):
    return 2 * item


def length(text):
    return len(text)


def test_a_first_run_looks_nothing_up_and_an_edit_to_one_row_little(make, names, fetches, monkeypatch):
    monkeypatch.setattr(past_cache, "CAPACITY", 100)
    names |= {"double": double, "numbers": list(range(1500))}
    (plan := make({"rows": {"for_each": "numbers", "python": "double"}})).run()
    assert len(fetches) <= 1  # for the rows that the finished tree shows
    names["numbers"][700] = -1
    (plan := restarted(plan, names)).run()
    assert (worked(plan), len(fetches) <= 5) == (["rows/700"], True)


def test_more_repeats_need_no_lookup_for_each_row(make, names, fetches):
    names |= {"double": double, "numbers": list(range(300))}
    make({"rows": {"for_each": "numbers", "python": "double", "repeat": 2}}).run()
    plan = restarted(make({"rows": {"for_each": "numbers", "python": "double", "repeat": 3}}), names)
    plan.run()
    assert (len(worked(plan)), len(fetches) <= 5) == (300, True)


def test_rows_take_over_from_departed_ones_in_any_order_with_few_lookups(make, names, fetches, monkeypatch):
    monkeypatch.setattr(past_cache, "CAPACITY", 50)
    monkeypatch.setattr(lookup, "RECORDS_IN_A_PART", 500)
    texts = [f"text {number}" for number in range(300)]
    names["table"] = pd.DataFrame({"id": range(300), "text": texts})
    names["length"] = length
    (plan := make({"rows": {"for_each": "table", "key": "id", "python": "length"}})).run()
    random.Random(0).shuffle(texts)
    names["table"] = pd.DataFrame({"id": range(1000, 1300), "text": texts})
    fetches.clear()
    (plan := restarted(plan, names)).run()
    assert (worked(plan), list(plan["rows"].result)) == ([], list(map(len, texts)))
    assert len(fetches) <= 10


def play(seed, after_each_step):
    """Random edits to a table with identical rows. Gives the calls and the results after each."""
    chance, seen = random.Random(seed), []
    api = ScriptedAPI({"rows/*": lambda request: f"{request.task} in step {len(seen)}"})
    names = {"table": pd.DataFrame({"id": ["a"], "text": ["x"]})}
    tasks = {"rows": {"for_each": "table", "key": "id", "prompt": "Rate {{ item.text }}"}}
    plan = Plan({"concurrency": 1, "tasks": tasks}, f"p{after_each_step.__name__}", names, client=api.client)
    for _ in range(10):
        if seen and chance.random() < 0.3:
            plan.retry(f"rows/{chance.choice(list(names['table'].id))}")
        else:
            ids = chance.sample("abcd", chance.randint(1, 3))
            names["table"] = pd.DataFrame({"id": ids, "text": [chance.choice("xxxy") for _ in ids]})
        api.requests.clear()
        plan.run()
        seen.append((called(api), list(plan["rows"].result)))
        assert len(set(seen[-1][1])) == len(seen[-1][1])  # no two rows share a sample
        plan = after_each_step(plan, names, api.client)
    return seen


@pytest.mark.parametrize("seed", range(2))
def test_what_is_fetched_from_filed_records_is_what_was_kept_in_memory(seed, monkeypatch):
    def stay(plan, *_):
        return plan

    in_memory = play(seed, stay)
    monkeypatch.setattr(journal, "FILE_ON_CLOSING_BYTES", 10_000)
    assert play(seed, restarted) == in_memory
    assert any(len(calls) < len(results) for calls, results in in_memory)
