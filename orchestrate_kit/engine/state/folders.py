"""Where a task works, and which files it reads and leaves."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Files, Output
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.plan_state import PlanState

FILE_TOOLS = ("read", "write", "edit", "shell")
# Hidden files that editors and other tools change by themselves, and that are nobody's input.
_KEPT_BY_TOOLS = re.compile(r"\.(git|hg|svn|orchestrate|ipynb_checkpoints|DS_Store|venv|tox|\w+_cache|_.*|.*\.sw[op])")


class WorkspaceSpec(Record, frozen=True):
    """Which folder a task works in. With neither field set, it is the notebook's, and nothing is checkpointed."""

    folder: Path | None = None  # the task works in this folder, or in a copy of it if `private`
    private: bool = False  # the task gets a folder of its own: a copy of `folder`, or an empty one

    @property
    def base(self) -> Path:
        """The folder in which the task's `files` patterns are looked up."""
        return self.folder or Path.cwd()


NOWHERE = WorkspaceSpec()


def workspace_at(written: str, private: bool, state: PlanState) -> WorkspaceSpec:
    folder = Path(written.strip()).expanduser().resolve()
    if not written.strip() or folder == state.home:
        raise PlanError(
            f"`{written}` cannot be a workspace: it is {'where the plan is stored' if written.strip() else 'empty'}."
        )
    return WorkspaceSpec(folder, private)


def folder_of(task: Task, state: PlanState) -> Path | None:
    """Where the files that a finished task produced are."""
    output = (task.children and task.source.status.output) or task.status.output
    return state.path(output.files.folder) if output and output.files else None


def matching(
    patterns: Iterable[str], base: Path, state: PlanState, absent: str, hidden: bool = True
) -> dict[str, Path]:
    """The files that the patterns match, by name. A folder stands for every file in it, hidden ones only if `hidden`.

    Raises PlanError with the message `absent` for a pattern that matches nothing. The store's own file is never
    returned, because opening it here would drop our lock on it.
    """
    found: dict[str, Path] = {}
    for pattern in map(os.path.expanduser, patterns):
        if (base / pattern).is_dir():
            names: Iterable[str] = _inside(pattern, base, state, hidden)
        else:
            names = [pattern] if (base / pattern).exists() else glob.glob(pattern, root_dir=base, recursive=True)
        paths = {Path(name).as_posix(): (base / name).resolve() for name in sorted(names)}
        paths = {name: path for name, path in paths.items() if path.is_file() and not state.is_private(path)}
        if not paths:
            raise PlanError(absent.format(pattern=pattern, base=base))
        found |= paths
    return found


def _inside(folder: str, base: Path, state: PlanState, hidden: bool) -> Iterator[str]:
    def counts(name: str) -> bool:
        return not name.startswith(".") or (hidden and not _KEPT_BY_TOOLS.fullmatch(name))

    for parent, folders, files in os.walk(base / folder, followlinks=True):
        folders[:] = (name for name in folders if counts(name) and Path(parent, name) != state.home)
        yield from (str(folder / Path(parent, name).relative_to(base / folder)) for name in files if counts(name))


def modified_file(files: Files, output: Output, stable_id: str, state: PlanState) -> str | None:
    """The name of one of an output's files that has been changed since, or None.

    A change does not count if another task of the plan made it later.
    """
    for name, expected in files.hashes.items():
        path = state.path(files.folder) / name
        now = state.file_hash(path)
        if now != expected and not left_by_plan(path, now, output.record, state, but_not=stable_id):
            return name
    return None


def left_by_plan(path: Path, content: str, since: int, state: PlanState, but_not: str = "") -> bool:
    """Whether `content` is the hash of what the plan last wrote at `path`, in the output record `since` or a later one.

    A write by the task whose stable id is `but_not` does not count.
    """
    left = state.reuse.files_left.get(state.portable(path))
    return left is not None and left.content == content and left.output >= since and left.stable_id != but_not
