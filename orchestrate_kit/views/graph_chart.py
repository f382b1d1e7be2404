"""`%plan graph`: the dependencies in layers, coloured by state, with the critical path and cycles marked."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import pairwise

import networkx as nx

from orchestrate_kit.core.task import Task
from orchestrate_kit.core.wording import counted, shorten
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.layers import Layers, arrange
from orchestrate_kit.views.looks import CRITICAL, GREY, LOOKS
from orchestrate_kit.views.outline import LARGE, short_model
from orchestrate_kit.views.svg import Chart

MOST_NODES = 120
NODE = (148.0, 42.0)  # width and height
MARGIN = 30.0
ACROSS_UP_TO = 6  # layers; a longer graph runs down the page
_CYCLE = LOOKS[DisplayStatus.DEADLOCKED].colour

Point = tuple[float, float]


def graph_chart(overview: Overview) -> Chart:
    shown, left_out = _choose(overview)
    graph = _edges(overview, shown)
    path = [
        node
        for node in dict.fromkeys(
            _stand_in(overview.tasks[task], shown) for task in overview.shape.schedule.critical_path
        )
        if node
    ]
    arranged = arrange(graph)
    across = len(arranged.layers) <= ACROSS_UP_TO or max(map(len, arranged.layers)) > len(arranged.layers)
    centres = _centres(arranged, across)
    width, height = (max(point[axis] for point in centres.values()) + NODE[axis] / 2 + MARGIN for axis in (0, 1))
    chart = Chart(width, height + 20, _in_words(overview, arranged, path))
    knots = {node: place for place, nodes in enumerate(nx.strongly_connected_components(graph)) for node in nodes}
    critical = {node for task in path for node in (task, *(one.id for one in shown[task].ancestors()))}
    colours = {
        (one, other): _CYCLE
        if knots[one] == knots[other] and overview.cycles
        else CRITICAL
        if _follows(one, other, path, critical)
        else GREY
        for one, other in graph.edges
    }
    for edge in sorted(colours, key=lambda edge: colours[edge] != GREY):  # marked edges go on top
        points = [centres[node] for node in arranged.routes.get(edge, edge)]
        _draw_edge(
            chart, points, colours[edge], across, dashed=graph.edges[edge]["nested"], backward=edge in arranged.backward
        )
    for task in shown.values():
        _draw_node(
            chart, overview, task, centres[task.id], task.id in path, folded=shown.keys().isdisjoint(task.children)
        )
    present = {overview.statuses[task] for task in shown}
    legend = {LOOKS[one].words: LOOKS[one].colour for one in DisplayStatus if one in present} | {
        "critical path": CRITICAL
    }
    chart.legend(legend | ({f"{counted(left_out, 'more task')} not drawn": "none"} if left_out else {}), height + 8)
    return chart


def _choose(overview: Overview) -> tuple[dict[str, Task], int]:
    """The tasks to draw, and how many top-level tasks did not fit.

    Parents are expanded level by level while there is room. A fan-out is always one node.
    """
    level = [task for task in overview.tasks.values() if not task.parent]
    if (left_out := len(level) - MOST_NODES) > 0:
        critical, urgency = set(overview.shape.schedule.critical_path), list(DisplayStatus).index
        level = sorted(level, key=lambda task: (min(3, urgency(overview.statuses[task.id])), task.id not in critical))[
            :MOST_NODES
        ]
    chosen = set(level)
    while level:
        parents = (task for task in level if not task.definition.kind.is_template and len(task.children) <= LARGE)
        level = [child for task in parents for child in task.children.values()]
        if len(chosen) + len(level) > MOST_NODES:
            break
        chosen.update(level)
    return {task.id: task for task in overview.tasks.values() if task in chosen}, max(0, left_out)


def _stand_in(task: Task, shown: dict[str, Task]) -> str | None:
    """The id of the node that represents a task: its own if it is drawn, or else its nearest drawn ancestor's."""
    return task.id if task.id in shown else next((one.id for one in task.ancestors() if one.id in shown), None)


def _edges(overview: Overview, shown: dict[str, Task]) -> nx.DiGraph[str]:
    """The graph to draw. A parent points to its first children, and its last children point to its dependents."""
    needs = {
        (before, after)
        for task in overview.tasks.values()
        for other in task.definition.dependencies
        if other in overview.tasks
        and (before := _stand_in(overview.tasks[other], shown))
        and (after := _stand_in(task, shown))
        and (before != after or other == task.id == before)
    }
    among_siblings = [(one, other) for one, other in needs if shown[one].parent is shown[other].parent]
    leading, following = {one for one, _ in among_siblings}, {other for _, other in among_siblings}

    def ends(task: str) -> list[str]:
        children = [child for child in shown[task].children if child in shown]
        return [
            end for child in [one for one in children if one not in leading] or children for end in ends(child)
        ] or [task]

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(shown)
    graph.add_edges_from(
        ((task.parent.id, task.id) for task in shown.values() if task.parent and task.id not in following), nested=True
    )
    graph.add_edges_from(((end, other) for one, other in sorted(needs) for end in ends(one)), nested=False)
    return graph


def _follows(one: str, other: str, path: list[str], critical: set[str]) -> bool:
    """Whether an edge is a step of the critical path, which also runs through the groups around its tasks."""
    if one in path and other in path:
        return path.index(other) == path.index(one) + 1
    return one in critical and other in critical


def _centres(arranged: Layers, across: bool) -> dict[Hashable, Point]:
    along, beside = NODE if across else NODE[::-1]
    sizes = [[beside + 14 if isinstance(node, str) else 16 for node in layer] for layer in arranged.layers]
    centres = {}
    for level, (layer, widths) in enumerate(zip(arranged.layers, sizes, strict=True)):
        position = MARGIN + (max(map(sum, sizes)) - sum(widths)) / 2
        for node, width in zip(layer, widths, strict=True):
            point = (MARGIN / 3 + along / 2 + level * (along + 40), position + width / 2)
            centres[node] = point if across else point[::-1]
            position += width
    return centres


def _draw_edge(chart: Chart, points: list[Point], colour: str, across: bool, dashed: bool, backward: bool) -> None:
    along, beside = (size / 2 for size in (NODE if across else NODE[::-1]))
    stops = [point if across else point[::-1] for point in points]

    def at(*turned: Point) -> str:
        return " ".join(f"{x:.0f},{y:.0f}" for x, y in (point if across else point[::-1] for point in turned))

    (first, first_side), (last, last_side) = stops[0], stops[-1]
    if backward:  # it leaves and arrives by the side
        start, tip = (first + 10, first_side - beside), (last - 10, last_side - beside)
        peak = min(start[1], tip[1]) - MARGIN
        line = f"M{at(start)} C{at((start[0], peak), (tip[0], peak), (tip[0], tip[1] - 6))}"
        head = at(tip, (tip[0] - 4, tip[1] - 8), (tip[0] + 4, tip[1] - 8))
    else:
        line, tip = f"M{at((first + along, first_side))}", (last - along, last_side)
        for (level, side), (next_level, next_side) in pairwise(stops):
            middle = (level + next_level) / 2
            curve = at((middle, side), (middle - 4, next_side), (next_level - along - 6, next_side))
            line += f" L{at((level + along, side))} C{curve}"
        head = at(tip, (tip[0] - 8, tip[1] - 4), (tip[0] - 8, tip[1] + 4))
    chart.add(
        "path",
        d=line,
        fill="none",
        stroke=colour,
        stroke_width=1.2 if colour == GREY else 2.4,
        stroke_dasharray="4 3" if dashed else "none",
    )
    chart.add("polygon", points=head, fill=colour)


def _draw_node(chart: Chart, overview: Overview, task: Task, centre: Point, critical: bool, folded: bool) -> None:
    look, kind = LOOKS[overview.statuses[task.id]], task.definition.kind
    (width, height), (x, y) = NODE, (centre[0] - NODE[0] / 2, centre[1] - NODE[1] / 2)
    if critical:
        chart.add(
            "rect",
            x=x - 3,
            y=y - 3,
            width=width + 6,
            height=height + 6,
            rx=9,
            fill="none",
            stroke=CRITICAL,
            stroke_width=2,
        )
    chart.add("rect", x=x, y=y, width=width, height=height, rx=6, fill="#ffffff")
    chart.add(
        "rect", x=x, y=y, width=width, height=height, rx=6, fill=look.colour, fill_opacity=0.16, stroke=look.colour
    )
    about = short_model(overview.tally(task).model) or kind
    if task.children and folded:
        done = len(task.children) - len(task.pending)
        about = f"{done:,} of {counted(len(task.children), kind.child_noun)}"
    chart.label(look.glyph, x + 14, y + 18, fill=look.colour, font_weight=700, text_anchor="middle")
    chart.label(shorten(task.definition.name, 17), x + 26, y + 18, fill="#1f2328", font_weight=600)
    chart.label(shorten(about, 22), x + 26, y + 33, fill="#57606a", font_size=11)


def _in_words(overview: Overview, arranged: Layers, path: list[str]) -> str:
    lines = [
        f"{level}. "
        + "  ".join(f"{LOOKS[overview.statuses[node]].glyph} {node}" for node in layer if isinstance(node, str))
        for level, layer in enumerate(arranged.layers, 1)
    ]
    return "\n".join([*lines, f"Critical path: {' → '.join(path)}", *(f"Cycle: {cycle}" for cycle in overview.cycles)])
