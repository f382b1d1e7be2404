"""The record of model calls and tool calls, and which of them a later attempt may use in place of making them again.

A reply is filed under its task and a hash of its request. It stays usable after its attempt was interrupted, and also
after it succeeded, since an edit may leave the request as it was. A failed attempt, `retry` and `reject` all call for a
new sample, so they end that. A tool's answer is usable only until the conversation has come to an end, of any kind.
"""

from typing import Any, NamedTuple

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.record import replace
from orchestrate_kit.store import spans
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import (
    AttemptRecord,
    ReplyRecord,
    RequestRecord,
    ResampleRecord,
    ToolRecord,
    dump,
    parse,
)

LIKENESSES_KEPT = 64
_INTERRUPTED = (Ending.CANCELLED, Ending.LOST, Ending.TIMEOUT)


class Kept(NamedTuple):
    """What a task's earlier attempts left for the next."""

    replies: dict[str, int]  # record numbers, by the reply's key
    tools: dict[int, ToolRecord]  # by record number
    finished_at: int  # the record of the task's latest success; replies before it are part of a finished result


class _Index:
    def __init__(self) -> None:
        self.replies: dict[str, dict[str, int]] = {}  # all but `copied` are by stable id
        self.tools: dict[str, dict[int, ToolRecord]] = {}
        self.finished_at: dict[str, int] = {}
        self.floor: dict[str, int] = {}
        self.copied: set[str] = set()

    def add(self, seq: int, record: ReplyRecord | ToolRecord | AttemptRecord | ResampleRecord) -> None:
        task = record.stable_id
        is_wanted = record.serial > self.floor.get(task, 0)
        if isinstance(record, ReplyRecord):
            self.copied.update([record.copy_of] if record.copy_of else ())
            if record.key and is_wanted:
                self.replies.setdefault(task, {})[record.key] = seq
        elif isinstance(record, ToolRecord):
            if is_wanted:
                self.tools.setdefault(task, {})[seq] = record
        elif isinstance(record, ResampleRecord):
            self.floor[task] = record.serial
            self._forget(task)
        elif task in self.replies and record.number:  # an attempt with no number did no work
            if record.ending is Ending.DONE:
                self.finished_at[task] = seq
                self.tools.pop(task, None)
            elif record.ending not in _INTERRUPTED or (record.verdict and not record.verdict.passed):
                self._forget(task)

    def _forget(self, task: str) -> None:
        self.replies.pop(task, None)
        self.tools.pop(task, None)


class Conversations:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._latest: dict[object, spans.Spanned] = {}  # the first request of the latest conversation of each kind
        self._is_loaded = False

    @lazy
    def _index(self) -> _Index:
        """It reads the whole history, so it is made only once an agent has work to do."""
        index, self._is_loaded = _Index(), True
        kinds: dict[str, Any] = {
            "reply": ReplyRecord,
            "tool": ToolRecord,
            "attempt": AttemptRecord,
            "resample": ResampleRecord,
        }
        for seq, kind, _, data in self._journal.records(*kinds):
            index.add(seq, parse(kinds[kind], data))
        return index

    @property
    def copied(self) -> set[str]:
        """The ids of the replies that have been taken from other plans' records. Each is used once."""
        return self._index.copied

    def kept_for(self, stable_id: str) -> Kept:
        index = self._index
        return Kept(
            dict(index.replies.get(stable_id, {})),
            dict(index.tools.get(stable_id, {})),
            index.finished_at.get(stable_id, 0),
        )

    def note(self, seq: int, record: ReplyRecord | ToolRecord | AttemptRecord | ResampleRecord) -> None:
        if self._is_loaded:
            self._index.add(seq, record)

    def add(
        self, kind: str, task: str, record: ReplyRecord | ToolRecord | ResampleRecord, blob: bytes | None = None
    ) -> None:
        self.note(self._journal.stage(kind, task, dump(record), blob), record)

    def add_request(
        self, task: str, record: RequestRecord, kin: object, earlier: spans.Spanned | None
    ) -> spans.Spanned:
        """`record` holds the whole text. It is stored as its difference from the `earlier` request of its conversation
        or, if there is none, from the latest first request with the same `kin`."""
        like = earlier or self._latest.pop(kin, spans.Spanned("", []))
        whole, own = spans.split(record.text, like, self._journal.next_seq)
        self._journal.stage("request", task, dump(replace(record, spans=whole.spans, text=own)))
        if not earlier:
            self._latest[kin] = whole
            if len(self._latest) > LIKENESSES_KEPT:
                del self._latest[next(iter(self._latest))]
        return whole
