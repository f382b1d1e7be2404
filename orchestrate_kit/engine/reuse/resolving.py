"""Free attempts: taking a stored output, applying an override, and expanding a fan-out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from orchestrate_kit.core.attempt import Ending, Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import MAX_TASKS
from orchestrate_kit.core.task import Definition, Fingerprint, Kind, Output, Task, digest
from orchestrate_kit.engine.define.counting import tasks_below, too_many
from orchestrate_kit.engine.define.spawns import children_from, rows_from
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.reuse.staleness import changed_during_run, consulted_differs, finished_run
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.folders import modified_file
from orchestrate_kit.engine.state.index import checks_of, conditions_of
from orchestrate_kit.engine.state.plan_state import output_of
from orchestrate_kit.engine.values import rows
from orchestrate_kit.engine.values.calling import UnvalidatedOutput, output_from
from orchestrate_kit.engine.values.hashing import hash_value
from orchestrate_kit.engine.values.identity import identify
from orchestrate_kit.reports.overview import OVERRIDDEN, OVERRIDE_OUTDATED
from orchestrate_kit.store.records import AttemptRecord, OutputRecord

TABLES_CONSULTED = 5  # how many of a fan-out's past tables a row is looked for in


class Resolved(Record, frozen=True):
    ending: Ending
    output: Output
    fingerprint: Fingerprint | None = None
    children: Sequence[Definition] = ()
    cost: float = 0.0  # what it cost when it was made
    note: str = ""


class Unchecked(Record, frozen=True):
    """A stored output that has yet to meet the task's present checks."""

    output: Output
    draft: UnvalidatedOutput


class Redo(Record, frozen=True):
    """The work has to be done again, for the sake of effects that we cannot see. If it gives the same output as it
    did before, that output stands, and so does what was built on it."""

    output: Output


class StillBlocked(Record, frozen=True):
    """The task failed, or asked a question, under the very conditions that hold now."""

    attempt: AttemptRecord
    fingerprint: Fingerprint


def find(inputs: Inputs) -> Resolved | StillBlocked | Unchecked | Redo | None:
    """The way to end a task's attempt without doing its work, if there is one."""
    definition, state = inputs.task.definition, inputs.context.state
    if override := state.override(definition):
        return _override(inputs, override)
    if inputs.kind is Kind.FAN_OUT:
        return _expansion(inputs)
    blocked = state.reuse.blocked.get(definition.stable_id)
    if blocked and blocked.blocks == conditions_of(definition, inputs.fingerprint):
        return StillBlocked(blocked, inputs.fingerprint)
    return _stored(inputs)


def _override(inputs: Inputs, record: int) -> Resolved:
    task, context = inputs.task, inputs.context
    if task.spec.output:
        try:
            context.output_type(task.spec.output).from_value(context.results.stored(record))
        except Failure as failure:
            raise PlanError(f"Its override no longer fits. {failure.detail}") from None
    said = context.state.decisions(task.definition)
    note = OVERRIDDEN if said.override_inputs in ("", given_digest(task, context)) else OVERRIDE_OUTDATED
    return Resolved(Ending.OVERRIDDEN, context.state.output(record), cost=said.override_cost, note=note)


def given_digest(task: Task, context: RunContext) -> str:
    """Stands for a task's row and its dependencies' results, by which an override may become outdated."""
    inputs = Inputs(task, context)
    return digest([given.parts for given in inputs.dependencies.values()], hash_value(inputs.scope.row).digest)


def _stored(inputs: Inputs) -> Resolved | Unchecked | Redo | None:
    task, state, fingerprint = inputs.task, inputs.context.state, inputs.fingerprint
    key, checks = inputs.key, checks_of(fingerprint)
    candidate = state.reuse.find(key, checks) or state.reuse.inherit(
        key, checks, state.machine.stable_ids, inputs.context.untried
    )
    if candidate is None:
        return None
    record, value = state.stored(candidate.output)
    output = output_of(candidate.output, record, value)
    if (
        (not task.spec.reuse and output.run <= finished_run(state))
        or changed_during_run(state, output.run, fingerprint).intersection(fingerprint.work)
        or consulted_differs(state, output)
        or (output.files and modified_file(output.files, output, task.definition.stable_id, state))
    ):
        return None
    latest = state.reuse.newest(state.reuse.latest_key.get(task.definition.stable_id, key))
    if latest != output.record and (output.has_effects or _met_other_effects(inputs, latest)):
        return Redo(output) if candidate.passed and not record.spawns else None
    if not (candidate.passed or record.spawns or not task.spec.validates):
        return (
            Unchecked(
                output, UnvalidatedOutput(value, record.digest, record.preview, files=record.files, text=record.text)
            )
            if inputs.kind is not Kind.CHECK
            else None
        )
    try:
        children = children_from(task, record.spawns, inputs.context, stored=output.record)
    except PlanError:  # the plan around them has changed too much
        return None
    return Resolved(Ending.REUSED, output, fingerprint, children, candidate.cost)


def _met_other_effects(inputs: Inputs, latest: int | None) -> bool:
    """Whether a function last ran after other commands than now. These have then been run again since its stored
    output was made, and may have left something else for it to find."""
    now = {label: part for label, part in inputs.fingerprint.work.items() if label.startswith("effects")}
    if not now or not latest or inputs.kind is Kind.AGENT:
        return False
    then = inputs.context.state.stored(latest)[0].fingerprint
    return bool(then and not now.items() <= then.work.items())


def _expansion(inputs: Inputs) -> Resolved:
    task, context, state = inputs.task, inputs.context, inputs.context.state

    def value_of(name: str) -> Any:
        """A fan-out knows what its rows read by id, which for a top-level task is `/name`."""
        other = task.definition.reads.get(f"/{name}")
        return inputs.scope.result(name, other).load() if other else inputs.scope.value(name)

    count = len(state.machine.tasks) + tasks_below(inputs.spec, inputs.table, value_of, context.names.codec)
    if count > MAX_TASKS:
        raise PlanError(f"With its rows, {too_many(count)}")
    key = inputs.key
    seq = state.reuse.newest(key)
    if seq is None:
        table = _named_table(inputs)
        draft = output_from(table.stored(), context.names.codec)
        record = OutputRecord(key, draft.value.codec, inputs.fingerprint.work["rows"], f"{len(table.names):,} rows")
        seq = state.add_output(task.id, record, draft.value).record
    children = rows_from(task, context.results.table(seq), context)
    return Resolved(Ending.EXPANDED, state.output(seq), inputs.fingerprint, children)


def _named_table(inputs: Inputs) -> rows.Table:
    spec, context = inputs.spec, inputs.context
    table = inputs.table
    table.names, table.key = rows.name_rows(table, spec.key, spec.each), spec.key
    if spec.output:
        table.fields = context.output_type(spec.output).fields

    def earlier() -> Iterator[rows.Table]:
        for record in islice(reversed(context.state.reuse.tables[inputs.task.definition.stable_id]), TABLES_CONSULTED):
            with suppress(PlanError):  # its items' class may be gone
                yield context.results.table(record)

    table.row_ids = identify(table, earlier())
    return table
