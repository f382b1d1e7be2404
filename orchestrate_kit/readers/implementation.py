"""Implementation plans (`### Task 3: ...`) and experiment plans (`### T002: ...`, with bold fields)."""

import re

from orchestrate_kit.readers import markdown
from orchestrate_kit.readers.imported import Imported, Item
from orchestrate_kit.readers.markdown import DEPENDS, Line

TASK = re.compile(
    r"\W*+(?:\[[ x]\]\s*)?Task\s+#?([A-Z]?\d+(?:\.\d+)*[a-z]?)\s*(?:[:.)(\uff1a\u2013\u2014-]|$)", re.IGNORECASE
)
EXPERIMENT = re.compile(r"\W*+(T-?\d+(?:\.\d+)*[a-z]?)\b", re.IGNORECASE)
_REFERENCE = r"(?:Tasks?\s*#?|T-?)?[A-Z]?\d+(?:\.\d+)*[a-z]?"
_TIERS = {"haiku": "low", "sonnet": "medium", "opus": "high", "low": "low", "medium": "medium", "high": "high"}


def headings(lines: list[Line], pattern: re.Pattern[str]) -> list[Line]:
    return [line for line in lines if line.level and pattern.match(line.label)]


def read_implementation(lines: list[Line]) -> Imported:
    return _read(lines, TASK, in_order=True)


def read_experiment(lines: list[Line]) -> Imported:
    return _read(lines, EXPERIMENT, in_order=False)


def _read(lines: list[Line], pattern: re.Pattern[str], in_order: bool) -> Imported:
    heads = headings(lines, pattern)
    preamble = lines[: heads[0].number - 1] if heads else []
    imported = Imported([], markdown.joined(preamble), in_order, canonical=markdown.number_of)
    numbers, by_name = {head.number for head in heads}, dict[str, Item]()
    for head in heads:
        body, name = list(markdown.below(lines, head, numbers)), markdown.id_in(head, pattern)
        boxes = [line.ticked for line in body if line.box is not None]
        item = by_name[name] = Item(name, markdown.joined([head, *body]), head.number, done=bool(boxes) and all(boxes))
        for key, value in filter(None, map(markdown.field, body)):
            _take_field(item, key, value, imported)
        parent = by_name.get(name.rpartition(".")[0])
        (parent.children if parent else imported.items).append(item)
    for item in reversed(by_name.values()):
        item.done = all(child.done for child in item.children) if item.children else item.done
    if any(
        not line.is_code and re.search(r"\bdepend(s|ency)\b.*\b(tasks?|order|graph)\b", line.text[:500], re.IGNORECASE)
        for line in preamble
    ):
        imported.warnings.append(
            "The text above the tasks speaks of dependencies. Only those written on a task are read."
        )
    return imported


def _take_field(item: Item, key: str, value: str, imported: Imported) -> None:
    if key in DEPENDS:
        stated = "" if markdown.says_none(value) else re.sub(r"\([^()]*\)|`[^`]{8,}`", "", value)
        has_ids = re.search(r"\b(Tasks?\s*#?[A-Z]?|T-?)\d|^[\d\s,.&-]+$", stated, re.IGNORECASE)
        if has_ids or not stated:
            item.need(*markdown.references(stated, _REFERENCE))
        elif not (key == "dependencies" and markdown.names_packages(stated)):
            imported.warnings.append(f"`{item.name}` has a dependency that is stated only in words: {value[:100]}")
    elif key in ("success", "success criteria") and value:
        item.keys["success"] = value
    elif key == "duration" and (time := re.search(r"(?<![\d.])(\d{1,9}(?:\.\d+)?)\s*([smhd])", value.lower())):
        item.keys["estimate"] = time[1] + time[2]
    elif key == "model" and (tier := next((tier for word, tier in _TIERS.items() if word in value.lower()), None)):
        item.keys["complexity"] = tier
