"""The life of an attempt: from dispatch, through work and validation, to its entry in the log."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from orchestrate_kit.core import endings
from orchestrate_kit.core.attempt import Ending, Failure, Stop
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Definition, Fingerprint, Kind, Output, Reason, State, Task
from orchestrate_kit.core.transitions import Event
from orchestrate_kit.engine.calling import Draft
from orchestrate_kit.engine.flight import Flight
from orchestrate_kit.engine.jobs import Job
from orchestrate_kit.engine.reuse import checks_of, key_of
from orchestrate_kit.engine.shortcuts import Shortcut
from orchestrate_kit.engine.spawns import children_from
from orchestrate_kit.engine.state import PlanState, output_of
from orchestrate_kit.engine.workbench import Workbench
from orchestrate_kit.store.records import AttemptRecord, OutputRecord, Verdict
from orchestrate_kit.workers.functions import describe
from orchestrate_kit.workers.threads import in_thread


def dispatch(state: PlanState, task: Task, run: int, fingerprint: Fingerprint | None) -> int:
    """Committing this is the checkpoint: the attempt changes nothing else in the tree until it succeeds."""
    serial = state.next_serial()
    state.machine.fire(task, Event.DISPATCHED, attempt=serial, run=run, fingerprint=fingerprint)
    return serial


def take_shortcut(state: PlanState, task: Task, run: int, shortcut: Shortcut) -> None:
    serial = dispatch(state, task, run, shortcut.fingerprint)
    key, verdict = "", None
    if shortcut.fingerprint:
        key = key_of(task.definition, shortcut.fingerprint)
        verdict = Verdict(shortcut.output.record, checks_of(shortcut.fingerprint), True, shortcut.cost)
    lineage = task.definition.lineage
    state.add_attempt(
        task.id, AttemptRecord(serial, run, shortcut.ending, lineage=lineage, key=key, verdict=verdict)
    )
    endings.succeed(state.machine, task, shortcut.output, shortcut.children, shortcut.cost)
    if shortcut.note:
        state.machine.annotate(task, detail=shortcut.note)


def refuse(state: PlanState, task: Task, run: int, problem: Exception) -> None:
    """Fails a task that cannot be given its inputs. A retry would meet the same problem."""
    serial = dispatch(state, task, run, None)
    failure = problem if isinstance(problem, Stop) else Failure(describe(problem))
    record = AttemptRecord(
        serial, run, failure.ending, None, failure.reason, failure.detail, lineage=task.definition.lineage
    )
    state.add_attempt(task.id, record)
    endings.stop(state.machine, task, failure, final=True)


@dataclass(eq=False)
class Attempt:
    task: Task
    definition: Definition  # as it was at dispatch
    fingerprint: Fingerprint
    run: int
    job: Job
    flight: Flight
    bench: Workbench
    limiters: Sequence[str]
    output: Output | None = None  # once the draft is stored
    rechecking: bool = False
    unwanted: bool = False  # a person asked for a new attempt, so this one's output must not be kept
    draft: Draft | None = None
    coroutine: asyncio.Task[None] | None = field(default=None, repr=False)

    @property
    def is_current(self) -> bool:
        status = self.task.status
        return status.state is State.RUNNING and status.attempt == self.flight.serial

    async def perform(self, on_draft: Callable[[], None]) -> None:
        """Raises Stop unless the work is done and valid. `on_draft` is called before any slow validation,
        so that paid work is stored even if the check, the judge or the kernel does not survive."""
        job = self.job
        async with self.flight.clock.limit(job.timeout):
            self.draft = draft = await job.work(self.flight)
            if not draft.spawns and (job.validators or self.definition.kind is Kind.CHECK):
                on_draft()
                subject = partial(in_thread, partial(job.subject, draft))
                if not job.validators:
                    await subject()  # for an assembled result, this is what checks its type
                for validate in job.validators:
                    await validate(self.flight, await subject())  # afresh, since a check may alter it

    def store_draft(self) -> None:
        draft, kind = self.draft, self.definition.kind
        if draft and not self.output and not self.unwanted:
            has_effects = kind is Kind.SHELL or (kind is Kind.PYTHON and draft.is_none and not draft.spawns)
            record = OutputRecord(
                key_of(self.definition, self.fingerprint),
                *(
                    draft.value.codec,
                    draft.digest,
                    draft.preview,
                    self.run,
                    has_effects,
                    self.job.consulted,
                    draft.spawns,
                ),
            )
            self.output = output_of(self.bench.state.add_output(self.task.id, record, draft.value), record)

    def land(self, stop: Stop | None) -> list[Definition]:
        """Logs the attempt and, if it is still current, applies it. Returns the tasks that it added."""
        state, task, cost, children = self.bench.state, self.task, self.flight.cost, []
        if not stop and self.draft and self.is_current:
            try:
                children = children_from(task, self.draft.spawns, self.bench)
            except PlanError as error:
                stop = Failure(f"A spawn was refused. {error}")
        if not stop:
            self.store_draft()
        self._log(stop)
        if not self.is_current:
            return []
        if not stop:
            assert self.output
            endings.succeed(state.machine, task, self.output, children, cost)
        elif (
            stop.reason is Reason.VALIDATION and self.rechecking
        ):  # no new work has failed, so no retry is used
            endings.stop(state.machine, task, Stop(Ending.CANCELLED, stop.reason, stop.detail), cost)
        else:
            final = stop.reason is Reason.VALIDATION and self.definition.kind is Kind.CHECK
            endings.stop(state.machine, task, stop, cost, final=final)
        return children

    def _log(self, stop: Stop | None) -> None:
        flight, verdict = self.flight, None
        if self.output and (not stop or stop.reason is Reason.VALIDATION):
            verdict = Verdict(
                self.output.record, checks_of(self.fingerprint), not stop, self.task.status.cost + flight.cost
            )
        record = AttemptRecord(
            flight.serial,
            self.run,
            stop.ending if stop else Ending.DONE,
            flight.number,
            stop.reason if stop else None,
            stop.detail if stop else "checked the stored output" if self.rechecking else "",
            self.job.model,
            time.monotonic() - flight.started,
            self.definition.lineage,
            key_of(self.definition, self.fingerprint),
            verdict,
        )
        self.bench.state.add_attempt(self.task.id, record, flight.transcript)
