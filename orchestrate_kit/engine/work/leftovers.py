"""Moves away the files that a failed task produced earlier, if it has no workspace to manage them."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrate_kit.core.attempt import Stop
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.state.folders import NOWHERE
from orchestrate_kit.engine.work.workspaces import snapshots_of


def set_aside(inputs: Inputs, failure: Stop) -> Stop:
    """Moves a failed task's old `produces` files to a folder beside the store, so they are not taken for its result.

    Returns the failure, with a note of where they are.
    """
    if not inputs.spec.produces:
        return failure
    state = inputs.context.state
    folder, moved = snapshots_of(state).root / "replaced" / str(state.journal.next_seq), []
    with suppress(PlanError, OSError):  # it may have failed because its paths cannot be filled in
        for path in _made_earlier(inputs):
            kept = folder / (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name)
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, kept)
            moved.append(kept.relative_to(folder).as_posix())
    note = f"What an earlier result left in {listing(moved)} has been moved to {folder}."
    return Stop(failure.ending, failure.reason, f"{failure.detail}\n{note}") if moved else failure


def _made_earlier(inputs: Inputs) -> Iterator[Path]:
    """The files named under `produces` that this task wrote before, or that a deleted row wrote.

    Globs and folders are passed over, since other tasks may be writing there too. So is a file that the task reads.
    """
    state, stable_id = inputs.context.state, inputs.task.definition.stable_id
    if inputs.workspace != NOWHERE or not inputs.kind.has_own_result:
        return
    read: Collection[Path] = ()
    with suppress(PlanError):  # one of them is missing
        read = inputs.files.values()
    for path in (Path(name).expanduser().absolute() for name in inputs.produces):
        left = state.reuse.files_left.get(state.portable(path))
        is_its_own = left and (left.stable_id == stable_id or not state.machine.has_stable_id(left.stable_id))
        if is_its_own and path.is_file() and path.resolve() not in read:
            yield path
