"""Turns what an attempt spawned into definitions, or refuses it with the reason."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from orchestrate_kit.core import graph
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import COMBINE, MAX_TASKS, Decompose, Spec
from orchestrate_kit.core.task import Definition, Kind, Task
from orchestrate_kit.engine.define.linking import Definitions, Linker, checker, closing_child, declare, row_spec
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.values.rows import Table
from orchestrate_kit.readers.native import read_task

# What the subtasks of an agent, and its `combine`, take over from it.
_INHERITED = ("complexity", "model", "retries", "timeout", "max_tokens", "effort", "reuse", "tools")
_FOR_COMBINE = (*_INHERITED, "output", "check", "success", "produces", "estimate")


def children_from(
    task: Task, spawns: Mapping[str, Spec], context: RunContext, *, stored: int | None = None
) -> list[Definition]:
    """Raises PlanError for an unknown dependency, a duplicate name or a cycle.

    `stored` is the output record of spawns that are being reused. They may use notebook names that are
    missing now, and those that a person dropped stay dropped.
    """
    if not spawns:
        return []
    parent, defaults = task.definition, context.state.settings.defaults
    if twice := spawns.keys() & parent.subtasks:
        raise PlanError(f"`{task.id}` already has a subtask `{min(twice)}`: duplicate names are refused.")
    places = enumerate(spawns.items(), len(parent.subtasks))
    declared = [
        one for place, (name, spec) in places for one in declare(name, spec, parent, defaults, place, spawned=True)
    ]
    dropped = [one.id for one in declared if stored and context.state.decisions(one).dropped == stored]
    declared = [one for one in declared if not any(one.id == gone or one.is_inside(gone) for gone in dropped)]
    siblings = [*parent.subtasks, *(name for name in spawns if f"{parent.id}/{name}" not in dropped)]
    if parent.kind is Kind.AGENT:
        spec = Spec(prompt=parent.spec.prompt, decompose=Decompose(depth=0)).model_copy(
            update=parent.spec.pick(*_FOR_COMBINE)
        )
        declared.append(closing_child(parent, COMBINE, Kind.AGENT, spec, siblings, spawned=True))
    elif parent.spec.validates:
        declared.append(checker(parent, siblings, spawned=True))
    children = _linked(declared, context, stored is not None)
    _refuse_cycles(task, children, context.state.machine.tasks)
    return children


def rows_from(fan_out: Task, table: Table, context: RunContext) -> list[Definition]:
    spec, defaults = row_spec(fan_out.definition), context.state.settings.defaults
    rows = enumerate(zip(table.names, table.row_ids, strict=True))
    declared = [
        one
        for place, (name, sample) in rows
        for one in declare(name, spec, fan_out.definition, defaults, place, spawned=True, sample=sample)
    ]
    return _linked(declared, context, stored=True)


def _linked(declared: list[Definition], context: RunContext, stored: bool) -> list[Definition]:
    tasks = context.state.machine.tasks
    if len(tasks) + len(declared) > MAX_TASKS:
        raise PlanError(f"That would take the plan over the limit of {MAX_TASKS:,} tasks.")
    known = ChainMap({one.id: one for one in declared}, Definitions(tasks))  # type: ignore[arg-type]
    linker = Linker(known, context.names, context.state.settings.defaults)
    return [linker.link(one, one if stored else None) for one in declared]


def _refuse_cycles(parent: Task, children: list[Definition], tasks: Mapping[str, Task]) -> None:
    new = {child.id: child for child in children}
    goals = [(other, graph.FINISH) for child in children for other in child.dependencies]
    if goals:
        upstream = {task.id: task.definition for task in graph.awaited(tasks, goals, set())}
        for cycle in graph.cycles({parent.id: parent.definition, **upstream, **new}):
            if not cycle.component.isdisjoint(new):
                raise PlanError(f"That would make a cycle: {cycle}")


def delegator(task: Task) -> tuple[Task, int]:
    """The agent whose `decompose` caps this task's spawning, and how many levels up it is."""
    depth = 0
    while task.definition.spawned and task.parent and task.parent.definition.kind is Kind.AGENT:
        task, depth = task.parent, depth + 1
    return task, depth


class AgentSpawns:
    """The subtasks that one agent has asked for so far. Each is vetted at once, so the agent can mend it."""

    def __init__(self, task: Task, goals: list[str], context: RunContext, pledged: Callable[[Task], int]) -> None:
        self.specs: dict[str, Spec] = {}
        self.root, self._depth = delegator(task)
        self._task = task
        self._goals = {_gist(goal) for goal in goals}
        self._context = context
        self._pledged = pledged  # counts what attempts under way have asked for below a root
        self._caps = self.root.spec.decompose or Decompose(depth=0 if self.root.definition.row else 3)

    @property
    def allowed(self) -> bool:
        definition = self._task.definition
        return (
            not definition.implied and not definition.subtasks and self._depth < self._caps.depth and self._room() > 0
        )

    def _room(self) -> int:
        made = sum(not task.definition.implied for task in self.root.subtree()) - 1
        return self._caps.tasks - made - self._pledged(self.root)

    def add(self, name: str, keys: Mapping[str, Any]) -> None:
        if self._room() <= 0:
            raise PlanError(f"The limit of {self._caps.tasks} subtasks is reached. Spawn no more.")
        inherited = self._task.spec.pick(*(key for key in _INHERITED if not (key == "model" and "complexity" in keys)))
        # A model's words are never a template: they must not be able to read the notebook.
        name, spec = read_task(name, {"prompt": "", **keys, "literal": True}, self._context.names.codec)
        spec = spec.over(Spec.model_construct(**inherited))
        if name in self.specs or name == COMBINE:
            raise PlanError(f"The name `{name}` is taken: duplicate names are refused.")
        if _gist(spec.prompt or "") in self._goals:
            raise PlanError("That repeats your own task or one above it. Ask for a smaller part, or do the work.")
        children_from(self._task, {**self.specs, name: spec}, self._context)
        self.specs[name] = spec


def _gist(prompt: str) -> str:
    return " ".join(prompt.casefold().split()).rstrip(".")
