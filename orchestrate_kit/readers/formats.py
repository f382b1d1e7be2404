"""Recognises a plan's format from its content, and hands it to that format's reader."""

import re
import textwrap
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import MAX_TEXT_BYTES, MAX_WRITTEN_TASKS
from orchestrate_kit.core.wording import first_few, suggest
from orchestrate_kit.readers import (
    beads,
    checklist,
    crewai,
    implementation,
    kiro,
    markdown,
    records,
    speckit,
    taskmaster,
)
from orchestrate_kit.readers.imported import Imported, translate
from orchestrate_kit.readers.markdown import Line
from orchestrate_kit.readers.native import Freezer, Source, read_plan

MOST_WARNINGS = 10
_MARKDOWN: dict[str, Callable[[list[Line]], Imported]] = {
    "implementation": implementation.read_implementation,
    "experiment": implementation.read_experiment,
    "speckit": speckit.read,
    "kiro": kiro.read,
    "checklist": checklist.read,
}
FORMATS = ("native", *_MARKDOWN, "taskmaster", "beads", "crewai")


def read(
    source: str | Mapping[str, Any], freezer: Freezer, variables: Container[str], format: str | None = None
) -> Source:
    """Reads a plan in any format, detected unless given. All give the same definitions as the plan language would."""
    if not isinstance(source, str) or len(source) > MAX_TEXT_BYTES:
        return read_plan(source, freezer)
    text = markdown.unwrapped(source.removeprefix("\ufeff"))
    _refuse_too_many(text)
    name, _, tag = (format or _recognise(text)).partition(":")
    if name not in FORMATS:
        raise PlanError(f"There is no format `{name}`.{suggest(name, FORMATS)} The formats are {', '.join(FORMATS)}.")
    if name == "native":
        return read_plan(text, freezer)
    if name in _MARKDOWN:
        imported = _MARKDOWN[name](markdown.scan(textwrap.dedent(text)))
    elif name == "crewai":
        imported = crewai.read(text, variables)
    elif name == "beads":
        imported = beads.read(text)
    else:
        imported = taskmaster.read(text, tag)
    if not imported.items:
        raise PlanError(f"This is not a plan: read as {name}, it has no tasks.")
    data, lines = translate(imported)
    warnings = first_few(list(dict.fromkeys(imported.warnings)), MOST_WARNINGS, "And {:,} more warnings like these.")
    places: dict[str, Mapping[str, int]] = {task: {"": line} for task, line in lines.items()}
    return Source(read_plan(data, freezer).document, places, warnings, is_imported=True)


def _refuse_too_many(text: str) -> None:
    """Raises PlanError if a quick count finds too many tasks. Parsing a text with so many would be slow."""
    if text.count("\n") >= MAX_WRITTEN_TASKS:
        margin = re.search(r"^tasks:\s*?\n( +)\S", text, re.MULTILINE)
        task = rf"\n{margin[1]}[^\s#]" if margin else r'(?m)^(?:[ \t]*+[-*] \[[ xX]\]|#+ Task |\{"id")'
        if sum(1 for _ in re.finditer(task, text)) > MAX_WRITTEN_TASKS:
            raise PlanError(f"The plan is over the limit of {MAX_WRITTEN_TASKS:,} tasks.")


def _recognise(text: str) -> str:
    start = text.lstrip()
    if re.match(r"\[\s*\{", start):
        return "beads"
    if start.startswith("{"):
        with suppress(PlanError):
            if "id" in records.decode(start.partition("\n")[0]):  # a whole record on the first line
                return "beads"
        is_native = re.search(r'"tasks"\s*:\s*\{', start) and '"title"' not in start
        return "taskmaster" if not is_native and re.search(r'"\s*:\s*\[\s*\{', start) and '"id"' in start else "native"
    if re.match(r"(?:[ \t]*(?:#.*)?\r?\n)*+ *(tasks|budget|defaults|models|prices):(?!\s*[-*] \[)", text):
        return "native"
    lines = markdown.scan(textwrap.dedent(text))
    prose = "\n".join(line.text for line in lines if not line.is_code)
    if re.search(r"^tasks:(?!\s*[-*] \[)", prose, re.MULTILINE):
        return "native"
    if all(re.search(rf"^[ \t]+{key}:", prose, re.MULTILINE) for key in ("expected_output", "description")):
        return "crewai"
    return _recognise_markdown(lines)


def _recognise_markdown(lines: list[Line]) -> str:
    with_ids, headed = speckit.tasks_in(lines), implementation.headings(lines, implementation.TASK)
    if headed and len(headed) > len(with_ids):
        return "implementation"
    if with_ids:
        fields = {found[0] for found in map(markdown.field, lines) if found}
        return "experiment" if with_ids[0].level and {"success", "duration", "inputs"} & fields else "speckit"
    boxes = sum(line.box is not None for line in lines)
    return "kiro" if 4 * len(kiro.tasks_in(lines)) > boxes else "checklist" if boxes else "native"
