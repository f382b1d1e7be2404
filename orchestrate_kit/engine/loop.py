"""The execution loop.

It runs in ticks, on the engine's thread. A tick takes every event that has arrived, settles the tree,
dispatches what that allows, reserves money for the calls that are waiting, and commits all of this in
one statement. Only after the commit does anything start, so nothing is ever built on a result that a
crash could take back, and events that arrive together share the cost of a commit.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from orchestrate_kit.core.attempt import Ending, Failure, Outcome, Stop, StopRun
from orchestrate_kit.core.errors import MissingName
from orchestrate_kit.core.ledger import Call, Cost, Quote
from orchestrate_kit.core.slots import Slots
from orchestrate_kit.core.task import Task
from orchestrate_kit.engine import attempt as attempts
from orchestrate_kit.engine.attempt import Attempt
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.reuse import resolving as shortcuts
from orchestrate_kit.engine.reuse.resolving import Redo, Resolved, StillBlocked, Unchecked
from orchestrate_kit.engine.run import Run
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.folders import WorkspaceSpec
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.ticker import Ticker
from orchestrate_kit.engine.work import leftovers
from orchestrate_kit.engine.work.batching import Batching
from orchestrate_kit.engine.work.context import AttemptContext, Request
from orchestrate_kit.engine.work.jobs import JobBuilder, Unavailable
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.workers.functions import describe

DISPATCHES_PER_TICK = 2000  # so that a long streak of free attempts leaves time for commands and views


class Loop:
    """Lives from the start of a run until no attempt is under way. A run that was paused can be replaced
    by a new one, which takes over its attempts."""

    def __init__(self, state: PlanState, run: Run, on_end: Callable[[BaseException | None], None]) -> None:
        self.state = state
        self.run = run
        self.attempts: dict[str, Attempt] = {}
        self.slots = Slots(state.machine.tasks)
        self.contexts: list[RunContext] = []  # of each run that it has served
        self._on_end = on_end
        self._asyncio = asyncio.get_running_loop()
        self._inbox: list[Callable[[], object]] = []
        self._requests: deque[Request] = deque()
        self._after_commit: list[Callable[[], object]] = []
        self._deferred: dict[WorkspaceSpec, deque[Task]] = {}  # tasks that wait for a workspace
        self._ticker = Ticker(self._tick)
        self._launching: list[Attempt] = []
        self._ended = False
        self._timer: asyncio.TimerHandle | None = None
        self._batching = Batching(lambda: self.run.context, self._committed, self.wake)
        self._following: asyncio.Task[None] | None = None
        self.take_over(run)

    def take_over(self, run: Run) -> None:
        self.run, self._deferred = run, {}
        self.contexts.append(run.context)
        self._stop_watching()
        self.slots.set_limits(run.concurrency, run.followed)
        if cluster := run.context.cluster:
            self._following = self._asyncio.create_task(cluster.follow_size(self.wake))
        if (cap := self.state.budget.time) is not None:
            out_of_time = partial(self.stop, Outcome.BUDGET, "The time budget is used up.", now=True)
            self._timer = self._asyncio.call_later(cap - self.state.ledger.seconds, out_of_time)
        self.wake()

    def stop(self, outcome: Outcome, why: str, *, now: bool = False) -> None:
        """Starts nothing more. Attempts under way finish, unless `now`."""
        self.run.stop(outcome, why)
        self._cancel(lambda attempt: now)
        self.wake()

    def discard(self, task: str) -> None:
        """A person wants a new attempt of this task rather than the one under way."""
        if attempt := self.attempts.get(task):
            attempt.unwanted = True
            self._cancel(lambda other: other is attempt)

    def abandon(self, error: BaseException) -> None:
        """Ends the loop loudly. The store still has all that was committed."""
        self._cancel(lambda attempt: True)
        self._end(error)

    def wake(self) -> None:
        self._ticker.wake()

    def _post(self, event: Callable[[], object]) -> None:
        self._inbox.append(event)
        self.wake()

    def _committed(self, change: Callable[[], object]) -> asyncio.Future[None]:
        done = self._asyncio.create_future()

        def make() -> None:
            change()
            self._after_commit.append(lambda: None if done.cancelled() else done.set_result(None))

        self._post(make)
        return done

    def _tick(self) -> None:
        if self._ended:
            return
        try:
            events, self._inbox = self._inbox, []
            for event in events:
                event()
            self._dispatch()
            if self.run.stopping:
                self._cancel(self._can_wait)
            self._reserve()
            if not self.attempts and not self._ticker.is_due and self.run.recheck_consulted():
                self.wake()
            self.state.commit()
        except BaseException as error:
            self.abandon(error)
            return
        actions, self._after_commit = self._after_commit, []
        for action in actions:
            action()
        self._launch()
        if not self.attempts and not self._ticker.is_due and not self._batching.is_busy:
            self._end(None)

    def _end(self, error: BaseException | None) -> None:
        self._ended = True
        self._batching.close()
        self._stop_watching()
        self._on_end(error)

    def _stop_watching(self) -> None:
        for watch in (self._timer, self._following):
            if watch:
                watch.cancel()

    # Starting attempts

    def _dispatch(self) -> None:
        machine, run = self.state.machine, self.run
        run.apply_budget_rule()
        for _ in range(DISPATCHES_PER_TICK):
            machine.settle()
            if machine.startable:
                run.queue.push(machine.startable.values())
                machine.startable.clear()
            run.apply_abort_rule()
            if run.stopping and run.stopping[0] is not Outcome.BUDGET:  # with no money, free attempts still go on
                return
            if self.slots.are_all_taken or not (task := self._next()):
                return
            if task.id not in self.attempts:  # else it comes back when its earlier attempt has landed
                self._start(task)
        self.wake()

    def _next(self) -> Task | None:
        for place, waiting in list(self._deferred.items()):
            if not self._is_taken(place):
                task = waiting.popleft()
                if not waiting:
                    del self._deferred[place]
                self.run.queue.push([task], again=True)
                if chosen := self.run.queue.pop(self.slots):
                    return chosen
                self.wake()
        return self.run.queue.pop(self.slots)

    def _is_taken(self, place: WorkspaceSpec) -> bool:
        return bool(place.folder) and any(
            attempt.job.workspace.is_in_the_way(place) for attempt in self.attempts.values()
        )

    def _start(self, task: Task) -> None:
        state, run = self.state, self.run
        try:
            found = self._prepare(task)
        except (MissingName, Unavailable) as missing:
            run.held[task.id] = str(missing)
            return
        except StoreError:
            raise
        except Exception as problem:  # it may come from the user's own objects, so it can be anything
            attempts.refuse(state, task, run.record.number, problem)
            self._note_failure(task)
            return
        if isinstance(found, Attempt):
            found.dispatch()
            self.attempts[task.id] = found
            self.slots.take(task, found.job.batched)
            self._launching.append(found)
        elif isinstance(found, Resolved):
            attempts.take_shortcut(state, task, run.record.number, found)
            run.queue.adopt(task, found.children)
        elif isinstance(found, StillBlocked):
            attempts.block_again(state, task, run.record.number, found)

    def _prepare(self, task: Task) -> Attempt | Resolved | StillBlocked | None:
        """How the task is to go on, or None if that is not now. It changes nothing in the tree."""
        run, inputs = self.run, Inputs(task, self.run.context)
        if self._is_taken(inputs.place):  # while its files are in flux, not even reuse can be judged
            self._deferred.setdefault(inputs.place, deque()).append(task)
            return None
        found = shortcuts.find(inputs)
        if found is not None and not isinstance(found, Unchecked | Redo):
            return found
        if run.stopping or not run.queue.in_sample(task):
            return None
        number = self.state.tally(task.definition.stable_id).attempts + 1
        stored = found.draft if isinstance(found, Unchecked) else None
        job = JobBuilder(inputs, number, self._pledged, self._batching, stored).build()
        serial = self.state.next_serial()
        flight = AttemptContext(task.id, task.definition.stable_id, serial, number, self._on_money, self._committed)
        made = (task, task.definition, inputs.fingerprint, inputs.key, run.record.number, job, flight, run.context)
        return Attempt(*made, output=found.output if found else None, rechecking=stored is not None)

    def _launch(self) -> None:
        launching, self._launching = self._launching, []
        for attempt in launching:
            attempt.coroutine = self._asyncio.create_task(attempt.perform(self._post))
            attempt.coroutine.add_done_callback(partial(self._on_done, attempt))
        self._ticker.gather(launching)

    def _on_done(self, attempt: Attempt, done: asyncio.Task[None]) -> None:
        self._post(partial(self._land, attempt, _stop_of(done)))
        self._ticker.arrive(attempt)

    def _pledged(self, root: Task) -> int:
        spawners = (attempt.job.spawns for attempt in self.attempts.values())
        return sum(len(spawns.specs) for spawns in spawners if spawns and spawns.root is root)

    # Ending them

    def _can_wait(self, attempt: Attempt) -> bool:
        """One that has spent nothing and is only waiting loses nothing if it is left for a later run. But a batch
        is worth waiting for when the run has stopped for want of the very money that it holds."""
        short_of_money = self.run.stopping is not None and self.run.stopping[0] is Outcome.BUDGET
        is_idle = attempt.flight.waiting or attempt.lacks_workers
        return is_idle and not attempt.flight.cost and not (attempt.flight.batched and short_of_money)

    def _cancel(self, chosen: Callable[[Attempt], bool]) -> None:
        for attempt in self.attempts.values():
            if attempt.coroutine and not attempt.coroutine.cancelling() and chosen(attempt):
                attempt.coroutine.cancel()

    def _land(self, attempt: Attempt, stop: Stop | None) -> None:
        task, run = attempt.task, self.run
        del self.attempts[task.id]
        self.slots.release(task)
        run.queue.adopt(task, attempt.land(stop))
        if isinstance(stop, StopRun):
            run.stop(stop.outcome, stop.detail)
        if current := self.state.machine.tasks.get(task.id):
            run.queue.push([current])
            if current.status.failed:
                self._note_failure(current)

    def _note_failure(self, task: Task) -> None:
        self.run.note_failure(task)
        if task.spec.produces:
            leftovers.set_aside(Inputs(task, self.run.context))

    # Money

    def _on_money(self, event: Request | Call) -> None:
        self._post(
            partial(self._requests.append, event) if isinstance(event, Request) else partial(self.state.add_call, event)
        )

    def _reserve(self) -> None:
        """First come, first served, so that small calls cannot starve a large one."""
        state = self.state
        while self._requests:
            flight, quote, granted = self._requests[0]
            max_tokens = 0 if granted.cancelled() else state.ledger.grant(state.budget, quote)
            if max_tokens is None and not self._batching.trouble:
                return
            self._requests.popleft()
            if max_tokens:
                payer = (flight.task, flight.stable_id, flight.serial)
                call = Call(state.journal.next_seq, *payer, quote.model, quote.worst(max_tokens), batched=quote.batched)
                state.add_call(call)
                self._after_commit.append(partial(_grant, granted, call, flight))
            elif max_tokens is None:  # the money is held by a batch that cannot be collected
                granted.set_exception(StopRun(Outcome.PAUSED, self._batching.trouble))
            elif not granted.cancelled():
                granted.set_exception(StopRun(Outcome.BUDGET, _unaffordable(flight.task, quote)))


def _unaffordable(task: str, quote: Quote) -> str:
    if quote.cut_at:
        return f"A reply needed more than the {quote.cut_at:,} tokens that the budget had room for."
    return f"The next call, for `{task}`, cannot be afforded."


def _grant(granted: asyncio.Future[Call], call: Call, flight: AttemptContext) -> None:
    if granted.cancelled():
        flight.charge(call, Cost())
    else:
        granted.set_result(call)


def _stop_of(done: asyncio.Task[None]) -> Stop | None:
    if done.cancelled():
        return Stop(Ending.CANCELLED)
    error = done.exception()
    return error if error is None or isinstance(error, Stop) else Failure(describe(error))
