"""Turns what a task's own output calls for, such as spawns or rows, into definitions that are ready for the tree."""

from collections import ChainMap
from collections.abc import Mapping

from orchestrate_kit.core import graph
from orchestrate_kit.core.children import stable_ids_in_rows
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.fan_outs import row_template
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.row_columns import RowColumns
from orchestrate_kit.core.spec import MAX_TASKS, Spec, keys_with, map_texts
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.define.linker import Definitions, Linker
from orchestrate_kit.engine.kinds.registry import KINDS
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.values.templates import escaped


def children_from(
    task: Task, spawns: Mapping[str, Spec], context: RunContext, stored: int | None = None
) -> list[Definition]:
    """The linked definitions of the children that a task's output calls for.

    Raises PlanError for an unknown dependency, a duplicate name or a cycle. `stored` is the record of an output that is
    being reused. Its children may use notebook names that are missing now.
    """
    spawns = {name: _with_values_as_given(spec, context.state.settings.defaults) for name, spec in spawns.items()}
    if not (declared := KINDS[task.definition.kind].next_children(task, context, spawns, stored)):
        return []
    tasks = context.state.machine.tasks
    if context.state.machine.size + len(declared) > MAX_TASKS:
        raise PlanError(f"That would take the plan over the limit of {MAX_TASKS:,} tasks.")
    children = _linked(declared, context, is_stored=bool(stored))
    if spawns:  # a cycle among tasks that a person wrote is only warned of
        _refuse_cycles(task, children, tasks)
    return children


def rows_from(fan_out: Task, table_record: int, context: RunContext) -> RowColumns | None:
    """A fan-out's rows, none of which has begun. None if its table is empty."""
    if not (table := context.results.table(table_record)).names:
        return None
    template = template_for(fan_out, context)
    stable_ids = stable_ids_in_rows(fan_out.definition, template, table.row_ids)
    columns = RowColumns.new(template, table_record, table.names, table.shape, stable_ids)
    context.state.note_spending(columns)
    return columns


def template_for(fan_out: Task, context: RunContext) -> list[Definition]:
    return _linked(row_template(fan_out.definition, context.state.settings.defaults), context, is_stored=True)


def _with_values_as_given(spec: Spec, defaults: Spec | None) -> Spec:
    """What a function passes under a key such as `args` is data, and braces in it must not read the notebook."""
    keys = {key: value for key, value in spec.pick(*keys_with(Is.STRUCTURE)).items() if not isinstance(value, str)}
    is_literal = (spec.over(defaults) if spec.has_work else spec).literal
    update = {} if is_literal else {key: map_texts(value, escaped) for key, value in keys.items()}
    if spec.tasks:
        update["tasks"] = {name: _with_values_as_given(step, defaults) for name, step in spec.tasks.items()}
    return spec.model_copy(update=update) if update else spec


def _linked(declared: list[Definition], context: RunContext, is_stored: bool) -> list[Definition]:
    known = ChainMap({one.id: one for one in declared}, Definitions(context.state.machine.tasks))  # type: ignore[arg-type]
    linker = Linker(known, context.names, context.state.settings.defaults)
    return [linker.link(one, one if is_stored else None) for one in declared]


def _refuse_cycles(parent: Task, children: list[Definition], tasks: Mapping[str, Task]) -> None:
    new = {child.id: child for child in children}
    if goals := [(other, graph.FINISH) for child in children for other in child.dependencies]:
        upstream = {task.id: task.definition for task in graph.awaited(tasks, goals, set())}
        for cycle in graph.cycles({parent.id: parent.definition, **upstream, **new}):
            if not cycle.component.isdisjoint(new):
                raise PlanError(f"That would make a cycle: {cycle}")
