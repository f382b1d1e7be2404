"""The execution loop, which drives the scheduler with real work.

It runs in ticks, on the engine's thread. A tick gives the scheduler every event that has arrived, carries out its
instructions until it has no more, and commits all that this changed in one statement. Attempts and model calls start
only after that commit. So nothing is ever built on a result that a crash could take back, and events that arrive
together share the cost of a commit.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from orchestrate_kit.core import events
from orchestrate_kit.core.attempt import Ending, Failure, Outcome, Stop, StopRun
from orchestrate_kit.core.errors import MissingName
from orchestrate_kit.core.events import Event, Instruction
from orchestrate_kit.core.ledger import Call
from orchestrate_kit.core.scheduler import Scheduler
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.define.spawns import children_from
from orchestrate_kit.engine.reuse.due_task import DueTask, Earlier
from orchestrate_kit.engine.run.attempt import Attempt
from orchestrate_kit.engine.run.run import Run
from orchestrate_kit.engine.run.ticker import Ticker
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.folders import WorkspaceSpec
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.work import leftovers
from orchestrate_kit.engine.work.batches import Batching
from orchestrate_kit.engine.work.context import Inbox
from orchestrate_kit.engine.work.job import Services, Unavailable
from orchestrate_kit.store.database import StoreError
from orchestrate_kit.workers.chunks import Chunks
from orchestrate_kit.workers.functions import describe

TURNS_PER_TICK = 2000  # so that a long streak of reused tasks leaves time for commands and views


class Loop:
    """Lives from the start of a run until no attempt is under way. A run that was paused can be replaced
    by a new one, which takes over its attempts."""

    def __init__(self, state: PlanState, run: Run, on_end: Callable[[BaseException | None], None]) -> None:
        self.state, self.run, self._on_end = state, run, on_end
        self.scheduler = Scheduler(state.machine, state.ledger, state.has_history)
        self.attempts: dict[str, Attempt] = {}
        self.contexts: list[RunContext] = []  # of each run that it has served
        self._asyncio = asyncio.get_running_loop()
        self._ticker = Ticker(self._tick)
        self.wake = self._ticker.wake
        self._inbox = Inbox(state, self.wake)
        self._batching = Batching(lambda: self.run.context, self._inbox)
        self._launching: list[Attempt] = []
        self._has_ended = False
        self._watches: list[asyncio.TimerHandle | asyncio.Task[None]] = []
        self.take_over(run)

    def take_over(self, run: Run) -> None:
        self.run = run
        self.contexts.append(run.context)
        chunks = Chunks(
            run.context.cluster, lambda: 0 if self.scheduler.stopping else self.scheduler.slots.for_functions
        )
        self._services = Services(self._batching, chunks, self._pledged, children_from)
        self._stop_watching()
        if cluster := run.context.cluster:
            self._watches.append(self._asyncio.create_task(cluster.follow_size(self.wake)))
        if (cap := self.state.budget.time) is not None:
            out_of_time = events.Paused(Outcome.BUDGET, "The time budget is used up.", now=True)
            self._watches.append(self._asyncio.call_later(cap - self.state.ledger.seconds, self.tell, out_of_time))
        self.tell(events.Started(run.record.number, run.options, run.concurrency))

    def tell(self, event: events.Started | events.Paused) -> None:
        """For an event that has to take effect before the next tick."""
        self._carry_out(self.scheduler.handle([event], starting=False))
        self.wake()

    def discard(self, task: str) -> None:
        """A person wants a new attempt of this task rather than the one under way."""
        if attempt := self.attempts.get(task):
            attempt.is_unwanted = True
            _cancel([attempt])

    def abandon(self, error: BaseException) -> None:
        """Ends the loop loudly. The store still has all that was committed."""
        _cancel(self.attempts.values())
        self._end(error)

    def _tick(self) -> None:
        if self._has_ended:
            return
        try:
            self._drive()
            self.state.commit()
        except BaseException as error:
            self.abandon(error)
            return
        if self.state.machine.has_more_to_do:
            self.wake()
        self._inbox.committed()
        launching, self._launching = self._launching, []
        for attempt in launching:
            attempt.coroutine = self._asyncio.create_task(attempt.perform())
            attempt.coroutine.add_done_callback(partial(self._on_done, attempt))
        self._ticker.gather(launching)
        if not self.attempts and not self._ticker.is_due and not self._batching.is_busy:
            self._end(None)

    def _drive(self) -> None:
        news: Iterable[Event] = self._arrived()
        for _ in range(TURNS_PER_TICK):
            if not (instructions := self.scheduler.handle(news)):
                is_done = not (self.attempts or self.scheduler.stopping or self.run.options.single_pass)
                if not (is_done and self.run.requeue_overtaken_tasks()):
                    return
            news = [*self._carry_out(instructions), *self._freed()]
        self._carry_out(self.scheduler.handle(news, starting=False))
        self.wake()

    def _arrived(self) -> Iterator[Event]:
        """Yields the inbox's events one at a time, so each attempt's spawns are checked against the updated tree."""
        for item in self._inbox.take():
            if isinstance(item, events.WantsMoney):
                yield item
            else:
                yield self.attempts.pop(item.task).finish(item.stop)
        yield from self._freed()
        run, trouble = self.run, self._batching.trouble
        yield events.Conditions(
            self.state.budget, run.elapsed, run.cluster_size, trouble, frozenset(self._services.chunks.quick)
        )

    def _freed(self) -> list[Event]:
        return [events.Freed(one) for one in self.scheduler.deferred if not self._is_taken(one)]

    def _is_taken(self, workspace: object) -> bool:
        if not isinstance(workspace, WorkspaceSpec) or not workspace.folder:
            return False
        return any(one.job.workspace.is_in_the_way(workspace) for one in self.attempts.values())

    def _carry_out(self, instructions: list[Instruction]) -> list[Event]:
        answers: list[Event] = []
        for instruction in instructions:
            match instruction:
                case events.Prepare(task, may_work):
                    answers += self._prepare(DueTask(self.state.machine.tasks[task], self.run.context), may_work)
                case events.Reserve(task, quote, max_tokens):
                    context = self.attempts[task].context
                    payer = (self.state.journal.next_seq, task, context.stable_id, context.serial)
                    cost = quote.worst(max_tokens)
                    context.grant(Call(*payer, quote.model, cost, batched=quote.batched, scripted=quote.scripted))
                case events.Deny(task, outcome, why):
                    self.attempts[task].context.deny(StopRun(outcome, why))
                case events.Cancel(only_idle, spare_batches):
                    chosen = (one for one in self.attempts.values() if one.is_idle or not only_idle)
                    _cancel(one for one in chosen if not (spare_batches and one.context.batched))
        return answers

    def _prepare(self, due: DueTask, may_work: bool) -> list[Event]:
        task, run = due.task.id, self.run.record.number
        try:
            # While its files are in flux, not even reuse can be judged.
            if not due.skip and self._is_taken(due.inputs.workspace):
                return [events.Deferred(task, due.inputs.workspace)]
            found = due.resolve()
            if found is not None and not isinstance(found, Earlier):
                return due.end_at_once(found, run)
            if not may_work:
                return [events.NeedsWork(task)]
            is_quick = self.scheduler.slots.is_quick(due.task)
            attempt = self.attempts[task] = Attempt(due, found, run, self._services, self._inbox, is_quick)
        except (MissingName, Unavailable) as missing:
            return [events.Held(task, str(missing))]
        except StoreError:
            raise
        except Exception as problem:  # it may come from the user's own objects, so it can be anything
            return due.end_at_once(leftovers.set_aside(due.inputs, _as_stop(problem)), run)
        self._launching.append(attempt)
        return [attempt.began]

    def _on_done(self, attempt: Attempt, done: asyncio.Task[None]) -> None:
        error = Stop(Ending.CANCELLED) if done.cancelled() else done.exception()
        self._inbox.ended(attempt.context.task, None if error is None else _as_stop(error))
        self._ticker.arrive(attempt)

    def _pledged(self, root: Task) -> int:
        return sum(len(one.job.spawns) for one in self.attempts.values() if one.job.spawns_under is root)

    def _end(self, error: BaseException | None) -> None:
        self._has_ended = True
        self._batching.close()
        self._stop_watching()
        self._on_end(error)

    def _stop_watching(self) -> None:
        while self._watches:
            self._watches.pop().cancel()


def _cancel(attempts: Iterable[Attempt]) -> None:
    for attempt in attempts:
        if attempt.coroutine and not attempt.coroutine.cancelling():
            attempt.coroutine.cancel()


def _as_stop(error: BaseException) -> Stop:
    return error if isinstance(error, Stop) else Failure(describe(error))
