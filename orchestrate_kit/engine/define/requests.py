"""Refuses, when a plan is defined, a request that its model could not honour."""

from contextlib import suppress
from typing import Any

from orchestrate_kit.core.errors import Mistake, PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Document, Spec, keys_with, texts_in
from orchestrate_kit.core.task import Definition
from orchestrate_kit.engine.inputs import trial
from orchestrate_kit.engine.inputs.model_settings import with_settings_filled
from orchestrate_kit.engine.inputs.rows import evaluated, examples_in, table_for
from orchestrate_kit.engine.kinds.agent import objections_to
from orchestrate_kit.engine.kinds.fan_out import example_rows
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.models.prices import DEFAULT_MODELS


def check_requests(definition: Definition, document: Document, context: RunContext) -> None:
    """Raises Mistake. For a template it also looks at the steps of a row."""
    _check(definition.id, definition, definition.spec, document, context)
    spec = definition.spec
    if spec.work.calls_model and spec.examples is not None and not spec.templates("examples"):
        with trial.blaming(definition, "examples"):
            [known] = trial.values_in([{}], definition, context.names)
            examples_in(evaluated(spec.examples, known, definition.reads, context.names.codec))


def _check(task: str, root: Definition, spec: Spec, document: Document, context: RunContext) -> None:
    for name, step in (spec.tasks or {}).items():
        _check(f"{task}/{name}", root, step.over(document.defaults) if step.has_work else step, document, context)
    if spec.continues and not spec.pick("model", "complexity"):
        return  # its model is the conversation's, which is looked at when its turn comes
    if spec.work.calls_model and (keys := spec.templated_settings):
        with trial.blaming(replace(root, id=task), keys[0]):
            for value_of in trial.values_in(_known_rows(root, context), root, context.names):
                _check_models(task, with_settings_filled(spec, root.reads, value_of), document, context)
    elif spec.work.calls_model and (document.models or spec.effort or spec.pick(*keys_with(Is.REQUEST_OPTION))):
        _check_models(task, spec, document, context)


def _known_rows(definition: Definition, context: RunContext) -> list[dict[str, Any]]:
    if not definition.kind.has_rows:
        return [{}]
    known = trial.known_values(definition, context.names)
    return example_rows(definition.spec, table_for(definition.spec, known, definition.reads, context.names.codec))


def _check_models(task: str, spec: Spec, document: Document, context: RunContext) -> None:
    schema, later = None, {name for name, value in spec.params.items() if any("{{" in one for one in texts_in(value))}
    spec = spec.model_copy(update={"params": {name: spec.params[name] for name in spec.params if name not in later}})
    with suppress(PlanError):  # its class may not have been defined again since a restart
        schema = context.output_type(spec.output).schema if spec.output and not spec.choices else None
    for name in spec.model or [spec.complexity]:
        model = document.model(name, context.state.plan.models or DEFAULT_MODELS)
        for key, problem in objections_to(spec, model, schema):
            raise Mistake(task, key, problem)
