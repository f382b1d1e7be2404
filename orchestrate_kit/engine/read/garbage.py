"""Works out which records and files a plan no longer needs.

A task is *settled* if it has a result that only an edit would replace. Of a settled task we keep that result, with
every attempt and call that was made under the same fingerprint. Of any other task we keep everything, since the next
run may find a use for it. That goes for its rows and spawns too, although they are not in the tree for now.
Accounts, the log of attempts, and people's decisions are always kept.
"""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache

from orchestrate_kit.core.task import Status
from orchestrate_kit.core.tree import describe_each
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store import compacting
from orchestrate_kit.store.records import (
    AttemptRecord,
    BlockRecord,
    Checkpoint,
    DecisionsRecord,
    OutputRecord,
    RowsRecord,
    TaskRecord,
    ToolRecord,
    parse,
)


class Garbage:
    def __init__(self, state: PlanState) -> None:
        self._state, self._journal = state, state.journal
        self.cuts = compacting.Cuts([], [], [], [])
        self.counts: Counter[str] = Counter()
        self.folders_kept: set[str] = set()  # as they are stored
        self.snapshots_kept: set[str] = set()

        self._may_run = {task.definition.stable_id: _may_run(task.status) for task in state.machine.every_task()}
        """It has the stable id of every task of the plan."""
        self._dormant = {definition.stable_id for definition, _ in state.machine.dormant.values()}
        self._parents: dict[str, str] = {}  # by stable id
        self._is_open = cache(self._may_run_again)
        self._serials: set[int] = set()  # of the attempts that are kept whole
        self._reads_of_tool_calls: set[int] = set()

        self._cut_statuses(self._cut_definitions())
        attempts = [(seq, parse(AttemptRecord, data)) for seq, _, _, data in self._journal.records("attempt")]
        outputs, keys, calls = self._cut_outputs(attempts)
        self._cut_attempts(attempts, outputs, keys)
        self._cut_calls(calls)
        self._cut_checkpoints()
        self._cut_reads(attempts, outputs)

    def _may_run_again(self, stable_id: str) -> bool:
        while stable_id and stable_id not in self._may_run and stable_id not in self._dormant:
            stable_id = self._parents.get(stable_id, "")
        return self._may_run.get(stable_id, False)

    def _cut_definitions(self) -> set[int]:
        """Keeps the newest record of each kind for each task, and the first, which fixes its place in the views.

        Returns the records of the statuses that rows have carried over.
        """
        machine, stable_ids, specs, carried = self._state.machine, dict[str, str](), set[int](), set[int]()
        self.counts["dropped task"], has_newest_rows = len(machine.dormant), False
        for seq, kind, task, data, is_newest, is_first in compacting.definition_records(self._journal):
            is_kept = is_newest and kind != "receipt" and (task is None or task in machine.tasks)
            if kind == "task":
                is_kept |= is_first and task in machine.tasks
                specs.add((record := parse(TaskRecord, data)).spec * is_kept)
                if record.definition:
                    stable_ids[task] = record.definition.stable_id
                    self._parents[stable_ids[task]] = stable_ids.get(task.rpartition("/")[0], "")
            elif kind == "rows":
                has_newest_rows, rows = is_kept, parse(RowsRecord, data)
                paths = [step.id.removeprefix(rows.like.id) for step in (rows.like, *rows.steps)] if rows.like else []
            elif kind == "block":
                is_kept, block = has_newest_rows, parse(BlockRecord, data)
                carried.update(block.kept if is_kept else ())
                ids = (f"{task}/{name}{path}" for name in block.names for path in paths)
                for one, stable_id in zip(ids, block.stable_ids, strict=True):
                    stable_ids[one], self._parents[stable_id] = stable_id, stable_ids[one.rpartition("/")[0]]
            if not is_kept:
                self.cuts.removed.append(seq)
        self.cuts.removed.extend(seq for seq, *_ in self._journal.records("spec") if seq not in specs)
        return carried

    def _cut_statuses(self, carried: set[int]) -> None:
        """Keeps each task's newest."""
        tasks = {task for task, _ in describe_each(self._state.machine.tasks.roots(), lambda task: None)}
        for seq, task, is_newest in compacting.moves(self._journal):
            if seq not in carried and not (is_newest and task in tasks):
                self.cuts.moves.append(seq)

    def _outputs_in_use(self, attempts: list[tuple[int, AttemptRecord]]) -> Iterator[int]:
        state = self._state
        yield from (task.status.output.record for task in state.machine.every_task() if task.status.output)
        passed = {one.stable_id: one.verdict.output for _, one in attempts if one.verdict and one.verdict.passed}
        yield from (
            output for stable_id, output in passed.items() if stable_id in self._may_run
        )  # also below an override
        yield from (one.verdict.output for _, one in attempts if one.verdict and self._is_open(one.stable_id))
        for _, _, _, data in self._journal.records("decisions"):
            yield parse(DecisionsRecord, data).decisions.override or 0
        # Without these, a file that a dropped task changed would look as if a person had.
        yield from (left.output for path, left in state.reuse.files_left.items() if path.startswith(("..", "/")))

    def _cut_outputs(self, attempts: list[tuple[int, AttemptRecord]]) -> tuple[set[int], set[str], set[int]]:
        """Returns the outputs that are kept, their keys, and the calls that made them."""
        kept, keys, calls = set(self._outputs_in_use(attempts)), set[str](), set[int]()
        open_keys = {one.key for _, one in attempts if self._is_open(one.stable_id)}
        for seq, _, _, data in self._journal.records("output"):
            record = parse(OutputRecord, data)
            if seq in kept or (record.key and record.key in open_keys):
                kept.add(seq)
                keys.add(record.key)
                calls.update(record.calls)
                self.folders_kept.update([record.files.folder] if record.files else ())
            else:
                self.cuts.removed.append(seq)
                self.counts["replaced or dropped result"] += 1
        return kept, keys - {""}, calls

    def _cut_attempts(self, attempts: list[tuple[int, AttemptRecord]], outputs: set[int], keys: set[str]) -> None:
        tolerated = {task.definition.stable_id for task in self._state.machine.tasks.values() if task.status.reason}
        for seq, one in attempts:
            if one.key in keys or one.stable_id in tolerated or self._is_open(one.stable_id):
                self._serials.add(one.serial)
            if (one.verdict.output not in outputs) if one.verdict else (one.serial not in self._serials):
                self.cuts.without_verdict.append(seq)

    def _cut_calls(self, used: set[int]) -> None:
        """A request that is cut may hold text that a kept one shares. It then keeps that text and nothing else."""
        shared, unwanted = set[int](), list[int]()
        for seq, kind, _, data in self._journal.records("request", "reply"):
            record = json.loads(data)
            if record["call"] in used or record["serial"] in self._serials or self._is_open(record["lineage"]):
                shared.update(source for source, _, _ in record.get("spans", ()))
            else:
                unwanted.append(seq)
                self.counts["old request"] += bool(kind == "request" and record["spans"])
        self.cuts.removed.extend(seq for seq in unwanted if seq not in shared)
        self.cuts.without_spans.extend(seq for seq in unwanted if seq in shared)

    def _cut_reads(self, attempts: list[tuple[int, AttemptRecord]], outputs: set[int]) -> None:
        """Those with writes stay, or a file that a task once changed would look as if a person had."""
        index = self._state.reads
        kept = {part for output in outputs for part in index.of_work.get(output, ())} | self._reads_of_tool_calls
        for _, one in attempts:
            if one.serial in self._serials or (one.verdict and one.verdict.output in outputs):
                kept.update(one.reads, one.check_reads)
        self.cuts.removed.extend(seq for seq, reads in index.parts.items() if seq not in kept and not reads.wrote)

    def _cut_checkpoints(self) -> None:
        """Keeps what an interrupted attempt needs to go on, and the latest rollback of a task that has no result."""
        for seq, _, _, data in self._journal.records("tool"):
            if self._is_open((tool := parse(ToolRecord, data)).stable_id):
                self.snapshots_kept.update((tool.before, tool.after))
                self.folders_kept.add(tool.folder)
                self._reads_of_tool_calls.update(tool.reads)
            else:
                self.cuts.removed.append(seq)
        records = [(seq, parse(Checkpoint, data)) for seq, _, _, data in self._journal.records("checkpoint")]
        latest = {one.stable_id: one.serial for _, one in records if one.discarded and self._is_open(one.stable_id)}
        kept = {*latest.values(), *self._state.open_checkpoints}
        self.counts["old checkpoint"] = len({one.serial for _, one in records} - kept)
        for seq, one in records:
            if one.serial in kept:
                self.snapshots_kept.update((one.before, *one.discarded))
                self.folders_kept.add(one.folder)
            else:
                self.cuts.removed.append(seq)
        for last_try in filter(None, (task.status.last_try for task in self._state.machine.tasks.values())):
            self.snapshots_kept.update((last_try.before, last_try.after))
        self.snapshots_kept.discard("")


def _may_run(status: Status) -> bool:
    return not status.finished or status.skipped or status.is_pilot
