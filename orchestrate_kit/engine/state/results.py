"""Reads values from the store, and assembles a parent's result from its children's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

from msgspec import json

from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Result
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.copies import copier
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store.records import parse
from orchestrate_kit.store.values import Codec, Packed
from orchestrate_kit.values.table import Table

TABLES_KEPT = 64
ASSEMBLED_KEPT = 8


class Assembler(Protocol):
    """The part of a `TaskKind` that makes a result."""

    def result_parts(self, task: Task) -> list[Task]: ...
    def result(self, task: Task, parts: Mapping[str, Any], results: "Results") -> Any: ...


class _Encoded(Record, frozen=True):
    """The part of an output record that says how to read its value."""

    codec: str


class Results:
    """Gives tasks' results. Each caller gets its own copy, so that none can change what another one gets."""

    def __init__(self, state: PlanState, codec: Codec, kinds: Mapping[Kind, Assembler]) -> None:
        self.state, self._codec, self._kinds = state, codec, kinds
        self._tables: dict[int, Table] = {}
        self._copiers: dict[Result, Callable[[], Any]] = {}

    def stored(self, record: int) -> Any:
        return self._codec.unpack(self.state.stored(record)[1])

    def own(self, task: Task) -> Any:
        """The value of the task's own output, without its children's results. None if it has no output."""
        output = task.status.output
        return None if not output else json.decode(output.json) if output.json else self.stored(output.record)

    def of_records(self, records: Iterable[int]) -> Iterator[Any]:
        """Like `stored` for each, and far quicker for many."""
        for data, blob in self.state.journal.read_many(records, "output"):
            yield self._codec.unpack(Packed(parse(_Encoded, data).codec, blob))

    def of_alike_rows(self, fan_out: Task) -> Iterator[tuple[str, Any]]:
        """The name and the result of each row that has one, unless the row is like no other.

        The first row of a group is assembled with placeholders for its outputs, which are then filled in for each row.
        """
        rows = fan_out.rows
        for example, places in rows.groups() if rows else ():
            if rows and places[1:] and (example.has_result or example.has_partial_result):
                steps = {task: _Step(step) for step, task in enumerate(example.subtree()) if task.status.output}
                shape = self._assembled(example, steps)
                values = {step: self.of_records(rows.outputs(places, step)) for step in steps.values()}
                yield from ((rows.names[place], _filled(shape, values)) for place in places)

    def table(self, record: int) -> Table:
        """A fan-out's stored rows. Unlike other values the table is shared, so copy whatever you take from it."""
        if record not in self._tables:
            if len(self._tables) >= TABLES_KEPT:
                del self._tables[next(iter(self._tables))]
            self._tables[record] = Table.from_stored(self.stored(record))
        return self._tables[record]

    def of(self, root: Task) -> Any:
        """A task's result. A parent's is assembled from its children's, and is cached from its second reading on."""
        if not root.children or not root.status.result:
            return self._assembled(root)
        # Each row of one fan-out may read the whole of another, and a copy costs far less than assembling it again.
        if (key := root.status.result) not in self._copiers:
            if len(self._copiers) >= ASSEMBLED_KEPT:
                del self._copiers[next(iter(self._copiers))]
            self._copiers[key] = partial(self._second_reading, key, root)
            return self._assembled(root)
        return self._copiers[key]()

    def _second_reading(self, key: Result, root: Task) -> Any:
        self._copiers[key] = copier(self._assembled(root), self._codec)
        return self._copiers[key]()

    def _assembled(self, root: Task, given: Mapping[Task, Any] = {}) -> Any:
        """`given` has values to use in place of some tasks' own outputs."""
        order, values = [root], dict[Task, Any]()
        for task in order:  # grows while we read it, so that depth is no limit
            order += self._parts(task) if task.children else ()
        for task in reversed(order):
            parts = {part.definition.name: values.pop(part) for part in self._parts(task)} if task.children else {}
            is_given = task in given and not parts
            values[task] = given[task] if is_given else self._kinds[task.definition.kind].result(task, parts, self)
        return values[root]

    def _parts(self, task: Task) -> list[Task]:
        """A row that has failed, or is unfinished, still gives its table the results of its other steps."""
        if task.definition.subtasks and not task.has_result:
            return [step for step in task.parts() if step.has_result or step.has_partial_result]
        return self._kinds[task.definition.kind].result_parts(task)


class _Step(int):
    """Stands for the output of the task at this place in a row's template."""


def _filled(shape: Any, values: Mapping[_Step, Iterator[Any]]) -> Any:
    if isinstance(shape, _Step):
        return next(values[shape])
    return shape and {name: _filled(part, values) for name, part in shape.items()}
