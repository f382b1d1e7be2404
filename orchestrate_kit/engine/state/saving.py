"""Turns what has changed in the tree into records. `loading.py` reads them back."""

from orchestrate_kit.core.machine import Changes, Machine, Move
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.rows import Rows
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.transitions import Event, Phase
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
        self._under_way: dict[str, int] = {}  # by task, oldest first: the start of its attempt
        self._specs: dict[str, int] = {}  # record numbers, by their data

    def stage(self, machine: Machine, changes: Changes) -> dict[str, int]:
        """Returns the record that holds the new status of each task that has one, unless it has only just started."""
        for task in changes.tasks:
            if (live := machine.tasks.get(task)) and not live.is_among_many:
                record = self._with_shared_spec(TaskRecord("live"), live.definition)
            elif task in machine.dormant:
                record = self._with_shared_spec(TaskRecord("dormant"), machine.dormant[task][0])
            else:
                record = TaskRecord("retired")
            self._journal.stage("task", task, dump(record))
        for task in changes.rows:
            self._stage_rows(task, machine.large[task].rows if task in machine.large else None)
        return self._stage_moves(changes.moves)

    def _with_shared_spec(self, record: TaskRecord, definition: Definition) -> TaskRecord:
        """Every row has the same keys, which may hold a long prompt."""
        if not definition.template_id or len(data := dump(definition.spec)) < SHORTEST_SHARED_SPEC:
            return replace(record, definition=definition)
        if data not in self._specs:
            if len(self._specs) >= SPECS_REMEMBERED:
                self._specs.clear()
            self._specs[data] = self._journal.stage("spec", None, data)
        return replace(record, definition=replace(definition, spec=_NO_KEYS), spec=self._specs[data])

    def _stage_rows(self, fan_out: str, rows: Rows | None) -> None:
        stage = self._journal.stage
        stage("rows", fan_out, dump(RowsRecord(rows.like, rows.table, list(rows.shape)) if rows else RowsRecord()))
        for first in range(0, rows.count if rows else 0, ROWS_IN_A_BLOCK):
            assert rows
            part = slice(first, first + ROWS_IN_A_BLOCK)
            kept = rows.record[part].tolist()
            stage("block", fan_out, dump(BlockRecord(rows.names[part], rows.stable_ids[part], kept * any(kept))))

    def _stage_moves(self, moves: list[Move]) -> dict[str, int]:
        journal, records, starts = self._journal, dict[str, int](), list[Start]()
        for move in moves:
            attempt = self.attempts.pop(move.task, None)  # a later move of the same task must come after the others
            self._under_way.pop(move.task, None)
            if move.event is Event.DISPATCHED:
                starts.append(start := Start(journal.skip_seq(), move.task, move.status))
                self._under_way[move.task] = start.seq
                records.pop(move.task, None)
                continue
            data = dump(StatusRecord(move.status, move.event, move.source))
            if attempt and move.source is Phase.RUNNING:
                journal.extend(attempt, data)
                records[move.task] = attempt
            else:
                records[move.task] = journal.stage("status", move.task, data)
        if starts:
            journal.stage(
                "starts", None, dump(StartsRecord(starts, next(iter(self._under_way.values()), journal.next_seq)))
            )
        self.attempts.clear()
        return records
