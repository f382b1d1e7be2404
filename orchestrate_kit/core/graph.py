"""The wait graph: what must happen before what.

Each task has a start node and a finish node. A dependency joins a finish to a start. A child starts
after its parent's own work, and the parent finishes after the child. So a cycle through parent links
is an ordinary cycle here, and the same graph gives deadlocks, the critical path and slack.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from math import isclose
from typing import TYPE_CHECKING

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.task import Definition, State
from orchestrate_kit.core.tree import Task

if TYPE_CHECKING:
    import networkx as nx  # it is slow to import, and a plan with no cycle seldom needs it

START, FINISH = 0, 1
Node = tuple[str, int]

AGENT_SECONDS = {"low": 10.0, "medium": 30.0, "high": 90.0}
OTHER_SECONDS = 1.0
SEARCH_STEPS = 2_000_000  # bounds the search for a shortest cycle in a huge component


def estimate(definition: Definition) -> float:
    """Seconds of a task's own work. A fan-out counts as one of its rows."""
    spec = definition.spec
    if definition.kind is Kind.GROUP:
        return 0.0
    if spec.estimate is not None:
        return spec.estimate
    return AGENT_SECONDS[spec.complexity] if spec.work.calls_model else OTHER_SECONDS


def _successors(definitions: Mapping[str, Definition]) -> dict[Node, list[Node]]:
    """The graph among `definitions`. An edge out of a start node takes that task's estimate."""
    graph: dict[Node, list[Node]] = {}
    for task in definitions:
        finish = (task, FINISH)
        graph[task, START], graph[finish] = [finish], []
    for task, definition in definitions.items():
        start, parent = (task, START), definition.parent
        for other in definition.dependencies:
            if other in definitions:
                graph[other, FINISH].append(start)
        if parent and parent in definitions:
            graph[parent, START].append(start)
            graph[task, FINISH].append((parent, FINISH))
    return graph


def wait_graph(definitions: Mapping[str, Definition]) -> nx.DiGraph[Node]:
    return _as_networkx(_successors(definitions))


def _as_networkx(successors: Mapping[Node, list[Node]]) -> nx.DiGraph[Node]:
    import networkx as nx

    return nx.DiGraph([(node, after) for node, onward in successors.items() for after in onward])


def awaited(tasks: Mapping[str, Task], goals: Iterable[Node], known: set[Node]) -> Iterator[Task]:
    """Yields the tasks that must still start or finish for `goals` to be reached.

    Nodes in `known` are skipped, and each node that is visited is added to it.
    """
    stack = list(goals)
    while stack:
        node = stack.pop()
        task = tasks.get(node[0])
        if node in known or task is None or task.status.finished:
            continue
        known.add(node)
        yield task
        if node[1] == FINISH:
            stack += [(task.id, START), *((child, FINISH) for child in task.pending)]
        elif task.status.state is State.QUEUED:
            stack += ((other, FINISH) for other in task.definition.dependencies)
            stack += [(task.parent.id, START)] if task.parent else []


@dataclass(frozen=True)
class Cycle:
    tasks: list[str]  # each waits for the next, and the last for the first
    dependent: str  # removing this task's dependency on `dependency` breaks the cycle
    dependency: str
    component: frozenset[str]  # every task that is on some cycle with these

    def __str__(self) -> str:
        shown = self.tasks if len(self.tasks) <= 12 else [*self.tasks[:6], "…", *self.tasks[-5:]]
        chain = " → ".join([*shown, self.tasks[0]])
        return f"{chain} (each waits for the next). It breaks if `{self.dependent}` stops needing `{self.dependency}`."


def cycles(definitions: Mapping[str, Definition]) -> list[Cycle]:
    """One shortest cycle for each strongly connected component."""
    import networkx as nx

    graph = wait_graph(definitions)
    rank = {task: place for place, task in enumerate(definitions)}
    found = [_shortest_cycle(nx.DiGraph(graph.subgraph(knot)), rank) for knot in _knots(graph)]
    return sorted(found, key=lambda cycle: rank[cycle.tasks[0]])


def _knots(graph: nx.DiGraph[Node]) -> list[set[Node]]:
    """The strongly connected components that hold a cycle, which this module calls knots."""
    import networkx as nx

    return [nodes for nodes in nx.strongly_connected_components(graph) if len(nodes) > 1]


def _dependency_edges(edges: Iterable[tuple[Node, Node]]) -> list[tuple[Node, Node]]:
    return [(before, after) for before, after in edges if (before[1], after[1]) == (FINISH, START)]


def _shortest_cycle(knot: nx.DiGraph[Node], rank: Mapping[str, int]) -> Cycle:
    """Finds a short cycle in a knot, and the dependency to suggest removing.

    `rank` is each task's position in the plan. In a huge knot only the most suspicious edges are tried, so the cycle
    may not be the shortest. A dependency whose removal leaves the whole knot without cycles is preferred.
    """
    import networkx as nx

    def suspicion(edge: tuple[Node, Node]) -> tuple[int, int]:
        """A sort key, likeliest mistake first: that is a task which needs one written far below it."""
        return rank[edge[1][0]] - rank[edge[0][0]], rank[edge[1][0]]

    tries = max(1, SEARCH_STEPS // knot.size() // 10)
    edges = sorted(_dependency_edges(knot.edges), key=suspicion)[:tries]
    paths = (nx.bidirectional_shortest_path(knot, after, before) for before, after in edges)
    path = min(paths, key=lambda nodes: len({task for task, _ in nodes}))
    cuts = sorted(_dependency_edges(pairwise([*path, path[0]])), key=suspicion)[:tries]
    clean_cuts = (cut for cut in cuts if nx.is_directed_acyclic_graph(nx.restricted_view(knot, [], [cut])))
    (dependency, _), (dependent, _) = next(clean_cuts, cuts[0])
    tasks = list(dict.fromkeys(task for task, _ in reversed(path)))
    first = tasks.index(min(tasks, key=rank.__getitem__))
    return Cycle(tasks[first:] + tasks[:first], dependent, dependency, frozenset(task for task, _ in knot))


def _in_order(graph: Mapping[Node, list[Node]]) -> list[Node]:
    """Topological order, less the nodes on or behind a cycle. Every edit runs this, so it uses plain lists."""
    before = Counter(chain.from_iterable(graph.values()))
    order = [node for node in graph if node not in before]
    for node in order:  # grows while we read it
        for after in graph[node]:
            left = before[after] = before[after] - 1
            if not left:
                order.append(after)
    return order


class Schedule:
    """The critical path and slack. Rows are left out, and so are dependencies inside a cycle.

    A skipped task takes no time and is never on the path, but what waits for it still waits for all before it.
    """

    def __init__(self, definitions: Iterable[Definition], skipped: frozenset[str] = frozenset()) -> None:
        self.skipped = skipped
        self._definitions = {one.id: one for one in definitions if not one.template_id}
        self._seconds = {task: 0.0 if task in skipped else estimate(one) for task, one in self._definitions.items()}
        self._graph = graph = _successors(self._definitions)
        self._order = _in_order(graph)
        self.is_acyclic = len(self._order) == len(graph)
        if not self.is_acyclic:
            whole = _as_networkx(graph)
            for knot in _knots(whole):
                for before, after in _dependency_edges(whole.subgraph(knot).edges):
                    graph[before].remove(after)
            self._order = _in_order(graph)
        self.remaining: dict[Node, float] = {}  # the longest way from a node to the end of the plan
        for node in reversed(self._order):
            onward = graph[node]
            self.remaining[node] = self._takes(node) + (max(map(self.remaining.__getitem__, onward)) if onward else 0.0)
        self.length = max(self.remaining.values(), default=0.0)

    def _takes(self, node: Node) -> float:
        return self._seconds[node[0]] if node[1] == START else 0.0

    @cached_property
    def slack(self) -> dict[str, float]:
        """How much later each task could start without delaying the plan."""
        earliest = dict.fromkeys(self._order, 0.0)
        for node in self._order:
            for after in self._graph[node]:
                earliest[after] = max(earliest[after], earliest[node] + self._takes(node))
        starts = ((task, START) for task in self._definitions)
        return {node[0]: round(abs(self.length - earliest[node] - self.remaining[node]), 6) for node in starts}

    @cached_property
    def _longest_paths(self) -> dict[Node | None, list[Node]]:
        """Maps each node on a longest path to the next nodes on one, in topological order. None maps to the first."""
        later = set(chain.from_iterable(self._graph.values()))
        firsts = [node for node in self._order if node not in later]
        onward: dict[Node | None, list[Node]] = {None: self._longest(firsts)}
        reached = set(onward[None])
        for node in self._order:
            if node in reached:
                onward[node] = self._longest(self._graph[node])
                reached.update(onward[node])
        return onward

    def _longest(self, nodes: list[Node]) -> list[Node]:
        longest = max((self.remaining[node] for node in nodes), default=0.0)
        return [node for node in nodes if isclose(self.remaining[node], longest)]

    @cached_property
    def critical_path(self) -> list[str]:
        """The tasks with work of their own along one longest path."""
        path, node = [], None
        while onward := self._longest_paths[node]:
            node = onward[0]
            if node[1] == START and self._definitions[node[0]].kind is not Kind.GROUP:
                path.append(node[0])
        return [task for task in path if task not in self.skipped]

    def mostly_blocked(self, blocked: Collection[str]) -> bool:
        """Whether every longest path has over half of its childless tasks in `blocked`."""
        uncounted = {definition.parent for definition in self._definitions.values()} | self.skipped
        margin: dict[Node | None, int] = {}  # blocked minus unblocked tasks, on the least blocked path from a node
        for node, onward in reversed(self._longest_paths.items()):
            margin[node] = min((margin[after] for after in onward), default=0)
            if node and node[1] == START and node[0] not in uncounted:
                margin[node] += 1 if node[0] in blocked else -1
        return margin[None] > 0


class Shape:
    """Analyses that depend on the definitions alone, each made when it is first asked for."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.definitions = {definition.id: definition for definition in definitions}
        self._latest: Schedule | None = None

    @cached_property
    def schedule(self) -> Schedule:
        """As if no task were skipped."""
        return Schedule(self.definitions.values())

    def schedule_for(self, tasks: Iterable[Task]) -> Schedule:
        """Without those of the tasks that have been skipped. It is kept until they change."""
        skipped = frozenset(task.id for task in tasks if task.status.skipped and not task.definition.template_id)
        if not (latest := self._latest) or latest.skipped != skipped:
            latest = self._latest = Schedule(self.definitions.values(), skipped) if skipped else self.schedule
        return latest

    @cached_property
    def cycles(self) -> list[Cycle]:
        inside_rows = any(one.template_id and one.is_named for one in self.definitions.values())  # not in the schedule
        return cycles(self.definitions) if inside_rows or not self.schedule.is_acyclic else []

    @cached_property
    def graph(self) -> nx.DiGraph[Node]:
        return wait_graph(self.definitions)

    def behind(self, obstacles: Iterable[Node], passes: Callable[[str], bool]) -> dict[str, str]:
        """Maps each task that cannot finish because of `obstacles` to the task id of one such obstacle.

        A task for which `passes` is true is not held up, and the search does not go on through it.
        """
        cause = {node: node[0] for node in obstacles}
        frontier = list(cause)
        for node in frontier:  # grows while we read it: a breadth-first search
            for after in self.graph.successors(node):
                if after not in cause and not passes(after[0]):
                    cause[after] = cause[node]
                    frontier.append(after)
        return {task: obstacle for (task, end), obstacle in cause.items() if end == FINISH}


def deadlocks(shape: Shape, tasks: Mapping[str, Task]) -> list[Cycle]:
    """The cycles that hold work up. One that runs through a finished task does not."""
    if any(tasks[task].status.finished for cycle in shape.cycles for task in cycle.component):
        return cycles({task.id: task.definition for task in tasks.values() if not task.status.finished})
    return shape.cycles


def stranded(shape: Shape, tasks: Mapping[str, Task], failed: Collection[Task]) -> dict[str, str]:
    """Maps the failed tasks, and all that wait on them, to a failed task."""
    tolerant = fan_outs.tolerant_of(failed, tasks)
    obstacles = ((task.id, START) for task in failed)
    return shape.behind(obstacles, lambda task: tasks[task].status.finished or task in tolerant)
