"""Free attempts: taking a stored output, applying an override, and expanding a fan-out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Definition, Fingerprint, Kind, Output, Task, digest
from orchestrate_kit.engine import rows
from orchestrate_kit.engine.calling import Draft, draft_of
from orchestrate_kit.engine.freshness import consulted_differs, finished_run, unsteady
from orchestrate_kit.engine.inputs import Inputs
from orchestrate_kit.engine.reuse import checks_of, key_of
from orchestrate_kit.engine.spawns import children_from, rows_from
from orchestrate_kit.engine.state import output_of
from orchestrate_kit.engine.workbench import Workbench
from orchestrate_kit.store.records import OutputRecord

OVERRIDDEN = "overridden"
OVERRIDE_OUTDATED = "overridden, and its inputs have changed since"


@dataclass(frozen=True)
class Shortcut:
    ending: Ending
    output: Output
    fingerprint: Fingerprint | None = None
    children: Sequence[Definition] = ()
    cost: float = 0.0  # what it cost when it was made
    note: str = ""


@dataclass(frozen=True)
class Unchecked:
    """A stored output that has yet to meet the task's present checks."""

    output: Output
    draft: Draft


def find(inputs: Inputs) -> Shortcut | Unchecked | None:
    """The way to finish a task without doing its work, if there is one."""
    task, state = inputs.task, inputs.bench.state
    if (override := state.overrides.get(task.definition.lineage)) and override.output:
        output = output_of(override.output, state.stored(override.output)[0])
        note = OVERRIDDEN if override.inputs == given_digest(task, inputs.bench) else OVERRIDE_OUTDATED
        return Shortcut(Ending.OVERRIDDEN, output, note=note)
    return _expansion(inputs) if inputs.kind is Kind.FAN_OUT else _stored(inputs)


def given_digest(task: Task, bench: Workbench) -> str:
    """Stands for a task's row and its dependencies' results, by which an override may become outdated."""
    inputs = Inputs(task, bench)
    return digest([given.parts for given in inputs.dependencies.values()], inputs.row_digest)


def _stored(inputs: Inputs) -> Shortcut | Unchecked | None:
    task, state, fingerprint = inputs.task, inputs.bench.state, inputs.fingerprint
    key = key_of(task.definition, fingerprint)
    candidate = state.reuse.find(key, checks_of(fingerprint))
    if candidate is None:
        return None
    record, value = state.stored(candidate.output)
    output = output_of(candidate.output, record)
    is_latest = (
        state.reuse.latest_key.get(task.definition.lineage, key) == key
        and state.reuse.newest(key) == output.record
    )
    if (
        (output.has_effects and not is_latest)
        or (not task.spec.reuse and output.run <= finished_run(state))
        or unsteady(state, output.run, fingerprint).intersection(fingerprint.work)
        or consulted_differs(state, output)
    ):
        return None
    if not (candidate.passed or record.spawns or not task.spec.validates):
        return (
            Unchecked(output, Draft(value, record.digest, record.preview))
            if inputs.kind is not Kind.CHECK
            else None
        )
    try:
        children = children_from(task, record.spawns, inputs.bench, stored=True)
    except PlanError:  # the plan around them has changed too much
        return None
    return Shortcut(Ending.REUSED, output, fingerprint, children, candidate.cost)


def _expansion(inputs: Inputs) -> Shortcut:
    task, bench, state = inputs.task, inputs.bench, inputs.bench.state
    key = key_of(task.definition, inputs.fingerprint)
    seq = state.reuse.newest(key)
    if seq is None:
        table = _named_table(inputs)
        draft = draft_of(table.stored(), bench.names.codec)
        record = OutputRecord(
            key, draft.value.codec, inputs.fingerprint.work["rows"], f"{len(table.names):,} rows"
        )
        seq = state.add_output(task.id, record, draft.value)
    children = rows_from(task, bench.results.table(seq), bench)
    return Shortcut(Ending.EXPANDED, output_of(seq, state.stored(seq)[0]), inputs.fingerprint, children)


def _named_table(inputs: Inputs) -> rows.Table:
    spec, bench, reuse = inputs.spec, inputs.bench, inputs.bench.state.reuse
    table = replace(inputs.table, names=rows.name_rows(inputs.table, spec.key, spec.each))
    if spec.output:
        table.fields = bench.output_type(spec.output).fields
    earlier = None
    if spec.key is None and (seq := reuse.newest(reuse.latest_key.get(inputs.task.definition.lineage, ""))):
        with suppress(PlanError, TypeError):  # the task may have been something other than a fan-out
            earlier = bench.results.table(seq)
    table.samples = rows.identify(table, earlier) if spec.key is None else table.names
    return table
