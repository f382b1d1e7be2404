"""Reads the statuses of rows from the store, and remembers the latest so that a few rows take no query."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from orchestrate_kit.core.task import Status
from orchestrate_kit.store import tree
from orchestrate_kit.store.journal import Journal

KEPT = 5000


class RowStatuses:
    def __init__(self, journal: Journal, expect: Callable[[Iterable[str]], None]) -> None:
        """`expect` is told the stable ids of the tasks that are about to be looked at."""
        self._journal, self._expect = journal, expect
        self._known: dict[int, Status] = {}  # by record, oldest first

    def __call__(self, records: list[int], stable_ids: list[str]) -> dict[int, Status]:
        self._expect(stable_ids)
        found = {record: self._known[record] for record in records if record in self._known}
        if missing := [record for record in records if record not in found]:
            found |= (read := dict(zip(missing, tree.statuses_at(self._journal, missing), strict=True)))
            self.remember(read if len(read) < KEPT else {})
        return found

    def remember(self, statuses: Mapping[int, Status]) -> None:
        self._known |= statuses
        if len(self._known) > 2 * KEPT and not self._journal.is_dry:  # a dry run's statuses are nowhere else
            self._known = dict(islice(self._known.items(), len(self._known) - KEPT, None))
