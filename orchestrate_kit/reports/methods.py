"""The part of an export's README from which a paper's methods section can be written."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.task import Kind, Task
from orchestrate_kit.core.wording import counted, printable, shorten
from orchestrate_kit.engine.contents import Contents
from orchestrate_kit.models.prices import PRICES_DATE
from orchestrate_kit.reports import explain
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.reports.requests import as_readable

MOST_STEPS = 40
LONGEST_TEXT = 4000
_NOT_SETTINGS = ("model", "messages", "system", "tools", "cache_control", "response_format")
Line = dict[str, Any]


def describe(contents: Contents, overview: Overview) -> str:
    calls = contents.records["requests"]
    caveats = [f"**{line} Do not report such results.**" for line in explain.caveats(overview)]
    parts = [
        f"# {overview.name}",
        explain.headline(overview),
        *caveats,
        f"Exported on {datetime.now(UTC):%Y-%m-%d} by orchestrate_kit {version('orchestrate-kit')}. "
        f"Models called: {', '.join(contents.models_called) or 'none'}. Costs are in US dollars, worked out from token "
        f"counts and the plan's `prices`, or else from list prices: Claude's of {PRICES_DATE}, and others' from "
        "genai-prices.",
        "To run it again with no key, add `recorded: THIS FOLDER` to plan.yaml and use `run --offline`.",
        *_models(calls),
        *_steps(contents, overview),
    ]
    return printable("\n\n".join(parts))


def _table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    cells = [[re.sub(r"([|<\\])", r"\\\1", " ".join(str(cell).split())) for cell in row] for row in [heads, *rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(cells[0]), *cells[1:]])


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _models(calls: list[Line]) -> Iterator[str]:
    alike: dict[tuple[str, ...], list[Line]] = {}
    for call in (call for call in calls if call["reply"]):
        source = call["source"] + ", scripted" * (call["is_scripted"] and call["source"] != "scripted")
        where = f"{source} ({call['url']})" if call["url"] else source
        alike.setdefault((call["request"]["model"], call["model"] or "", where), []).append(call)
    if alike:
        yield "## Models"
        yield _table(
            ["Asked for", "Answered as", "Source", "Replies", "In the results", "First (UTC)", "Last"],
            (
                [
                    *names,
                    len(same),
                    sum(bool(one["result_of"]) for one in same),
                    same[0]["time"][:16],
                    same[-1]["time"][:16],
                ]
                for names, same in alike.items()
            ),
        )
        unanswered = len(calls) - sum(map(len, alike.values()))
        others = "Replies that are not in the results are the judge's, failed, or were replaced."
        yield f"{others} {counted(unanswered, 'call')} got no reply."


def _steps(contents: Contents, overview: Overview) -> Iterator[str]:
    steps: dict[str, list[Task]] = {}
    for task in (task for task in overview.tasks.values() if task.definition.kind is Kind.AGENT):
        fan_out, inside = fan_outs.peer_group(task.definition)
        steps.setdefault(fan_outs.without_row_names(fan_out, task, overview.tasks) + inside, []).append(task)
    calls, decisions = (
        _by_task(contents.records["requests"], "result_of"),
        _by_task(contents.records["decisions"], "task"),
    )
    failures = (
        contents.attempts.query("status in ('BLOCKED', 'TIMEOUT') and reason != 'question'").groupby("task").size()
    )
    for name, tasks in list(steps.items())[:MOST_STEPS]:
        said = Counter(key for task in tasks for line in decisions.get(task.id, ()) for key in line)
        counts = {
            "Tasks": len(tasks),
            "With a result": sum(task.has_result and not task.status.skipped for task in tasks),
            "Skipped": sum(task.status.skipped for task in tasks),
            "Failed": sum(
                task.status.failed or bool(task.status.result and task.status.result.error) for task in tasks
            ),
            "Failed attempts": sum(failures.get(task.id, 0) for task in tasks),
            "Tried more than once": sum(overview.tally(task).attempts > 1 for task in tasks),
            "Overridden by a person": said["override"],
            "Rejections": said["rejection"],
            "Answers": said["answer"],
        }
        yield from (f"## Task {json.dumps(name, ensure_ascii=False)}", _table(counts, [counts.values()]))
        yield from _requests([calls[task.id][0]["request"] for task in tasks if task.id in calls], tasks[0])
    if len(steps) > MOST_STEPS:
        yield f"{counted(len(steps) - MOST_STEPS, 'more task')} with prompts are in plan.yaml and requests.jsonl."


def _by_task(lines: list[Line], key: str) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for line in lines:
        found.setdefault(line[key], []).append(line)
    return found


def _requests(first_requests: list[Line], example: Task) -> Iterator[str]:
    yield from ("Its prompt, as written:", _fenced(example.spec.prompt or ""))
    settings = Counter(
        (request["model"], shorten(json.dumps(dict(_settings(request))), 300)) for request in first_requests
    )
    if settings:
        yield _table(
            ["Model", "Settings (any other was the API's default)", "Results"],
            ((*key, n) for key, n in settings.most_common(20)),
        )
        yield from ("The first request that made a result:", _fenced(as_readable(first_requests[0], LONGEST_TEXT)))


def _settings(request: Line) -> Iterator[tuple[str, Any]]:
    for key, value in request.items():
        if key == "output_config":
            yield from ((name, item) for name, item in value.items() if name != "format")
        elif key not in _NOT_SETTINGS:
            yield key, value
