"""What a task's sandbox lets its commands reach."""

import os
from pathlib import Path

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Sandbox
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.sharing.channel import socket_folder
from orchestrate_kit.workers.sandbox import MOST_PATHS, Confinement


def confinement_for(sandbox: Sandbox, inputs: Inputs, folder: Path | None, from_others: list[Path]) -> Confinement:
    """`from_others` are its dependencies' files. Raises PlanError."""
    extra = [Path(written).expanduser().resolve() for written in sandbox.read]
    if absent := [path for path in extra if not path.exists()]:
        raise PlanError(f"`sandbox` is to let it read {absent[0]}, which does not exist.")
    # A link that a confined task left among its files must not bring its target into the next sandbox.
    readable = [*declared(inputs).values(), *(path for path in from_others if path.resolve() == path), *extra]
    readable = [path for path in readable if path.exists() and not (folder and path.is_relative_to(folder))]
    if folder and not inputs.workspace.private and (git := folder / ".git").exists() and not git.is_symlink():
        readable.append(git)  # a hook that was written there would later run unconfined
    if len(readable) > MOST_PATHS:
        raise PlanError(
            f"A sandbox can be given {MOST_PATHS:,} paths, not {len(readable):,}. Name their folders instead."
        )
    return Confinement(folder, readable, [inputs.context.state.home, socket_folder()], sandbox.network)


def declared(inputs: Inputs) -> dict[str, Path]:
    """The task's `files` by the names that it gives them, with a folder standing for all that is in it."""
    patterns, base = inputs.file_patterns
    folders = {
        Path(name): (base / name).resolve() for name in map(os.path.expanduser, patterns) if (base / name).is_dir()
    }
    files = {
        name: path for name, path in inputs.readable_files.items() if folders.keys().isdisjoint(Path(name).parents)
    }
    return {str(name): path for name, path in folders.items()} | files
