"""The parts of a fingerprint that several kinds of task share. Their labels are stored, so never change one."""

from collections.abc import Iterator

from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import SEED, Sandbox
from orchestrate_kit.core.task import Fingerprint, digest
from orchestrate_kit.engine.inputs import sandboxes
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.state.index import checks_of, key_of
from orchestrate_kit.values import templates
from orchestrate_kit.values.names import HANDLE, Function

_SANDBOX = "sandbox"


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
        # If we cannot tell whether it reads the seed, we leave the default one out, as stored fingerprints do.
        if function.may_use(HANDLE, SEED) and (function.uses(HANDLE) or inputs.context.state.settings.seed):
            parts[SEED] = digest(inputs.seed)
        for given in inputs.dependencies.values():
            parts |= given.parts
    return parts


def sandbox_part(sandbox: Sandbox | None) -> dict[str, str]:
    """A command may give another answer when it can reach less."""
    return {_SANDBOX: digest(sandbox.network, sandbox.read)} if sandbox else {}


def keeping_unconfined_result(confined: Fingerprint, inputs: Inputs) -> Fingerprint:
    """Leaves the default sandbox out of a fingerprint, if the task has a result that was made without one.

    That sandbox is a precaution that the plan did not ask for, so it is no reason to pay for a result again.
    """
    if not (_SANDBOX in confined.work or _SANDBOX in confined.checks) or inputs.sandbox:
        return confined
    work, checks = (
        {label: part for label, part in parts.items() if label != _SANDBOX}
        for parts in (confined.work, confined.checks)
    )
    if (status := inputs.task.status).output and (held := status.fingerprint):
        work = confined.work if _SANDBOX in held.work else work
        return replace(confined, work=work, checks=confined.checks if _SANDBOX in held.checks else checks)
    to_check_again, unconfined = replace(confined, work=work), replace(confined, work=work, checks=checks)
    reuse, definition = inputs.context.state.reuse, inputs.task.definition
    for fingerprint, must_have_passed in ((confined, True), (unconfined, True), (to_check_again, False)):
        stored = reuse.find(key_of(definition, fingerprint), checks_of(fingerprint))
        if stored and (stored.passed or not must_have_passed):
            return fingerprint
    return confined


def of_checks(inputs: Inputs) -> dict[str, str]:
    spec, state = inputs.spec, inputs.context.state
    checks: dict[str, str] = {}
    for place, reference in enumerate(spec.check_functions):
        for label, part in of_call(inputs, inputs.context.names.function(reference), is_check=True).items():
            if checks.setdefault(label, part) != part:
                checks[f"{label} ({place})"] = part
    if commands := [inputs.scope.pieces(one, "", templates.RESULT, portable=True) for one in spec.check_commands]:
        checks |= {"check": digest(commands), **sandbox_part(sandboxes.for_checks(inputs))}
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
