"""The top of the live tree: how the plan stands, what went wrong, and the button that starts or pauses a run."""

from typing import Any

from orchestrate_kit.core.attempt import Limit, Outcome
from orchestrate_kit.core.wording import counted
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


def header(overview: Overview, doubt: str = "") -> dict[str, Any]:
    """`doubt` says why the overview may no longer be true. Nothing is then claimed about the plan's run."""
    counts, (done, total) = overview.counts, explain.progress(overview)
    word, colour = ("out of date", GREY) if doubt else _standing(overview)
    return {
        "name": overview.name,
        "pill": {"word": word, "colour": colour},
        "progress": f"{done:,} of {counted(total, 'task')} done",
        "spend": explain.spending(overview),
        "bar": [[one, counts[one]] for one in dict.fromkeys((*_BAR_ORDER, *DisplayStatus)) if counts[one]],
        "counts": [[one, f"{counts[one]:,} {LOOKS[one].words}"] for one in DisplayStatus if counts[one]],
        "hasCriticalPath": bool(overview.unfinished),
        "left": _time_left(overview),
        "errors": [text for text in dict.fromkeys((overview.failure, doubt)) if text],
        "messages": [] if doubt else [text for text in _messages(overview) if text],
        "button": None if doubt else _button(overview),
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
    money = f" and {explain.dollars(left.usd)}" if left.usd else ""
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
    return [*messages, *held[:MOST_OF_A_KIND], *(f"Warning: {one}" for one in overview.warnings[:MOST_OF_A_KIND])]


def _button(overview: Overview) -> dict[str, str] | None:
    if overview.activity and not overview.activity.stopping:
        return {"action": "pause", "label": "Pause", "hint": "", "seen": ""}
    if not (overview.activity or overview.can_go_on):
        return None
    is_after_sample = (overview.ended and overview.ended.why == Limit.SAMPLE) or (
        overview.is_pilot and not overview.limits.sample
    )
    label = "Run all the rest" if is_after_sample else "Resume" if overview.tallies and not overview.stale else "Run"
    return {"action": "resume", "label": label, "hint": _what_would_run(overview), "seen": repr(overview.limits)}


def _what_would_run(overview: Overview) -> str:
    limits, (done, total) = overview.limits, explain.progress(overview)
    if flags := [f"--{name} {value}" for name in ("sample", "until") if (value := getattr(limits, name))] + [
        f"--{name}" for name in ("through", "offline", "detach") if getattr(limits, name)
    ]:
        return f"keeps to {' '.join(flags)}"
    usd = None if overview.stale or overview.is_pilot else forecast(overview, 1).usd
    return f"{counted(total - done, 'task')} to go" + (f", about {explain.dollars(usd)}" if usd else "")
