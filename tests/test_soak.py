import importlib
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def soak(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("soak")


def test_a_short_soak_finds_no_violation():
    command = [sys.executable, BENCHMARKS / "soak.py", "--kills", "8", "--seed", "0"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "kills: 8 " in ended.stdout
    assert "no violations" in ended.stdout


def test_the_soak_notices_a_real_store_that_forgets_or_does_not_open(soak, tmp_path):
    trial = soak.Trial(tmp_path, shape=2, budget=soak.AMPLE)
    life = trial.advance()
    assert life.seen
    assert {"rows", "tree/left", "essay/body/claim", "screen/0", "count"} <= set(life.started)

    shutil.rmtree(trial.home)
    trial.stored.has_plan = False
    with pytest.raises(soak.Violation) as violation:
        trial.advance()
    for task in ("tree/left", "essay/body/claim", "count"):
        violation.match(f"{task} started again after its result was committed")
    violation.match("research bought a reply again")
    violation.match("the tool call page#3 was made again")
    violation.match("but the API billed")

    (trial.home / "soak.duckdb").write_bytes(b"garbage")
    with pytest.raises(soak.Violation, match="does not open"):
        soak.inspect(trial.home)


def test_each_check_can_fail(soak):
    empty, idle = soak.Stored(), soak.Life()
    good = soak.Stored({"rows": "[1]"}, {"rows": "digest"}, [("rows", "DONE")], spent=1.0)
    twice = replace(good, attempts=good.attempts * 2)
    findings = {
        "rows was lost or changed": soak.losses(good, idle, replace(good, committed={"rows": "[2]"})),
        "rows was lost": soak.losses(good, idle, empty),
        "rows was seen to be finished": soak.losses(empty, soak.Life(seen={"rows"}), empty),
        "the result of rows is not in the store": soak.losses(empty, soak.Life(started=["screen"]), empty),
        "the result of tree is not in the store": soak.losses(empty, soak.Life(started=["tree/left"]), empty),
        "rows started again": soak.repeats(good, [soak.Life(called={"rows"})], good),
        "more often than the log says": soak.repeats(empty, [soak.Life(started=["rows", "rows"])], good),
        "after the one that succeeded": soak.repeats(empty, [idle], twice),
        "the API billed": soak.overspending(good, billed=1.01, budget=2),
        "passes the budget": soak.overspending(good, billed=1, budget=0.99),
        "rows differs": soak.differences(replace(good, results={"rows": "other"}), good, is_final=False),
        "differs from an undisturbed run's": soak.differences(empty, good, is_final=True),
        "rows failed": soak.differences(replace(empty, failed={"rows": "boom"}), good, is_final=False),
    }
    for expected, found in findings.items():
        assert [expected in finding for finding in found] == [True], expected
