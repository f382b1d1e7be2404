"""Answers an agent's `need_context` from the plan and the results so far, with no model call."""

import re
from collections import Counter
from typing import NamedTuple

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.values.text import as_text

BEST_MATCHES = 3
OUTLINE_TASKS = 80
MAX_CHARACTERS = 200_000


class Found(NamedTuple):
    text: str
    consulted: dict[str, str]  # id -> digest of each result that it holds


def look_up(request: str, asker: Task, context: RunContext) -> Found:
    """The results of the tasks that the request names, or else of those that it best describes."""
    known, folded = context.state.machine.tasks, request.casefold()
    named_sets = (rows for rows in known.row_sets() if f"{rows.fan_out.id}/".casefold() in folded)
    rows = (known[row] for rows in named_sets for row in rows if row.casefold() in folded)
    tasks = [
        task
        for task in dict.fromkeys((*known.values(), *(task for row in rows for task in row.active_subtree())))
        if task is not asker and task.definition.kind.has_result and not asker.definition.is_inside(task.id)
    ]
    nearby = [task for task in tasks if fan_outs.is_visible_from(task.definition, asker.definition)]
    named = [task for task in tasks if _mentions(request, task.id)]
    named += [task for task in nearby if task not in named and _mentions(request, task.definition.name)]
    sections, consulted = [], {}
    for task in named or _described(request, nearby):
        if task.status.result and task.has_result:
            consulted[task.id] = task.status.result.digest
            sections.append(f"Result of {task.id}:\n{_bounded(as_text(context.results.of(task)))}")
        else:
            sections.append(f"{task.id} has no result yet.")
    outline = [
        f"- {task.id} ({'finished' if task.has_result else 'not finished'}): {_about(task)}"
        for task in nearby[:OUTLINE_TASKS]
    ]
    sections = sections or ["No result in the plan matches this request."]
    if outline:
        sections.append("\n".join(["The plan's other tasks, which you may ask for by name:", *outline]))
    return Found(fan_outs.without_row_names("\n\n".join(sections), asker, context.state.machine.tasks), consulted)


def _mentions(request: str, name: str) -> bool:
    folded, name = request.casefold(), name.casefold()
    return name in folded and bool(re.search(rf"(?<![\w/-]){re.escape(name)}(?![\w/-])", folded))


def _about(task: Task) -> str:
    spec = task.spec
    return shorten(spec.work_text or (spec.python if isinstance(spec.python, str) else task.definition.kind), 100)


def _words(text: str) -> set[str]:
    return {word[:6] for word in re.findall(r"[^\W_]{4,}", text.casefold())}


def _described(request: str, tasks: list[Task]) -> list[Task]:
    """Ranks finished tasks by the words that they share with the request, rare words counting most."""
    wanted = _words(request)
    shared = {
        task: wanted & _words(f"{task.id} {_about(task)} {task.status.output.preview if task.status.output else ''}")
        for task in tasks
        if task.has_result
    }
    frequency = Counter(word for words in shared.values() for word in words)
    scores = {task: sum(1 / frequency[word] for word in words) for task, words in shared.items() if words}
    return sorted(scores, key=scores.__getitem__, reverse=True)[:BEST_MATCHES]


def _bounded(text: str) -> str:
    if len(text) <= MAX_CHARACTERS:
        return text
    return f"{text[:MAX_CHARACTERS]}\n[Cut here: {len(text) - MAX_CHARACTERS:,} more characters are not shown.]"
