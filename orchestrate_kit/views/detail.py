"""Everything about one task, as titled sections: what `show` prints and the detail pane draws."""

from dataclasses import dataclass, field
from typing import Any

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.spec import WORK_TEXTS
from orchestrate_kit.core.task import FAILURES, State
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import listing, printable
from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.engine.read.history import History, PastAttempt
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports import explain, layout
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.reports.requests import as_readable
from orchestrate_kit.views.outline import short_model

LONGEST_TEXT = 20_000
LATEST_ATTEMPTS = 10


@dataclass
class Part:
    """A heading, and labelled texts below it."""

    heading: str
    texts: list[tuple[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.texts = [(label, _bounded(text)) for label, text in self.texts]


def live_part(overview: Overview, task: Task) -> Part | None:
    live = overview.activity.live.get(task.id) if overview.activity else None
    if not live:
        return None
    facts = [f"Attempt {live.number}", "running", short_model(live.model), explain.duration(live.seconds)]
    return Part(" · ".join(filter(None, facts)), live.transcript.read())


def settled_parts(task: Task, history: History, with_result: bool = True) -> list[Part]:
    """The sections that do not stream: the task's current state, then its past attempts with the newest first."""
    spec, status = task.spec, task.status
    now = [("error", status.detail)] if status.reason in FAILURES else []
    now += [("skipped because", status.detail)] if status.skipped and status.detail else []
    if with_result and history.result is not None and status.finished:
        now.append(("result", _result(task, history)))
    if (files := status.output.files if status.output else None) and files.hashes:
        now.append(("files", "\n".join([f"in {history.folder}", *(files.changes or files.hashes)])))
    if not history.attempts and status.state is not State.RUNNING:
        written = {label: getattr(spec, key) for key, label in WORK_TEXTS.items()} | {"function": spec.python}
        now += [(label, text) for label, text in written.items() if isinstance(text, str)]
    now += [("your answer", f"{question}\n→ {answer}") for question, answer in history.decisions.answers]
    now += [("your rejection", note) for note in history.decisions.rejections]
    attempts = [_attempt(attempt, status.detail) for attempt in reversed(history.attempts[-LATEST_ATTEMPTS:])]
    earlier = history.attempts[:-LATEST_ATTEMPTS]
    return [Part("", now), *attempts, *([Part(f"{len(earlier):,} earlier attempts are in the log")] if earlier else [])]


def _result(task: Task, history: History) -> str:
    """A task's result as text. A value that is not JSON is shown by its preview, with a table's columns lined up."""
    output, text = task.source.status.output, history.result or ""
    return layout.as_plain(layout.lines_of_preview(text)) if output and text == output.preview else text


def _attempt(attempt: PastAttempt, shown_already: str) -> Part:
    record = attempt.record
    if record.number is None and record.ending is not Ending.BLOCKED:
        return Part(f"{record.ending.capitalize()} in run {record.run}" if record.run else record.ending.capitalize())
    facts = [
        f"Attempt {record.number}" if record.number else "Could not start",
        f"{record.ending}{f' ({record.reason})' if record.reason else ''}",
        short_model(record.model),
        explain.duration(record.seconds) if record.number else "",
        f"{attempt.input_tokens:,} tokens in, {attempt.output_tokens:,} out" if attempt.input_tokens else "",
        explain.dollars(attempt.cost) if attempt.cost else "",
    ]
    discarded = [("file changes that were not kept", "\n".join(attempt.discarded))] if attempt.discarded else []
    ending = [("ending", record.detail)] if record.detail not in ("", shown_already) else []
    return Part(" · ".join(filter(None, facts)), [*attempt.transcript, *ending, *discarded])


def _bounded(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        half = LONGEST_TEXT // 2
        text = f"{text[:half]}\n[{len(text) - LONGEST_TEXT:,} characters are not shown here]\n{text[-half:]}"
    return printable(text).strip("\n")


def facts_of(overview: Overview, task: Task) -> str:
    cost = overview.cost(task)
    facts = [task.definition.kind, overview.status(task), explain.rounds_so_far(task)]
    facts += [explain.dollars(cost)] if cost else []
    if (output := task.status.output) and output.confidence is not None:
        facts.append(f"confidence {output.confidence:.3f}")
    needs = task.definition.dependencies
    return printable(" · ".join(filter(None, [*facts, f"needs {listing(needs).replace('`', '')}" if needs else ""])))


def conclusion(plan: Plan) -> str:
    """The result of the last task, once the whole plan is finished."""
    overview = session_of(plan).overview()
    last = [task for task in overview.tasks.values() if not task.parent][-1]
    result = "" if overview.unfinished else _result(last, session_of(plan).send(ReadHistory(last.id)))
    return f"{printable(last.id)}:\n{_bounded(result)}" if result else ""


def as_data(overview: Overview, task: Task, history: History) -> dict[str, Any]:
    """What `as_text` says, as fields for a program to read. Nothing is shortened."""
    status, decisions = task.status, history.decisions
    return {
        "id": task.id,
        "kind": task.definition.kind,
        "state": status.shown_state,
        "reason": status.reason,
        "detail": status.detail,
        "needs": task.definition.dependencies,
        "cost": overview.cost(task),
        "folder": history.folder and str(history.folder),
        "answers": [{"question": question, "answer": answer} for question, answer in decisions.answers],
        "rejections": list(decisions.rejections),
        "attempts": [
            {
                "attempt": attempt.record.number,
                "status": attempt.record.ending,
                **{key: getattr(attempt.record, key) for key in ("run", "reason", "detail", "model", "seconds")},
                **{key: getattr(attempt, key) for key in ("cost", "input_tokens", "output_tokens")},
                "transcript": [{"label": label, "text": text} for label, text in attempt.transcript],
            }
            for attempt in history.attempts
        ],
    }


def as_text(overview: Overview, task: Task, history: History) -> str:
    lines = [f"{printable(task.id)} · {facts_of(overview, task)}"]
    if not task.status.finished and not task.status.failed:
        lines.append(printable(explain.why(overview, task)))
    now, *past = settled_parts(task, history)
    for part in filter(None, [now, live_part(overview, task), *past]):
        lines += ["", f"── {printable(part.heading)}"] if part.heading else []
        for label, text in part.texts:
            lines += [f"{label}:", *(f"    {line}".rstrip() for line in text.split("\n"))]
    return "\n".join(lines)


def call_as_text(task: str, call: dict[str, Any]) -> str:
    facts = [task, f"attempt {call['attempt']}", call["source"], call["url"], call["model"], call["time"]]
    reply = as_readable(call["reply"]) if call["reply"] else call["error"] or "None was stored."
    lines = [" · ".join(filter(None, facts)), "", "── Request", as_readable(call["request"]), "", "── Reply", reply]
    return printable("\n".join(lines))
