"""The life of an attempt: from dispatch, through work and validation, to its entry in the log."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from orchestrate_kit.core import endings
from orchestrate_kit.core.attempt import Ending, Failure, PermanentFailure, Stop
from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import Definition, Fingerprint, Kind, Output, Reason, State, Task, digest
from orchestrate_kit.core.transitions import Event
from orchestrate_kit.engine.define.spawns import children_from
from orchestrate_kit.engine.reuse.resolving import Resolved, StillBlocked
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.index import checks_of, conditions_of, key_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.values.calling import UnvalidatedOutput
from orchestrate_kit.engine.work import workspaces
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.jobs import Job
from orchestrate_kit.store.records import AttemptRecord, OutputRecord, Verdict
from orchestrate_kit.workers.functions import describe
from orchestrate_kit.workers.threads import in_thread


def _dispatch(state: PlanState, task: Task, serial: int, run: int, fingerprint: Fingerprint | None) -> None:
    """Committing this is the checkpoint: the attempt changes nothing else in the tree until it succeeds."""
    state.machine.fire(task, Event.DISPATCHED, attempt=serial, run=run, fingerprint=fingerprint)


def take_shortcut(state: PlanState, task: Task, run: int, shortcut: Resolved) -> None:
    record = AttemptRecord(state.next_serial(), run, shortcut.ending, stable_id=task.definition.stable_id)
    _dispatch(state, task, record.serial, run, shortcut.fingerprint)
    if fingerprint := shortcut.fingerprint:
        verdict = Verdict(shortcut.output.record, checks_of(fingerprint), passed=True)
        record = replace(record, key=key_of(task.definition, fingerprint), verdict=verdict, spent=shortcut.cost)
    state.add_attempt(task.id, record)
    endings.succeed(state.machine, task, shortcut.output, shortcut.children, shortcut.cost)
    if shortcut.note:
        state.machine.annotate(task, detail=shortcut.note)


def block_again(state: PlanState, task: Task, run: int, still: StillBlocked) -> None:
    """A task that was reset along with others goes back to where it was, since nothing about it changed."""
    earlier, serial = still.attempt, state.next_serial()
    _dispatch(state, task, serial, run, still.fingerprint)
    state.add_attempt(task.id, replace(earlier, serial=serial, run=run, ending=Ending.REUSED, number=None, seconds=0.0))
    endings.stop(state.machine, task, Stop(Ending.BLOCKED, earlier.reason, earlier.detail), earlier.spent, final=True)


def refuse(state: PlanState, task: Task, run: int, problem: Exception) -> None:
    """Fails a task that cannot be given its inputs. A retry would meet the same problem."""
    _dispatch(state, task, serial := state.next_serial(), run, None)
    failure = problem if isinstance(problem, Stop) else Failure(describe(problem))
    record = AttemptRecord(
        serial, run, failure.ending, None, failure.reason, failure.detail, stable_id=task.definition.stable_id
    )
    state.add_attempt(task.id, record)
    endings.stop(state.machine, task, failure, final=True)


class Attempt(Struct, eq=False):
    task: Task
    definition: Definition  # as it was at dispatch
    fingerprint: Fingerprint
    key: str
    run: int
    job: Job
    flight: AttemptContext
    context: RunContext
    output: Output | None = None  # once the draft is stored
    rechecking: bool = False
    unwanted: bool = False  # a person asked for a new attempt, so this one's output must not be kept
    draft: UnvalidatedOutput | None = None
    coroutine: asyncio.Task[None] | None = None

    @property
    def is_current(self) -> bool:
        status = self.task.status
        return status.state is State.RUNNING and status.attempt == self.flight.serial

    @property
    def lacks_workers(self) -> bool:
        return self.job.cluster is not None and self.job.cluster.size == 0 and not self.draft

    @property
    def waits_for(self) -> str:
        """What holds it up, if that can last long."""
        if self.lacks_workers:
            return "a worker, since the cluster has none"
        return "its batch, which can take up to a day" if self.flight.waiting and self.flight.batched else ""

    def dispatch(self) -> None:
        _dispatch(self.context.state, self.task, self.flight.serial, self.run, self.fingerprint)

    async def perform(self, post: Callable[[Callable[[], None]], None]) -> None:
        """Raises Stop unless the work is done and valid. `post` has the loop make a change to the state."""
        if self.job.workspace.folder:
            await self.job.workspace.enter(self.flight)
        await self.flight.clock.limit(self.job.timeout, self._work_and_validate(post))

    async def _work_and_validate(self, post: Callable[[Callable[[], None]], None]) -> None:
        job, flight = self.job, self.flight
        draft = await job.work(flight)
        if draft.holds_code:
            draft = await in_thread(partial(self._with_code, draft))
        if job.workspace.has_files:
            with flight.clock.stopped():
                draft = replace(draft, files=await job.workspace.collect(draft.files, must_produce=not draft.spawns))
        self.draft = draft
        if not draft.spawns and (job.validators or self.definition.kind is Kind.CHECK):
            post(self._store_draft)  # so that paid work is kept even if the check, the judge or the kernel dies
            subject = partial(in_thread, partial(job.subject, draft))
            if not job.validators:
                await subject()  # for an assembled result, this is what checks its type
            for validate in job.validators:
                await validate(flight, await subject())  # afresh, since a check may alter it

    def _with_code(self, draft: UnvalidatedOutput) -> UnvalidatedOutput:
        names, owner = self.context.names, self.definition.template_id or self.definition.stable_id
        try:
            return replace(draft, digest=names.with_code(draft.digest, names.codec.unpack(draft.value), owner))
        except MissingName:  # we cannot tell what its code would read, so it counts as a new result
            return replace(draft, digest=digest(draft.digest, self.flight.serial))

    def _store_draft(self) -> None:
        draft, stored, kind = self.draft, self.output, self.definition.kind
        # A stored output that has been parsed, checked or made again may have come out differently.
        is_same = draft and stored and not draft.spawns and (stored.digest, stored.files) == (draft.digest, draft.files)
        if not draft or self.unwanted or is_same:
            return
        is_opaque = kind is Kind.SHELL or (draft.is_none and kind is Kind.PYTHON and not draft.spawns)
        record = OutputRecord(
            key=self.key,
            codec=draft.value.codec,
            digest=draft.digest,
            preview=draft.preview,
            run=self.run,
            has_effects=is_opaque and not draft.files,
            consulted=stored.consulted if stored else self.job.consulted,
            spawns=draft.spawns,
            fingerprint=self.fingerprint,
            files=draft.files,
            text=draft.text,
        )
        self.output = self.context.state.add_output(self.task.id, record, draft.value)

    def land(self, stop: Stop | None) -> list[Definition]:
        """Applies the attempt if it is still current, and logs it. Returns the tasks that it added."""
        children, is_current, spent = [], self.is_current, self.task.status.cost + self.flight.cost
        if not stop and self.draft and is_current:
            try:
                children = children_from(self.task, self.draft.spawns, self.context)
            except PlanError as error:
                stop = Failure(f"A spawn was refused. {error}")
        if not stop:
            self._store_draft()
        state, flight = self.context.state, self.flight
        if flight.batched in state.batched and (self.draft or (stop and stop.ending is not Ending.CANCELLED)):
            state.set_batched(flight.batched, None)  # its reply has been used
        if opened := state.open_checkpoints.get(flight.serial):
            workspaces.close(*opened, state, keep=not stop and not self.unwanted)
        if is_current:
            self._apply(stop, children)
        self._log(stop, spent, blocks=bool(is_current and stop and self.task.status.state is State.BLOCKED))
        return children

    def _apply(self, stop: Stop | None, children: list[Definition]) -> None:
        machine, task, cost = self.context.state.machine, self.task, self.flight.cost
        if not stop:
            assert self.output
            endings.succeed(machine, task, self.output, children, cost)
        elif stop.reason is Reason.VALIDATION and self.rechecking:  # no new work failed, so no retry is used
            endings.stop(machine, task, Stop(Ending.CANCELLED, stop.reason, stop.detail), cost)
        else:
            final = isinstance(stop, PermanentFailure) or (
                stop.reason is Reason.VALIDATION and self.definition.kind is Kind.CHECK
            )
            endings.stop(machine, task, stop, cost, final=final)

    def _log(self, stop: Stop | None, spent: float, blocks: bool) -> None:
        flight, judged = self.flight, self.output if not stop or stop.reason is Reason.VALIDATION else None
        record = AttemptRecord(
            serial=flight.serial,
            run=self.run,
            ending=stop.ending if stop else Ending.DONE,
            number=flight.number,
            reason=stop.reason if stop else None,
            detail=stop.detail if stop else "checked the stored output" if self.rechecking else "",
            model=self.job.model,
            seconds=time.monotonic() - flight.started,
            stable_id=self.definition.stable_id,
            key=self.key,
            verdict=Verdict(judged.record, checks_of(self.fingerprint), not stop) if judged else None,
            spent=spent,
            blocks=conditions_of(self.definition, self.fingerprint) if blocks else "",
        )
        self.context.state.add_attempt(self.task.id, record, flight.transcript)
