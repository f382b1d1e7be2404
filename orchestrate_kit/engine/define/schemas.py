"""Stores the JSON Schema of each fan-out's `output`, so that a review needs none of the notebook's classes."""

from contextlib import suppress
from typing import Any

from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.key_types import Reference
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import digest
from orchestrate_kit.engine.state.context import RunContext


def note_schemas(context: RunContext) -> None:
    state = context.state
    written = (task.spec for task in state.machine.tasks.values() if not task.definition.template_id)
    steps = (step for spec in written if spec.for_each is not None for step in spec.subtree())
    schemas = {}
    specs = (step.over(state.settings.defaults) for step in steps)
    for output in (spec.output for spec in specs if spec.output and not spec.choices):
        with suppress(PlanError):  # a function may return a type that has no schema
            schemas[digest(str(output))] = schema_of(output, context)
    state.set_plan(replace(state.plan, schemas=schemas))


def schema_of(output: Reference, context: RunContext) -> dict[str, Any] | None:
    """The schema of an output type, or the stored one if its class is not defined. Raises PlanError."""
    try:
        return context.output_type(output).schema
    except MissingName:
        if (key := digest(str(output))) not in context.state.plan.schemas:
            raise
        return context.state.plan.schemas[key]
