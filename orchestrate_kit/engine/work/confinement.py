"""What a task's sandbox lets its commands reach."""

import os
import re
import shutil
from pathlib import Path

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Sandbox
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.workers.channel import socket_folder
from orchestrate_kit.workers.sandbox import MOST_PATHS, Confinement

_NO_NETWORK = re.compile(r"Network is unreachable|failure in name resolution|Could not resolve host")
_NO_FILE = re.compile(r".*(?:No such file or directory|Read-only file system|file or directory not found).*")
_NO_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found")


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


def blame(printed: str, confinement: Confinement) -> str | None:
    """A warning for the plan's author, if what a failed check printed shows that the sandbox was in its way."""
    folder = confinement.folder or Path.cwd()
    words = (word for line in _NO_FILE.findall(printed) for word in re.findall(r"[\w.-]*/[\w./-]+", line))
    missed = [os.path.normpath(folder / word) for word in words]
    missed += filter(None, map(shutil.which, _NO_PROGRAM.findall(printed)))
    hidden = [path for path in missed if os.path.exists(path) and not confinement.shows(Path(path))]
    if hidden:
        what, key = hidden[0], f"{{read: [{hidden[0]}]}}"
    elif _NO_NETWORK.search(printed):
        what, key = "the network", "{network: true}"
    else:
        return None
    return (
        f"A check of an agent's work runs in the sandbox, where it could not reach {what}. "
        f"Allow that with `sandbox: {key}` on its task, or write `sandbox: false`."
    )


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
