"""Free attempts: taking a stored output, applying an override, and expanding a fan-out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from orchestrate_kit.core.attempt import Ending, Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Definition, Fingerprint, Kind, Output, Task, digest
from orchestrate_kit.engine.defining.spawns import children_from, rows_from
from orchestrate_kit.engine.given.freshness import consulted_differs, finished_run, unsteady
from orchestrate_kit.engine.given.inputs import Inputs
from orchestrate_kit.engine.memory.places import spoiled
from orchestrate_kit.engine.memory.reuse import checks_of, conditions_of
from orchestrate_kit.engine.memory.state import output_of
from orchestrate_kit.engine.memory.workbench import Workbench
from orchestrate_kit.engine.reports.overview import OVERRIDDEN, OVERRIDE_OUTDATED
from orchestrate_kit.engine.values import rows
from orchestrate_kit.engine.values.calling import Draft, draft_of
from orchestrate_kit.engine.values.hashing import hash_value
from orchestrate_kit.engine.values.identity import identify
from orchestrate_kit.store.records import AttemptRecord, OutputRecord

TABLES_CONSULTED = 5  # how many of a fan-out's past tables a row is looked for in


class Shortcut(Record, frozen=True):
    ending: Ending
    output: Output
    fingerprint: Fingerprint | None = None
    children: Sequence[Definition] = ()
    cost: float = 0.0  # what it cost when it was made
    note: str = ""


class Unchecked(Record, frozen=True):
    """A stored output that has yet to meet the task's present checks."""

    output: Output
    draft: Draft


class StillBlocked(Record, frozen=True):
    """The task failed, or asked a question, under the very conditions that hold now."""

    attempt: AttemptRecord
    fingerprint: Fingerprint


def find(inputs: Inputs) -> Shortcut | StillBlocked | Unchecked | None:
    """The way to end a task's attempt without doing its work, if there is one."""
    definition, state = inputs.task.definition, inputs.bench.state
    if override := state.override(definition):
        return _override(inputs, override)
    if inputs.kind is Kind.FAN_OUT:
        return _expansion(inputs)
    blocked = state.reuse.blocked.get(definition.lineage)
    if blocked and blocked.blocks == conditions_of(definition, inputs.fingerprint):
        return StillBlocked(blocked, inputs.fingerprint)
    return _stored(inputs)


def _override(inputs: Inputs, record: int) -> Shortcut:
    task, bench = inputs.task, inputs.bench
    if task.spec.output:
        try:
            bench.output_type(task.spec.output).from_value(bench.results.stored(record))
        except Failure as failure:
            raise PlanError(f"Its override no longer fits. {failure.detail}") from None
    is_current = bench.state.decisions(task.definition).override_inputs in ("", given_digest(task, bench))
    output = bench.state.output(record)
    return Shortcut(Ending.OVERRIDDEN, output, note=OVERRIDDEN if is_current else OVERRIDE_OUTDATED)


def given_digest(task: Task, bench: Workbench) -> str:
    """Stands for a task's row and its dependencies' results, by which an override may become outdated."""
    inputs = Inputs(task, bench)
    return digest([given.parts for given in inputs.dependencies.values()], hash_value(inputs.scope.row).digest)


def _stored(inputs: Inputs) -> Shortcut | Unchecked | None:
    task, state, fingerprint = inputs.task, inputs.bench.state, inputs.fingerprint
    key, checks = inputs.key, checks_of(fingerprint)
    candidate = state.reuse.find(key, checks) or state.reuse.inherit(
        key, checks, state.machine.lineages, inputs.bench.untried
    )
    if candidate is None:
        return None
    record, value = state.stored(candidate.output)
    output = output_of(candidate.output, record, value)
    is_latest = (
        state.reuse.latest_key.get(task.definition.lineage, key) == key and state.reuse.newest(key) == output.record
    )
    if (
        (output.has_effects and not is_latest)
        or (not task.spec.reuse and output.run <= finished_run(state))
        or unsteady(state, output.run, fingerprint).intersection(fingerprint.work)
        or consulted_differs(state, output)
        or (output.files and spoiled(output.files, output, task.definition.lineage, state))
    ):
        return None
    if not (candidate.passed or record.spawns or not task.spec.validates):
        return (
            Unchecked(output, Draft(value, record.digest, record.preview, files=record.files, text=record.text))
            if inputs.kind is not Kind.CHECK
            else None
        )
    try:
        children = children_from(task, record.spawns, inputs.bench, stored=output.record)
    except PlanError:  # the plan around them has changed too much
        return None
    return Shortcut(Ending.REUSED, output, fingerprint, children, candidate.cost)


def _expansion(inputs: Inputs) -> Shortcut:
    task, bench, state = inputs.task, inputs.bench, inputs.bench.state
    key = inputs.key
    seq = state.reuse.newest(key)
    if seq is None:
        table = _named_table(inputs)
        draft = draft_of(table.stored(), bench.names.codec)
        record = OutputRecord(key, draft.value.codec, inputs.fingerprint.work["rows"], f"{len(table.names):,} rows")
        seq = state.add_output(task.id, record, draft.value).record
    children = rows_from(task, bench.results.table(seq), bench)
    return Shortcut(Ending.EXPANDED, state.output(seq), inputs.fingerprint, children)


def _named_table(inputs: Inputs) -> rows.Table:
    spec, bench = inputs.spec, inputs.bench
    table = inputs.table
    table.names, table.key = rows.name_rows(table, spec.key, spec.each), spec.key
    if spec.output:
        table.fields = bench.output_type(spec.output).fields

    def earlier() -> Iterator[rows.Table]:
        for record in islice(reversed(bench.state.reuse.tables[inputs.task.definition.lineage]), TABLES_CONSULTED):
            with suppress(PlanError):  # its items' class may be gone
                yield bench.results.table(record)

    table.samples = identify(table, earlier())
    return table
