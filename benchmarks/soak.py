"""Ends running plans at random moments, and checks each time that the store kept its promises.

A process is ended by SIGKILL, by SIGTERM, by an interrupt, or by an orderly exit like that of Restart Kernel.

python benchmarks/soak.py --kills 1000 --seed 0 --large

The seed fixes the plans and where each kill is aimed. Where it lands also depends on the machine's timing.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import Any

import pandas as pd
from soak_victim import (
    EXIT_SIGNAL,
    FINISHED,
    HUNG,
    LARGE,
    NAME,
    NOTEBOOK,
    RETRIED,
    SHAPES,
    TOOL_CALL,
    Orders,
    live,
    prerequisites,
    scripted_api,
)
from timing import scratch

from orchestrate_kit import Plan, PlanError, PlanWarning

PHASES = ("defining", "recovering", "running", "closing")
ENDINGS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "interrupt": signal.SIGINT, "exit": EXIT_SIGNAL}
ALLOWANCE = 0.06  # dollars at a time: so little that the charges for lost calls run into the cap
AMPLE = 2.0
ROUNDING = 1e-9

# Victims are forked from a process that has done the imports, which take longer than a whole plan.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["anthropic", "httpcore2", "pandas", "orchestrate_kit.plan", "orchestrate_kit.testing"]
)


class Violation(Exception):
    """A promise was broken."""


@dataclass
class Stored:
    """What a store holds once it is recovered."""

    committed: dict[str, str] = field(default_factory=dict)
    """Each task whose own work is done, and its own output."""
    results: dict[str, str] = field(default_factory=dict)
    """Each finished task, and a digest of its result."""
    attempts: list[tuple[str, str]] = field(default_factory=list)
    """The task and the status of each attempt."""
    failed: dict[str, str] = field(default_factory=dict)
    answered: set[tuple[str, str]] = field(default_factory=set)
    """The task and the text of each request whose reply is committed."""
    tool_calls: set[str] = field(default_factory=set)
    """Those whose answers were sent on to the model, and so had been committed."""
    spent: float = 0.0
    has_plan: bool = False


@dataclass
class Life:
    """What is known of one victim from outside its store."""

    phases: list[tuple[str, float]] = field(default_factory=list)
    """Each phase that it began, and when. The last is `over` if it got to the end."""
    seen: set[str] = field(default_factory=set)
    started: list[str] = field(default_factory=list)
    called: set[str] = field(default_factory=set)
    """The tasks that the API was called for, in later turns and by the judge too."""
    requests: set[tuple[str, str]] = field(default_factory=set)
    tool_calls: set[str] = field(default_factory=set)
    outcome: str | None = None

    def hear(self, line: str) -> None:
        kind, value, when = json.loads(line)
        if kind == "seen":
            self.seen.add(value)
        elif kind == "phase":
            self.phases.append((value, when))
        else:
            self.phases.append(("over", when))
            self.outcome = value


# Checks


def inspect(home: Path) -> Stored:
    """Reads a copy, since opening the store itself would do the next victim's recovery for it."""
    store = home / f"{NAME}.duckdb"
    if not store.exists():
        return Stored()
    with scratch() as copy, warnings.catch_warnings(action="ignore", category=PlanWarning):  # a copy is stale
        for file in filter(Path.is_file, home.glob(f"{store.name}*")):
            shutil.copy(file, copy)
        try:
            return read(Plan.recover(NAME, NOTEBOOK, copy))
        except PlanError as error:
            raise Violation(f"the store does not open: {error}") from error


def read(plan: Plan) -> Stored:
    tasks = plan.sql("""
        SELECT id, state, coalesce(reason, '') AS reason, detail, coalesce(value::VARCHAR, preview, '') AS own
        FROM tasks LEFT JOIN results ON id = task""")
    is_between_rounds = (tasks.state == "QUEUED") & (tasks.own != "")
    finished, waiting = tasks.state.isin(FINISHED), (tasks.reason == "subtasks") | is_between_rounds
    failed = tasks[(tasks.state == "BLOCKED") & ~waiting & (tasks.reason != "lost")]
    # A task that was lost too often is retried, which asks for a new sample.
    calls = plan.sql("""
        FROM requests WHERE task NOT IN (SELECT id FROM tasks WHERE reason = 'lost') AND serial > (
            SELECT coalesce(max((data->>'serial')::INT), 0) FROM all_messages
            WHERE kind = 'resample' AND all_messages.task = requests.task)""")
    whole = calls[calls.reply.fillna("").str.contains("end_turn|tool_use")]
    return Stored(
        answered={(task, gist(json.loads(text))) for task, text in whole[["task", "request"]].to_numpy()},
        tool_calls=set(re.findall(rf"{TOOL_CALL}\d+", " ".join(calls.request))),
        committed=dict(tasks.loc[finished | waiting, ["id", "own"]].to_numpy()),
        results={
            task: own if task.startswith("many/") else digest(plan[task])
            for task, own in tasks.loc[finished, ["id", "own"]].to_numpy()
        },
        attempts=[(task, status) for task, status in plan.sql("SELECT task, status FROM attempts").to_numpy()],
        failed=dict(failed[["id", "detail"]].to_numpy()),
        spent=float(plan.sql("SELECT cost FROM calls").cost.sum()),
        has_plan=not tasks.empty,
    )


def gist(request: dict[str, Any]) -> str:
    """Without `max_tokens`, which the budget may have lowered."""
    return json.dumps(request["messages"], sort_keys=True)


def digest(result: Any) -> str:
    if isinstance(result, pd.DataFrame):
        result = result.drop(columns="task_cost").to_csv()  # lost calls add to a row's cost
    return hashlib.sha256(repr(result).encode()).hexdigest()


def losses(before: Stored, life: Life, after: Stored) -> Iterator[str]:
    for task, output in before.committed.items():
        if after.committed.get(task) != output:
            yield f"the committed result of {task} was lost or changed"
    for task in life.seen - after.results.keys():
        yield f"{task} was seen to be finished, and no longer is"
    for task in set(life.started):
        for missing in prerequisites(task) - after.committed.keys():
            yield f"{task} started, but the result of {missing} is not in the store"


def repeats(before: Stored, lives: list[Life], after: Stored) -> Iterator[str]:
    for task in before.committed.keys() & {*lives[-1].started, *lives[-1].called}:
        yield f"{task} started again after its result was committed"
    for task, _ in before.answered & lives[-1].requests:
        yield f"{task} bought a reply again that was committed"
    for call in before.tool_calls & lives[-1].tool_calls:
        yield f"the tool call {call} was made again after its answer was committed"
    # Within one life only the log can show a repeat, so each start must be in it and none may follow a success.
    logged = Counter(task for task, _ in after.attempts)
    for task in Counter(task for life in lives for task in life.started) - logged:
        yield f"{task} started more often than the log says"
    done = set()
    for task, status in after.attempts:
        if task in done:
            yield f"{task} has an attempt after the one that succeeded"
        if status == "DONE":
            done.add(task)


def overspending(after: Stored, billed: float, budget: float) -> Iterator[str]:
    if after.spent < billed - ROUNDING:
        yield f"${after.spent:.6f} is recorded, but the API billed ${billed:.6f}"
    if after.spent > budget + ROUNDING:
        yield f"${after.spent:.6f} is recorded, which passes the budget of ${budget:.2f}"


def differences(after: Stored, expected: Stored, *, is_final: bool) -> Iterator[str]:
    for task in after.results.keys() | (expected.results.keys() if is_final else set()):
        if after.results.get(task) != expected.results.get(task):
            yield f"the result of {task} differs from an undisturbed run's"
    for task, detail in after.failed.items():
        yield f"{task} failed: {detail}"


# Killing


class Trial:
    """One plan, taken to its end by as many victims as that needs."""

    def __init__(self, folder: Path, shape: int, expected: Stored | None = None, budget: float = ALLOWANCE) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="plan-", dir=folder))
        self.home = self.folder / "home"
        self.shape, self.expected, self.budget = shape, expected, budget
        self.api = scripted_api()
        self.lives: list[Life] = []
        self.stored = Stored()

    @property
    def is_finished(self) -> bool:
        return bool(self.lives) and self.lives[-1].outcome == "finished"

    def advance(
        self, phase: str | None = None, delay: float = 0.0, *, redefine: bool = False, ending: str = "SIGKILL"
    ) -> Life:
        """Starts a victim, ends it `delay` seconds into `phase` if it gets there, and checks what it left."""
        # A witness and a server for each life, so that a dead victim's last acts cannot be blamed on the next.
        witness, earlier = self.folder / f"witness-{len(self.lives)}", len(self.api.requests)
        witness.touch()
        with self.api.serve() as url:
            orders = Orders(self.shape, self.home, witness, url, self.budget, self.stored.has_plan, redefine)
            life = run_victim(orders, phase, delay, ENDINGS[ending])
        requests = self.api.requests[earlier:]
        life.tool_calls = {line for line in witness.read_text().split() if line.startswith(TOOL_CALL)}
        life.started = [line for line in witness.read_text().split() if line not in life.tool_calls]
        life.started += [one.task for one in requests if not one.turn and not one.is_judge]
        life.requests = {(one.task, gist(one.body)) for one in requests}
        life.called = {one.task for one in requests}
        self.lives.append(life)
        self._check(life)
        if life.outcome == "budget":
            self.budget += ALLOWANCE
        return life

    def _check(self, life: Life) -> None:
        before, self.stored = self.stored, inspect(self.home)
        problems = [
            *losses(before, life, self.stored),
            *repeats(before, self.lives, self.stored),
            *overspending(self.stored, self.api.billed, self.budget),
            *differences(self.stored, self.expected or self.stored, is_final=self.is_finished),
        ]
        if failed := [task for task, status in self.stored.attempts if status == "BLOCKED" and task not in RETRIED]:
            problems.append(f"{failed[0]} used a retry")
        if life.outcome not in (None, "finished", "budget"):
            problems.append(f"the run ended as {life.outcome}")
        if life.outcome == "budget" and self.budget > AMPLE:  # else raising it would go on for ever
            problems.append("the run keeps stopping for its budget")
        if problems:
            raise Violation("\n".join(sorted(problems)))


def run_victim(orders: Orders, phase: str | None, delay: float, ending: int) -> Life:
    ours, theirs = PROCESSES.Pipe(duplex=False)
    victim, life = PROCESSES.Process(target=live, args=(orders, theirs)), Life()
    victim.start()
    theirs.close()

    def end() -> None:
        with suppress(ProcessLookupError):
            os.kill(victim.pid, ending)

    watchdog, killer = threading.Timer(HUNG, victim.kill), threading.Timer(delay, end)
    watchdog.start()
    try:
        with ours, open(ours.fileno(), closefd=False) as lines:
            for line in lines:
                life.hear(line)
                if life.phases[-1][0] == phase and not killer.ident:
                    killer.start()
        victim.join()
        has_hung = watchdog.finished.is_set()
    finally:
        watchdog.cancel()
        killer.cancel()
        victim.kill()
    if has_hung:
        raise Violation(f"the process hung for {HUNG} s")
    if victim.exitcode and not (victim.exitcode == -ending and killer.ident):
        raise Violation(f"the process ended by itself, with status {victim.exitcode}")
    return life


class Soak:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.kills: Counter[str] = Counter()
        self.totals: Counter[str] = Counter()
        self._expected: dict[int, Stored] = {}
        self._seconds: dict[str, float] = {}  # how long each phase takes when it is left alone

    def complete_a_plan(self, kills: int, is_large: bool = False) -> None:
        """Makes no more than `kills` kills in all, and then lets the plan finish."""
        shape = LARGE if is_large else self.random.randrange(SHAPES)
        trial = Trial(self.folder, shape, self._undisturbed(shape))
        phases, count = (
            ["recovering", *["running"] * (3 if is_large else 1)],
            30 if is_large else self.random.randint(3, 8),
        )
        middle = self.random.choices(phases, k=count)
        aims = chain(["defining", "running"], middle, repeat("closing"))
        while not trial.is_finished:
            if self.kills.total() < kills:
                self._strike(trial, next(aims))
            else:
                trial.advance()
        self.totals["plans completed"] += 1
        self.totals["results committed"] += len(trial.stored.committed)
        self.totals["replies committed"] += len(trial.stored.answered)
        self.totals["attempts lost"] += sum(status == "LOST" for _, status in trial.stored.attempts)
        self.totals["stops at the budget"] += sum(life.outcome == "budget" for life in trial.lives)
        shutil.rmtree(trial.folder)

    def _undisturbed(self, shape: int) -> Stored:
        if shape not in self._expected:
            trial = Trial(self.folder, shape, budget=AMPLE)
            self._time(trial.advance())
            if not trial.is_finished:
                raise Violation("an undisturbed run did not finish")
            self._expected[shape] = trial.stored
        return self._expected[shape]

    def _strike(self, trial: Trial, phase: str) -> None:
        # A run is cut short early, so that there is work left for the later kills.
        share = 1 if phase != "running" else 0.12 if trial.shape == LARGE else 0.4
        span = self._seconds.get(phase, self._seconds["defining"]) * share
        ending = self.random.choice(["SIGKILL", *ENDINGS])
        life = trial.advance(phase, self.random.uniform(0, span), redefine=self.random.random() < 0.3, ending=ending)
        self._time(life, but="running")
        if life.outcome is None:
            self.kills[life.phases[-1][0]] += 1
            self.totals[f"ended by {ending}"] += 1

    def _time(self, life: Life, but: str | None = None) -> None:
        self._seconds |= {phase: end - start for (phase, start), (_, end) in pairwise(life.phases) if phase != but}

    def summary(self) -> str:
        phases = ", ".join(f"{phase} {self.kills[phase]}" for phase in PHASES)
        return "\n".join([f"kills: {self.kills.total()} ({phases})", *(f"{k}: {n}" for k, n in self.totals.items())])


def main() -> None:
    parser = argparse.ArgumentParser(description="Kills running plans, and checks that nothing is lost or repeated.")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--large", action="store_true", help="begin with a plan that has a fan-out of 100,000 rows")
    asked, began = parser.parse_args(), time.monotonic()
    soak = Soak(Path(tempfile.mkdtemp(prefix="soak-")), asked.seed)
    try:
        if asked.large:
            soak.complete_a_plan(asked.kills, is_large=True)
            print(soak.summary(), end="\n\n", flush=True)
        while soak.kills.total() < asked.kills:
            soak.complete_a_plan(asked.kills)
    except Violation as violation:
        sys.exit(f"VIOLATION after {soak.kills.total()} kills:\n{violation}\nThe stores are kept in {soak.folder}")
    shutil.rmtree(soak.folder)
    print(f"{soak.summary()}\nno violations in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
