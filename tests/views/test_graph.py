import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from orchestrate_kit.plan import session_of
from orchestrate_kit.views.graph_chart import CELL, graph_chart
from orchestrate_kit.views.looks import LOOKS

pytestmark = pytest.mark.filterwarnings("ignore::orchestrate_kit.PlanWarning")
ECHO = {"shell": "echo done"}


def drawn(plan):
    chart = graph_chart(session_of(plan).overview())
    return chart, list(ElementTree.fromstring(chart.svg))


def points_on(path):
    """Points along a path of M, L and C steps."""
    at = None
    for _, numbers in re.findall(r"([MLC])([^MLC]+)", path):
        controls = [complex(*map(float, pair.split(","))) for pair in numbers.split()]
        for step in range(21) if at is not None else ():
            between = [at, *controls]
            while len(between) > 1:
                between = [one + (other - one) * step / 20 for one, other in pairwise(between)]
            yield between[0]
        at = controls[-1]


def test_the_cycle_that_is_drawn_is_the_one_that_the_text_names(make):
    inner = {"first": ECHO, "second": {**ECHO, "needs": ["first", "outside"]}, "last": {**ECHO, "needs": "first"}}
    plan = make({"group": {"tasks": inner}, "outside": {**ECHO, "needs": "group"}})
    _, shapes = drawn(plan)
    marked = [one for one in shapes if one.get("data-from") and one.get("stroke") == LOOKS["deadlocked"].colour]
    (cycle,) = session_of(plan).overview().cycles
    assert set(cycle.tasks) == {"group", "group/second", "outside"}
    assert {(one.get("data-to"), one.get("data-from")) for one in marked} == {*pairwise([*cycle.tasks, cycle.tasks[0]])}


def test_no_edge_passes_behind_a_box(make):
    @settings(max_examples=15, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.sets(st.integers(0, 8), max_size=3), min_size=9, max_size=9))
    def check(needs):
        tasks = {f"t{n}": {**ECHO, "needs": [f"t{one}" for one in each - {n}]} for n, each in enumerate(needs)}
        _, shapes = drawn(make(tasks))
        boxes = [
            [float(one.get(key)) for key in ("x", "y", "width", "height")] for one in shapes if one.get("data-task")
        ]
        assert len(boxes) == 9
        for point in (point for one in shapes if one.get("data-from") for point in points_on(one.get("d"))):
            assert not any(x + 1 < point.real < x + w - 1 and y + 1 < point.imag < y + h - 1 for x, y, w, h in boxes)

    check()


def test_long_and_non_latin_names_stay_apart_and_inside_their_boxes(make):
    start = "summarise-the-interviews-of-the-participants-in-"
    names = [
        f"{start}wave-one",
        f"{start}wave-two",
        "参加者へのインタビューを要約して比較する",
        "извлечь-данные-из-всех-отчётов",
    ]
    _, shapes = drawn(make(dict.fromkeys(names, ECHO)))
    lines = [one.text for one in shapes if one.get("font-family") == "monospace"]
    assert "".join(lines) == "".join(names)
    width = min(float(one.get("width")) for one in shapes if one.get("data-task"))
    assert 26 + CELL * max(map(cell_len, lines)) < width
