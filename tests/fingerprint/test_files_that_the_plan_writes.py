"""What the plan's own tasks write counts for those that come after them, and never makes the plan run for ever."""

import os
from pathlib import Path

import pytest
from helpers import worked

from orchestrate_kit.engine.api.upkeep import Clean
from orchestrate_kit.plan import session_of

CODE = """
import json, os
from pathlib import Path
FACTOR = 2
def clean():
    Path('clean.txt').write_text(str(int(open('raw.txt').read()) * FACTOR))
    return 'clean.txt'
def fit(): return int(open('clean.txt').read())
def look(): return open('raw.txt').read()
def bump():
    Path('raw.txt').write_text(str(int(open('raw.txt').read()) + 1))
    return 'bumped'
def cached(item):
    known = json.load(open('cache.json')) if os.path.exists('cache.json') else {}
    if item % 2 == 0:
        Path('cache.json').write_text(json.dumps(known | {str(item): item}))
    return known.get('offset', 0) + item
"""


@pytest.fixture(autouse=True)
def project(isolated, names, write):
    exec(CODE, names)
    write("raw.txt", 1)


def settled(plan):
    plan.run()
    return worked(plan) == []


def test_a_file_that_an_earlier_task_wrote_counts_although_its_result_is_the_same(make, names):
    plan = make({"clean": {"python": "clean"}, "fit": {"python": "fit", "needs": "clean"}})
    assert plan.run().results["fit"] == 2
    names["FACTOR"] = 3
    assert plan.run().results["fit"] == 3
    names["FACTOR"] = 2
    assert (plan.run().results["fit"], Path("clean.txt").read_text()) == (2, "2"), "the file is written again"
    assert worked(plan) == ["clean"]
    os.remove("clean.txt")
    assert settled(plan)


def test_a_file_that_another_task_wrote_counts_without_needs(make, names):
    plan = make({"clean": {"python": "clean"}, "fit": {"python": "fit"}}, concurrency=1)
    plan.run()
    names["FACTOR"] = 3
    assert plan.run().results["fit"] == 3
    assert settled(plan)


def test_a_file_that_is_updated_in_place_is_stale_only_when_a_person_edits_it(make, write):
    plan = make({"look": {"python": "look"}, "bump": {"python": "bump", "needs": "look"}})
    plan.run()
    assert settled(plan)
    write("raw.txt", 10)
    assert (plan.run().results["look"], Path("raw.txt").read_text()) == ("10", "11")
    session_of(plan).send(Clean(True))
    assert settled(plan)


def test_rows_that_share_a_cache(make, write):
    plan = make({"t": {"for_each": "range(6)", "python": "cached"}}, concurrency=1)
    plan.run()
    assert settled(plan)
    write("cache.json", '{"offset": 10}')
    plan.run(sample=2)
    assert plan.run().results["t"].result.tolist() == list(range(10, 16))
    assert settled(plan)


def test_commands_that_share_a_folder_for_their_outputs(make, write):
    write("save.sh", 'date +%N > "$1/$(echo $2).txt"')
    write("results/earlier.txt")
    plan = make({name: {"shell": f"sh save.sh results {name}"} for name in "ab"}, concurrency=1)
    plan.run()
    assert settled(plan)
