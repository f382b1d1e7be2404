"""`%plan timeline`: each attempt as a bar over time. The pauses between runs are left out."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from orchestrate_kit.core.attempt import Ending
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.explain import duration
from orchestrate_kit.reports.overview import DisplayStatus
from orchestrate_kit.store import queries
from orchestrate_kit.views.looks import GREY, LOOKS
from orchestrate_kit.views.short_names import short_names
from orchestrate_kit.views.svg import Chart

MOST_BARS = 5000
MOST_LANES = 40
LEFT, WIDTH, LANE = 196.0, 680.0, 20.0
NAME_CELLS = 25
COLUMNS = 60  # of the text version
_TICKS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30, 60, 120, 360))]
_LOOKS = {
    Ending.DONE: ("done", DisplayStatus.COMPLETED),
    Ending.BLOCKED: ("failed", DisplayStatus.FAILED),
    Ending.TIMEOUT: ("timed out", DisplayStatus.STRANDED),
    Ending.NEEDS_CONTEXT: ("needed context", DisplayStatus.HELD),
    Ending.CANCELLED: ("cancelled or lost", DisplayStatus.QUEUED),
    Ending.LOST: ("cancelled or lost", DisplayStatus.QUEUED),
    "question": ("asked you", DisplayStatus.QUESTION),
    "running": ("running", DisplayStatus.RUNNING),
}


class Bar(NamedTuple):
    task: str
    start: float
    end: float
    ending: str


def timeline(plan: Plan) -> Chart:
    bars, runs = _bars(plan)
    if not bars:
        raise PlanError("Nothing has run yet, so there is no timeline. Use `%plan run`.")
    first, last = min(bar.start for bar in bars), max(bar.end for bar in bars)
    span, lanes = max(last - first, 0.01), _lanes(bars)
    chart = Chart(LEFT + WIDTH + 30, 0, _in_words(lanes, first, span))

    def x_of(time: float) -> float:
        return LEFT + (time - first) / span * WIDTH

    top, labels = 8.0, short_names(lanes, NAME_CELLS)
    for name, lane in lanes.items():
        top += _draw_lane(chart, labels[name], _tracks(lane), top, x_of)
    step = next((tick for tick in _TICKS if span / tick <= 8), span / 8)
    for tick in (place * step for place in range(int(span / step) + 1)):
        x = x_of(first + tick)
        chart.add("line", x1=x, x2=x, y1=4, y2=top, stroke=GREY, stroke_opacity=0.25)
        label = f"{tick:g} s" if tick < 60 else duration(tick).removesuffix(" 00 s")
        chart.label(label, x, top + 14, text_anchor="middle")
    for x in (x_of(start) for start in runs if first < start < last):
        chart.add("line", x1=x, x2=x, y1=4, y2=top, stroke=GREY, stroke_dasharray="3 3")
    endings = {bar.ending for bar in bars}
    legend = {words: LOOKS[status].colour for ending, (words, status) in _LOOKS.items() if ending in endings}
    if len(runs) > 1:
        legend["a dashed line starts a run"] = "none"
    if len(bars) >= MOST_BARS:
        legend[f"the latest {MOST_BARS:,} attempts"] = "none"
    chart.legend(legend, top + 38)
    chart.height = top + 48
    return chart


def _draw_lane(chart: Chart, name: str, tracks: list[list[Bar]], top: float, x_of: Callable[[float], float]) -> float:
    """Draws one lane, and returns its height."""
    height = min(LANE - 6, max(60 / len(tracks), 0.5))
    chart.label(name, LEFT - 8, top + 11, text_anchor="end", font_family="monospace")
    for place, track in enumerate(tracks):
        for bar in track:
            x, colour = x_of(bar.start), LOOKS[_LOOKS[bar.ending][1]].colour
            width = max(1.5, x_of(bar.end) - x - 1)
            chart.add("rect", x=x, y=top + place * height, width=width, height=height * 0.9, rx=2, fill=colour)
    return max(LANE, len(tracks) * height + 6)


def _bars(plan: Plan) -> tuple[list[Bar], list[float]]:
    """Returns a bar for each attempt, and the time at which each run starts."""
    overview, runs = session_of(plan).overview(), plan.sql(queries.RUN_LENGTHS)
    starts = dict(zip(runs["run"], accumulate(runs["seconds"], initial=0.0), strict=False))
    attempts = plan.sql(queries.latest_timings(MOST_BARS))
    bars = [
        Bar(task, starts[run] + start, starts[run] + start + seconds, ending)
        for run, task, ending, seconds, start in attempts.to_numpy()
    ]
    live = overview.activity.live.items() if overview.activity else ()
    bars += [Bar(task, overview.seconds - attempt.seconds, overview.seconds, "running") for task, attempt in live]
    return sorted(bars, key=lambda bar: bar.start), list(starts.values())


def _lanes(bars: list[Bar]) -> dict[str, list[Bar]]:
    """A lane for each task if there is room, and otherwise for each ancestor at the deepest level that fits."""
    for depth in range(min(8, max(bar.task.count("/") for bar in bars) + 1), 0, -1):
        lanes: dict[str, list[Bar]] = {}
        for bar in bars:
            lanes.setdefault("/".join(bar.task.split("/")[:depth]), []).append(bar)
        if len(lanes) <= MOST_LANES:
            return lanes
    return {"all tasks": bars}


def _tracks(bars: list[Bar]) -> list[list[Bar]]:
    """Puts bars that overlap below one another."""
    tracks: list[list[Bar]] = []
    for bar in bars:
        if (free := next((track for track in tracks if track[-1].end <= bar.start + 1e-3), None)) is None:
            tracks.append(free := [])
        free.append(bar)
    return tracks


def _in_words(lanes: dict[str, list[Bar]], first: float, span: float) -> str:
    labels = short_names(lanes, NAME_CELLS)
    width, lines = max(map(cell_len, labels.values())), []
    for name, lane in lanes.items():
        cells = [" "] * COLUMNS
        for bar in lane:
            start, end = (min(COLUMNS - 1, int((time - first) / span * COLUMNS)) for time in (bar.start, bar.end))
            glyph = "█" if bar.ending == Ending.DONE else LOOKS[_LOOKS[bar.ending][1]].glyph
            cells[start : end + 1] = glyph * (end + 1 - start)
        lines.append(f"{set_cell_size(labels[name], width)} |{''.join(cells)}|")
    return "\n".join([*lines, f"{'':{width}}  0{duration(span):>{COLUMNS - 1}}"])
