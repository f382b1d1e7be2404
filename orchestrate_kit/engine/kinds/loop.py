"""A task with `until`. Its children are its rounds, and its result is that of the last."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrate_kit.core import rounds
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import PREVIOUS, ROUND, Spec
from orchestrate_kit.core.task import Definition, Fingerprint
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import counted
from orchestrate_kit.engine.inputs.conditions import holds
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.scope import Scope
from orchestrate_kit.engine.kinds.base import Holder, Sources
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.values import templates


class LoopKind(Holder):
    def dependencies(self, definition: Definition, defaults: Spec | None) -> Sources:
        return Sources((), children=rounds.declare_round(definition, None, defaults))

    def fingerprint(self, inputs: Inputs) -> Fingerprint:
        """The notebook's values that `until` reads. If one changes, the loop starts again and reuses its rounds."""
        definition, names, parts = inputs.task.definition, inputs.context.names, dict[str, str]()
        ours = {*round_names(definition), *definition.tests, *inputs.scope.row}
        for name in templates.slot(_until(definition), ours).variables:
            if name not in ours and (name in names or name not in templates.BUILTINS):
                parts |= names.fingerprint(f"variable:{name}", names[name])
        return Fingerprint(parts)

    def next_children(
        self, task: Task, context: RunContext, spawns: Mapping[str, Spec], stored: int | None
    ) -> list[Definition]:
        done, most = len(task.children), task.spec.rounds
        if done and (done >= most if context.is_in_doubt(task) else _has_ended(task, context)):
            return []
        if done >= most:
            raise PlanError(
                f"It ran out of rounds: `{_until(task.definition)}` is still false after {counted(done, 'round')}."
            )
        return rounds.declare_round(task.definition, done + 1, context.state.settings.defaults)


def round_names(loop: Definition) -> dict[str, str]:
    """The names in `until` that stand for a part of the round, each with its path below the round."""
    own_name = loop.name if loop.is_named else loop.id.split("/")[-2]  # a row goes by its fan-out's name
    whole = dict.fromkeys((own_name, templates.RESULT, PREVIOUS, ROUND), "")
    return whole | {step: f"/{step}" for step in loop.spec.tasks or ()}


def _until(loop: Definition) -> str:
    return templates.source_expression(loop.spec.until or "")


def _has_ended(loop: Task, context: RunContext) -> bool:
    inside, number, outside = round_names(loop.definition), len(loop.children), Scope(loop, context)

    def value_of(name: str) -> Any:
        if name not in inside:
            return outside.tested_value(name)
        if name == ROUND and not inside[name]:
            return number
        is_previous = name == PREVIOUS and not inside[name]
        task = context.state.machine.tasks.get(f"{loop.id}/{number - is_previous}{inside[name]}")
        return context.results.of(task) if task and not task.status.skipped else templates.ABSENT

    draws = replace(outside.draws("until", number), steady=None)  # it may well watch something that changes
    return holds(_until(loop.definition), {*inside, *loop.definition.tests}, templates.Lookup(value_of, draws))
