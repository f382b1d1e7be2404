"""The live tree's HTML. Every piece of text passes through `_text`, so none of it can act as markup."""

import re
from collections.abc import Iterable
from html import escape

from rich.cells import cell_len

from orchestrate_kit.core.attempt import Limit, Outcome
from orchestrate_kit.core.task import Task
from orchestrate_kit.core.wording import counted, printable, shorten
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.forecast import forecast
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.detail import Part, facts_of
from orchestrate_kit.views.looks import GREY, LOOKS
from orchestrate_kit.views.outline import Gap, Row

INDENT = 18  # pixels
_ARROWS = {None: "", True: "▾", False: "▸"}
_BAR_ORDER = (DisplayStatus.COMPLETED, DisplayStatus.READY, DisplayStatus.TOLERATED, DisplayStatus.RUNNING)
_SAID_IN_THE_ROW = (
    DisplayStatus.QUESTION,
    DisplayStatus.FAILED,
    DisplayStatus.DEADLOCKED,
    DisplayStatus.HELD,
    DisplayStatus.STRANDED,
    DisplayStatus.TOLERATED,
)
_OUTCOMES = {
    Outcome.FINISHED: DisplayStatus.COMPLETED,
    Outcome.RUNNING: DisplayStatus.RUNNING,
    Outcome.DEADLOCK: DisplayStatus.DEADLOCKED,
    Outcome.BLOCKED: DisplayStatus.FAILED,
    Outcome.ABORTED: DisplayStatus.FAILED,
    Outcome.WAITING: DisplayStatus.QUESTION,
    Outcome.BUDGET: DisplayStatus.STRANDED,
    Outcome.PAUSED: DisplayStatus.HELD,
}


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", _text(text))


def _glyph(status: DisplayStatus) -> str:
    return f'<span class="ok-glyph" style="--c:{LOOKS[status].colour}">{LOOKS[status].glyph}</span>'


def header(overview: Overview) -> str:
    counts, (done, total) = overview.counts, explain.progress(overview)
    order = dict.fromkeys((*_BAR_ORDER, *DisplayStatus))
    bar = "".join(
        f'<i class="ok-{one}" style="flex:{counts[one]};--c:{LOOKS[one].colour}"></i>' for one in order if counts[one]
    )
    chips = [f"<span>{_glyph(one)}{counts[one]:,} {LOOKS[one].words}</span>" for one in DisplayStatus if counts[one]]
    if overview.unfinished:
        chips.append('<span class="ok-key ok-dim">critical path</span>')
    return (
        f'<div class="ok-header"><div class="ok-title"><b>{_text(overview.name)}</b>{_pill(overview)}'
        f"<span>{done:,} of {counted(total, 'task')} done</span>"
        f'<span class="ok-spend">{explain.spending(overview)}</span></div>'
        f'<div class="ok-bar">{bar}</div>'
        f'<div class="ok-counts">{"".join(chips)}<span class="ok-left ok-dim">{_left(overview)}</span></div>'
        + "".join(f'<div class="ok-message">{_prose(message)}</div>' for message in _messages(overview))
        + "</div>"
    )


def _pill(overview: Overview) -> str:
    activity, ended = overview.activity, overview.ended
    if activity:
        word, outcome = ("pausing", Outcome.PAUSED) if activity.stopping else ("running", Outcome.RUNNING)
    elif not overview.unfinished:
        word = outcome = Outcome.FINISHED
    elif ended and ended.outcome is not Outcome.FINISHED:
        word = outcome = ended.outcome
    else:
        return f'<span class="ok-pill" style="--c:{GREY}">not running</span>'
    return f'<span class="ok-pill" style="--c:{LOOKS[_OUTCOMES[outcome]].colour}">{word}</span>'


def _left(overview: Overview) -> str:
    if not overview.activity or overview.activity.stopping:
        return ""
    left = forecast(overview, overview.activity.concurrency)
    seconds = float(f"{max(1.0, left.seconds):.2g}")
    money = f" and {explain.dollars(left.usd)}" if left.usd else ""
    return f"about {explain.duration(seconds).replace('.0 s', ' s')}{money} left"


def _messages(overview: Overview) -> list[str]:
    messages = [f"Cycle: {cycle}" for cycle in overview.cycles[:3]]
    if overview.activity and overview.activity.trouble:
        messages.append(f"Waiting to try again: {overview.activity.trouble}.")
    if (ended := overview.ended) and overview.unfinished and ended.why != Limit.STEP:
        advice = explain.next_step(overview, ended.outcome) if ended.outcome is Outcome.BUDGET else ""
        messages.append(f"{ended.why} {advice}".strip())
    return [message for message in (*messages, *list(dict.fromkeys(overview.held.values()))[:3]) if message]


def refusal(message: str) -> str:
    return f'<div class="ok-refusal">{_prose(message)}</div>' if message else ""


def rows(window: Iterable[Row | Gap], chosen: str | None) -> str:
    window = list(window)
    widest = max((row.depth * INDENT + 7.5 * cell_len(row.name) for row in window if isinstance(row, Row)), default=0)
    body = "".join(_row(row, row.task == chosen) if isinstance(row, Row) else _gap(row) for row in window)
    nothing = '<div class="ok-row"><span class="ok-gap ok-dim">No task matches the filter.</span></div>'
    return f'<div style="--name:{min(340, round(widest) + 36)}px">{body or nothing}</div>'


def _row(row: Row, is_chosen: bool) -> str:
    look = LOOKS[row.status]
    marks = {"row": True, row.status: True, "critical": row.critical, "chosen": is_chosen}
    classes = [f"ok-{mark}" for mark, applies in marks.items() if applies]
    word = f'<b style="--c:{look.colour}">{row.status}</b>' if row.status in _SAID_IN_THE_ROW else ""
    word = f'<b style="--c:{LOOKS[DisplayStatus.QUESTION].colour}">gate</b>' if row.gate else word
    return (
        f'<div class="{" ".join(classes)}"><span class="ok-fold">{_ARROWS[row.is_open]}</span>'
        f'<span class="ok-name" style="padding-left:{row.depth * INDENT}px">'
        f"{_glyph(row.status)} {_text(row.name)}</span>"
        f'<span class="ok-model">{_text(row.model)}</span><span class="ok-figure">{row.attempts}</span>'
        f'<span class="ok-figure ok-time">{row.time}</span><span class="ok-figure">{row.cost}</span>'
        f'<span class="ok-note{" ok-dim" if row.is_quiet else ""}">{word}{_text(row.note)}</span></div>'
    )


def _gap(gap: Gap) -> str:
    style = f"padding-left:{gap.depth * INDENT + 4}px"
    return f'<div class="ok-row"><span class="ok-gap" style="{style}">… {_text(gap.text)}</span></div>'


def request(overview: Overview, task: Task) -> str:
    """The HTML for a card: the task's question, or its request to be accepted."""
    status, output = overview.statuses[task.id], task.source.status.output
    if status is DisplayStatus.QUESTION:
        words = f"asks: {_text(task.status.detail)}"
    else:
        words = f'awaits your accept. <span class="ok-dim">{_text(output.preview) if output else ""}</span>'
    return f'<div class="ok-ask"><b>{_text(shorten(task.id, 80))}</b> {words}</div>'


def title(overview: Overview, task: Task) -> str:
    is_explained = not (
        task.status.finished or task.status.failed or overview.statuses[task.id] is DisplayStatus.RUNNING
    )
    why = f'<div class="ok-message">{_prose(explain.why(overview, task))}</div>' if is_explained else ""
    return (
        f'<div class="ok-header">{_glyph(overview.statuses[task.id])} <b>{_text(task.id)}</b> '
        f'<span class="ok-dim">{_text(facts_of(overview, task))}</span>{why}</div>'
    )


def parts(shown: Iterable[Part], opened: int) -> str:
    """The first `opened` attempts start unfolded."""
    pieces, attempts = [], 0
    for part in shown:
        body = "".join(_section(label, text) for label, text in part.texts)
        if part.heading and body:
            attempts += 1
            is_open = " open" if attempts <= opened else ""
            body = f'<details{is_open}><summary class="ok-attempt">{_text(part.heading)}</summary>{body}</details>'
        pieces.append(body or (part.heading and f'<div class="ok-attempt">{_text(part.heading)}</div>'))
    return "".join(pieces)


def streaming(part: Part) -> str:
    """An attempt under way, with what is newest on top so that it needs no scrolling."""
    body = "".join(_section(label, text) for label, text in reversed(part.texts))
    return f'<div class="ok-attempt">{_text(part.heading)}</div>{body}'


def _section(label: str, text: str) -> str:
    return f'<div class="ok-label">{_text(label)}</div><pre>{_text(text)}</pre>'
