"""Stores model calls and tool calls. `past.py` says which of them a later attempt may use again."""

from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.record import replace
from orchestrate_kit.engine.state.past import Kept, Message
from orchestrate_kit.engine.state.past_cache import PastCache
from orchestrate_kit.store import lookup, spans
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import ReplyRecord, RequestRecord, dump

LIKENESSES_KEPT = 64


class Conversations:
    def __init__(self, journal: Journal, pasts: PastCache) -> None:
        self._journal, self._pasts = journal, pasts
        self._latest: dict[object, spans.Spanned] = {}  # the first request of the latest conversation of each kind

    @lazy
    def copied(self) -> set[str]:
        """The ids of the replies that have been taken from other plans' records. Each is used once."""
        return lookup.copied_replies(self._journal)

    def kept_for(self, stable_id: str) -> Kept:
        """A copy, which later records do not change."""
        kept = self._pasts.get(stable_id).kept or Kept()
        return replace(kept, replies=dict(kept.replies), tools=dict(kept.tools), failed_checks=dict(kept.failed_checks))

    def add(self, kind: str, task: str, record: Message, blob: bytes | None = None) -> None:
        if isinstance(record, ReplyRecord) and record.copy_of:
            self.copied.add(record.copy_of)
        self._pasts.to_change(record.stable_id).add_message(self._journal.stage(kind, task, dump(record), blob), record)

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
