"""A task with `for_each`. Its own output is its table of rows, its children are those rows, and its result is the table
with what became of each. The rules for scheduling rows are in `core/fan_outs.py`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.errors import Mistake, PlanError
from orchestrate_kit.core.sampling import sample_places
from orchestrate_kit.core.spec import COMBINE, MAX_TASKS, Spec
from orchestrate_kit.core.task import Definition, Fingerprint, Output, digest
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.inputs import trial
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.rows import names_of_row, source_of, strata_of, table_for, tasks_below, too_many
from orchestrate_kit.engine.kinds.base import Sources, TaskKind
from orchestrate_kit.engine.kinds.frames import frame_of
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.store.records import OutputRecord
from orchestrate_kit.tables import blocks, grids
from orchestrate_kit.tables.identity import identify
from orchestrate_kit.tables.row_names import name_rows
from orchestrate_kit.values.calls import packed
from orchestrate_kit.values.names import Names
from orchestrate_kit.values.table import Table

ROWS_TRIED = 50  # when the plan is defined, to find a misspelt column
TABLES_CONSULTED = 5  # how many of a fan-out's past tables a row is looked for in


class FanOutKind(TaskKind):
    def dependencies(self, definition: Definition, defaults: Spec | None) -> Sources:
        any_row = fan_outs.row_template(definition, defaults)
        return Sources((), definition.spec.expressions("for_each"), any_row)

    def try_out(self, definition: Definition, names: Names, room: int) -> int:
        spec, value_of, count, examples = definition.spec, trial.known_values(definition, names), 0, []
        with trial.blaming(definition, "for_each"):
            table = table_for(spec, value_of, definition.reads, names.codec)
            if (count := tasks_below(spec, table, value_of, names.codec)) <= room:
                name_rows(table, spec.key, spec.each)
                examples = example_rows(spec, table)
        if count > room:
            raise Mistake(definition.id, "for_each", too_many(MAX_TASKS - room + count))
        trial.try_templates(definition, names, examples)
        return count

    def why_skipped(self, inputs: Inputs) -> str | None:
        """Its `when` is for each row. But if a skipped task was to give the rows, there are none to ask."""
        if not inputs.reads_skipped_task:
            return None
        source = source_of(inputs.spec, inputs.scope.value, inputs.task.definition.reads, inputs.context.names.codec)
        has_none = any(axis is None for axis in (source.values() if inputs.spec.factors else [source]))
        return "its rows come from a task that was skipped" if has_none else None

    def fingerprint(self, inputs: Inputs) -> Fingerprint:
        """All that the rows hold is in one part, which is also the digest of the fan-out's own output."""
        table = inputs.table
        content = table.source if table.index is None else [table.source, table.index]
        content = [content, table.labels, inputs.spec.repeat] if table.labels or inputs.spec.repeat else content
        parts = inputs.context.names.fingerprint("rows", content, inputs.task.definition.shared_id)
        whole = {"rows": digest(sorted(parts.items()))} if len(parts) > 1 else {}
        strata = {"strata": digest(found)} if (found := strata_of(inputs.spec)) else {}
        return Fingerprint(parts | whole | strata | {"key": digest(inputs.spec.key)})

    def output_at_once(self, inputs: Inputs, fingerprint: Fingerprint, key: str) -> Output:
        task, state, codec = inputs.task, inputs.context.state, inputs.context.names.codec

        def value_of(name: str) -> Any:
            """A fan-out knows what its rows read by id, which for a top-level task is `/name`."""
            other = task.definition.reads.get(f"/{name}")
            return inputs.scope.result(name, other).load() if other else inputs.scope.value(name)

        if (count := state.machine.size + tasks_below(inputs.spec, inputs.table, value_of, codec)) > MAX_TASKS:
            raise PlanError(f"With its rows, {too_many(count)}")
        if stored := state.reuse.newest(key):
            return state.output(stored)
        table = _named_table(inputs)
        value = packed(table.stored(), codec)
        record = OutputRecord(key, value.codec, fingerprint.work["rows"], f"{len(table.names):,} rows")
        return state.add_output(task.id, record, value)

    def result_parts(self, task: Task) -> list[Task]:
        """The rows that are like no other. The values of the rest are read in bulk."""
        unlike = (example for example, places in (task.rows.groups() if task.rows else ()) if len(places) == 1)
        return [row for row in unlike if row.has_result or row.has_partial_result]

    def result(self, task: Task, parts: Mapping[str, Any], results: Results) -> Any:
        """A pilot's table has only the rows that were not left out."""
        if not (output := task.status.output):
            return None
        table = Table.from_stored(results.stored(output.record))
        frame = frame_of(task, table, {**parts, **dict(results.of_alike_rows(task))}, results.state)
        is_kept = task.rows.map(lambda row: not row.status.is_left_out) if task.rows else []
        return frame if all(is_kept) else frame[is_kept]


def example_rows(spec: Spec, table: Table) -> list[dict[str, Any]]:
    """The names that a few rows define. Of a grid, they are those that a sample would take."""
    places = enumerate(sample_places(table.shape) or range(min(ROWS_TRIED, len(table.source))))
    return [names_of_row(spec, table, row) for row, place in places if place < ROWS_TRIED]


def _named_table(inputs: Inputs) -> Table:
    """Gives each row its name, and the identity of the earlier row that it is."""
    spec, context, table = inputs.spec, inputs.context, inputs.table
    table.names, table.key = name_rows(table, spec.key, spec.each), spec.key
    if spec.tasks and COMBINE not in spec.tasks:
        table.fields = list(spec.tasks)
    elif spec.output and not spec.choices:
        table.fields = context.output_type(spec.output).fields

    def earlier() -> Iterator[Table]:
        for record in islice(
            reversed(context.state.reuse.of(inputs.task.definition.stable_id).tables), TABLES_CONSULTED
        ):
            with suppress(PlanError):  # its items' class may be gone
                yield context.results.table(record)

    table.row_ids = identify(table, map(grids.unrepeated, earlier()))
    table = grids.repeated(table, spec.repeat) if spec.repeat else table
    table.turns = {blocks.name_of(within): blocks.turns_in(table, within, earlier()) for within in strata_of(spec)}
    return table
