"""Quick function calls, which begin and are handed to workers several at a time."""

import decimal
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import states, until

from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.workers import chunks

pytestmark = pytest.mark.filterwarnings(
    "ignore::orchestrate_kit.PlanWarning"
)  # the functions share locks with the tests


@pytest.fixture(autouse=True)
def quick_on_any_machine(monkeypatch):
    monkeypatch.setattr(chunks, "QUICK_SECONDS", 60)


def most_begun_together(plan):
    return plan.sql("SELECT count(*) FROM events WHERE event = 'dispatched' GROUP BY time").iloc[:, 0].max()


class Counting(ThreadPoolExecutor):
    submitted = 0

    def submit(self, *call):
        self.submitted += 1
        return super().submit(*call)


def test_more_begin_than_there_are_slots_but_no_more_run_at_once(make, names):
    slots = threading.Semaphore(2)

    def work(item):
        assert slots.acquire(blocking=False)
        time.sleep(0.001)
        slots.release()
        return item

    names["work"] = work
    plan = make({"rows": {"for_each": "range(200)", "python": "work", "retries": 0}}, concurrency=2)
    assert (list(plan.run().results["rows"].result), most_begun_together(plan) > 2) == (list(range(200)), True)


def test_an_executor_gets_them_in_chunks_and_each_keeps_its_own_error_and_output(make, names):
    def work(item):
        print("at", item)
        return 1 // (item - 250)

    names["work"] = work
    plan = make({"rows": {"for_each": "range(400)", "python": "work", "retries": 0}})
    with Counting(2) as pool:
        assert (list(plan.run(executor=pool).blocked), pool.submitted < 250) == (["rows/250"], True)
    assert session_of(plan).send(ReadHistory("rows/251")).attempts[0].transcript == [("printed", "at 251\n")]


@pytest.mark.parametrize("keys", [{"check": "fine"}, {"concurrency": 2}])
def test_tasks_with_checks_or_a_limit_of_their_own_are_not_begun_early(make, names, keys):
    names |= {"work": lambda item: item, "fine": lambda result: True}
    plan = make({"rows": {"for_each": "range(80)", "python": "work", **keys}}, concurrency=2)
    plan.run()
    assert most_begun_together(plan) <= 3  # with the fan-out's own


def test_a_pause_takes_back_the_calls_that_were_waiting_behind_slow_ones(make, names):
    def work(item):
        if item >= 60:
            open(f"began{item}", "w").close()
            until(lambda: os.path.exists("go"))
            time.sleep(2 * chunks.LONGEST_CHUNK)
        return item

    names["work"] = work
    plan = make({"rows": {"for_each": "range(200)", "python": "work"}}, concurrency=1)
    plan.run(background=True)
    until(lambda: os.path.exists("began60"))
    plan.pause()
    open("go", "w").close()
    assert (plan.wait().outcome, states(plan)["rows/60"]) == ("paused", "COMPLETED")
    assert [name for name in os.listdir() if name.startswith("began")] == ["began60"]


def test_a_call_does_not_see_the_context_that_the_one_before_it_left(make, names):
    def work(item):
        before, decimal.getcontext().prec = decimal.getcontext().prec, 3
        return before

    names["work"] = work
    assert set(make({"rows": {"for_each": "range(100)", "python": "work"}}).run().results["rows"].result) == {28}
