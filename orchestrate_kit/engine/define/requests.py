"""Refuses, when a plan is defined, a request that its model could not honour."""

import re
from contextlib import suppress

from orchestrate_kit.core.errors import Mistake, PlanError
from orchestrate_kit.core.spec import REQUEST_KEYS, Document, Spec
from orchestrate_kit.core.task import Definition
from orchestrate_kit.engine.inputs import trial
from orchestrate_kit.engine.inputs.rows import evaluated, examples_in
from orchestrate_kit.engine.kinds.agent import objections_to
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.models.prices import DEFAULT_MODELS


def check_requests(definition: Definition, document: Document, context: RunContext) -> None:
    """Raises Mistake. For a fan-out it also looks at the steps of a row."""
    _check(definition.id, definition.spec, document, context)
    if (
        definition.spec.prompt
        and definition.spec.examples is not None
        and not definition.spec.row_names & _words(definition.spec)
    ):
        with trial.blaming(definition, "examples"):
            known = trial.known_values(definition, context.names)
            examples_in(evaluated(definition.spec.examples, known, definition.reads, context.names.codec))


def _words(spec: Spec) -> set[str]:
    return set(re.findall(r"\w+", spec.examples)) if isinstance(spec.examples, str) else set()


def _check(task: str, spec: Spec, document: Document, context: RunContext) -> None:
    for name, step in (spec.tasks or {}).items():
        _check(f"{task}/{name}", step.over(document.defaults) if step.has_work else step, document, context)
    if not spec.prompt or not (document.models or spec.pick(*REQUEST_KEYS)):
        return
    schema = None
    with suppress(PlanError):  # its class may not have been defined again since a restart
        schema = context.output_type(spec.output).schema if spec.output else None
    for name in spec.model or [spec.complexity]:
        for key, problem in objections_to(
            spec, document.model(name, context.state.plan.models or DEFAULT_MODELS), schema
        ):
            raise Mistake(task, key, problem)
