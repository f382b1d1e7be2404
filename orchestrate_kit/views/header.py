"""The top of the live tree: how the plan stands, what went wrong, and the button that starts or pauses a run."""

from typing import Any

from msgspec import to_builtins

from orchestrate_kit.core.attempt import Limit, Outcome
from orchestrate_kit.core.task import Reason
from orchestrate_kit.core.wording import counted
from orchestrate_kit.engine.api.workload import Workload
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.forecast import forecast
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.looks import GREY, LOOKS

MOST_OF_A_KIND = 3  # messages
_BAR_ORDER = (
    DisplayStatus.COMPLETED,
    DisplayStatus.READY,
    DisplayStatus.SKIPPED,
    DisplayStatus.PILOT,
    DisplayStatus.TOLERATED,
    DisplayStatus.RUNNING,
)
_COLOURED_LIKE = {
    Outcome.FINISHED: DisplayStatus.COMPLETED,
    Outcome.RUNNING: DisplayStatus.RUNNING,
    Outcome.DEADLOCK: DisplayStatus.DEADLOCKED,
    Outcome.BLOCKED: DisplayStatus.FAILED,
    Outcome.ABORTED: DisplayStatus.FAILED,
    Outcome.WAITING: DisplayStatus.QUESTION,
    Outcome.BUDGET: DisplayStatus.STRANDED,
    Outcome.PAUSED: DisplayStatus.HELD,
}


def header(overview: Overview, doubt: str = "", rest: Workload | None = None) -> dict[str, Any]:
    """Returns what the browser draws at the top of the tree.

    `doubt` says why the overview may be out of date, in which case nothing is claimed about the run. `rest` is the
    estimated work that resuming would start.
    """
    counts, (done, total) = overview.counts, explain.progress(overview)
    word, colour = ("out of date", GREY) if doubt else _standing(overview)
    return {
        "name": overview.name,
        "pill": {"word": word, "colour": colour},
        "progress": f"{done:,} of {counted(total, 'task')} done",
        "spend": explain.spending(overview),
        "bar": [[status, counts[status]] for status in dict.fromkeys((*_BAR_ORDER, *DisplayStatus)) if counts[status]],
        "counts": [[status, f"{counts[status]:,} {LOOKS[status].words}"] for status in DisplayStatus if counts[status]],
        "hasCriticalPath": bool(overview.unfinished),
        "left": _time_left(overview),
        "errors": [text for text in dict.fromkeys((overview.failure, doubt)) if text],
        "messages": [] if doubt else [text for text in _messages(overview) if text],
        "button": None if doubt else _button(overview, rest),
        "announced": to_builtins(rest),
        "onDecision": "" if doubt else _on_decision(overview, rest),
        "isRunning": bool(overview.activity) and not doubt,
    }


def _standing(overview: Overview) -> tuple[str, str]:
    if overview.failure:
        return "stopped", LOOKS[DisplayStatus.FAILED].colour
    if overview.activity and overview.activity.stopping:
        return "pausing", LOOKS[DisplayStatus.HELD].colour
    if overview.counts[DisplayStatus.STALE] and not overview.activity:
        return "stale", LOOKS[DisplayStatus.STALE].colour
    outcome = overview.outcome
    return (outcome, LOOKS[_COLOURED_LIKE[outcome]].colour) if outcome else ("not running", GREY)


def _time_left(overview: Overview) -> str:
    if not overview.activity or overview.activity.stopping:
        return ""
    left = forecast(overview, overview.activity.concurrency)
    seconds = float(f"{max(1.0, left.seconds):.2g}")
    money = f" and {left.money.removeprefix('about ')}" if left.money else ""
    return f"about {explain.duration(seconds).replace('.0 s', ' s')}{money} left"


def _messages(overview: Overview) -> list[str]:
    messages = [f"Cycle: {cycle}" for cycle in overview.cycles[:MOST_OF_A_KIND]]
    if overview.activity and overview.activity.trouble:
        messages.append(f"Waiting to try again: {overview.activity.trouble}.")
    if overview.unfinished and overview.why_stopped not in (Limit.STEP, overview.failure):
        advice = explain.next_step(overview, Outcome.BUDGET) if overview.outcome is Outcome.BUDGET else ""
        messages.append(f"{overview.why_stopped} {advice}".strip())
    messages += explain.runner_lines(overview)
    messages += explain.caveats(overview)
    held = list(dict.fromkeys(overview.held.values()))
    return [*messages, *held[:MOST_OF_A_KIND], *(f"Warning: {text}" for text in overview.warnings[:MOST_OF_A_KIND])]


def _button(overview: Overview, rest: Workload | None) -> dict[str, str] | None:
    if overview.activity and not overview.activity.stopping:
        return {"action": "pause", "label": "Pause", "hint": "", "seen": ""}
    if not (overview.activity or overview.can_go_on):
        return None
    limits = overview.limits
    ran_a_part = overview.is_pilot or (overview.ended and overview.ended.why in (Limit.SAMPLE, Limit.ONLY))
    label = "Resume" if (overview.has_run or overview.activity) and not overview.stale else "Run"
    label = "Run all the rest" if ran_a_part and not (limits.sample or limits.until) else label
    return {"action": "resume", "label": label, "hint": _what_would_run(overview, rest), "seen": repr(limits)}


def stopped_for_a_person(overview: Overview) -> bool:
    """Whether an Accept or an Answer resumes the run."""
    return bool(overview.ended and overview.ended.outcome in (Outcome.WAITING, Outcome.BLOCKED))


def has_cards(overview: Overview) -> bool:
    return bool(overview.gates) or any(task.status.reason is Reason.QUESTION for task in overview.unfinished)


def _on_decision(overview: Overview, rest: Workload | None) -> str:
    if not (stopped_for_a_person(overview) and has_cards(overview)):
        return ""
    return f"Accepting or answering resumes the run: {_what_would_run(overview, rest)}."


def _what_would_run(overview: Overview, rest: Workload | None) -> str:
    limits, (done, total) = overview.limits, explain.progress(overview)
    flags = [f"--{name} {value}" for name in ("sample", "until") if (value := getattr(limits, name))]
    flags += [f"--{name}" for name in ("through", "offline", "detach") if getattr(limits, name)]
    parts = [f"keeps to {' '.join(flags)}"] if flags else []
    if rest and rest.tasks:
        parts.append(amount_of(rest, " to go"))
    elif rest and not rest.is_partial:
        parts.append("all that is left can be reused")
    elif not (limits.sample or limits.until):
        money = "" if overview.stale or overview.is_pilot else forecast(overview, 1).money
        parts.append(f"{counted(total - done, 'task')} to go" + (f", {money}" if money else ""))
    return "; ".join(parts)


def amount_of(work: Workload, after_count: str = "") -> str:
    """Describes some work, as in "300 tasks, about $0.20 to $0.35 (297 stale: `cfg` changed)"."""
    words = f"{counted(work.tasks, 'task')}{after_count}"
    if work.high:
        words += f", about {' to '.join(dict.fromkeys(map(explain.dollars, (work.low, work.high))))}"
    if work.stale:
        words += f" ({work.stale:,} stale: {work.why_stale})"
    return f"{words}; some of the work cannot be estimated yet" if work.is_partial else words
