import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate_kit.core import graph
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition


def definitions(**tasks):
    """Each task is (estimate, "the tasks that it needs")."""
    return {
        name: Definition(
            name, Kind.SHELL, Spec(shell="x", estimate=seconds), name, needs={other: other for other in needs.split()}
        )
        for name, (seconds, needs) in tasks.items()
    }


def test_the_critical_path_and_slack_follow_the_estimates():
    schedule = graph.Schedule(definitions(a=(2, ""), b=(5, "a"), c=(1, "a"), d=(0, "b c"), e=(3, "")).values())
    assert (schedule.critical_path, schedule.length) == (["a", "b", "d"], 7)
    assert schedule.slack == {"a": 0, "b": 0, "c": 4, "d": 0, "e": 4}


def test_a_path_runs_through_a_parents_own_work_and_then_its_children(make):
    inner = {"short": {"shell": "x", "estimate": 1}, "long": {"shell": "x", "estimate": "1m"}}
    plan = make({"p": {"shell": "x", "estimate": 5, "tasks": inner}, "after": {"shell": "x", "needs": "p"}})
    assert plan.critical_path == ["p", "p/long", "after"]
    assert plan.tasks.slack["p/short"] == 59


@pytest.mark.parametrize(("blocked", "expected"), [({"a", "c"}, False), ({"a", "b", "c"}, True), ({"c"}, False)])
def test_where_longest_paths_tie_all_must_be_over_the_line(blocked, expected):
    assert graph.Schedule(definitions(a=(1, ""), b=(1, ""), c=(1, "a b")).values()).mostly_blocked(blocked) is expected


@settings(max_examples=150)
@given(st.sets(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("abcdefg")), max_size=12))
def test_each_component_gets_a_shortest_cycle_and_a_dependency_on_it(edges):
    found = graph.cycles(
        definitions(**{task: (1, " ".join(other for one, other in edges if one == task)) for task in "abcdefg"})
    )
    needs = nx.DiGraph(list(edges))
    knots = [nodes for nodes in nx.strongly_connected_components(needs) if needs.subgraph(nodes).size()]
    assert {cycle.component for cycle in found} == set(map(frozenset, knots))
    for cycle in found:
        links = set(zip(cycle.tasks, [*cycle.tasks[1:], cycle.tasks[0]], strict=True))
        assert (cycle.dependent, cycle.dependency) in links <= edges
        assert len(cycle.tasks) == min(map(len, nx.simple_cycles(needs.subgraph(cycle.component))))
