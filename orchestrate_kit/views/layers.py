"""Arranges a graph in layers, with few crossings and with long edges routed around the nodes."""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import networkx as nx

SWEEPS = 4
Edge = tuple[str, str]


@dataclass
class Layers:
    layers: list[list[Hashable]]  # the graph's nodes, and waypoints, which are not strings
    routes: dict[Edge, list[Hashable]]  # each edge between two nodes, from its end in the earlier layer to the other
    backward: list[Edge]  # the edges that close a cycle, whose routes therefore start at their heads


def arrange(graph: nx.DiGraph[str], apart: Container[Edge]) -> Layers:
    """Puts the nodes in layers and routes the edges. Those in `apart` share no waypoint with another edge."""
    rank = {node: place for place, node in enumerate(graph)}
    knot = {node: place for place, nodes in enumerate(nx.strongly_connected_components(graph)) for node in nodes}
    backward = [(one, other) for one, other in graph.edges if knot[one] == knot[other] and rank[one] >= rank[other]]
    forward = graph.copy()
    forward.remove_edges_from(backward)
    forward.add_edges_from((other, one) for one, other in backward if one != other)
    depth = {node: level for level, nodes in enumerate(nx.topological_generations(forward)) for node in nodes}
    layers: list[list[Hashable]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in graph:
        layers[depth[node]].append(node)
    routes: dict[Edge, list[Hashable]] = {}
    routed: nx.DiGraph[Hashable] = nx.DiGraph()
    routed.add_nodes_from(graph)
    for edge in (edge for edge in graph.edges if edge[0] != edge[1]):
        one, other = sorted(edge, key=depth.__getitem__)
        shared_by = edge if edge in apart or edge[0] != one else one  # ordinary edges from one node travel together
        waypoints = [(shared_by, level) for level in range(depth[one] + 1, depth[other])]
        for waypoint in waypoints:
            layers[waypoint[1]] += [] if waypoint in routed else [waypoint]
        routes[edge] = [one, *waypoints, other]
        routed.add_edges_from(pairwise(routes[edge]))
    for _ in range(SWEEPS):
        _untangle(layers[::-1], routed.reverse(copy=False))
        _untangle(layers, routed)
    return Layers(layers, routes, backward)


def _untangle(layers: list[list[Hashable]], graph: nx.DiGraph[Hashable]) -> None:
    """Reduces crossings, by sorting each layer by the mean position of each node's predecessors."""
    for before, layer in pairwise(layers):
        place = {node: (index + 0.5) / len(nodes) for nodes in (before, layer) for index, node in enumerate(nodes)}
        pull = {node: fmean([place[other] for other in graph.predecessors(node)] or [place[node]]) for node in layer}
        layer.sort(key=pull.__getitem__)
