"""Gathers what one attempt reads and writes, as its functions, commands and tool calls end."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from orchestrate_kit.core.attempt import Transcript
from orchestrate_kit.core.reads import Accesses, ReadIds, Reads
from orchestrate_kit.core.task import Files
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.fingerprint.accesses import (
    ALTERED,
    LIBRARY,
    REMOVED,
    RESULT,
    VARIABLE,
    WROTE,
    Recording,
    is_a_database,
    with_outcome,
)
from orchestrate_kit.workers.threads import in_thread


class AttemptReads:
    def __init__(self, writer: str, state: PlanState) -> None:
        self._writer, self._state = writer, state
        self._own: set[str] = set()  # the files that it has written from their start
        self._of_work, self._of_checks = list[Reads](), list[Reads]()
        self._into = self._of_work
        self.results: dict[str, str] = {}  # the digests of this plan's results that its functions read as `plan[task]`
        self._ids: dict[int, int] = {}  # the records of those that have been stored, by the object's id

    def begin_checks(self) -> None:
        self._into = self._of_checks

    async def take(self, transcript: Transcript) -> None:
        """Takes the accesses that have been reported so far. Call it soon, before the files can change."""
        while transcript.accesses:
            accesses = transcript.accesses.pop(0)
            ours = f"{self._state.journal.path}\0"
            self.results |= {
                name[len(ours) :]: found
                for (kind, name), found in accesses.items()
                if kind == RESULT and name.startswith(ours)
            }
            hashing = partial(self._state.project.reads_of, accesses, self._writer, self._own)
            self.add(hashing() if _is_little(accesses) else await in_thread(hashing))

    def add(self, parts: Iterable[Reads]) -> None:
        for reads in parts:
            self._into.append(reads)
            self._own.update(path for path, how in reads.wrote.items() if how == WROTE)

    # These stage records, so they have to be called in a tick.

    def stored_for_work(self) -> ReadIds:
        return self._stored(self._of_work)

    def stored_for_checks(self) -> ReadIds:
        return self._stored(self._of_checks)

    def _stored(self, parts: list[Reads]) -> ReadIds:
        for reads in parts:
            if id(reads) not in self._ids:
                self._ids[id(reads)] = self._state.reads.store(reads)
        return tuple(dict.fromkeys(self._ids[id(reads)] for reads in parts)) if parts else ()


def _is_little(accesses: Accesses) -> bool:
    """Whether hashing these files takes less time than handing that to a thread."""
    paths = [name for kind, name in accesses if kind not in (LIBRARY, RESULT, VARIABLE)]
    try:
        return len(paths) <= 4 and all(os.path.getsize(one) < 50_000 and not is_a_database(one) for one in paths)
    except (OSError, ValueError):
        return False


def everything_in(paths: Iterable[Path]) -> Accesses:
    """The accesses of something that may read any part of these files and folders."""
    recording = Recording()
    for path in paths:
        (recording.note_whole_folder if path.is_dir() else recording.note_handed)(str(path))
    return with_outcome(recording.accesses)


def writes_of(files: Files, state: PlanState) -> Accesses:
    """The files that are part of a result, whatever program wrote them."""
    folder = state.path(files.folder)
    return {(ALTERED if content else REMOVED, os.path.join(folder, name)): "" for name, content in files.hashes.items()}
