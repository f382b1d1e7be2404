"""Another program takes the store just after a command has been committed. The command must still count as done, since
a person who is told that it failed gives it again, and a second `retry` pays twice."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from orchestrate_kit import Plan, cli
from orchestrate_kit.client import SessionClient
from orchestrate_kit.engine.api.commands import TakeRecovery
from orchestrate_kit.plan import session_of
from orchestrate_kit.store import database
from orchestrate_kit.views.clicks import Click, Clicks

HOLDER = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture
def plan(make):
    (plan := make({"a": {"shell": "echo a", "gate": True}, "b": {"shell": "echo {{ a }}"}})).run()
    return plan


@contextmanager
def taken_after_a_commit():
    send = SessionClient.send

    def send_and_lose_the_store(session, command, executor=None):
        reply = send(session, command, executor)
        if command.writes and not isinstance(command, TakeRecovery):  # that one only opens the plan
            [store] = Path(".orchestrate").glob("*.duckdb")
            words = [sys.executable, "-c", HOLDER, store]
            holder = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            holder.stdout.readline()
            os.utime(store)  # as if it had written something
        return reply

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "PATIENCE", 0)
        patch.setattr(SessionClient, "send", send_and_lose_the_store)
        yield


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("retry a", "Queued `a` again."),
        ("accept a", "Accepted `a`."),
        ("reject a Again.", "Rejected `a`."),
        ("reconcile 0", "None of the spend is uncertain."),
        ("rename p q", "Renamed it."),
    ],
)
def test_a_verb_says_what_it_did(plan, line, said, capsys):
    with taken_after_a_commit():
        assert cli.main(line.split()) == 0
    assert capsys.readouterr().out.startswith(said)


def test_a_click_says_that_the_decision_is_saved(plan):
    click = Click("view", 1, "accept", session_of(plan).overview().tasks["a"].version, "a")
    with taken_after_a_commit():
        said = Clicks(session_of(plan)).carry_out(click)
    assert said.startswith("Your decision is saved, but the run was not resumed. The plan `p` is in use")
    assert Plan.recover("p").run().outcome == "finished"
