"""We run a copy of the plan that takes every free attempt and only imagines the others."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.queue import Queue
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.slots import Slots
from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.core.transitions import Event
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.engine import attempt as attempts
from orchestrate_kit.engine.costing import Costing
from orchestrate_kit.engine.define.spawns import children_from
from orchestrate_kit.engine.define.written import relink
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.reuse import resolving as shortcuts
from orchestrate_kit.engine.reuse.staleness import difference, stale_tasks
from orchestrate_kit.engine.run import Options
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.values.calling import output_from
from orchestrate_kit.engine.values.rows import Table
from orchestrate_kit.reports.preview import CHECK, MAYBE, REUSE, RUN, SKIP, UNKNOWN_ROWS, Preview, Step
from orchestrate_kit.store.records import OutputRecord

SAMPLE_PROMPTS = 3


def preview(name: str, real: PlanState, namespace: Mapping[str, Any], options: Options) -> Preview:
    rehearsal = _Rehearsal(RunContext(PlanState(real.journal.for_dry_run()), namespace), options)
    rehearsal.play()
    tasks, cap = rehearsal.machine.snapshot(), real.budget.usd
    steps = {task.id: step for task in tasks.values() if (step := rehearsal.step_of(task))}
    groups = {task: row.rpartition("/")[0] for task in steps if (row := tasks[task].definition.row)}
    left = None if cap is None else cap - real.ledger.spent.usd
    return Preview(
        name, steps, groups, left, rehearsal.unchecked, sorted(rehearsal.costing.unpriced), rehearsal.prompts
    )


class _Rehearsal:
    def __init__(self, context: RunContext, options: Options) -> None:
        self._context, self._state, self.machine = context, context.state, context.state.machine
        self.prompts: dict[str, str] = {}
        self.unchecked = context.unchecked
        self._steps: dict[str, Step] = {}
        self.costing = Costing(context)
        self._doubts: dict[str, str] = {}  # a task whose result may turn out different -> the task that runs
        self._own_doubts: dict[str, str] = {}  # the same, for what a parent hands down to its children
        self._consulted: dict[str, str] = {}  # the same, for an agent that asked for such a result
        self._stale: dict[str, str] = {}
        relink(context)()
        for task, reason in stale_tasks(context):
            self._stale[task.id] = reason
            self.machine.reset(task)
        self.machine.settle()
        self._queue = Queue(self.machine, options.until, options.sample, single_pass=False)

    def play(self) -> None:
        """It goes on past gates, as if each were accepted."""
        while True:
            self.machine.settle()
            self._queue.push(self.machine.startable.values())
            self.machine.startable.clear()
            if task := self._queue.pop(Slots(self.machine.tasks)):
                self._try(task)
            elif gates := [
                one for one in self.machine.tasks.values() if one.status.finished and not one.releases_dependents
            ]:
                for gate in gates:
                    self.machine.fire(gate, Event.ACCEPTED)
            elif askers := [one for one in self.machine.tasks.values() if self._asked_for_a_doubtful_result(one)]:
                for asker in askers:
                    self.machine.reset(asker)
            else:
                return

    def _asked_for_a_doubtful_result(self, task: Task) -> bool:
        """A result that an agent asked for is no dependency, so nothing else would bring the agent into doubt."""
        consulted = task.status.output.consulted if task.status.output else {}
        if task.id in self._consulted or not (doubt := next(filter(None, map(self._doubts.get, consulted)), None)):
            return False
        self._consulted[task.id] = doubt
        return True

    def step_of(self, task: Task) -> Step | None:
        status = task.status
        if task.id in self._steps or (
            task.definition.kind in (Kind.GROUP, Kind.FAN_OUT) and (task.children or status.output)
        ):
            return self._steps.get(task.id)
        if status.output or status.finished:
            return Step(REUSE)
        if status.reason:
            return Step(SKIP, "failed: retry or edit it" if status.failed else "waiting for your answer")
        return Step(SKIP, "held up, under way or not asked for")

    def _doubt(self, task: Task) -> str | None:
        others = (self._consulted.get(task.id), *map(self._doubts.get, task.definition.dependencies))
        return next(filter(None, others), None) or next(
            filter(None, (self._inherited(one) for one in task.ancestors())), None
        )

    def _inherited(self, ancestor: Task) -> str | None:
        others = (self._doubts.get(other) for other in ancestor.definition.dependencies)
        return self._own_doubts.get(ancestor.id) or next(filter(None, others), None)

    def _cast_doubt(self, task: Task, source: str) -> None:
        self._own_doubts[task.id] = source
        for one in (task, *task.ancestors()):
            self._doubts.setdefault(one.id, one.id if one is not task and source == task.id else source)

    def _try(self, task: Task) -> None:
        inputs, doubt = Inputs(task, self._context), self._doubt(task)
        try:
            found = shortcuts.find(inputs)
        except Exception as error:  # it may come from the user's own objects, or from an imagined result
            if doubt and not isinstance(error, MissingName):
                is_fan_out = task.definition.kind is Kind.FAN_OUT
                self._imagine(inputs, Step(RUN, UNKNOWN_ROWS) if is_fan_out else self._priced(inputs, RUN, "new"))
            else:
                self._steps[task.id] = Step(SKIP, f"cannot start: {shorten(str(error), 200)}")
            return
        if isinstance(found, shortcuts.StillBlocked):
            attempts.block_again(self._state, task, 0, found)
        elif isinstance(found, shortcuts.Resolved):
            if doubt and found.ending is Ending.REUSED:
                self._steps[task.id] = self._priced(inputs, MAYBE, f"if the result of `{doubt}` changes")._replace(
                    low=0
                )
                self._cast_doubt(task, doubt)
            self._take(task, found)
        elif not self._queue.in_sample(task):
            self._steps[task.id] = Step(SKIP, "outside the sample")
        elif isinstance(found, shortcuts.Redo):
            self._steps[task.id] = self._priced(inputs, RUN, self._why(inputs))
            self._cast_doubt(task, task.id)
            self._take(task, shortcuts.Resolved(Ending.DONE, found.output))
        elif found:
            self._steps[task.id] = self._priced(inputs, CHECK, self._why(inputs))
            self._take(task, shortcuts.Resolved(Ending.REUSED, found.output))
        else:
            self._imagine(inputs, self._priced(inputs, RUN, self._why(inputs)))

    def _take(self, task: Task, shortcut: shortcuts.Resolved) -> None:
        attempts.take_shortcut(self._state, task, 0, shortcut)
        self._queue.adopt(task, shortcut.children)

    def _earlier(self, task: Task) -> tuple[int, OutputRecord] | None:
        reuse = self._state.reuse
        seq = reuse.newest(reuse.latest_key.get(task.definition.stable_id, ""))
        return (seq, self._state.stored(seq)[0]) if seq else None

    def _why(self, inputs: Inputs) -> str:
        earlier = self._earlier(inputs.task)
        before = earlier[1].fingerprint if earlier else None
        is_older = bool(earlier and self._state.had_older_rules(earlier[1].run))
        reason = (before and difference(before, inputs.fingerprint, set(), is_older)) or self._stale.get(inputs.task.id)
        return f"stale: {reason}" if reason else "to be tried again" if before else "new"

    def _priced(self, inputs: Inputs, action: str, reason: str) -> Step:
        return Step(action, reason, *self.costing.estimate(inputs, only_checks=action == CHECK))

    def _imagine(self, inputs: Inputs, step: Step) -> None:
        """Lets the task finish with its last output or a stand-in, to see what would come after it."""
        task, children = inputs.task, []
        self._steps[task.id] = step
        self._sample_prompt(inputs)
        self._cast_doubt(task, task.id)
        state, earlier = self._state, None if inputs.kind is Kind.FAN_OUT else self._earlier(task)
        if earlier:
            with suppress(PlanError):
                children = children_from(task, earlier[1].spawns, self._context, stored=earlier[0])
            # A new record of the old value: for work with effects, running again is itself a change.
            output = state.add_output(task.id, replace(earlier[1], key=""), state.stored(earlier[0])[1])
        else:
            stand_in = Table([]).stored() if inputs.kind is Kind.FAN_OUT else f"[the result of {task.id}]"
            draft = output_from(stand_in, self._context.names.codec)
            output = state.add_output(task.id, OutputRecord("", draft.value.codec, draft.digest, ""), draft.value)
        self._take(task, shortcuts.Resolved(Ending.DONE, output, children=children))

    def _sample_prompt(self, inputs: Inputs) -> None:
        """One for each fan-out or task, with fan-outs first, since that is where the money goes."""
        definition = inputs.task.definition
        fan_out = (definition.row or "").rpartition("/")[0]
        is_shown = fan_out and any(task.startswith(fan_out + "/") for task in self.prompts)
        if inputs.kind is Kind.AGENT and not is_shown and len(self.prompts) < SAMPLE_PROMPTS - (not fan_out):
            with suppress(PlanError):
                self.prompts[definition.id] = inputs.prompt
