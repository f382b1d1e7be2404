"""Real failures only: a child process may not write past an offset in any file, and stores are damaged on disk."""

import multiprocessing
import os
import random
from pathlib import Path

import duckdb
import pytest
from helpers import Latch, called

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.testing import Reply

pytest.importorskip("resource")

STORE = Path(".orchestrate/p.duckdb")
LOG = Path(".orchestrate/p.duckdb.wal")
ROOM = 100_000  # bytes: enough for small commits, but not for LONG
LONG = random.Random(0).randbytes(ROOM).hex()
CHAIN = {
    "first": {"python": "start"},
    "short": {"prompt": "Continue {{ first }}"},
    "long": {"prompt": "Expand {{ short }}"},
    "last": {"python": "measure"},
}
RESULTS = {"first": "once", "short": "upon", "long": LONG, "last": len(LONG)}

CHILD = """
import os, resource, signal
from orchestrate_kit import Plan
from orchestrate_kit import PlanError

os.environ.clear()
os.environ.update(environment)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
_, MOST = resource.getrlimit(resource.RLIMIT_FSIZE)

def limit(size=MOST):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, MOST))

def start():
    with open("starts", "a") as starts:
        starts.write("first ")
    return "once"

def measure(long):
    return len(long)

while True:
    try:
        reply = {"value": eval(pipe.recv())}
    except PlanError as error:
        reply = {"error": str(error)}
    pipe.send(reply)
"""

# Children are forked from a process that has done the slow imports once.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["anthropic", "pandas", "orchestrate_kit.plan"])


class Child:
    """Evaluates expressions in another process. A PlanError is raised here, and any other error ends the child."""

    def __init__(self):
        self.pipe, their_end = FORKS.Pipe()
        names = {"__name__": "__main__", "pipe": their_end, "environment": dict(os.environ)}
        self.process = FORKS.Process(target=exec, args=(CHILD, names))
        self.process.start()
        their_end.close()

    def __call__(self, expression):
        self.pipe.send(expression)
        reply = self.pipe.recv()
        if "error" in reply:
            raise PlanError(reply["error"])
        return reply["value"]

    def define(self, tasks):
        self(f"(plan := Plan({ {'tasks': tasks} }, 'p', globals())).name")

    def recover(self):
        self("(plan := Plan.recover('p', globals())).name")

    def states(self):
        return self("plan.tasks.state.to_dict()")

    def kill(self):
        self.process.kill()
        self.process.join()


@pytest.fixture
def start(api, monkeypatch):
    """Starts children that call the scripted API."""
    api.script = {"short": "upon", "long": Reply(LONG, output_tokens=5000)}
    children = []

    def start():
        children.append(Child())
        return children[-1]

    with api.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        yield start
        for child in children:
            child.kill()


@pytest.fixture
def child(start):
    return start()


@pytest.fixture(params=["same process", "new process"])
def mended(request, start, child):
    """Lifts the limit, and gives the process that is to go on with the plan."""

    def mended():
        if request.param == "same process":
            child("limit()")
            return child
        child.kill()
        successor = start()
        successor.recover()
        return successor

    return mended


def starts():
    return Path("starts").read_text().split()


def assert_names_store_and_cause(failure):
    assert "p.duckdb" in str(failure.value)
    assert "File too large" in str(failure.value)
    assert "is damaged" not in str(failure.value)


def test_a_write_that_fails_in_mid_run_stops_the_run_which_then_continues(api, child, mended):
    child.define(CHAIN)
    child(f"limit({ROOM})")
    with pytest.raises(PlanError, match=r"(?s)run has stopped.*run again") as failure:
        child("plan.run().outcome")
    assert_names_store_and_cause(failure)
    assert called(api) == ["short", "long"]

    child = mended()
    assert child("plan.run().outcome") == "finished"
    assert child("dict(plan.wait().results)") == RESULTS
    assert (starts(), called(api)) == (["first"], ["short", "long", "long"])
    assert child("plan.wait().spent") >= api.billed - 1e-9


def test_a_recovery_that_is_cut_off_leaves_nothing_pending_and_charges_once(api, start, child):
    api.script["short"] = iter([held := Latch(), "upon"])
    child.define(CHAIN)
    child("plan.run(background=True).outcome")
    held.wait()
    child.kill()
    cut_off = start()
    cut_off(f"limit({LOG.stat().st_size + 100})")  # room for a part of its commit
    with pytest.raises(PlanError, match="File too large"):
        cut_off.recover()
    cut_off.kill()
    successor = start()
    successor.recover()
    assert successor("dict(plan.run().results)") == RESULTS
    assert successor("list(plan.sql('FROM calls WHERE uncertain').task)") == ["short"]
    assert starts() == ["first"]


def test_running_again_while_there_is_no_room_calls_no_model(api, child):
    child.define(CHAIN)
    child("plan.run(until='short').outcome")
    child("limit(0)")
    for _ in range(2):
        with pytest.raises(PlanError) as failure:
            child("plan.run().outcome")
        assert_names_store_and_cause(failure)
    assert called(api) == ["short"]
    child("limit()")
    assert child("dict(plan.run().results)") == RESULTS


@pytest.mark.parametrize("room", [0, 5000, 13_000])
def test_a_store_that_could_not_be_created_is_made_whole_by_the_next_try(child, room):
    child(f"limit({room})")
    with pytest.raises(PlanError) as failure:
        child.define(CHAIN)
    assert_names_store_and_cause(failure)
    child("limit()")
    child.define(CHAIN)
    assert child("dict(plan.run().results)") == RESULTS
    assert list(STORE.parent.iterdir()) == [STORE]


def test_a_checkpoint_that_fails_at_the_end_of_a_run_loses_nothing(api, child, mended):
    child.define(CHAIN)
    child(f"limit({STORE.stat().st_size})")  # the log has room, but the file cannot grow
    assert child("plan.run(until='short').outcome") == "finished"
    assert LOG.stat().st_size, "the checkpoint was meant to fail"
    assert child("plan['short']") == "upon"

    child = mended()
    assert child("dict(plan.run().results)") == RESULTS
    assert (starts(), called(api)) == (["first"], ["short", "long"])
    assert child("plan.wait().spent") == pytest.approx(api.billed)


def test_an_accept_that_cannot_be_written_has_no_effect_and_can_be_repeated(child, mended):
    child.define({"first": {"python": "start", "gate": True}, "short": CHAIN["short"]})
    assert child("plan.run().outcome") == "waiting"
    child("limit(10)")
    with pytest.raises(PlanError) as failure:
        child("plan.accept('first')")
    assert_names_store_and_cause(failure)

    child = mended()
    assert child.states() == {"first": "READY", "short": "QUEUED"}
    assert child("plan.accept('first')") == ["first"]
    assert child("dict(plan.run().results)") == {"first": "once", "short": "upon"}
    assert starts() == ["first"]


# Damage


def files():
    return {file.name: file.read_bytes() for file in STORE.parent.iterdir()}


def overwritten(data, *places):
    data = bytearray(data)
    for place in places:
        data[place : place + 16] = random.Random(place).randbytes(16)
    return bytes(data)


def assert_called_damaged_and_left_untouched(use):
    before = files()
    with pytest.raises(PlanError) as failure:
        use()
    assert files() == before
    failure.match(r"p\.duckdb.* is damaged")


@pytest.fixture
def intact():
    """The bytes of a store that is mostly one result. It is made elsewhere, so that nothing of STORE is in memory."""
    names = {"noise": lambda: random.Random(0).randbytes(4_000_000)}
    assert Plan({"tasks": {"a": {"python": "noise"}}}, "p", names, home="intact").run().outcome == "finished"
    STORE.parent.mkdir()
    return Path("intact", STORE.name).read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: random.Random(1).randbytes(len(data)), id="garbage"),
        pytest.param(lambda data: data[:20_000], id="cut after the headers"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut in half"),
        pytest.param(lambda data: overwritten(data, *range(20_000, len(data), 100_000)), id="every block overwritten"),
    ],
)
def test_a_damaged_store_is_called_damaged(intact, damage):
    STORE.write_bytes(damage(intact))
    assert_called_damaged_and_left_untouched(lambda: Plan.recover("p"))


def test_damage_inside_a_result_is_called_damage_when_it_is_read(intact):
    STORE.write_bytes(overwritten(intact, len(intact) // 2))
    assert_called_damaged_and_left_untouched(lambda: Plan.recover("p")["a"])


@pytest.fixture
def logged(child):
    """A store whose latest run is only in its write-ahead log, as a kill leaves it."""
    child.define(CHAIN)
    child(f"limit({STORE.stat().st_size})")
    child("plan.run(until='short').outcome")
    child.kill()
    return LOG.read_bytes()


def test_a_torn_tail_of_the_log_is_an_unfinished_commit_and_not_damage(api, start, logged):
    LOG.write_bytes(logged[:-20])
    child = start()
    child.recover()
    assert child("dict(plan.run().results)") == RESULTS
    assert starts() == ["first"]
    assert child("plan.wait().spent") >= api.billed - 1e-9


def test_damage_in_the_middle_of_the_log_is_called_damage(logged):
    LOG.write_bytes(overwritten(logged, logged.index(b"once")))
    assert_called_damaged_and_left_untouched(lambda: Plan.recover("p"))


def test_a_newer_store_is_left_untouched_even_with_a_log_to_replay(intact):
    STORE.write_bytes(intact)
    with duckdb.connect(STORE) as db:
        db.execute("PRAGMA disable_checkpoint_on_shutdown; UPDATE format SET version = 99")
    before = files()
    assert LOG.name in before
    with pytest.raises(PlanError, match="newer version"):
        Plan.recover("p")
    assert files() == before
