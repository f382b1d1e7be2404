"""A task with `for_each`. Its own output is its table of rows, its children are those rows, and its result is the table
with what became of each. The rules for scheduling rows are in `core/fan_outs.py`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.children import ANY_ROW
from orchestrate_kit.core.errors import Mistake, PlanError
from orchestrate_kit.core.spec import MAX_TASKS, Spec
from orchestrate_kit.core.task import Definition, Fingerprint, Kind, Output, Task, digest
from orchestrate_kit.engine.inputs import trial
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.rows import names_of_row, table_for, tasks_below, too_many
from orchestrate_kit.engine.kinds.base import Sources, TaskKind
from orchestrate_kit.engine.kinds.frames import frame_of
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.engine.values.calling import output_from
from orchestrate_kit.engine.values.identity import identify
from orchestrate_kit.engine.values.names import Names
from orchestrate_kit.engine.values.rows import Table, name_rows
from orchestrate_kit.store.records import OutputRecord

ROWS_TRIED = 50  # when the plan is defined, to find a misspelt column
TABLES_CONSULTED = 5  # how many of a fan-out's past tables a row is looked for in


class FanOut(TaskKind):
    kind = Kind.FAN_OUT

    def dependencies(self, definition: Definition, defaults: Spec | None) -> Sources:
        expressions = [("for_each", one) for one in definition.spec.row_expressions]
        return Sources((), expressions, fan_outs.declare_rows(definition, [(ANY_ROW, ANY_ROW)], defaults))

    def try_out(self, definition: Definition, names: Names, room: int) -> int:
        spec, value_of, count, examples = definition.spec, trial.known_values(definition, names), 0, []
        with trial.blaming(definition, "for_each"):
            table = table_for(spec, value_of, definition.reads, names.codec)
            if (count := tasks_below(spec, table, value_of, names.codec)) <= room:
                name_rows(table, spec.key, spec.each)
                examples = [names_of_row(spec, item) for item in table.items[:ROWS_TRIED]]
        if count > room:
            raise Mistake(definition.id, "for_each", too_many(MAX_TASKS - room + count))
        trial.try_templates(definition, names, examples)
        return count

    def fingerprint(self, inputs: Inputs) -> Fingerprint:
        """All that the rows hold is in one part, which is also the digest of the fan-out's own output."""
        table = inputs.table
        content = table.source if table.index is None else [table.source, table.index]
        parts = inputs.context.names.fingerprint("rows", content, inputs.task.definition.shared_id)
        whole = {"rows": digest(sorted(parts.items()))} if len(parts) > 1 else {}
        return Fingerprint(parts | whole | {"key": digest(inputs.spec.key)})

    def output_at_once(self, inputs: Inputs, fingerprint: Fingerprint, key: str) -> Output:
        task, state, codec = inputs.task, inputs.context.state, inputs.context.names.codec

        def value_of(name: str) -> Any:
            """A fan-out knows what its rows read by id, which for a top-level task is `/name`."""
            other = task.definition.reads.get(f"/{name}")
            return inputs.scope.result(name, other).load() if other else inputs.scope.value(name)

        if (count := len(state.machine.tasks) + tasks_below(inputs.spec, inputs.table, value_of, codec)) > MAX_TASKS:
            raise PlanError(f"With its rows, {too_many(count)}")
        if stored := state.reuse.newest(key):
            return state.output(stored)
        table = _named_table(inputs)
        value = output_from(table.stored(), codec).value
        record = OutputRecord(key, value.codec, fingerprint.work["rows"], f"{len(table.names):,} rows")
        return state.add_output(task.id, record, value)

    def next_children(
        self, task: Task, context: RunContext, spawns: Mapping[str, Spec], stored: int | None
    ) -> list[Definition]:
        assert stored
        table, defaults = context.results.table(stored), context.state.settings.defaults
        return fan_outs.declare_rows(task.definition, zip(table.names, table.row_ids, strict=True), defaults)

    def result_parts(self, task: Task) -> list[Task]:
        return [row for row in task.parts() if row.has_result]

    def result(self, task: Task, parts: Mapping[str, Any], results: Results) -> Any:
        output = task.status.output
        return output and frame_of(task, Table.from_stored(results.stored(output.record)), parts, results.state)


def _named_table(inputs: Inputs) -> Table:
    """Gives each row its name, and the identity of the earlier row that it is."""
    spec, context, table = inputs.spec, inputs.context, inputs.table
    table.names, table.key = name_rows(table, spec.key, spec.each), spec.key
    if spec.output:
        table.fields = context.output_type(spec.output).fields

    def earlier() -> Iterator[Table]:
        for record in islice(reversed(context.state.reuse.tables[inputs.task.definition.stable_id]), TABLES_CONSULTED):
            with suppress(PlanError):  # its items' class may be gone
                yield context.results.table(record)

    table.row_ids = identify(table, earlier())
    return table
