"""A task's fingerprint. It is made from the very inputs that the attempt is given, so the two cannot differ."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrate_kit.core.task import Fingerprint, Kind, digest
from orchestrate_kit.engine.values import templates
from orchestrate_kit.engine.values.names import HANDLE, Function
from orchestrate_kit.store.values import is_frozen

if TYPE_CHECKING:
    from orchestrate_kit.engine.inputs.inputs import Inputs


def fingerprint_of(inputs: "Inputs") -> Fingerprint:
    spec, kind, context = inputs.spec, inputs.kind, inputs.context
    if kind is Kind.FAN_OUT:
        return Fingerprint(_rows(inputs) | {"key": digest(spec.key)})
    work = _work(inputs)
    for given in (inputs.attached if kind is Kind.AGENT else inputs.needed()).values():
        work |= given.parts
    for label, effects in _effects(inputs):
        work[label] = digest(work[label], effects) if label in work else effects
    work |= inputs.file_parts
    if folder := inputs.place.folder:
        work["workspace"] = digest(context.state.portable(folder), inputs.place.private)
    checks = _checks(inputs) if spec.check or spec.produces or spec.success else {}
    if spec.output:
        output = context.output_type(spec.output)
        if kind in (Kind.AGENT, Kind.SHELL):  # text that is stored can be parsed again by an edited class
            work["output type"] = digest(output.schema)
            checks |= output.fingerprint
        else:
            work |= output.fingerprint
    return Fingerprint(work, checks, inputs.scope.sources)


def _rows(inputs: "Inputs") -> dict[str, str]:
    """All that the rows hold is in one part, which is also the digest of the fan-out's own output."""
    definition, table = inputs.task.definition, inputs.table
    content = table.source if table.index is None else [table.source, table.index]
    parts = inputs.context.names.fingerprint("rows", content, definition.template_id or definition.stable_id)
    return parts if len(parts) == 1 else parts | {"rows": digest(sorted(parts.items()))}


def _work(inputs: "Inputs") -> dict[str, str]:
    spec, context, names = inputs.spec, inputs.context, inputs.context.names
    if spec.python:
        return _call(inputs, names.function(spec.python))
    if inputs.kind is Kind.SHELL:
        return {"command": digest(inputs.scope.pieces(spec.shell or "", missing="", portable=True))}
    if inputs.kind is Kind.CHECK:
        return {}
    work = {"prompt": digest(inputs.portable_prompt), "model": digest(inputs.models, spec.effort)}
    if spec.tools:
        work["tools"] = digest([tool for tool in spec.tools if not is_frozen(tool)])
    for function in map(names.function, spec.function_tools):
        work |= function.tool_fingerprint
    if inputs.plan_context:
        work["context"] = digest(inputs.plan_context)
    if inputs.goals:
        work["parent's prompt"] = digest([context.state.before_moving(goal) for _, goal in inputs.goals])
    return work


def _call(inputs: "Inputs", function: Function, is_check: bool = False) -> dict[str, str]:
    parts = dict(function.fingerprint)
    for given in inputs.arguments(function, is_check).values():
        parts |= given.parts
    if inputs.takes_handle(function):
        if function.may_use(HANDLE, "id"):
            parts["id"] = digest(inputs.task.id)
        for given in inputs.dependencies.values():
            parts |= given.parts
    return parts


def _checks(inputs: "Inputs") -> dict[str, str]:
    spec, context = inputs.spec, inputs.context
    checks: dict[str, str] = {}
    for place, reference in enumerate(spec.check_functions):
        for label, part in _call(inputs, context.names.function(reference), is_check=True).items():
            if checks.setdefault(label, part) != part:
                checks[f"{label} ({place})"] = part
    if commands := [
        inputs.scope.pieces(command, "", templates.RESULT, portable=True) for command in spec.check_commands
    ]:
        checks["check"] = digest(commands)
    if inputs.produces:
        checks["files to produce"] = digest(inputs.produces)
    if inputs.success:
        checks["success criterion"] = digest(
            context.state.before_moving(inputs.success), context.state.model_id("judge")
        )
    return checks


def _effects(inputs: "Inputs") -> Iterator[tuple[str, str]]:
    """Work upstream that may have changed what a task finds, whatever that work returned."""
    me, tasks = inputs.task, inputs.context.state.machine.tasks
    for task in inputs.contributors:
        definition, output = task.definition, task.status.output
        if task is not me and output and output.effects:
            yield "effects of its parent", output.effects
        read = definition.reads if definition.reads and definition.kind is not Kind.FAN_OUT else {}
        for name, other in (definition.needs | read).items():
            status = tasks[other].status
            identity = status.output if me.parent and me.definition.is_inside(other) else status.result
            if identity and identity.effects:
                yield f"effects:{name}", identity.effects
