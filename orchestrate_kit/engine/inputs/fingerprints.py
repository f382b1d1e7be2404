"""The parts of a fingerprint that several kinds of task share. Their labels are stored, so never change one."""

from collections.abc import Iterator

from orchestrate_kit.core.task import digest
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.values import templates
from orchestrate_kit.engine.values.names import HANDLE, Function


def with_surroundings(work: dict[str, str], inputs: Inputs) -> dict[str, str]:
    """Adds to `work` the hashes of the task's input files, its workspace, and the side effects of upstream tasks."""
    for label, effects in _effects(inputs):
        work[label] = digest(work[label], effects) if label in work else effects
    work |= inputs.file_parts
    if folder := inputs.workspace.folder:
        work["workspace"] = digest(inputs.context.state.portable(folder), inputs.workspace.private)
    return work


def of_call(inputs: Inputs, function: Function, is_check: bool = False) -> dict[str, str]:
    """The fingerprint parts for a function call: the function's code, and what it is called with."""
    parts = dict(function.fingerprint)
    for given in inputs.arguments(function, is_check).values():
        parts |= given.parts
    if inputs.takes_handle(function):
        if function.may_use(HANDLE, "id"):
            parts["id"] = digest(inputs.task.id)
        for given in inputs.dependencies.values():
            parts |= given.parts
    return parts


def of_sandbox(inputs: Inputs) -> dict[str, str]:
    """A command may give another answer when it can reach less."""
    return {"sandbox": digest(sandbox.network, sandbox.read)} if (sandbox := inputs.sandbox) else {}


def of_checks(inputs: Inputs) -> dict[str, str]:
    spec, state = inputs.spec, inputs.context.state
    checks: dict[str, str] = {}
    for place, reference in enumerate(spec.check_functions):
        for label, part in of_call(inputs, inputs.context.names.function(reference), is_check=True).items():
            if checks.setdefault(label, part) != part:
                checks[f"{label} ({place})"] = part
    if commands := [inputs.scope.pieces(one, "", templates.RESULT, portable=True) for one in spec.check_commands]:
        checks |= {"check": digest(commands), **of_sandbox(inputs)}
    if inputs.produces:
        checks["files to produce"] = digest(inputs.produces)
    if inputs.success:
        checks["success criterion"] = digest(state.before_moving(inputs.success), state.model("judge").identity)
    return checks


def _effects(inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Yields a label and a hash for each upstream task with side effects, such as files that it wrote.

    These can change what this task finds, even if the upstream task returned the same value as before.
    """
    me, tasks = inputs.task, inputs.context.state.machine.tasks
    for task in inputs.contributors:
        definition, output = task.definition, task.status.output
        if task is not me and output and output.effects:
            yield "effects of its parent", output.effects
        read = definition.reads if definition.reads and not definition.kind.is_template else {}
        for name, other in (definition.needs | read).items():
            status = tasks[other].status
            identity = status.output if me.parent and me.definition.is_inside(other) else status.result
            if identity and identity.effects:
                yield f"effects:{name}", identity.effects
