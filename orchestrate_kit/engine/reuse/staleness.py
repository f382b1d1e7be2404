"""Finds the tasks whose results no longer match what they would be given now."""

from collections.abc import Iterator

from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.task import Fingerprint, Kind, Output, State, Task
from orchestrate_kit.engine.inputs.inputs import FILE, Inputs
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.folders import left_by_plan, modified_file
from orchestrate_kit.engine.state.plan_state import PlanState

_NOW_COVER_MORE = ("code:", "global:", "hints:", "docstrings", "row", "argument:", "output type", FILE)
_OLDER_RULES = (
    ", or an earlier version of orchestrate_kit left a part of it out of the fingerprint, so it runs once more"
)


def stale_tasks(context: RunContext) -> Iterator[tuple[Task, str]]:
    """Each stale task with the reason. The caller may reset tasks as it goes."""
    machine, last_finish = context.state.machine, finished_run(context.state)
    for task in list(machine.tasks.values()):
        if machine.holds(task) and (reason := _staleness(task, context, last_finish)):
            yield task, reason


def finished_run(state: PlanState) -> int:
    """Work that runs every time is not repeated while a plan is only being continued."""
    return max((run.number for run in state.runs.values() if run.outcome == Outcome.FINISHED), default=0)


def changed_during_run(state: PlanState, run: int, fingerprint: Fingerprint) -> set[str]:
    """The parts of a fingerprint that changed during the run that used them."""
    changed = state.runs[run].changed if run in state.runs else ()
    return {label for label in changed if label in fingerprint.work or label in fingerprint.checks}


def consulted_differs(state: PlanState, output: Output) -> str | None:
    """A task whose result the agent asked for, and which has another result now."""
    for other, digest in output.consulted.items():
        task = state.machine.tasks.get(other)
        if task is None or (task.status.result and task.status.result.digest != digest):
            return other
    return None


def _staleness(task: Task, context: RunContext, last_finish: int) -> str | None:
    state, status = context.state, task.status
    if status.given or state.override(task.definition) or task.definition.kind is Kind.GROUP:
        return None
    if status.fingerprint is None:  # it could not even be prepared, or was skipped; trying again is free
        return "it could not start before" if status.failed else None
    if status.state is State.QUEUED and not task.runnable:
        return None
    inputs = Inputs(task, context)
    try:
        now = inputs.fingerprint
    except MissingName as missing:  # that is never an edit, but files can be checked without it
        if not (reason := _changed_file(inputs, status.fingerprint)) and status.output:
            context.unchecked[task.id] = missing.name
        return reason
    except PlanError as error:
        return str(error)
    run = status.output.run if status.output and status.output.run else status.run
    shaky = changed_during_run(state, run, status.fingerprint)
    if reason := difference(status.fingerprint, now, shaky | _rewritten(inputs), state.had_older_rules(run)):
        return reason
    if reason := _modified_file(task, state):
        return reason
    if status.output and status.output.run <= last_finish and task.definition.kind is not Kind.FAN_OUT:
        if not task.spec.reuse:
            return "it has `reuse: false`"
        if shaky.intersection(now.work):
            return f"{_named(min(shaky))} changed while it ran"
    if status.output and (other := consulted_differs(state, status.output)):
        return f"`{other}` changed"
    return None


def _changed_file(inputs: Inputs, before: Fingerprint) -> str | None:
    then = {label: part for label, part in before.work.items() if label.startswith(FILE)}
    try:
        changed = then and difference(Fingerprint(then), Fingerprint(inputs.file_parts), _rewritten(inputs))
    except MissingName:
        return None
    except PlanError as error:
        return str(error)
    return changed or _modified_file(inputs.task, inputs.context.state)


def _modified_file(task: Task, state: PlanState) -> str | None:
    output = task.status.output
    name = output and output.files and modified_file(output.files, output, task.definition.stable_id, state)
    return f"`{name}` is not as the plan left it" if name else None


def _rewritten(inputs: Inputs) -> set[str]:
    """Input files that the task itself, or a later one, went on to change. That is no edit."""
    output, state = inputs.task.status.output, inputs.context.state
    if not output or inputs.kind is Kind.FAN_OUT:
        return set()
    files = zip(inputs.readable_files.values(), inputs.file_parts.items(), strict=True)
    return {label for path, (label, part) in files if left_by_plan(path, part, output.record, state)}


def difference(before: Fingerprint, now: Fingerprint, ignored: set[str], is_older: bool = False) -> str | None:
    """What changed, in words. `is_older` says that `before` was made under older fingerprint rules."""
    if before == now:
        return None
    work = set(_differing(before.work, now.work)) - ignored
    checks = set(_differing(before.checks, now.checks)) - ignored
    if work & {"prompt", "command"}:
        inserted = {
            label
            for label in _differing(before.sources, now.sources)
            if label in before.sources and label in now.sources
        }
        work = work - {"prompt", "command"} | inserted if inserted else work
    labels = sorted({_named(label) for label in work or checks})
    note = _OLDER_RULES if is_older and any(label.startswith(_NOW_COVER_MORE) for label in work or checks) else ""
    return f"{' and '.join(labels[:3])} changed{note}" if labels else None


def _differing(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    return (label for label in before.keys() | now.keys() if before.get(label) != now.get(label))


def _named(label: str) -> str:
    kind, _, name = label.partition(":")
    return f"`{name}`" if name and kind != "effects" else f"the effects of `{name}`" if name else f"the {label}"
