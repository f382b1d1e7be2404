"""Decides whether what an output read has changed in a way that makes it stale.

Any change by a person counts. What the plan's own tasks write is harder, since counting all of it would make a plan
that updates a file run again for ever. So a task's write does not count against:

- itself, the other rows of its fan-out, or another task that writes that file too, as with a shared cache;
- the tasks that it depends on, which rightly saw the file as it was before;
- the other tasks of its workspace.

It always counts against the tasks that depend on it. To tell the plan's writes from a person's, each run notes at its
end the hashes of the files that are both read and written, and at its start those that are no longer so.
"""

import os
from collections.abc import Iterator

from orchestrate_kit.core.attempt import Outcome
from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.reads import Change, ReadIds
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.state.reads_index import Writer
from orchestrate_kit.fingerprint.accesses import REMOVED, WROTE


class Rechecker:
    """One is made for each run or command. It looks at each file once, until it is told to `look_again`."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._changes: dict[int, list[Change]] = {}  # by the record of some `Reads`
        self._found_stale: dict[tuple[str, str], int] = {}  # by path and shared id: the next record at the time
        self._upstream: dict[str, set[str]] = {}

    def look_again(self) -> None:
        """Some work has been done, which may have changed any file."""
        self._changes.clear()

    def has_changes(self, ids: ReadIds) -> bool:
        """A quick test, which takes no account of who made them."""
        return any(map(self._changes_in, ids))

    def may_be_stale(self, output: int) -> bool:
        index = self._state.reads
        return self.has_changes((*index.of_work.get(output, ()), *index.of_checks.get(output, ("", ()))[1]))

    def outputs_in_doubt(self) -> set[int]:
        """All the outputs that `may_be_stale`."""
        index = self._state.reads
        by_checks = index.of_checks.where(lambda judged: self.has_changes(judged[1]))
        return {*index.of_work.where(self.has_changes), *by_checks}

    def _changes_in(self, part: int) -> list[Change]:
        if (found := self._changes.get(part)) is None:
            each, project = self._state.reads.each((part,)), self._state.project
            found = self._changes[part] = [change for reads in each for change in project.changes(reads)]
        return found

    # An output and its checks

    def change_to_work(self, task: Task, output: int, only_files: bool = False) -> str | None:
        """What the work that made an output read, and that has changed since."""
        found = self.change_to(self._state.reads.of_work.get(output, ()), task, output, only_files)
        return None if found and self.is_kept(task, output) else found

    def change_to_checks(self, task: Task, output: int, checks: str) -> str | None:
        """The same for the checks that gave an output its verdict. `checks` is their fingerprint."""
        judged_by, ids = self._state.reads.of_checks.get(output, (checks, ()))
        found = self.change_to(ids, task, output) if judged_by == checks else None
        return None if found and self.is_kept(task, output) else found

    def was_overtaken(self, task: Task, output: int) -> bool:
        """Whether an output is stale, and a task has written one of the files that have changed."""
        index = self._state.reads
        changes = (change for part in index.of_work.get(output, ()) for change in self._changes_in(part))
        return any(change.path in index.writers for change in changes) and bool(self.change_to_work(task, output))

    def knows_checks(self, output: int, checks: str) -> bool:
        """Whether we could tell if what these checks read had changed. Only the latest checks' reads are kept."""
        judged_by = self._state.reads.of_checks.get(output, (checks, ()))[0]
        return not checks or judged_by == checks or output in self._state.reads.kept

    def is_kept(self, task: Task, output: int) -> bool:
        """Whether a person has kept this output, with things as they are now."""
        return any(not self.change_to(ids, task, output) for ids in self._state.reads.kept.get(output, ()))

    def change_to(self, ids: ReadIds, task: Task, since: int, only_files: bool = False) -> str | None:
        """`since` is the record of the task's output, or 0 if its attempt failed."""
        if not self.has_changes(ids):
            return None
        changes = (change for part in ids for change in self._changes_in(part) if change.path or not only_files)
        wrote = {path for reads in self._state.reads.each(ids) for path in reads.wrote}
        counted = [change for change in changes if not self._is_the_plans_doing(change, task, since, wrote)]
        for change in counted:  # so that it still counts for the other rows, when this one has written that file again
            self._found_stale.setdefault((change.path, task.definition.shared_id), self._state.journal.next_seq)
        words = list(dict.fromkeys(change.words for change in counted))
        return " and ".join([*words[:2], *[f"{len(words) - 2:,} more"] * (len(words) > 2)]) or None

    def is_as_it_left_them(self, ids: ReadIds) -> bool:
        """Whether nothing that an interrupted attempt read has changed, apart from what it wrote itself."""
        wrote = {path for reads in self._state.reads.each(ids) for path in reads.wrote}
        return all(change.path in wrote for part in ids for change in self._changes_in(part))

    def was_overwritten(self, output: int, latest: int) -> bool:
        """Whether a later version of the same task has written over a file that this output's work wrote."""
        index = self._state.reads
        mine, theirs = (
            {
                path
                for reads in index.each(index.of_work.get(one, ()))
                for path, how in reads.wrote.items()
                if how == WROTE
            }
            for one in (output, latest)
        )
        return not mine.isdisjoint(theirs)

    # The plan's own writes

    def _is_the_plans_doing(self, change: Change, reader: Task, since: int, wrote: set[str]) -> bool:
        path, state = change.path, self._state
        if not path or (change.is_gone and state.project.is_temporary(path)):
            return bool(path)
        if not (writer := state.reads.writers.get(path)):
            return False
        if change.is_gone and writer.how != REMOVED:  # running the plan afresh would make it again
            is_latest = state.reads.latest_attempt.get(writer.stable_id, writer.attempt) == writer.attempt
            return is_latest and state.machine.has_stable_id(writer.stable_id)
        edited_before = max(self._edits.get(path, 0), self._found_stale.get((path, reader.definition.shared_id), 0))
        if since < edited_before if since else path in self.edited_since_last_run:
            return False
        if not (other := self._task_of(writer)):
            return path in wrote
        if self._depends_on(reader, other):
            return False
        writes_there = any(one in wrote for one in _with_parents(path))
        return writes_there or _work_together(reader, other) or self._depends_on(other, reader)

    def _task_of(self, writer: Writer) -> Task | None:
        """If the writer's row has left the plan, this gives its counterpart in another row."""
        machine = self._state.machine
        first_rows = (rows.at(0).active_subtree() for rows in machine.tasks.row_sets())
        others = (task for tasks in (machine.tasks.values(), *first_rows) for task in tasks)
        found = machine.with_stable_id(writer.stable_id)
        return found or next((task for task in others if task.definition.shared_id == writer.shared_id), None)

    def is_made_from(self, task: Task, other: Task) -> bool:
        is_inside = other is task or other.definition.is_inside(task.id)
        return is_inside or any(self._depends_on(one, other) for one in task.active_subtree())

    def _depends_on(self, task: Task, other: Task) -> bool:
        around = {other.id, *(one.id for one in other.ancestors())}
        needed = (name for one in (task, *task.ancestors()) for name in one.definition.dependencies)
        return task.definition.is_inside(other.id) or any(around & self._with_all_it_needs(one) for one in needed)

    def _with_all_it_needs(self, name: str) -> set[str]:
        if name not in self._upstream:
            tasks, found, waiting = self._state.machine.tasks, {name}, [name]
            while waiting:
                if task := tasks.get(waiting.pop()):
                    needed = {
                        one
                        for each in (*task.active_subtree(), *task.ancestors())
                        for one in each.definition.dependencies
                    }
                    waiting += needed - found
                    found |= needed
            self._upstream[name] = found
        return self._upstream[name]

    # Telling a person's edits from the plan's writes

    @lazy
    def _left(self) -> dict[str, str]:
        return {path: content for run in self._state.runs.values() for path, content in run.files_left.items()}

    @lazy
    def edited_since_last_run(self) -> dict[str, int]:
        """The files that are not as the plan left them, each with the next record. That cannot be told while a run is
        under way, or after one that did not end."""
        state = self._state
        if not state.runs or state.runs[max(state.runs)].outcome not in set(Outcome):
            return {}
        now = {path: state.project.content(path) for path in self._left}
        return {path: state.journal.next_seq for path, content in now.items() if content != self._left[path]}

    @lazy
    def _edits(self) -> dict[str, int]:
        earlier = {path: seq for run in self._state.runs.values() for path, seq in run.files_edited.items()}
        return earlier | self.edited_since_last_run

    def files_left(self) -> dict[str, str]:
        """For the end of a run: the hashes that differ from those that earlier runs noted."""
        now = {path: self._state.project.content(path) for path in self._state.reads.files_read_and_written()}
        return {path: content for path, content in now.items() if content != self._left.get(path)}


def _with_parents(path: str) -> Iterator[str]:
    while path.strip(os.sep):
        yield path
        path = os.path.dirname(path)


def _work_together(one: Task, other: Task) -> bool:
    """Whether they are the same task, are parts of the same fan-out or loop, or share a workspace."""
    lines = [[task, *task.ancestors()] for task in (one, other)]
    tops = [next((task for task in reversed(line) if task.definition.kind.is_template), line[0]) for line in lines]
    places = [next((task.spec.workspace for task in line if task.spec.workspace), None) for line in lines]
    return tops[0].id == tops[1].id or (isinstance(places[0], str) and places[0] == places[1])
