"""Kiro's `tasks.md`: numbered checkboxes in order, nested by their numbers."""

import json
import re
from contextlib import suppress
from itertools import pairwise

from orchestrate_kit.readers import markdown
from orchestrate_kit.readers.imported import Imported, Item
from orchestrate_kit.readers.markdown import Line

_NUMBER = re.compile(r"(\d+(?:\.\d+)+[a-z]?|\d+(?=[.)]))[.)]?\\?\*?(?:\s|$)")


def tasks_in(lines: list[Line]) -> list[Line]:
    return [line for line in lines if line.box is not None and _NUMBER.match(line.label)]


def read(lines: list[Line]) -> Imported:
    boxes = tasks_in(lines)
    names = {markdown.id_in(line, _NUMBER) for line in boxes}
    parents = {name.rsplit(".", cut)[0] for name in names for cut in (1, 2) if "." in name} - names
    heads = sorted([*boxes, *(line for line in lines if line.level and markdown.id_in(line, _NUMBER) in parents)])
    imported = Imported([], markdown.joined(lines[: heads[0].number - 1]) if heads else "", in_order=True)
    numbers, items = {head.number for head in heads}, dict[str, Item]()
    for head in heads:
        name, body = markdown.id_in(head, _NUMBER), list(markdown.below(lines, head, numbers))
        item = Item(
            name, f"{head.label}\n{markdown.joined(body)}", head.number, head.ticked, parallel="(P)" in head.label
        )
        for key, value in filter(None, map(markdown.field, body)):
            if key in markdown.DEPENDS[:4] and (needs := markdown.references(value, r"\d+(?:\.\d+)*")):
                item.need(*needs)
        parent = items.get(name.rpartition(".")[0])
        (parent.children if parent else imported.items).append(item)
        items[name] = item
    for before, wave in pairwise([[], *_waves(lines)]):
        for name in items.keys() & wave:
            items[name].need(*((other, other) for other in before))
    return imported


def _waves(lines: list[Line]) -> list[list[str]]:
    """The task ids of each wave, from a footer such as `{"waves": [{"id": 0, "tasks": ["1.1", "1.5"]}]}`."""
    code = "\n".join(line.text for line in lines if line.is_code)
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        waves = json.JSONDecoder(parse_float=str).raw_decode(code, code.index("[", code.index('"waves"')))[0]
        return [list(map(str, wave["tasks"])) for wave in waves]
    return []
