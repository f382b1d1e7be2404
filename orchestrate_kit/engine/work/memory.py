"""One attempt's use of the record: what it can take from there instead of paying or working, and what it adds."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import json as typed_json

from orchestrate_kit.core.ledger import Call
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.task import RECORDED, SCRIPTED, digest
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import printable
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.reads import AttemptReads
from orchestrate_kit.engine.work.workspaces import Workspace
from orchestrate_kit.models.access import SCRIPTED_REPLY
from orchestrate_kit.models.apis import Sent, is_cut_off
from orchestrate_kit.models.calls import cost_of
from orchestrate_kit.models.messages import Fault, Finish, Media, Reply, Request, Text, ToolCall, ToolResult
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.models.recorded_calls import RecordedCall
from orchestrate_kit.store.records import ReplyRecord, RequestRecord, ToolRecord, parse
from orchestrate_kit.store.spans import Spanned


class _Answer(Record, frozen=True):
    """A tool's answer, as it is stored."""

    content: str | list[dict[str, Any]]
    failed: bool


class AttemptMemory:
    """It is made with the job, and raises PlanError if the plan's `recorded` cannot be read."""

    attempt: AttemptContext  # set when the attempt starts

    def __init__(self, task: Task, context: RunContext, reads: AttemptReads) -> None:
        self._reads = reads
        self._context, self._state, self._definition = context, context.state, task.definition
        self._kept, self._recording = context.state.conversations.kept_for(task.definition.stable_id), context.recording
        self._earlier: dict[bool, Spanned] = {}  # the latest request of the agent, and of the judge
        self._conversation, self._answers = "", dict[str, int]()
        self.replies: list[ReplyRecord] = []  # those of the agent that the attempt has used, in order
        self.scripted: set[str] = set()  # see `AttemptRecord`
        self.paid_earlier = 0.0  # for replies that were part of an earlier result

    @property
    def may_have_replies(self) -> bool:
        return bool(self._kept.replies or self._state.settings.recorded)

    # Replies

    def recall(self, request: Request, sent: Sent, model: Model) -> tuple[dict[str, Any], int] | None:
        seq = self._kept.replies.get(digest(model.identity, sent.hash), 0)
        is_finished = seq < self._kept.finished_at
        if seq and (self._definition.spec.reuse or not is_finished):
            data, blob = self._state.journal.read(seq)
            record = parse(ReplyRecord, data)
            if record.source != SCRIPTED or not self._context.connections.is_real(model):
                self._use(record, request)
                self.paid_earlier += record.usd * is_finished
                return json.loads(blob), request.max_tokens
        copied = self._state.conversations.copied
        if not (found := self._recording.find(request, sent, copied)) or not found.reply:
            return None
        copied.add(found.id)
        self._copy(found, request, sent, model)
        return found.reply, found.limit

    def _copy(self, found: RecordedCall, request: Request, sent: Sent, model: Model) -> None:
        """A call that cost nothing has no reservation to take its number from, so it takes one that no record has."""
        number = self._state.journal.skip_seq()
        key = "" if is_cut_off(found.reply or {}) else digest(model.identity, sent.hash)
        record = self._reply_record(number, RECORDED, found.reply or {})
        record = replace(record, key=key, copy_of=found.id, is_scripted=found.is_scripted or record.is_scripted)
        self.attempt.inbox.write(lambda: self._add_request(number, request, Sent(found.request), model, RECORDED))
        self._add_reply(record, found.reply)
        self._use(record, request)

    def note_request(self, call: Call, request: Request, sent: Sent, model: Model) -> None:
        """Called by the loop, in a tick."""
        source = model.api if self._context.connections.is_real(model) else SCRIPTED
        self._add_request(call.number, request, sent, model, source)

    def _add_request(self, call: int, request: Request, sent: Sent, model: Model, source: str) -> None:
        attempt, is_judge = self.attempt, request.asker.is_judge
        text = sent.text.encode(errors="replace").decode()
        record = RequestRecord(
            call, attempt.serial, attempt.number, attempt.stable_id, source, model.api, [], text, model.url, is_judge
        )
        kin = (self._definition.shared_id, is_judge, model.id)
        self._earlier[is_judge] = self._state.conversations.add_request(
            attempt.task, record, kin, self._earlier.get(is_judge)
        )

    def note_reply(self, call: Call, request: Request, sent: Sent, model: Model, reply: Reply | Fault) -> None:
        source = model.api if self._context.connections.is_real(model) else SCRIPTED
        if isinstance(reply, Fault):
            self._add_reply(replace(self._reply_record(call.number, source, {}), error=reply.message), None)
            return
        record, cost = (
            self._reply_record(call.number, source, reply.original),
            cost_of(reply, Pricing(model, self._state.settings, call.batched)),
        )
        key = "" if reply.finish is Finish.CUT_OFF else digest(model.identity, sent.hash)
        record = replace(
            record, key=key, usd=(cost or call.cost).usd, source=SCRIPTED if record.is_scripted else source
        )
        self._add_reply(record, reply.original)
        self._use(record, request)

    def _reply_record(self, call: int, source: str, original: dict[str, Any]) -> ReplyRecord:
        is_scripted, model = source == SCRIPTED or SCRIPTED_REPLY in str(original.get("id")), original.get("model")
        return ReplyRecord(
            call,
            self.attempt.serial,
            self.attempt.stable_id,
            source,
            model=model and printable(str(model)),
            is_scripted=is_scripted,
        )

    def _add_reply(self, record: ReplyRecord, original: dict[str, Any] | None) -> None:
        task, batched, state = self.attempt.task, self.attempt.batched, self._state

        def write() -> None:
            state.conversations.add("reply", task, record, json.dumps(original).encode() if original else None)
            if original and batched in state.batched:  # the store has the reply now, so its batch is not asked again
                state.set_batched(batched, None)

        self.attempt.inbox.write(write)

    def _use(self, record: ReplyRecord, request: Request) -> None:
        self.replies += [] if request.asker.is_judge else [record]
        if record.source == SCRIPTED:
            self.scripted.add("judge" if request.asker.is_judge else "reply")

    def nearest(self, sent: Sent) -> str:
        is_expected = self._state.settings.recorded or self._context.connections.is_offline
        return self._recording.nearest(sent, self._definition.id) if is_expected else ""

    # Tools

    def go_on_from(self, conversation: str, workspace: Workspace) -> None:
        """Takes up the tool calls of interrupted attempts that had the same `conversation`, a hash of their inputs,
        unless something that those calls read has changed."""
        self._conversation, self._workspace = conversation, workspace
        kept = {seq: one for seq, one in self._kept.tools.items() if one.conversation == conversation}
        reads = kept[max(kept)].reads if kept else ()
        if self._context.rechecker.is_as_it_left_them(reads):
            self._reads.add(self._state.reads.each(reads))
        else:
            kept = {}
        self._answers = {one.key: seq for seq, one in kept.items()}
        if kept and (last := kept[max(kept)]).folder:
            workspace.take_over(last.folder, last.before)

    async def answer(self, call: ToolCall, place: int, run: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        """The answer to the tool call at this place in the latest reply: the stored one, if the workspace began as it
        did then, or else what `run` gives, once that is committed."""
        key, attempt, workspace = f"{self.replies[-1].call}.{place}", self.attempt, self._workspace
        if (seq := self._answers.get(key)) and (kept := self._kept.tools[seq]).before == workspace.before:
            stored = typed_json.decode(self._state.journal.read(seq)[1], type=_Answer)
            workspace.skip_to(kept.after, seq)
            content = stored.content if isinstance(stored.content, str) else list(map(_block, stored.content))
            return ToolResult(call.id, content, stored.failed)
        await workspace.catch_up()
        result = await run()
        with attempt.clock.stopped():
            after = await workspace.snapshot()
            await self._reads.take(attempt.transcript)
        folder = self._state.portable(workspace.folder) if workspace.folder else ""
        record = ToolRecord(attempt.serial, attempt.stable_id, self._conversation, key, folder, workspace.before, after)
        blob = typed_json.encode({"content": result.content, "failed": result.failed})

        def write() -> None:
            with_reads = replace(record, reads=self._reads.stored_for_work())
            self._state.conversations.add("tool", attempt.task, with_reads, blob)

        await attempt.inbox.commit(write)
        return result


def _block(fields: dict[str, Any]) -> Text | Media:
    return Text(**fields) if "text" in fields else Media(**fields)
