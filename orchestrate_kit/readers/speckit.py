"""spec-kit's `tasks.md`: phases in order, and within each, tasks in order unless marked `[P]`."""

import re
from collections.abc import Iterator
from itertools import count

from orchestrate_kit.readers import markdown
from orchestrate_kit.readers.imported import Imported, Item
from orchestrate_kit.readers.markdown import Line

ID = r"T-?\d+(?:\.\d+)*[a-z]?(?:-(?!T-?\d)[A-Z][A-Z0-9]*)?"
_TASK = re.compile(rf"\W*+(?:(?:P|US\d+|x)\]\W*+)*({ID})(?![\w\u2013\u2014]|-T?\d)", re.IGNORECASE)
_VERB = re.compile(
    r"\b(depends?(?: on)?|dependenc(?:y|ies)(?=\**:)|blocked by|requires?|after|blocks?|before)\b", re.IGNORECASE
)
_REVERSED = ("block", "blocks", "before")


def tasks_in(lines: list[Line]) -> list[Line]:
    """Checkboxes with an id or, if there are none, headings with one."""
    named = [line for line in lines if _TASK.match(line.label)]
    return [line for line in named if line.box is not None] or named


def read(lines: list[Line]) -> Imported:
    heads = tasks_in(lines)
    numbers = {head.number for head in heads}
    imported = Imported([], in_order=True, canonical=markdown.number_of)
    headings = (line for line in lines if line.level and line.number not in numbers)
    phases = [line for line in headings if re.search(r"\bphase\b", line.label, re.IGNORECASE)]
    phase_level = min((line.level for line in phases if line.level > 1), default=2)
    items, owned, phase = dict[str, Item](), set(numbers), None
    phase_numbers = count(1)
    for line in lines:
        if 1 < line.level <= phase_level and line.number not in numbers:
            phase = Item("", line.label, line.number, is_phase=True)
        elif line.number in numbers:
            body = list(markdown.below(lines, line, numbers))
            owned.update(one.number for one in body)
            item = items[markdown.number_of(markdown.id_in(line, _TASK))] = _task(line, body)
            if phase and not phase.children:
                phase.name = f"phase-{next(phase_numbers)}"
                imported.items.append(phase)
            (phase.children if phase else imported.items).append(item)
    for group in imported.items:
        group.done = all(child.done for child in group.children) if group.is_phase else group.done
    imported.context = markdown.joined(lines[: imported.items[0].line - 1]) if imported.items else ""
    _read_dependencies(lines, heads, owned, items, imported)
    return imported


def _task(head: Line, body: list[Line]) -> Item:
    boxes = [line.ticked for line in body if line.box is not None]
    looks_done = (bool(boxes) and all(boxes)) or bool(re.search(r"\[x\]|✅", head.label, re.IGNORECASE))
    done = looks_done if head.box is None else head.ticked
    text = f"{head.label}\n{markdown.joined(body)}"
    return Item(markdown.id_in(head, _TASK), text, head.number, done, parallel="[p]" in head.label.lower())


def _read_dependencies(
    lines: list[Line], heads: list[Line], owned: set[int], items: dict[str, Item], imported: Imported
) -> None:
    """Adds the dependencies that are stated in prose, such as "T003 depends on T001".

    On a task's own lines, that task is the subject of the sentence. Elsewhere the subject is the ids before the verb.
    """
    starts, order = {head.number: markdown.number_of(markdown.id_in(head, _TASK)) for head in heads}, list(items)
    places = {task: place for place, task in enumerate(order)}

    def within(ends: tuple[str, str]) -> list[Item]:
        known = sorted(places[end] for end in map(markdown.number_of, ends) if end in places)
        return [items[task] for task in order[known[0] : known[-1] + 1]] if known else []

    current = ""
    for line in lines:
        current = starts.get(line.number, current)
        for before, verb, after in () if line.is_code or line.level else _clauses(line.text):
            subjects = [(items[current].name,) * 2] if line.number in owned else markdown.references(before, ID)
            objects = markdown.references(after, ID)
            dependents, needed = (objects, subjects) if verb in _REVERSED else (subjects, objects)
            for item in (item for ends in dependents for item in within(ends) if needed):
                item.need(*needed)
            is_on_work = not _lists_packages(before, verb, after)
            if subjects and not objects and verb.startswith("depend") and is_on_work and not markdown.says_none(after):
                imported.warnings.append(
                    f"Line {line.number} states a dependency only in words, so it is not followed."
                )


def _lists_packages(before: str, verb: str, after: str) -> bool:
    """Whether a clause is about software packages and not tasks, as in "Install dependencies: numpy, pandas".

    A field of its own, `Dependencies: ...`, is about tasks unless it holds a list of packages' names.
    """
    if not verb.startswith("dependenc"):
        return False
    is_a_field = not re.search(r"[^\W_]\W*$", re.split(r"[(|\u2013\u2014]| - ", before)[-1])
    return not is_a_field or markdown.names_packages(after)


def _clauses(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields (text before, verb, text after) for each dependency verb in a line that is not negated."""
    for clause in re.split(r";|\.\s", text):
        parts = _VERB.split(clause)
        subject = parts[0]
        for verb, after in zip(parts[1::2], parts[2::2], strict=True):
            if not re.search(r"\b(no|not|without)\W*$", subject[-20:], re.IGNORECASE):
                stated = re.sub(r"\([^()]*\)", "", after).partition(")")[0]
                # A word such as "after" counts only where an id follows it at once.
                is_before_an_id = re.match(rf"[\s*:]*+{ID}", stated, re.IGNORECASE)
                if verb.lower().startswith(("depend", "blocked")) or is_before_an_id:
                    yield subject, verb.lower(), stated
