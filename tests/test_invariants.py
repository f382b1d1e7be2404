"""Random plans, spawns, failures, decisions and crashes, on the real engine and a real store."""

import os
import random
import warnings

import hypothesis
import pytest
from helpers import restarted
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from msgspec.structs import astuple

from orchestrate_kit import Plan, PlanWarning
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.task import State
from orchestrate_kit.core.transitions import TRANSITIONS, Event, Phase
from orchestrate_kit.core.tree import walk
from orchestrate_kit.plan import session_of
from orchestrate_kit.testing import ScriptedAPI, ToolCall
from orchestrate_kit.values.text import as_text

NAMES = "abcd"
CLOSED = {State.COMPLETED, State.SKIPPED}
CELL = """
import os, zlib
from orchestrate_kit.values.text import as_text

flag = True

def odd(value):
    return zlib.crc32(as_text(value).encode()) % 2

def merge(items):
    return zlib.crc32(repr(items).encode())

def work(task, fails=0, broken=False, spawns=(), salt=0):
    if task.attempt <= fails or (broken and not os.environ.get("MENDED")):
        raise ValueError("scripted")
    for place, below in enumerate(spawns):
        needs = [f"s{place - 1}"] if place % 2 else []
        task.spawn(f"s{place}", python="work", needs=needs, args={"spawns": below, "fails": place % 2})
    return zlib.crc32(as_text((task.id, salt, sorted(task.inputs.items()))).encode())
"""


@pytest.fixture(autouse=True)
def nothing_is_filed(monkeypatch):
    """A crash is simulated by cutting the journal short, so the records have to stay there."""
    monkeypatch.setattr("orchestrate_kit.store.journal.FILE_ON_CLOSING_BYTES", float("inf"))


spawn_trees = st.recursive(st.just([]), lambda below: st.lists(below, max_size=2), max_leaves=3)
arguments = st.fixed_dictionaries(
    {
        "fails": st.sampled_from([0, 0, 1, 2]),
        "broken": st.sampled_from([False] * 5 + [True]),
        "spawns": spawn_trees,
        "salt": st.integers(0, 1),
    }
)

shapes = st.sampled_from(
    [
        *[{}] * 5,
        {"when": "flag"},
        {"when": "not flag"},
        {"until": "odd(result) or round == 3"},
        {"until": "round == 1 + flag", "rounds": 2},
        {"repeat": 2},
        {"for_each": "range(2 + flag)"},
        {"for_each": {"x": [1, 2], "y": {"one": 1}}, "when": "x > flag"},
        {"rollback": "end"},
    ]
)
other_work = st.sampled_from(
    [
        {"reduce": "range(3 + 2 * flag)", "python": "merge", "fan_in": 2},
        {"prompt": "Lead.", "decompose": {"rounds": 2}},
        {"prompt": "Lead.", "decompose": {"rounds": 1}},
    ]
)


def lead(request):
    is_lead = "Lead." in request.prompt.partition("<task>")[2] and "spawn_subtask" in request.tools
    name = f"part{request.task.count('combine')}"
    return ToolCall("spawn_subtask", name=name, prompt="Part.") if is_lead and not request.turn else request.task


CLIENT = ScriptedAPI(lead).client


@st.composite
def task_sets(draw, depth=0, outer=()):
    tasks = {}
    for letter in NAMES[: draw(st.integers(1, 4 - depth))]:
        name, task = f"{letter}{depth}", {}
        if depth < 2 and draw(st.booleans()):
            task["tasks"] = draw(task_sets(depth + 1, (*outer, *tasks, *[name] * (draw(st.integers(0, 9)) == 9))))
        if "tasks" not in task or draw(st.booleans()):
            task |= {"python": "work", "args": draw(arguments)}
        if "tasks" not in task and draw(st.integers(0, 5)) == 5:
            task = dict(draw(other_work))
        task |= draw(shapes)
        if tasks and draw(st.integers(0, 5)) == 5:
            task["when"] = f"odd({draw(st.sampled_from(list(tasks)))})"
        if choices := [*tasks, *outer]:  # an ancestor among them makes a cycle
            task["needs"] = draw(st.lists(st.sampled_from(choices), max_size=2, unique=True))
        if not depth and draw(st.integers(0, 4)) == 4:
            task["gate"] = True
        tasks[name] = task
    return tasks


def define(tasks, names, home):
    with warnings.catch_warnings(action="ignore", category=PlanWarning):
        return Plan({"tasks": tasks, "concurrency": 3, "budget": 1000}, "p", names, home, CLIENT)


def finish(plan):
    """Mends every failure and passes every gate."""
    while True:
        plan.retry()
        report = plan.run(keep_going=True)
        if not plan.accept() and not report.blocked:
            return report


def results(report):
    return {task: as_text(value) for task, value in report.results.items()}


def as_data(tasks):
    return {task.id: (task.definition, task.status, task.unmet, task.children_left) for task in walk(tasks.roots())}


class Life(RuleBasedStateMachine):
    homes = iter(range(10**9))

    @initialize(tasks=task_sets())
    def start(self, tasks):
        self.names = {"__name__": "__main__"}
        exec(CELL, self.names)
        self.names["os"].environ.pop("MENDED", None)
        self.tasks, self.plan = tasks, define(tasks, self.names, f"home{next(self.homes)}")

    @rule()
    def step(self):
        self.plan.step()

    @rule(keep_going=st.booleans())
    def run(self, keep_going):
        assert self.plan.run(keep_going=keep_going).outcome in ("finished", "deadlock", "blocked", "waiting", "aborted")

    @rule()
    def pilot(self):
        self.plan.run(sample=1, through=True)

    @rule()
    def change_a_variable(self):
        self.names["flag"] = not self.names["flag"]

    @rule(data=st.data())
    def crash_at_some_commit_of_a_run(self, data):
        before = self.plan.sql("SELECT max(seq) AS seq FROM journal").seq[0]
        self.plan.run()
        commits = list(
            self.plan.sql(f"SELECT max(seq) AS seq FROM journal WHERE seq >= {before} GROUP BY time ORDER BY 1").seq
        )
        cut = commits[int(data.draw(st.floats(0, 0.999)) * len(commits))]
        self.plan = restarted(self.plan, self.names, CLIENT, keep=f"seq <= {cut}")
        assert "RUNNING" not in set(self.plan.tasks.state)

    @rule(place=st.integers(0, 99), everything=st.booleans())
    def retry(self, place, everything):
        tasks = sorted(self.plan.graph)
        self.plan.retry(tasks[place % len(tasks)], all=everything)

    @rule()
    def accept(self):
        self.plan.accept()

    @rule(tasks=task_sets(), keep=st.sets(st.sampled_from(NAMES)))
    def edit(self, tasks, keep):
        self.tasks = {name: self.tasks.get(name, task) if name[0] in keep else task for name, task in tasks.items()}
        self.plan = define(self.tasks, self.names, session_of(self.plan).path.parent)

    @invariant()
    def the_tree_is_consistent(self):
        tasks = session_of(self.plan).overview().tasks
        for task in tasks.values():
            children = [child.status.state for child in task.children.values()]
            assert task.status.state is not State.READY or task.parent is None
            assert not task.status.finished or set(children) <= CLOSED
            assert not task.status.waiting or set(children) - CLOSED or task.rows_to_start
            assert not task.status.skipped or set(children) <= {State.SKIPPED}
            started = task.status.state is not State.QUEUED and not (task.parent and task.parent.status.skipped)
            started &= not task.status.is_left_out
            assert not started or all(
                tasks[other].status.finished for other in task.definition.dependencies if other in tasks
            )

    @invariant()
    def settle_is_idempotent(self):
        machine = rebuilt(session_of(self.plan).overview().tasks.values())
        machine.settle(machine.tasks.values())
        assert machine.changes.moves == []

    @invariant()
    def memory_equals_the_reloaded_store(self):
        memory, stored = (session_of(plan).overview() for plan in (self.plan, restarted(self.plan)))
        assert as_data(stored.tasks) == as_data(memory.tasks)
        assert dict(self.plan.sql("SELECT id, state FROM tasks").values) == self.plan.tasks.state.to_dict()
        for task in stored.every_task():
            assert astuple(stored.tally(task)) == pytest.approx(astuple(memory.tally(memory.tasks[task.id])))
        assert astuple(stored.ledger.spent) == pytest.approx(astuple(memory.ledger.spent))
        assert (stored.ledger.open, stored.ledger.seconds) == (memory.ledger.open, memory.ledger.seconds)

    def teardown(self):
        if not hasattr(self, "plan"):
            return
        self.names["os"].environ["MENDED"] = "yes"
        try:
            report, clean = (finish(self.plan), finish(define(self.tasks, self.names, f"home{next(self.homes)}")))
        finally:
            del self.names["os"].environ["MENDED"]
        assert (report.outcome, results(report)) == (clean.outcome, results(clean))
        for move in self.plan.sql(
            "SELECT DISTINCT source, event, state, contains(task, '/') AS sub FROM events"
        ).itertuples():
            target = TRANSITIONS[Phase(move.source), Event(move.event)]
            assert move.state == (
                ("READY", "COMPLETED")[move.sub] if target is Phase.FINISH else target.partition("(")[0]
            )
        self.settle_is_independent_of_order()

    def settle_is_independent_of_order(self):
        """Takes back all that `settle` derived for parents, and has it derive that again in random orders."""
        tasks = session_of(self.plan).overview().tasks
        for seed in range(3):
            machine = rebuilt(tasks.values())
            for task in machine.tasks.values():
                is_derived = not (task.status.skipped or task.definition.kind.has_rounds)
                if task.children and task.status.finished and is_derived:
                    machine.fire(task, Event.REOPENED, result=None)
            machine._unsettled.clear()
            machine.accepted = {
                task.status.result.origin for task in tasks.values() if task.status.state is State.COMPLETED
            }
            machine.settle(random.Random(seed).sample(list(machine.tasks.values()), len(tasks)))
            assert as_data(machine.tasks) == as_data(tasks)


def rebuilt(tasks):
    machine = Machine()
    for task in tasks:
        added = machine.add(task.definition, task.status)
        if task.rows:
            machine.read_statuses = task.rows._read
            machine.attach_rows(added, task.rows.columns.copy())
    machine.changes.moves.clear()
    return machine


TestLife = pytest.mark.timeout(600)(Life.TestCase)  # the longest test, and a busy machine triples its time
TestLife.settings = settings(
    max_examples=int(os.environ.get("EXAMPLES", 20)), stateful_step_count=7, phases=[hypothesis.Phase.generate]
)  # shrinking would take many minutes
