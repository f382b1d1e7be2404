"""Commands and snapshots, which are all that the views know of the engine."""

import pickle

import pytest
from helpers import Latch

from orchestrate_kit import Plan
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.spec import Budget
from orchestrate_kit.engine.api import commands, decisions, queries
from orchestrate_kit.engine.session import session as sessions
from orchestrate_kit.plan import session_of
from orchestrate_kit.store.records import dump, parse
from orchestrate_kit.testing import ScriptedAPI
from orchestrate_kit.workers import channel


@pytest.fixture
def session(make):
    plan = make({"rows": {"for_each": list("abcde"), "prompt": "Rate {{ item }}"}, "last": "Sum {{ rows }}"})
    plan.run()
    return session_of(plan)


def test_a_snapshot_without_tasks_has_the_plans_totals(session):
    whole, totals = session.send(commands.TakeSnapshot()), session.send(commands.TakeSnapshot(with_tasks=False))
    assert (totals.tasks, totals.ledger.spent) == ([], whole.ledger.spent)


def test_a_snapshot_gives_the_same_rows_after_a_trip_to_another_process(session):
    snapshot = session.send(commands.TakeSnapshot())
    here, there = (
        [(task.id, task.status, overview.tally(task)) for task in overview.every_task()]
        for overview in map(session.overview, (snapshot, pickle.loads(pickle.dumps(snapshot))))
    )
    assert (len(here), there) == (7, here)


@pytest.mark.parametrize(
    "command",
    [
        commands.StartRun(Options("last", 3, Budget(usd=2))),
        commands.Pause("By you.", now=True),
        commands.TakeSnapshot(with_tasks=False),
        commands.Sql("FROM tasks"),
        decisions.Drop("rows/1"),
        queries.ReadResult("last"),
    ],
    ids=lambda command: type(command).__name__,
)
def test_a_command_is_the_same_after_a_trip_through_json(command):
    assert parse(type(command), dump(command)) == command


@pytest.mark.parametrize(("module", "step"), [(channel, "connect"), (sessions, "on_engine")])
@pytest.mark.parametrize("command", [commands.TakeSnapshot(), commands.Wait(0)], ids=["look", "wait"])
def test_a_run_that_starts_while_a_command_is_on_its_way_is_waited_for(monkeypatch, module, step, command):
    """The live tree sends its commands from other threads, so a cell may start a run at any step of one."""
    latch, usual = Latch(), getattr(module, step)
    plan = Plan({"tasks": {"slow": "Take your time."}}, "p", {}, client=ScriptedAPI(latch).client)

    def overtaken(*arguments):
        monkeypatch.setattr(module, step, usual)
        plan.run(background=True)
        return usual(*arguments)

    monkeypatch.setattr(module, step, overtaken)
    try:
        snapshot = session_of(plan).send(command)
        assert snapshot is None if isinstance(command, commands.Wait) else snapshot.activity
        assert session_of(plan).send(commands.Wait(0)) is None
    finally:
        latch.release.set()
    assert plan.wait().outcome == "finished"
