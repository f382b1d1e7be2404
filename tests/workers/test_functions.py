import os
import sys
import threading
import time

import numpy as np
import pytest

from orchestrate_kit import PlanWarning
from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of


def test_an_error_shows_the_users_own_frames_and_none_of_ours(make, names):
    def divide():
        return 1 / 0

    names["divide"] = divide
    plan = make({"a": {"python": "divide"}})
    plan.run()
    why = plan.why("a")
    assert "ZeroDivisionError" in why
    assert "return 1 / 0" in why
    assert "orchestrate_kit/" not in why


def test_sys_exit_fails_the_task_and_not_the_engine(make, names):
    names["leave"] = lambda: sys.exit(3)
    assert make({"a": {"python": "leave"}}).run().causes == {"a": "error: SystemExit: 3"}


@pytest.mark.parametrize("timeout", [None, 60])
def test_printed_output_goes_to_the_transcript_and_spawns_come_back(make, names, capsys, timeout):
    def talk(task):
        print("to out")
        print("to err", file=sys.stderr)
        task.spawn("child", python=lambda: "spawned")
        return os.getpid()

    names["talk"] = talk
    plan = make({"a": {"python": "talk", "timeout": timeout}})
    assert plan.run().results["a"] == {"child": "spawned"}
    history = session_of(plan).send(ReadHistory("a"))
    assert history.attempts[0].transcript == [("printed", "to out\nto err\n")]
    assert (plan.sql("SELECT value FROM results WHERE task = 'a'").value[0] == str(os.getpid())) == (timeout is None)
    assert capsys.readouterr() == ("", "")


def test_a_function_that_overruns_is_stopped(make, names):
    names["sleep"] = lambda: time.sleep(300)
    assert make({"a": {"python": "sleep", "timeout": 0.1}}).run().blocked == {"a": "timeout"}


def test_a_child_that_dies_is_an_error(make, names):
    names["die"] = lambda: os._exit(7)
    assert "ended with status 7" in make({"a": {"python": "die", "timeout": 60, "retries": 0}}).run().causes["a"]


def test_what_cannot_be_sent_to_a_child_is_explained(make, names):
    lock = threading.Lock()
    names["locked"] = lambda: lock.locked()
    with pytest.warns(PlanWarning, match="cannot be fingerprinted"):
        report = make({"a": {"python": "locked", "timeout": 60}}).run()
    assert "Create that object inside the function" in report.causes["a"]


@pytest.mark.parametrize(
    ("verdict", "passes"), [(True, True), (None, True), (np.True_, True), (False, False), (np.False_, False)]
)
def test_a_check_fails_by_returning_false(make, names, verdict, passes):
    names["check"] = lambda result: verdict
    assert (make({"a": {"shell": "echo", "check": "check"}}).run().outcome == "finished") == passes


def test_a_dependent_cannot_change_what_another_gets(make, names):
    names |= {"numbers": lambda: [1, 2], "spoil": lambda a: a.clear(), "total": lambda a, b: sum(a)}
    assert (
        make({"a": {"python": "numbers"}, "b": {"python": "spoil"}, "c": {"python": "total"}}).run().results["c"] == 3
    )
