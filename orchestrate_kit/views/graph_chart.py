"""`%plan graph`: the dependencies in layers, coloured by state, with the critical path and cycles marked.

An edge bends only in the gaps between layers, and crosses a layer in a lane of its own. So it never meets a box.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import pairwise

from rich.cells import cell_len, chop_cells

from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import counted, printable, shorten
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.graph_choice import choose_tasks, cycle_edges, graph_of, stand_in
from orchestrate_kit.views.layers import Edge, Layers, arrange
from orchestrate_kit.views.looks import CRITICAL, GREY, LOOKS
from orchestrate_kit.views.outline import short_model
from orchestrate_kit.views.svg import Chart

CELL = 7.3  # pixels. Names are in a fixed-width font, so that we know their width in any script.
LINE = 15.0
NAME_CELLS = (16, 26)  # the least and the most on one line
MOST_LINES = 4
MARGIN = 30.0
GAP = 44.0  # between layers
ACROSS_UP_TO = 6  # layers; a longer graph runs down the page
_CYCLE = LOOKS[DisplayStatus.DEADLOCKED].colour
Point = tuple[float, float]


def graph_chart(overview: Overview) -> Chart:
    cycles = cycle_edges(overview)
    shown, left_out = choose_tasks(overview, cycles)
    graph = graph_of(overview, shown, cycles)
    drawn_path = (stand_in(overview.tasks[task], shown) for task in overview.schedule.critical_path)
    path = list(filter(None, dict.fromkeys(drawn_path)))
    names, arranged = _wrapped_names(shown), arrange(graph, cycles)
    drawing = _Drawing(arranged, names, _in_words(overview, arranged, path))

    critical = {node for task in path for node in (task, *(one.id for one in shown[task].ancestors()))}
    colours = {edge: CRITICAL if _follows(*edge, path, critical) else GREY for edge in graph.edges}
    colours |= dict.fromkeys(cycles, _CYCLE)
    for edge in sorted(colours, key=lambda edge: [GREY, CRITICAL, _CYCLE].index(colours[edge])):  # marked ones on top
        drawing.edge(edge, colours[edge], dashed=graph.edges[edge]["nested"])
    for task in shown.values():
        about = short_model(overview.tally(task).model) or task.definition.kind
        if task.children and shown.keys().isdisjoint(task.active_children):
            done = len(task.children) - task.children_left
            about = f"{done:,} of {counted(len(task.children), task.definition.kind.child_noun)}"
        drawing.node(task.id, overview.status(task), about, task.id in path)

    present = set(map(overview.status, shown.values()))
    legend = {LOOKS[one].words: LOOKS[one].colour for one in DisplayStatus if one in present}
    legend["critical path"] = CRITICAL
    if left_out:
        legend[f"{counted(left_out, 'more task')} not drawn"] = "none"
    drawing.chart.legend(legend, drawing.chart.height - 12)
    return drawing.chart


def _follows(before: str, other: str, path: list[str], critical: set[str]) -> bool:
    """Whether an edge is a step of the critical path, which also runs through the groups around its tasks."""
    if before in path and other in path:
        return path.index(other) == path.index(before) + 1
    return before in critical and other in critical


def _wrapped_names(shown: dict[str, Task]) -> dict[str, list[str]]:
    """Each name in lines. A very long one loses its middle, and is numbered if it would then look like another."""
    by_name: dict[str, list[str]] = {}
    seen: Counter[tuple[str, ...]] = Counter()
    for name in dict.fromkeys(task.definition.name for task in shown.values()):
        lines = by_name[name] = chop_cells(printable(name), NAME_CELLS[1])
        if len(lines) > MOST_LINES:
            seen[kept := (*lines[: MOST_LINES - 2], lines[-1])] += 1
            lines[MOST_LINES - 2 : -1] = [f"… ({seen[kept]})" if seen[kept] > 1 else "…"]
    return {task.id: by_name[task.definition.name] for task in shown.values()}


class _Drawing:
    """Positions here are (along, beside): along the direction in which the layers follow each other, and across it."""

    def __init__(self, arranged: Layers, names: dict[str, list[str]], words: str) -> None:
        self._arranged, self._names, layers = arranged, names, arranged.layers
        self._cells = max(NAME_CELLS[0], *(cell_len(line) for lines in names.values() for line in lines))
        self._box = (34 + CELL * self._cells, 27 + LINE * max(map(len, names.values())))  # width and height
        self._is_across = len(layers) <= ACROSS_UP_TO or max(map(len, layers)) > len(layers)
        along, beside = self._turned(self._box)
        sizes = [[beside + 14 if isinstance(node, str) else 16 for node in layer] for layer in layers]
        breadth = max(map(sum, sizes))
        self._centres: dict[Hashable, Point] = {}
        for level, (layer, widths) in enumerate(zip(layers, sizes, strict=True)):
            position = MARGIN / 3 + (breadth - sum(widths)) / 2
            for node, width in zip(layer, widths, strict=True):
                self._centres[node] = (MARGIN / 3 + along / 2 + level * (along + GAP), position + width / 2)
                position += width
        width, height = self._turned((len(layers) * (along + GAP), breadth + 2 * MARGIN / 3))
        self.chart = Chart(width, height + 24, words)

    def _turned(self, point: Point) -> Point:
        """Converts (along, beside) to (x, y), or back."""
        return point if self._is_across else (point[1], point[0])

    def _at(self, *points: Point) -> str:
        return " ".join(f"{x:.0f},{y:.0f}" for x, y in map(self._turned, points))

    def edge(self, edge: Edge, colour: str, dashed: bool) -> None:
        half, at = self._turned(self._box)[0] / 2, self._at
        is_backward = edge in self._arranged.backward
        stops = [self._centres[node] for node in self._arranged.routes.get(edge, edge)]
        if is_backward:  # it has its own places on the boxes, to keep clear of an edge in the other direction
            stops[0], stops[-1] = ((level, side + 12) for level, side in (stops[0], stops[-1]))
        (first, first_side), (last, last_side) = stops[0], stops[-1]
        line = f"M{at((first + half, first_side))}"
        if edge[0] == edge[1]:
            out = first + half + GAP * 0.7
            line += f" C{at((out, first_side), (out, first_side - 24), (first + half, first_side - 24))}"
        else:
            for (level, side), (next_level, next_side) in pairwise(stops):
                middle = (level + next_level) / 2
                curve = at((middle, side), (middle, next_side), (next_level - half - 7, next_side))
                line += f" L{at((level + half + 7, side))} C{curve}"
            line += f" L{at((last - half, last_side))}"
        tip, side, back = (first + half, first_side, 8) if is_backward else (last - half, last_side, -8)
        width, dashes = 1.2 if colour == GREY else 2.4, "4 3" if dashed else "none"
        ends = {"data_from": edge[0], "data_to": edge[1]}
        self.chart.add("path", d=line, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dashes, **ends)
        self.chart.add("polygon", points=at((tip, side), (tip + back, side - 4), (tip + back, side + 4)), fill=colour)

    def node(self, task: str, status: DisplayStatus, about: str, is_critical: bool) -> None:
        chart, look, (width, height), centre = self.chart, LOOKS[status], self._box, self._turned(self._centres[task])
        x, y = centre[0] - width / 2, centre[1] - height / 2
        if is_critical:
            ring = {"x": x - 3, "y": y - 3, "width": width + 6, "height": height + 6}
            chart.add("rect", "", **ring, rx=9, fill="none", stroke=CRITICAL, stroke_width=2)
        box = {"x": x, "y": y, "width": width, "height": height, "rx": 6}
        chart.add("rect", "", **box, fill="#ffffff", data_task=task)
        chart.add("rect", "", **box, fill=look.colour, fill_opacity=0.16, stroke=look.colour)
        y += (height - 27 - LINE * len(lines := self._names[task])) / 2 + 18
        chart.label(look.glyph, x + 14, y, fill=look.colour, font_weight=700, text_anchor="middle")
        for place, line in enumerate(lines):
            chart.label(line, x + 26, y + place * LINE, fill="#1f2328", font_weight=600, font_family="monospace")
        chart.label(shorten(about, self._cells + 4), x + 26, y + len(lines) * LINE, fill="#57606a", font_size=11)


def _in_words(overview: Overview, arranged: Layers, path: list[str]) -> str:
    lines = [
        f"{level}. "
        + "  ".join(
            f"{LOOKS[overview.status(overview.tasks[node])].glyph} {node}" for node in layer if isinstance(node, str)
        )
        for level, layer in enumerate(arranged.layers, 1)
    ]
    return "\n".join([*lines, f"Critical path: {' → '.join(path)}", *(f"Cycle: {cycle}" for cycle in overview.cycles)])
