"""The part of an export's README from which a paper's methods section can be written."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import counted, listing, printable, shorten
from orchestrate_kit.engine.read.contents import Contents
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.reports.requests import as_readable, shortened

MOST_STEPS = MOST_VARIANTS = 40
LONGEST_TEXT = 4000
_NOT_SETTINGS = (
    "model",
    "messages",
    "system",
    "tools",
    "cache_control",
    "response_format",
    "input",
    "instructions",
    "include",
)
Line = dict[str, Any]


def describe(contents: Contents, overview: Overview, calls: Callable[[], Iterator[Line]]) -> str:
    """`calls` reads the lines of requests.jsonl, which may be too many to hold."""
    caveats = [f"**{line} Do not report such results.**" for line in explain.caveats(overview)]
    unclaimed = f"Left out of the labelled tables: {counted(contents.unclaimed_labels, 'gold label')}, which "
    unclaimed += "tables/unclaimed_labels.csv lists."
    parts = [
        f"# {overview.name}",
        explain.headline(overview),
        *caveats,
        *explain.left_out_lines(overview),
        *_kept(contents),
        *([unclaimed] if contents.unclaimed_labels else ()),
        f"Exported on {datetime.now(UTC):%Y-%m-%d} by orchestrate_kit {version('orchestrate-kit')}. "
        f"Models called: {', '.join(contents.models_called) or 'none'}. Costs are in US dollars, as the server "
        "reported them, or else from token counts and the plan's `prices`, or else from the list prices in "
        f"genai-prices {version('genai-prices')}.",
        f"Any random draws in its templates come from `seed: {contents.document.seed}` and the identity of each task "
        "or row. Those of `balanced` are in permuted blocks. Any other is independent, so its groups differ in size.",
        *_replay(contents),
        *_models(calls()),
        *_steps(contents, overview, calls()),
        *_variants(contents),
    ]
    return printable("\n\n".join(parts))


def _kept(contents: Contents) -> Iterator[str]:
    if kept := dict.fromkeys(line["task"] for line in contents.decisions if "kept_although" in line):
        yield (
            f"A person kept the results of {listing(kept)} after a change, which decisions.jsonl names. If that was to "
            "a prompt, requests.jsonl has the request that was really sent, and a replay cannot answer the new one."
        )


def _replay(contents: Contents) -> Iterator[str]:
    yield "## Replay"
    yield "To run it again with no key and at no cost, in a new kernel or script, with the path of this folder:"
    yield """```python
from orchestrate_kit import Plan

replay = Plan.from_export("THIS FOLDER")
print(replay.run(offline=True))
```"""
    if names := ", ".join(f"`{name}`" for name in contents.names_to_define):
        yield f"First define what the export cannot hold as data: {names}. The source of its functions is in code.txt."


def _table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    cells = [[re.sub(r"([|<\\])", r"\\\1", " ".join(str(cell).split())) for cell in row] for row in [heads, *rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(cells[0]), *cells[1:]])


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text.rstrip()}\n{fence}"


@dataclass
class _Replies:
    first: str
    last: str = ""
    count: int = 0
    in_results: int = 0


def _models(calls: Iterable[Line]) -> Iterator[str]:
    alike, unanswered = dict[tuple[str, ...], _Replies](), 0
    for call in calls:
        if not call["reply"]:
            unanswered += 1
            continue
        source = call["source"] + ", scripted" * (call["is_scripted"] and call["source"] != "scripted")
        where, time = f"{source} ({call['url']})" if call["url"] else source, call["time"][:16]
        same = alike.setdefault((call["request"]["model"], call["model"] or "", where), _Replies(time))
        same.last, same.count, same.in_results = time, same.count + 1, same.in_results + bool(call["result_of"])
    if alike:
        yield "## Models"
        yield _table(
            ["Asked for", "Answered as", "Source", "Replies", "In the results", "First (UTC)", "Last"],
            ([*names, same.count, same.in_results, same.first, same.last] for names, same in alike.items()),
        )
        others = "Replies that are not in the results are the judge's, failed, or were replaced."
        yield f"{others} {counted(unanswered, 'call')} got no reply."


@dataclass
class _Step:
    """A task that calls models, together with its counterparts in other rows."""

    prompt: str
    counts: Counter[str] = field(default_factory=Counter)
    settings: Counter[tuple[str, str]] = field(default_factory=Counter)  # of the first request of each result
    first_request: Line | None = None


def _has_own_calls(task: Task) -> bool:
    return task.definition.kind.has_own_result and bool(task.spec.model_names)


def _steps(contents: Contents, overview: Overview, calls: Iterable[Line]) -> Iterator[str]:
    steps, by_task = dict[str, _Step](), dict[str, _Step]()
    said = Counter((line["task"], key) for line in contents.decisions for key in line)
    has_agents = any(_has_own_calls(task) for task, _ in overview.census)
    for task in (task for task in overview.every_task() if _has_own_calls(task)) if has_agents else ():
        fan_out, inside = fan_outs.peer_group(task.definition)
        name = fan_outs.without_row_names(fan_out, task.parent or task, overview.tasks) + inside
        by_task[task.id] = step = steps.get(name) or steps.setdefault(name, _Step(task.spec.prompt or ""))
        counts = {
            "Tasks": 1,
            "With a result": task.has_result and not task.status.skipped,
            "Skipped": task.status.skipped,
            "Failed": task.status.failed or bool(task.status.result and task.status.result.error),
            "Failed attempts": contents.failures.get(task.id, 0),
            "Tried more than once": overview.tally(task).attempts > 1,
            "Overridden by a person": said[task.id, "override"],
            "Rejections": said[task.id, "rejection"],
            "Answers": said[task.id, "answer"],
        }
        step.counts.update({label: int(count) for label, count in counts.items()})
    for call in calls:
        if its := by_task.pop(call["result_of"], None):
            request = call["request"]
            its.first_request = its.first_request or request
            its.settings[request["model"], shorten(json.dumps(dict(_settings(request))), 300)] += 1
    for name, step in list(steps.items())[:MOST_STEPS]:
        yield from (f"## Task {json.dumps(name, ensure_ascii=False)}", _table(step.counts, [step.counts.values()]))
        yield from _requests(step)
    if len(steps) > MOST_STEPS:
        yield f"{counted(len(steps) - MOST_STEPS, 'more task')} with prompts are in plan.yaml and requests.jsonl."


def _variants(contents: Contents) -> Iterator[str]:
    """They are often the prompts, and the tables have only their names."""
    yield from ["## Variants"] if contents.variants else ()
    for task, axis, name, value in contents.variants[:MOST_VARIANTS]:
        where, which = (json.dumps(text, ensure_ascii=False) for text in (task, f"{axis}={name}"))
        yield f"In {where}, {which} stands for:"
        yield _fenced(shortened(value, LONGEST_TEXT))
    if (more := len(contents.variants) - MOST_VARIANTS) > 0:
        yield f"For {counted(more, 'more variant')}, see requests.jsonl."


def _requests(step: _Step) -> Iterator[str]:
    yield from ("Its prompt, as written:", _fenced(step.prompt)) if step.prompt else ("Its own code made its calls.",)
    if step.first_request:
        yield _table(
            ["Model", "Settings (any other was the API's default)", "Results"],
            ((*key, n) for key, n in step.settings.most_common(20)),
        )
        yield from ("The first request that made a result:", _fenced(as_readable(step.first_request, LONGEST_TEXT)))


def _settings(request: Line) -> Iterator[tuple[str, Any]]:
    for key, value in request.items():
        if key in ("output_config", "text"):
            yield from ((name, item) for name, item in value.items() if name != "format")
        elif key not in _NOT_SETTINGS:
            yield key, value
