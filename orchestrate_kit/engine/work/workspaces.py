"""An attempt's folder: its checkpoint, what it changed, and rolling that back."""

import os
import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrate_kit.agent import attachments
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import Files, LastTry, Reason
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import counted, listing, printable
from orchestrate_kit.engine.state.folders import WorkspaceSpec, matching
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.store.records import Checkpoint
from orchestrate_kit.workers.snapshots import Changes, Snapshots, described
from orchestrate_kit.workers.threads import in_thread

JUDGED_BYTES = 200_000
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}  # rolled back, but no part of a result


def snapshots_of(state: PlanState) -> Snapshots:
    return Snapshots(state.files_folder)


class Workspace:
    """Where one attempt works."""

    def __init__(self, place: WorkspaceSpec, produces: Sequence[str], task: Task, state: PlanState) -> None:
        self._place, self._produces, self._state = place, produces, state
        self._stable_id = task.definition.stable_id
        self._last_try = task.status.last_try
        self.before = ""  # a snapshot of the folder as the attempt found it
        self._to_undo_to = ""  # the same, for a private folder that it takes over
        self._skipped_to = (0, "")
        self.is_copying = place.private and place.folder is not None
        self.has_files = bool(place.folder or place.private or produces)
        self.files: Files | None = None
        self.links: dict[str, Path] = {}  # to make in a new private folder, by name
        self.folder = place.folder
        if place.private:
            self.folder = snapshots_of(state).root / "work" / uuid.uuid4().hex[:10]

    def take_over(self, folder: str, before: str) -> None:
        """Works in the private folder of an interrupted attempt, so that the paths in its conversation still hold."""
        if self._place.private and (path := self._state.path(folder)).is_dir():
            self.folder, self._to_undo_to = path, before

    def skip_to(self, snapshot: str, order: int) -> None:
        """Notes that a tool call which left this snapshot is not being made again."""
        self._skipped_to = max(self._skipped_to, (order, snapshot))

    async def catch_up(self) -> None:
        """Makes the folder as the last of those tool calls left it."""
        (_, snapshot), self._skipped_to = self._skipped_to, (0, "")
        if snapshot and (folder := self.folder):
            await in_thread(lambda: self._put(folder, snapshot))

    def _put(self, folder: Path, snapshot: str) -> None:
        snapshots = snapshots_of(self._state)
        changes = snapshots.changes(snapshots.take(folder, like=snapshot), snapshot)
        snapshots.put(folder, {name: new for name, (_, new) in changes.items()})

    async def snapshot(self) -> str:
        take = snapshots_of(self._state).take
        return await in_thread(partial(take, self.folder, like=self.before)) if self.folder else ""

    def is_in_the_way(self, of: WorkspaceSpec) -> bool:
        """Whether a task whose workspace is `of` must wait for this attempt.

        Tasks that share a workspace run one at a time, and none may change a folder while it is being copied.
        """
        mine, theirs = self._place.folder, of.folder
        if not mine or not theirs or (self._place.private and (of.private or not self.is_copying)):
            return False
        near, far = sorted((mine, theirs), key=lambda path: len(path.parts))
        is_ours = far.is_relative_to(self._state.home) and not near.is_relative_to(self._state.home)
        return far.is_relative_to(near) and not is_ours

    async def enter(self, attempt: AttemptContext) -> None:
        """Prepares the folder, if there is one, and takes a checkpoint of it. Returns once that is committed."""
        if folder := self.folder:
            state = self._state
            self.before = await in_thread(lambda: self._prepare(folder))
            self.is_copying = False
            checkpoint = Checkpoint(
                attempt.serial, self._stable_id, state.portable(folder), self.before, self._place.private
            )
            await attempt.inbox.commit(lambda: state.set_checkpoint(attempt.task, checkpoint))
            if self._last_try and self._last_try.after:
                await in_thread(partial(self._bring_back, folder, self._last_try))

    def _bring_back(self, folder: Path, last_try: LastTry) -> None:
        """Makes the last attempt's changes again, except to files that something else has changed since.

        Under `rollback: end` a failed attempt is rolled back like any other. So between attempts, tasks that share the
        folder never see its half-done work, and a crash or an edit leaves nothing to tidy up.
        """
        snapshots = snapshots_of(self._state)
        changes, now = snapshots.changes(last_try.before, last_try.after), snapshots.listing(self.before)
        snapshots.put(folder, {name: new for name, (old, new) in changes.items() if now.get(name) == old})

    def _prepare(self, folder: Path) -> str:
        if self._to_undo_to:
            self._put(folder, self._to_undo_to)
        elif self._place.private and (source := self._place.folder):
            if not source.is_dir():
                raise Failure(f"There is no folder {source} to copy.")
            shutil.copytree(source, folder, symlinks=True, ignore=self._not_copied)
        folder.mkdir(parents=True, exist_ok=True)
        for name, target in sorted(self.links.items()):
            link = Path(os.path.normpath(folder / name))
            if folder in link.parents and link.resolve() == link and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
        return snapshots_of(self._state).take(folder)

    def _not_copied(self, parent: str, names: list[str]) -> list[str]:
        """The names to leave out of a private copy: the store's folder, and any `.git` that is a file or a link.

        Such a `.git` points at the user's own repository.
        """
        paths = (Path(parent, name) for name in names)
        return [
            path.name
            for path in paths
            if path == self._state.home
            or path.name == ".orchestrate"
            or (path.name == ".git" and (path.is_symlink() or not path.is_dir()))
        ]

    async def collect(self, stored: Files | None, must_produce: bool) -> Files:
        """The files that are part of the result. Raises Failure if one that was declared is not there.

        A `stored` output keeps the files that it had, and gains any that it has since been declared to produce.
        """
        await self.catch_up()
        found = await in_thread(lambda: self._collect(must_produce))
        self.files = replace(stored, hashes=found.hashes | stored.hashes) if stored else found
        return self.files

    def texts(self) -> dict[str, str]:
        """The text of each file that the attempt wrote, for the judge, up to JUDGED_BYTES in all."""
        found, room = {}, JUDGED_BYTES
        for name in self.files.hashes if self.files else ():
            path = (self.folder or Path.cwd()) / name
            found[name] = "[Removed, not text, or too large to be shown.]"
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= room:
                with suppress(PlanError):
                    found[name] = attachments.text(path)
            if (room := room - len(found[name]) - len(name)) < 0:
                return found | {"...": "[There are more files than can be shown.]"}
        return found

    def _collect(self, must_produce: bool) -> Files:
        folder, snapshots = self.folder or Path.cwd(), snapshots_of(self._state)
        changes = snapshots.changes(self.before, snapshots.take(folder, like=self.before)) if self.before else {}
        changes = {
            name: change
            for name, change in changes.items()
            if _CACHES.isdisjoint(name.split("/")) and printable(name) == name
        }
        hashes = {
            name: new.blob if new else ""
            for name, (old, new) in changes.items()
            if (old and old.blob) or (new and new.blob)
        }
        absent = "It was to produce `{pattern}`, but there is no such file."
        try:
            declared = matching(self._produces if must_produce else (), folder, self._state, absent)
        except PlanError as error:
            raise Failure(str(error), Reason.VALIDATION) from None
        hashes |= {name: self._state.file_hash(folder / name) for name in declared}
        return Files(self._state.portable(folder), hashes, described(changes))


def undone_by(checkpoint: Checkpoint, state: PlanState) -> tuple[str, Changes]:
    """A snapshot of the folder as it is, and what rolling it back would undo."""
    snapshots, folder = snapshots_of(state), state.path(checkpoint.folder)
    folder.mkdir(parents=True, exist_ok=True)
    now = snapshots.take(folder, like=checkpoint.before)
    return now, snapshots.changes(checkpoint.before, now)


def awaiting_rollback(state: PlanState) -> list[str]:
    """The files that attempts which were lost in a crash have changed."""
    shared = (checkpoint for _, checkpoint in state.open_checkpoints.values() if not checkpoint.private)
    return [
        str(state.path(one.folder) / change[2:]) for one in shared for change in described(undone_by(one, state)[1])
    ]


def close(task: str, checkpoint: Checkpoint, state: PlanState, keep: bool) -> Checkpoint:
    """Keeps what an attempt changed, or rolls it back."""
    closed = replace(checkpoint if keep else _roll_back(task, checkpoint, state), closed=True)
    state.set_checkpoint(task, closed)
    return closed


def _roll_back(task: str, checkpoint: Checkpoint, state: PlanState) -> Checkpoint:
    """Puts a folder back as it was at the checkpoint. A private folder is left as it is.

    A person may have edited files there too, so a snapshot of what will be undone is committed before any file is
    touched.
    """
    try:
        now, changes = undone_by(checkpoint, state)
        if changes:
            checkpoint = replace(
                checkpoint, discarded=(*checkpoint.discarded, now), changes=checkpoint.changes or described(changes)
            )
        if changes and not checkpoint.private:
            state.set_checkpoint(task, checkpoint)
            state.commit()
            snapshots_of(state).put(state.path(checkpoint.folder), {name: old for name, (old, _) in changes.items()})
    except OSError as error:
        raise PlanError(
            f"The workspace of `{task}` cannot be rolled back: {error}. Mend that, then run again."
        ) from None
    return checkpoint


def restore(task: Task, state: PlanState) -> str:
    """Brings back what the task's latest rollback removed. It never writes over a file that has changed since."""
    undone = (one for one in reversed(state.checkpoints(task.definition)) if one.discarded and one.closed)
    if not (checkpoint := next(undone, None)):
        raise PlanError(f"No rollback has removed anything of `{task.id}`.")
    snapshots, folder = snapshots_of(state), state.path(checkpoint.folder)
    if checkpoint.private:
        return f"That attempt had a folder of its own, which is as it left it: {folder}"
    if any(one.folder == checkpoint.folder for _, one in state.open_checkpoints.values()):
        raise PlanError("Another attempt has that workspace, or has yet to be rolled back. Let a run end first.")
    changes = {
        name: change
        for snapshot in checkpoint.discarded
        for name, change in snapshots.changes(checkpoint.before, snapshot).items()
    }
    now = snapshots.listing(snapshots.take(folder, like=checkpoint.before))
    clashes = {name: new for name, (old, new) in changes.items() if now.get(name) not in (old, new)}
    beside = {f"{name}.restored-{new.blob[:6]}": new for name, new in clashes.items() if new and new.blob}
    snapshots.put(folder, {name: new for name, (_, new) in changes.items() if name not in clashes} | beside)
    note = (
        f" Some have changed since, so their discarded versions are beside them: {listing(beside)}." if beside else ""
    )
    return f"Restored {counted(len(described(changes)), 'file')} in {folder}.{note}"
