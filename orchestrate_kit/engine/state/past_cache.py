"""Gives each task's `Past`, which it fetches from the store for many tasks at a time.

Theory of operation

A query costs as much for one task as for thousands. So when a past is missing, one query also fetches those of all the
tasks in the tree, and of all the stable ids that have been announced with `expect`. If nobody announced the missing
one, the query reads ahead to the tasks that ran at about the same time, and further each time that this happens.

We know which owners have any past at all, so a task that has never run needs no query.

A record is applied to the cached past as it is staged. Queries see only what is committed, so a past with staged
records stays in the cache until the next commit.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.engine.state.past import Past
from orchestrate_kit.store import lookup
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.lookup import PREFIX
from orchestrate_kit.store.records import AttemptRecord, ReplyRecord, ResampleRecord, ToolRecord, parse

CAPACITY = 30_000  # pasts, besides those of the tasks in the tree
FURTHEST_AHEAD = 8192  # attempts
_NO_PAST = Past()
_MESSAGES: dict[str, Any] = {"reply": ReplyRecord, "tool": ToolRecord, "resample": ResampleRecord}


def owner_of(key: str) -> str:
    """Whose past has the outputs under this key: see `store/lookup.py`."""
    return key.rpartition(":")[2]


class PastCache:
    def __init__(self, journal: Journal, in_tree: Callable[[], Iterable[str]]) -> None:
        """`in_tree` gives the stable ids of the tasks that are in memory."""
        self._journal, self._in_tree = journal, in_tree
        self._is_new = journal.next_seq == 1
        self._cached: dict[str, Past] = {}
        self._changed: set[str] = set()  # since the last commit
        self._expected: deque[str] = deque(maxlen=CAPACITY)
        self._ahead = 0
        self._limit = CAPACITY

    @lazy
    def _owners(self) -> dict[str, bytearray]:
        """All that have a past, as `lookup.owners` gives them. A set would take four times the memory."""
        return {} if self._is_new else lookup.owners(self._journal)

    def __contains__(self, owner: object) -> bool:
        """Whether it has a past."""
        assert isinstance(owner, str)
        return owner in self._cached or owner.encode() in self._owners.get(owner[:PREFIX], b"")

    def is_at_hand(self, owner: str) -> bool:
        """Whether `get` would need no query."""
        return owner in self._cached or ((self._is_new or "_owners" in vars(self)) and owner not in self)

    def expect(self, stable_ids: Iterable[str]) -> None:
        self._expected.extend(stable_ids)

    def get(self, owner: str) -> Past:
        """The past, for reading only."""
        if (past := self._cached.get(owner)) is not None:
            return past
        if owner not in self:
            return _NO_PAST
        self._fetch(owner)
        return self._cached[owner]

    def to_change(self, owner: str) -> Past:
        """The past, for applying a record that is being staged."""
        if (past := self.get(owner)) is _NO_PAST:
            past = self._cached[owner] = Past()
            self._owners.setdefault(owner[:PREFIX], bytearray()).extend(f"{owner} ".encode())
        self._changed.add(owner)
        return past

    def note_commit(self) -> None:
        self._changed.clear()
        if len(self._cached) > self._limit + CAPACITY:  # a fetch is the better moment, when all before it has been used
            self._evict()

    def _evict(self) -> None:
        """Keeps the pasts that have staged records, those of the tasks in the tree, and those of keys."""
        kept = {*self._changed, *self._in_tree()}
        self._cached = {owner: past for owner, past in self._cached.items() if owner in kept or owner in past.outputs}
        self._limit = max(self._limit, len(self._cached) + CAPACITY)

    def _fetch(self, missing: str) -> None:
        wanted = {*self._expected, *self._in_tree()}
        is_unexpected = missing not in wanted
        self._expected.clear()
        if len(self._cached) > self._limit:
            self._evict()
        if is_unexpected:
            nearby = lookup.neighbours(self._journal, missing, self._ahead) if self._ahead else []
            wanted.update([missing], nearby)
            self._ahead = min(8 * self._ahead or 16, FURTHEST_AHEAD)
            self._limit += len(nearby)  # they may be asked for in any order, and must not push each other out
        found = {owner: Past() for owner in wanted if owner not in self._cached and owner in self}
        for owner, seq, kind, data, has_files in lookup.records_of(self._journal, list(found)):
            if owner not in self._cached:
                _apply(found.get(owner) or found.setdefault(owner, Past()), owner, seq, kind, data, has_files)
        self._cached |= found


def _apply(past: Past, owner: str, seq: int, kind: str, data: str, has_files: bool) -> None:
    if kind == "output":
        past.add_output(seq, data, has_files)
    elif kind == "attempt":
        attempt = parse(AttemptRecord, data)
        if owner == attempt.stable_id:
            past.add_attempt(seq, attempt)
        if attempt.verdict and attempt.key.endswith(owner):
            past.under(attempt.key).add_verdict(attempt)
    elif kind == "void":
        past.under(data).void_before = seq
    elif kind == "decisions":
        past.blocked = None
    else:
        past.add_message(seq, parse(_MESSAGES[kind], data))
