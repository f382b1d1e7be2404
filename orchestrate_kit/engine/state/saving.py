"""Turns what has changed in the tree into records. `loading.py` reads them back."""

from collections.abc import Mapping

from orchestrate_kit.core.machine import Changes, Machine, Move
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.row_columns import RowColumns, texts
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition, Status
from orchestrate_kit.core.transitions import Event, Phase
from orchestrate_kit.core.tree import Task
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import BlockRecord, RowsRecord, Start, StartsRecord, StatusRecord, TaskRecord, dump

ROWS_IN_A_BLOCK = 10_000
SHORTEST_SHARED_SPEC = 100  # characters
SPECS_REMEMBERED = 1000
_NO_KEYS = Spec()


class Saver:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.attempts: dict[str, int] = {}  # by task: the attempt record that has been staged since the last commit
        self._specs: dict[str, int] = {}  # record numbers, by their data

    def stage(self, machine: Machine, changes: Changes, forms: Mapping[Task, int]) -> dict[int, Status]:
        """`forms` are those of the rows that are about to rest. Gives the statuses of rows' tasks by their records."""
        for task in changes.tasks:
            if (live := dict.get(machine.tasks, task)) and not live.is_in_template:
                record = self._with_shared_spec(TaskRecord("live"), live.definition)
            elif task in machine.dormant:
                record = self._with_shared_spec(TaskRecord("dormant"), machine.dormant[task][0])
            else:
                record = TaskRecord("retired")
            self._journal.stage("task", task, dump(record))
        for task in changes.rows:
            rows = (fan_out := dict.get(machine.tasks, task)) and fan_out.rows
            self._stage_rows(task, rows.columns if rows else machine.dormant_rows.get(task))
        finished = {row.id: (row.status, form) for row, form in forms.items() if form > 0}
        statuses = {}
        for task, seq in self._stage_moves(changes.moves, finished).items():
            if (moved := dict.get(machine.tasks, task)) and moved.is_in_template:
                moved.record, statuses[seq] = seq, moved.status
        return statuses

    def _with_shared_spec(self, record: TaskRecord, definition: Definition) -> TaskRecord:
        """Every row has the same keys, which may hold a long prompt."""
        if not definition.template_id or len(data := dump(definition.spec)) < SHORTEST_SHARED_SPEC:
            return replace(record, definition=definition)
        if data not in self._specs:
            if len(self._specs) >= SPECS_REMEMBERED:
                self._specs.clear()
            self._specs[data] = self._journal.stage("spec", None, data)
        return replace(record, definition=replace(definition, spec=_NO_KEYS), spec=self._specs[data])

    def _stage_rows(self, fan_out: str, columns: RowColumns | None) -> None:
        if not columns:
            self._journal.stage("rows", fan_out, dump(RowsRecord()))
            return
        (row, *steps), states = columns.template, [status.state.value for status in columns.first_statuses]
        self._journal.stage(
            "rows", fan_out, dump(RowsRecord(row, columns.table, [*columns.shape], [*columns.turns], steps, states))
        )
        for first in range(0, len(columns.names), ROWS_IN_A_BLOCK):
            part = slice(first, first + ROWS_IN_A_BLOCK)
            tasks = columns.tasks[part].ravel()
            kept = tasks["record"].tolist() if tasks["record"].any() else []
            self._journal.stage(
                "block", fan_out, dump(BlockRecord(columns.names[part], [*texts(tasks["stable_id"])], kept))
            )

    def _stage_moves(self, moves: list[Move], finished: Mapping[str, tuple[Status, int]]) -> dict[str, int]:
        """Gives the record that holds each task's new status, unless the task has only just started."""
        journal, records, starts = self._journal, dict[str, int](), list[Start]()
        for move in moves:
            attempt = self.attempts.pop(move.task, None)  # a later move of the same task must come after the others
            if move.event is Event.DISPATCHED:
                starts.append(Start(journal.skip_seq(), move.task, move.status))
                records.pop(move.task, None)
                continue
            last, form = finished.get(move.task, (None, 0))
            data = dump(StatusRecord(move.status, move.event, move.source, form if move.status is last else 0))
            if attempt and move.source is Phase.RUNNING:
                journal.extend(attempt, data)
                records[move.task] = attempt
            else:
                records[move.task] = journal.stage("status", move.task, data)
        if starts:
            journal.stage("starts", None, dump(StartsRecord(starts)))
        self.attempts.clear()
        return records
