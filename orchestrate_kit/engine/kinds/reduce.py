"""A task with `reduce`. Its children are levels: fan-outs over groups of values, down to one group."""

from collections.abc import Mapping

from orchestrate_kit.core import rounds
from orchestrate_kit.core.errors import Mistake
from orchestrate_kit.core.spec import ITEMS, Spec
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.inputs import levels, trial
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.rows import evaluated
from orchestrate_kit.engine.kinds.base import Holder, Sources
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.values.names import Names


class ReduceKind(Holder):
    def dependencies(self, definition: Definition, defaults: Spec | None) -> Sources:
        return Sources((), definition.spec.expressions("reduce"), rounds.declare_round(definition, None, defaults))

    def try_out(self, definition: Definition, names: Names, room: int) -> int:
        spec = definition.spec
        with trial.blaming(definition, "reduce"):
            known = trial.known_values(definition, names)
            levels.values_in(evaluated(spec.reduce, known, definition.reads, names.codec))
        if spec.python and ITEMS not in names.function(spec.python).parameters:
            raise Mistake(definition.id, "python", f"to be given the values, its function needs a parameter `{ITEMS}`.")
        is_shown_items = spec.work.calls_model and not spec.bare
        if spec.work_text and not is_shown_items and ITEMS not in spec.work_text:
            raise Mistake(definition.id, "reduce", f"to be given the values, its text has to insert {{{{ {ITEMS} }}}}.")
        return super().try_out(definition, names, room)

    def why_skipped(self, inputs: Inputs) -> str | None:
        """A model that is asked to merge nothing would make something up."""
        task = inputs.task
        if (why := super().why_skipped(inputs)) or inputs.context.is_in_doubt(task):
            return why
        source = levels.source_of(task, inputs.context)
        is_empty = inputs.reads_skipped_task if source is None else not levels.values_in(source)
        return "there are no values to reduce" if is_empty else None

    def next_children(
        self, task: Task, context: RunContext, spawns: Mapping[str, Spec], stored: int | None
    ) -> list[Definition]:
        if task.children and len(task.parts()[-1].children) <= 1:
            return []
        return rounds.declare_round(task.definition, len(task.children) + 1, context.state.settings.defaults)
