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

from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store.compacting import Cuts
from orchestrate_kit.store.records import AttemptRecord, Checkpoint, DecisionsRecord, OutputRecord, ToolRecord, parse


class Garbage:
    def __init__(self, state: PlanState) -> None:
        self._state, self._journal = state, state.journal
        self.cuts = Cuts([], [], [])
        self.counts: Counter[str] = Counter()
        self.folders_kept: set[str] = set()  # as they are stored
        self.snapshots_kept: set[str] = set()

        self._live = {task.definition.stable_id: task for task in state.machine.tasks.values()}
        self._dormant = {definition.stable_id for definition, _ in state.machine.dormant.values()}
        self._parents: dict[str, str] = {}  # by stable id
        self._is_open = cache(self._may_run_again)
        self._serials: set[int] = set()  # of the attempts that are kept whole

        self._cut_definitions()
        attempts = [(seq, parse(AttemptRecord, data)) for seq, _, _, data in self._journal.records("attempt")]
        outputs, keys, calls = self._cut_outputs(attempts)
        self._cut_attempts(attempts, outputs, keys)
        self._cut_calls(calls)
        self._cut_checkpoints()

    def _may_run_again(self, stable_id: str) -> bool:
        while stable_id and stable_id not in self._live and stable_id not in self._dormant:
            stable_id = self._parents.get(stable_id, "")
        task = self._live.get(stable_id)
        return bool(task and (not task.status.finished or task.status.skipped or task.status.is_pilot))

    def _cut_definitions(self) -> None:
        """Keeps the newest record of each kind for each task, and the first, which fixes its place in the views."""
        stable_ids, tasks = dict[str, str](), self._state.machine.tasks
        self.counts["dropped task"] = len(self._state.machine.dormant)
        for seq, task, stable_id, is_kept in self._journal.stream(
            """SELECT seq, task, CASE kind WHEN 'task' THEN data->>'$.definition.lineage' END,
                   kind != 'receipt' AND (seq = max(seq) OVER alike OR (kind = 'task' AND seq = min(seq) OVER alike))
               FROM journal WHERE kind IN ('task', 'status', 'plan', 'document', 'receipt')
               WINDOW alike AS (PARTITION BY kind, task) ORDER BY seq"""
        ):
            if stable_id:
                stable_ids[task] = stable_id
                self._parents[stable_id] = stable_ids.get(task.rpartition("/")[0], "")
            if not is_kept or (task is not None and task not in tasks):
                self.cuts.removed.append(seq)

    def _outputs_in_use(self, attempts: list[tuple[int, AttemptRecord]]) -> Iterator[int]:
        state = self._state
        yield from (task.status.output.record for task in self._live.values() if task.status.output)
        passed = {one.stable_id: one.verdict.output for _, one in attempts if one.verdict and one.verdict.passed}
        yield from (output for stable_id, output in passed.items() if stable_id in self._live)  # also below an override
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
        for seq, one in attempts:
            task = self._live.get(one.stable_id)
            is_tolerated = task and task.status.reason
            if one.key in keys or is_tolerated or self._is_open(one.stable_id):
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

    def _cut_checkpoints(self) -> None:
        """Keeps what an interrupted attempt needs to go on, and the latest rollback of a task that has no result."""
        for seq, _, _, data in self._journal.records("tool"):
            if self._is_open((tool := parse(ToolRecord, data)).stable_id):
                self.snapshots_kept.update((tool.before, tool.after))
                self.folders_kept.add(tool.folder)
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
        for last_try in filter(None, (task.status.last_try for task in self._live.values())):
            self.snapshots_kept.update((last_try.before, last_try.after))
        self.snapshots_kept.discard("")
