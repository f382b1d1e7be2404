"""Takes a stale result as current, for a person who knows that what changed does not matter.

The output stays the very same record, so all that was built on it or accepted stays too. It is filed under the task's
present key as well, with a note of how the things that it read stand now.

A task whose code or files have changed still holds its result. One that was edited in the plan has been queued, and its
rows are gone. So the scheduler is driven as far as it goes without work, and each task gets its last output.
"""

import os
from collections.abc import Iterator

from orchestrate_kit.core.attempt import Ending, Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Event, Held, Options, Prepare, Started
from orchestrate_kit.core.reads import ReadIds, Reads
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.scheduler import Scheduler
from orchestrate_kit.core.task import Fingerprint, Output
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.reuse.due_task import DueTask, Earlier, Resolved
from orchestrate_kit.engine.reuse.rows import stale_tasks
from orchestrate_kit.engine.reuse.staleness import STILL_RIGHT, difference
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.index import checks_of
from orchestrate_kit.engine.state.past import Candidate
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store.records import AttemptRecord, Verdict


class Keeper:
    """Keeps the stale results in and below `roots`."""

    def __init__(self, roots: list[Task], context: RunContext) -> None:
        self._roots, self._context, self._state = roots, context, context.state
        self._ids = {root.id for root in roots}
        self.kept: dict[str, str] = {}  # with what had changed
        self.refused: dict[str, str] = {}  # with that, and why it cannot be kept

    def keep(self) -> None:
        for task, change in list(self._stale_and_held()):
            due, status = DueTask(task, self._context), task.status
            scripted = self._state.reuse.of(task.definition.stable_id).scripted
            last = Candidate(status.output.record, True, status.cost, scripted) if status.output else None
            if self._keep(due, last, change):
                self._state.machine.annotate(task, fingerprint=_checked_alone(due.fingerprint))
        if self._state.runs and not all(root.status.finished for root in self._roots):
            self._go_on_without_work()

    def _stale_and_held(self) -> Iterator[tuple[Task, str]]:
        for stale in stale_tasks(self._context):
            for task in stale.tasks() if stale.reason not in STILL_RIGHT else ():
                if self._is_chosen(task) and (task.status.output or task.status.finished):
                    yield task, stale.reason

    def _is_chosen(self, task: Task) -> bool:
        return any(one.id in self._ids for one in (task, *task.ancestors()))

    def _go_on_without_work(self) -> None:
        state = self._state
        scheduler = Scheduler(state.machine, state.ledger)
        news: list[Event] = [Started(max(state.runs), Options(keep_going=True), concurrency=1)]
        while instructions := scheduler.handle(news):
            due = (
                DueTask(state.machine.tasks[one.task], self._context)
                for one in instructions
                if isinstance(one, Prepare)
            )
            news = [event for one in due for event in self._ending(one)]

    def _ending(self, due: DueTask) -> list[Event]:
        try:
            found = due.resolve()
            if found is None and self._is_chosen(due.task) and self._keep_last(due):
                found = due.resolve()
        except PlanError:  # the next run will report it
            found = None
        if found is None or isinstance(found, Earlier):
            return [Held(due.task.id, "")]
        if isinstance(found, Resolved) and found.fingerprint:
            found = replace(found, fingerprint=_checked_alone(found.fingerprint))
        return due.end_at_once(found, max(self._state.runs))

    def _keep_last(self, due: DueTask) -> bool:
        last = self._state.reuse.latest_pass(due.task.definition.stable_id)
        if not last or not (before := self._state.stored(last.output)[0].fingerprint):
            return False
        change = difference(before, due.fingerprint, set()) or self._context.rechecker.change_to_work(
            due.task, last.output
        )
        if change and _was_given_other_data(before, due.fingerprint):
            self.refused[due.task.id] = f"{change}, and its result was made from other data"
            return False
        return bool(change and self._keep(due, last, change))

    def _keep(self, due: DueTask, last: Candidate | None, change: str) -> bool:
        task, state = due.task, self._state
        output = state.output(last.output) if last else None
        if (problem := _objection(due, output)) or not last or not output:
            self.refused[task.id] = f"{change}, and {problem}"
            return False
        record = AttemptRecord(
            state.next_serial(),
            max(state.runs),
            Ending.KEPT,
            detail=change,
            stable_id=task.definition.stable_id,
            key=due.key,
            verdict=Verdict(output.record, checks_of(due.fingerprint), passed=True),
            spent=last.cost,
            scripted=last.scripted,
            reads=_as_things_stand(output, state),
        )
        state.add_attempt(task.id, record)
        state.decide(task.definition, kept=(*state.decisions(task.definition).kept, change))
        self.kept[task.id] = change
        return True


def _checked_alone(fingerprint: Fingerprint) -> Fingerprint:
    """A kept row has the number of the run that made it, but no longer stands or falls with that run's other rows."""
    return replace(fingerprint, shared=None)


def _was_given_other_data(before: Fingerprint, now: Fingerprint) -> bool:
    """Whether its row, or the result of another task that it reads, is different."""
    then, present = before.sources | before.work, now.sources | now.work
    return any(then.get(label, part) != part for label, part in present.items() if label.startswith(("row:", "input:")))


def _objection(due: DueTask, output: Output | None) -> str | None:
    task, context = due.task, due.context
    try:
        if task.definition.kind.holds_tasks or task.status.skipped or due.skip:
            return "that decides which tasks there are to run"
        if not output or context.state.machine.changed_lookup(output) or not due.key:
            return "it has to run again for that"
        output_type = due.inputs.output_type if task.definition.kind.has_own_result else None
        if output_type and not context.state.stored(output.record)[0].spawns:
            output_type.from_value(context.results.stored(output.record))
    except PlanError as error:
        return f"it cannot be checked: {error}"
    except Failure as failure:
        return f"the result does not fit its `output`: {failure.detail}"
    return None


def _as_things_stand(output: Output, state: PlanState) -> ReadIds:
    """All that the output and its checks read, and the files that it produced."""
    index, project = state.reads, state.project
    parts = index.each((*index.of_work.get(output.record, ()), *index.of_checks.get(output.record, ("", ()))[1]))
    if files := output.files:
        paths = (project.stored(os.path.join(state.path(files.folder), name)) for name in files.hashes)
        parts.append(Reads(files=dict.fromkeys(paths, "")))
    return tuple(index.store(project.as_it_is_now(reads)) for reads in parts or [Reads()])
