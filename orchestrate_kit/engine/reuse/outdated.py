"""Which results no longer follow from the plan, the notebook and the files, for those who read or export them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.reuse.rows import Stale, reasons_by_id, stale_rows, stale_tasks
from orchestrate_kit.engine.reuse.staleness import STILL_RIGHT, staleness
from orchestrate_kit.engine.state.context import RunContext

READS_IN_A_LOOP = 5
TRUSTED_FOR = 20  # times as long as the checks took


@dataclass
class _Reading:
    """The results that have been read one after another, in one cell, and what was found of them."""

    occasion: object
    context: RunContext
    trusted_until: float
    read: set[str] = field(default_factory=set)
    verdicts: dict[tuple[str, bool], dict[str, str]] = field(default_factory=dict)

    def verdict(self, task: Task, with_rows: bool) -> dict[str, str]:
        if (task.id, with_rows) not in self.verdicts:
            own = [Stale(task, why)] if (why := staleness(task, self.context)) else []
            rows = stale_rows(task.rows, self.context) if with_rows and task.rows else ()
            self.verdicts[task.id, with_rows] = _outdated((*own, *rows), self.context)
        return self.verdicts[task.id, with_rows]


def outdated_results(context: RunContext) -> dict[str, str]:
    """Those of the whole plan, each with what changed."""
    return _outdated(stale_tasks(context), context)


def outdated_behind(task: Task, context: RunContext) -> dict[str, str]:
    """The outdated results among all that this task's result is made from, its own included.

    A loop over a fan-out's rows, or over all the tasks, must not check the whole plan for each. So once several
    different results have been read in quick succession, what was found is trusted for a moment.
    """
    state, began, reading = context.state, time.monotonic(), context.state.latest_reading
    occasion = (state.journal.next_seq, len(context.names.namespace.get("_ih", ())))  # IPython's list of cells
    is_same = isinstance(reading, _Reading) and reading.occasion == occasion and began < reading.trusted_until
    if not (isinstance(reading, _Reading) and is_same and task.id not in reading.read):
        reading = state.latest_reading = _Reading(occasion, context, began)
    reading.read.add(task.id)
    if len(reading.read) <= READS_IN_A_LOOP:
        reading.context, reading.verdicts = context, {}
    # Nothing before an override matters, since the person's value stands whatever changes there.
    sources = state.machine.tasks.made_from(task, lambda one: bool(state.override(one.definition) or one.status.given))
    found = [reading.verdict(one, is_whole) for one, is_whole in reversed(sources.items())]
    reading.trusted_until += TRUSTED_FOR * (time.monotonic() - began)
    return {name: why for verdict in found for name, why in verdict.items()}


def _outdated(found: Iterable[Stale], context: RunContext) -> dict[str, str]:
    with_results = (stale for stale in found if stale.task.status.output or stale.task.status.finished)
    return reasons_by_id(stale for stale in with_results if stale.reason not in STILL_RIGHT)
