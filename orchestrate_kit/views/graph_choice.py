"""Which tasks and edges `%plan graph` draws."""

from __future__ import annotations

from itertools import pairwise

import networkx as nx

from orchestrate_kit.core.tree import Task
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.layers import Edge
from orchestrate_kit.views.outline import LARGE

MOST_NODES = 120


def cycle_edges(overview: Overview) -> list[Edge]:
    """The steps of the cycles that the text names, each from a task to the one that waits for it."""
    edges: list[Edge] = []
    for tasks in (cycle.tasks for cycle in overview.cycles):
        if len(edges) + len(tasks) <= MOST_NODES:
            edges += ((awaited, waiting) for waiting, awaited in pairwise([*tasks, tasks[0]]))
    return edges


def choose_tasks(overview: Overview, cycles: list[Edge]) -> tuple[dict[str, Task], int]:
    """The tasks to draw, and how many top-level tasks did not fit.

    Parents are expanded level by level while there is room. A fan-out is one node, unless a cycle runs through
    one of its rows.
    """
    level = [task for task in overview.tasks.values() if not task.parent]
    if len(level) > MOST_NODES:
        critical, urgency = set(overview.schedule.critical_path), list(DisplayStatus).index
        level.sort(key=lambda task: (min(3, urgency(overview.status(task))), task.id not in critical))
        del level[MOST_NODES:]
    chosen = set(level)
    while level:
        parents = (task for task in level if not task.definition.kind.is_template and len(task.children) <= LARGE)
        level = [child for task in parents for child in task.children.values()]
        if len(chosen) + len(level) > MOST_NODES:
            break
        chosen.update(level)
    chosen.update(one for task, _ in cycles for one in (overview.tasks[task], *overview.tasks[task].ancestors()))
    left_out = sum(not task.parent and task not in chosen for task in overview.tasks.values())
    return {task.id: task for task in overview.tasks.values() if task in chosen}, left_out


def stand_in(task: Task, shown: dict[str, Task]) -> str | None:
    """The id of the node that represents a task: its own if it is drawn, or else its nearest drawn ancestor's."""
    return task.id if task.id in shown else next((one.id for one in task.ancestors() if one.id in shown), None)


def graph_of(overview: Overview, shown: dict[str, Task], cycles: list[Edge]) -> nx.DiGraph[str]:
    """The graph to draw. A parent points to its first children, and its last children point to its dependents.
    The steps of a cycle are the exception: they join the very tasks that the text names."""
    needs = {
        (before, after)
        for task in overview.tasks.values()
        for other in task.definition.dependencies
        if other in overview.tasks
        and (before := stand_in(overview.tasks[other], shown))
        and (after := stand_in(task, shown))
        and (before != after or other == task.id == before)
    }
    among_siblings = [(one, other) for one, other in needs if shown[one].parent is shown[other].parent]
    leading, following = {one for one, _ in among_siblings}, {other for _, other in among_siblings}

    def ends(task: str) -> list[str]:
        children = [child for child in shown[task].active_children if child in shown]
        last = [child for child in children if child not in leading] or children
        return [end for child in last for end in ends(child)] or [task]

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(shown)
    to_children = [(task.parent.id, task.id) for task in shown.values() if task.parent and task.id not in following]
    graph.add_edges_from(to_children, nested=True)
    graph.add_edges_from(((end, other) for one, other in sorted(needs - {*cycles}) for end in ends(one)), nested=False)
    graph.add_edges_from((one, other, {"nested": (one, other) not in needs}) for one, other in cycles)
    return graph
