"""The life of an attempt: from dispatch, through work and validation, to its entry in the log."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrate_kit.core import endings
from orchestrate_kit.core.attempt import Ending, Failure, Hopeless, Stop
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Definition, Files, Fingerprint, Kind, Output, Reason, State, Task
from orchestrate_kit.core.transitions import Event
from orchestrate_kit.engine import workspaces
from orchestrate_kit.engine.calling import Draft
from orchestrate_kit.engine.flight import Flight
from orchestrate_kit.engine.jobs import Job
from orchestrate_kit.engine.reuse import checks_of, conditions_of, key_of
from orchestrate_kit.engine.shortcuts import Shortcut, StillBlocked
from orchestrate_kit.engine.spawns import children_from
from orchestrate_kit.engine.state import PlanState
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
    record = AttemptRecord(
        dispatch(state, task, run, shortcut.fingerprint), run, shortcut.ending, lineage=task.definition.lineage
    )
    if fingerprint := shortcut.fingerprint:
        verdict = Verdict(shortcut.output.record, checks_of(fingerprint), passed=True)
        record = replace(record, key=key_of(task.definition, fingerprint), verdict=verdict, spent=shortcut.cost)
    state.add_attempt(task.id, record)
    endings.succeed(state.machine, task, shortcut.output, shortcut.children, shortcut.cost)
    if shortcut.note:
        state.machine.annotate(task, detail=shortcut.note)


def block_again(state: PlanState, task: Task, run: int, still: StillBlocked) -> None:
    """A task that was reset along with others goes back to where it was, since nothing about it changed."""
    earlier, serial = still.attempt, dispatch(state, task, run, still.fingerprint)
    state.add_attempt(task.id, replace(earlier, serial=serial, run=run, ending=Ending.REUSED, number=None, seconds=0.0))
    endings.stop(state.machine, task, Stop(Ending.BLOCKED, earlier.reason, earlier.detail), earlier.spent, final=True)


def refuse(state: PlanState, task: Task, run: int, problem: Exception) -> None:
    """Fails a task that cannot be given its inputs. A retry would meet the same problem."""
    serial = dispatch(state, task, run, None)
    failure = problem if isinstance(problem, Stop) else Failure(describe(problem))
    record = AttemptRecord(
        serial, run, failure.ending, None, failure.reason, failure.detail, lineage=task.definition.lineage
    )
    state.add_attempt(task.id, record)
    endings.stop(state.machine, task, failure, final=True)


def _with(stored: Files | None, found: Files | None) -> Files | None:
    """A stored output keeps the files that it had, and gains any that it has since been declared to produce."""
    return replace(stored, hashes=found.hashes | stored.hashes) if stored and found else stored or found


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
        await job.site.enter(self.flight)
        async with self.flight.clock.limit(job.timeout):
            draft = await job.work(self.flight)
            with self.flight.clock.stopped():
                files = await job.site.collect(must_produce=not draft.spawns)
            job.site.files = files = _with(draft.files, files)
            self.draft = draft = replace(draft, files=files) if files else draft
            if not draft.spawns and (job.validators or self.definition.kind is Kind.CHECK):
                on_draft()
                subject = partial(in_thread, partial(job.subject, draft))
                if not job.validators:
                    await subject()  # for an assembled result, this is what checks its type
                for validate in job.validators:
                    await validate(self.flight, await subject())  # afresh, since a check may alter it

    def store_draft(self) -> None:
        draft, kind = self.draft, self.definition.kind
        # A stored output that has been parsed or checked again may have come out differently.
        if (
            draft
            and not self.unwanted
            and not (self.output and (self.output.digest, self.output.files) == (draft.digest, draft.files))
        ):
            is_opaque = kind is Kind.SHELL or (kind is Kind.PYTHON and draft.is_none and not draft.spawns)
            record = OutputRecord(
                key=key_of(self.definition, self.fingerprint),
                codec=draft.value.codec,
                digest=draft.digest,
                preview=draft.preview,
                run=self.run,
                has_effects=is_opaque and not draft.files,
                consulted=self.output.consulted if self.output else self.job.consulted,
                spawns=draft.spawns,
                fingerprint=self.fingerprint,
                files=draft.files,
                text=draft.text,
            )
            self.output = self.bench.state.add_output(self.task.id, record, draft.value)

    def land(self, stop: Stop | None) -> list[Definition]:
        """Applies the attempt if it is still current, and logs it. Returns the tasks that it added."""
        children, is_current, spent = [], self.is_current, self.task.status.cost + self.flight.cost
        if not stop and self.draft and is_current:
            try:
                children = children_from(self.task, self.draft.spawns, self.bench)
            except PlanError as error:
                stop = Failure(f"A spawn was refused. {error}")
        if not stop:
            self.store_draft()
        if self.flight.batched in self.bench.state.batched and (
            self.draft or (stop and stop.ending is not Ending.CANCELLED)
        ):
            self.bench.state.set_batched(self.flight.batched, None)
        if opened := self.bench.state.open_checkpoints.get(self.flight.serial):
            workspaces.close(*opened, self.bench.state, keep=not stop and not self.unwanted)
        if is_current:
            self._apply(stop, children)
        self._log(stop, spent, blocks=bool(is_current and stop and self.task.status.state is State.BLOCKED))
        return children

    def _apply(self, stop: Stop | None, children: list[Definition]) -> None:
        machine, task, cost = self.bench.state.machine, self.task, self.flight.cost
        if not stop:
            assert self.output
            endings.succeed(machine, task, self.output, children, cost)
        elif stop.reason is Reason.VALIDATION and self.rechecking:  # no new work failed, so no retry is used
            endings.stop(machine, task, Stop(Ending.CANCELLED, stop.reason, stop.detail), cost)
        else:
            final = isinstance(stop, Hopeless) or (
                stop.reason is Reason.VALIDATION and self.definition.kind is Kind.CHECK
            )
            endings.stop(machine, task, stop, cost, final=final)

    def _log(self, stop: Stop | None, spent: float, blocks: bool) -> None:
        flight, judged = self.flight, not stop or stop.reason is Reason.VALIDATION
        record = AttemptRecord(
            serial=flight.serial,
            run=self.run,
            ending=stop.ending if stop else Ending.DONE,
            number=flight.number,
            reason=stop.reason if stop else None,
            detail=stop.detail if stop else "checked the stored output" if self.rechecking else "",
            model=self.job.model,
            seconds=time.monotonic() - flight.started,
            lineage=self.definition.lineage,
            key=key_of(self.definition, self.fingerprint),
            verdict=Verdict(self.output.record, checks_of(self.fingerprint), not stop)
            if self.output and judged
            else None,
            spent=spent,
            blocks=conditions_of(self.definition, self.fingerprint) if blocks else "",
        )
        self.bench.state.add_attempt(self.task.id, record, flight.transcript)
