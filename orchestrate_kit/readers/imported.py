"""What every foreign format is read into, and its translation to the plan language."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestrate_kit.core import graph
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.spec import MAX_NESTING, MAX_WRITTEN_TASKS, Spec
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.wording import listing, shorten
from orchestrate_kit.readers.limits import too_deep

MAX_DEPENDENCIES = 2 * MAX_WRITTEN_TASKS
MOST_SECOND_LOOKS = 300
PARENT_CHARACTERS = 4000  # how much of a parent's text goes into the prompt of each task below it


@dataclass(eq=False)
class Item:
    """A task or a phase. An item with children becomes a group."""

    name: str
    text: str = ""
    line: int = 0
    done: bool = False
    needs: list[tuple[str, str]] | None = None  # as written: ranges of ids, first to last. None if it does not say.
    parallel: bool = False
    is_phase: bool = False
    is_template: bool = False
    keys: dict[str, Any] = field(default_factory=dict)  # further task keys
    children: list["Item"] = field(default_factory=list)

    def need(self, *ranges: tuple[str, str]) -> None:
        self.needs = self.needs if self.needs is not None else []
        self.needs += ranges


@dataclass
class Imported:
    items: list[Item]
    context: str = ""
    in_order: bool = False  # whether a task that names no dependency follows the one before it
    warnings: list[str] = field(default_factory=list)
    canonical: Callable[[str], str] = str.casefold  # maps different spellings of an id to one form


def escaped(text: str) -> str:
    """Escapes `{{`, so that the text comes out unchanged when it is used as a template."""
    return re.sub(r"\{\{+", lambda braces: f"{{{{ '{braces[0]}' }}}}", text)


def translate(imported: Imported) -> tuple[dict[str, Any], dict[str, int]]:
    """The plan as the native reader takes it, and each task's line."""
    ids = dict(_walk(imported.items, ""))
    for item in ids:
        if item.done and (left := [child.name for child in item.children if not child.done]):
            imported.warnings.append(
                f"`{item.name}` is marked done, so what is open below it will not run: {listing(left)}. "
                f"To run that, mark `{item.name}` as open."
            )
    needs = _written(imported, ids)
    if imported.in_order:
        _add_implied(imported.items, ids, needs)

    def spec(item: Item, above: str) -> dict[str, Any]:
        keys: dict[str, Any] = {"needs": [ids[other] for other in needs[item]] or None, "done": item.done or None}
        text = item.text.strip() or item.name
        if item.children:
            if success := item.keys.get("success"):
                text += f"\nThe whole must meet this: {success}"
            more = "[…]" if len(text) > PARENT_CHARACTERS else ""
            above = f"{above}This is part of: {text[:PARENT_CHARACTERS]}{more}\n\n"
            return keys | {"tasks": {child.name: spec(child, above) for child in item.children}}
        return {"prompt": above + text, "literal": not item.is_template or None} | keys | item.keys

    tasks = {item.name: spec(item, "") for item in imported.items}
    lines = {task: item.line for item, task in ids.items()}
    return {"context": escaped(imported.context.strip()) or None, "tasks": tasks}, lines


def _walk(items: list[Item], prefix: str) -> Iterator[tuple[Item, str]]:
    if items and prefix.count("/") >= MAX_NESTING:
        raise too_deep()
    for item in items:
        yield item, prefix + item.name
        yield from _walk(item.children, f"{prefix}{item.name}/")


def _written(imported: Imported, ids: dict[Item, str]) -> dict[Item, dict[Item, None]]:
    """Each item's explicit dependencies, with ranges expanded. An unknown id adds a warning; a duplicate raises."""
    tasks = [item for item in ids if not item.is_phase]
    places: dict[str, int] = {}
    for place, item in enumerate(tasks):
        if (first := places.setdefault(imported.canonical(item.name), place)) != place:
            where = f", on lines {tasks[first].line} and {item.line}" if item.line else ""
            raise PlanError(f"The id `{item.name}` is a duplicate{where}. Give each task its own.")
    needs: dict[Item, dict[Item, None]] = {item: {} for item in ids}
    total = 0
    for item in tasks:
        for ends in item.needs or ():
            known = sorted(places[end] for end in map(imported.canonical, ends) if end in places)
            for end in dict.fromkeys(end for end in ends if imported.canonical(end) not in places):
                imported.warnings.append(f"`{item.name}` depends on `{shorten(end, 40)}`, which is not in the file.")
            others = tasks[known[0] : known[-1] + 1] if known else []
            needs[item] |= dict.fromkeys(other for other in others if other is not item or len(others) == 1)
            if (total := total + len(others)) > MAX_DEPENDENCIES:
                raise PlanError(f"The plan is over the limit of {MAX_DEPENDENCIES:,} dependencies.")
    return needs


def _implied(items: list[Item]) -> Iterator[tuple[Item, Item]]:
    """The dependencies that the order of the document implies, as (task, task that it follows).

    Neighbours that are marked parallel all follow the last task that was not.
    """
    barrier: list[Item] = []
    since: list[Item] = []
    for item in items:
        yield from _implied(item.children)
        if item.needs is None and not item.done:
            yield from ((item, other) for other in (barrier if item.parallel else barrier + since))
        if item.needs is not None or item.parallel:
            since.append(item)
        else:  # a done task delays nothing, so later tasks must also wait for the open tasks before it
            barrier, since = [*(other for other in barrier + since if item.done and not other.done), item], []


def _add_implied(items: list[Item], ids: dict[Item, str], needs: dict[Item, dict[Item, None]]) -> None:
    """Adds to `needs` the dependencies implied by order, except those that would make a cycle with explicit ones."""
    import networkx as nx

    blank = Spec()
    definitions = {
        task: Definition(task, Kind.AGENT, blank, "", needs={ids[other]: ids[other] for other in needs[item]})
        for item, task in ids.items()
    }
    waits = graph.wait_graph(definitions)
    edges = {((ids[other], graph.FINISH), (ids[item], graph.START)): (item, other) for item, other in _implied(items)}
    waits.add_edges_from(edges)
    knot = {node: place for place, nodes in enumerate(nx.strongly_connected_components(waits)) for node in nodes}
    doubtful = [edge for edge in edges if knot[edge[0]] == knot[edge[1]]]
    waits.remove_edges_from(doubtful)
    for before, after in doubtful[:MOST_SECOND_LOOKS]:
        if not nx.has_path(waits, after, before):
            waits.add_edge(before, after)
    for edge, (item, other) in edges.items():
        if waits.has_edge(*edge):
            needs[item][other] = None
