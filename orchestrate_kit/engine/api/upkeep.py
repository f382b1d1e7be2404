"""The commands that look after a store as a whole."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.engine.api.commands import Command, CommandContext
from orchestrate_kit.engine.read.garbage import Garbage
from orchestrate_kit.engine.work.workspaces import snapshots_of
from orchestrate_kit.store import compacting
from orchestrate_kit.store.database import stamp
from orchestrate_kit.store.records import ReconciledRecord, dump, parse
from orchestrate_kit.workers import keeper

T = TypeVar("T")


class _Upkeep(Command[T], frozen=True):
    writes = needs_store_alone = True
    may_be_sent_on = False


class MeasureDisk(Command[int], frozen=True):
    """The bytes of the store and of its folder of files."""

    def carry_out(self, context: CommandContext) -> int:
        return sum(size for *_, size in stamp(context.state.journal.path)) + _size_of(context.state.files_folder)


class Freed(Record, frozen=True):
    size: int
    counts: dict[str, int]  # by noun


class Clean(_Upkeep[Freed], frozen=True):
    """Files go only after the records that name them, so a kill leaves nothing but more to clean."""

    is_confirmed: bool

    def carry_out(self, context: CommandContext) -> Freed:
        state, garbage, before = context.state, Garbage(context.state), MeasureDisk().carry_out(context)
        kept = [state.path(folder) for folder in garbage.folders_kept]
        in_use = {path for folder in kept for path in (folder, *folder.parents)}
        folders = [
            one for part in ("work", "replaced") for one in state.files_folder.glob(f"{part}/*") if one not in in_use
        ]
        files = snapshots_of(state).unneeded(garbage.snapshots_kept)
        counts = {**garbage.counts, "private folder": len(folders)}
        counts["stray file"] = 0 if counts["old checkpoint"] else sum(one.suffix != ".json" for one in files)
        is_finished = all(task.status.finished for task in state.machine.tasks.values())
        counts["idle process"] = int(is_finished and bool(keeper.fetch(state.journal.path, first_line_only=True)))
        if not self.is_confirmed or not any(counts.values()):
            return Freed(
                compacting.size_of(garbage.cuts, state.journal) + sum(map(_size_of, [*files, *folders])), counts
            )
        state.journal.stage("plan", None, dump(replace(state.plan, cleaned_after=max(state.runs, default=0))))
        state.commit()  # a new last record, so that other processes read the store again
        compacting.compact(state.journal, garbage.cuts)
        if is_finished:
            keeper.release(state.journal.path)
        for path in (*files, *folders):
            _remove(path)
        for folder in {one.parent for one in files if one.suffix != ".json"}:
            with suppress(OSError):  # it is not empty
                folder.rmdir()
        return Freed(max(0, before - MeasureDisk().carry_out(context)), counts)


class Rename(_Upkeep[None], frozen=True):
    name: str

    def carry_out(self, context: CommandContext) -> None:
        state = context.state
        if (new := state.journal.path.with_stem(self.name)).exists():
            raise PlanError(f"There is a plan `{self.name}` already.")
        files = state.files_folder.name if state.files_folder.exists() else state.unused_files_folder(self.name)
        state.set_plan(replace(state.plan, files=files))
        state.commit()
        kept = keeper.fetch(old := state.journal.path)
        compacting.rename(state.journal, new)
        keeper.keep(new, kept) if kept else keeper.release(new)
        keeper.release(old)


class Delete(_Upkeep[None], frozen=True):
    def carry_out(self, context: CommandContext) -> None:
        compacting.delete(context.state.journal)
        keeper.release(context.state.journal.path)
        _remove(context.state.files_folder)


class Reconcile(_Upkeep[str], frozen=True):
    """Says what was done. Each uncertain call gets its share of `usd`."""

    usd: float

    def carry_out(self, context: CommandContext) -> str:
        state, ledger = context.state, context.state.ledger
        earlier = [parse(ReconciledRecord, data).usd for *_, data in state.journal.records("reconciled")]
        if context.replays.is_old_amount(self.usd, earlier):
            return "That amount was reconciled before, so nothing has changed. If you mean it anew, give it again."
        if not ledger.uncertain.usd:
            return "None of the spend is uncertain."
        if self.usd > ledger.uncertain.usd + 0.005:
            raise PlanError(
                f"The uncertain calls can have cost at most ${ledger.uncertain.usd:.4f}. If ${self.usd:g} is the whole "
                f"bill, first take off the ${ledger.spent.usd - ledger.uncertain.usd:.4f} that is certain."
            )
        state.journal.stage("reconciled", None, dump(ReconciledRecord(self.usd / ledger.uncertain.usd, self.usd)))
        return f"The uncertain ${ledger.uncertain.usd:.4f} now counts as ${self.usd:.4f}."


def _size_of(path: Path) -> int:
    total, below = 0, (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in below if path.is_dir() else [path]:
        with suppress(OSError):  # it has gone meanwhile, or never existed
            total += file.lstat().st_size
    return total


def _remove(path: Path) -> None:
    """It never follows a link, and is not stopped by folders that an attempt made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for parent, names, _ in os.walk(path):
        for folder in (one for name in names if not (one := Path(parent, name)).is_symlink()):
            folder.chmod(stat.S_IRWXU)
    shutil.rmtree(path)
