"""Large fan-outs: the first run, and all that a person does afterwards.

python benchmarks/rows.py [--scale 0.1] [--only functions] [--beside OTHER_CHECKOUT]

Each figure is from a new process, as after a restart. With `--beside`, another version of the package does the same
work at the same time, so that both meet the same noise.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import agents
import anthropic
import pandas as pd
from scale import recover
from timing import in_new_process, peak_megabytes, scratch, timed

from orchestrate_kit import Plan
from orchestrate_kit.plan import session_of
from orchestrate_kit.views.header import header
from orchestrate_kit.views.outline import Folds, Outline
from orchestrate_kit.views.panel import Panel, Wanted

FAN_OUTS: dict[str, tuple[int, dict[str, Any]]] = {
    "functions": (1_000_000, {"python": "double"}),
    "prompts": (100_000, {"prompt": "Screen abstract {{ item.n }}.", "model": agents.MODEL, "bare": True}),
    "steps": (100_000, {"tasks": {"first": {"python": "double"}, "second": {"python": "add_one"}}}),
}


def double(item: Any) -> int:
    return 2 * item.n


def add_one(first: int) -> int:
    return first + 1


class Work:
    """Each public method is one measurement, to be called in a new process."""

    def __init__(self, kind: str, rows: int, home: str, url: str) -> None:
        self.kind, self.rows, self.home, self.url = kind, rows, home, url

    def _plan(self, is_edited: bool = True) -> Plan:
        table = pd.DataFrame({"n": range(self.rows)})
        table.loc[self.rows // 2, "n"] += is_edited * self.rows
        names, client = {"table": table, "double": double, "add_one": add_one}, None
        if self.kind == "prompts":
            client = anthropic.AsyncAnthropic(api_key="dummy", base_url=self.url)
        tasks = {"rows": {"for_each": "table", **FAN_OUTS[self.kind][1]}}
        source = {"budget": 1000, "concurrency": agents.CONCURRENCY if client else 16, "tasks": tasks}
        return Plan(source, "rows", names, self.home, client)

    def _run(self, plan: Plan, is_edited: bool) -> None:
        report, middle = plan.run(), self.rows // 2
        doubled = 2 * (middle + is_edited * self.rows)
        expected = {"functions": doubled, "prompts": "Include.", "steps": {"first": doubled, "second": doubled + 1}}
        assert (report.outcome, report.results[f"rows/{middle}"]) == ("finished", expected[self.kind])

    def first_run(self) -> float:
        return timed(lambda: self._run(self._plan(is_edited=False), is_edited=False))

    def recover(self) -> float:
        return recover(self.rows * (2 if self.kind == "steps" else 1), self.home)[0]

    def bytes_held_for_each_task(self) -> float:
        """What Python and NumPy hold once the plan has been opened. DuckDB's memory is not counted."""
        tracemalloc.start()
        plan = Plan.recover("rows", {}, self.home)
        held = tracemalloc.get_traced_memory()[0]
        assert "rows" in plan
        return held / self.rows / (3 if self.kind == "steps" else 1)

    def preview_after_an_edit(self) -> float:
        return timed(self._plan().preview)

    def run_after_an_edit(self) -> float:
        plan = self._plan()
        return timed(lambda: self._run(plan, is_edited=True))

    def tree_in_the_middle(self) -> float:
        """The kernel's work, up to the message that goes to the browser."""
        session = session_of(self._plan())

        def paint() -> None:
            panel, outline = Panel(session), Outline(session.overview())
            panel.wanted = Wanted(Folds({"rows": True}, frozenset({"rows"})), self.rows // 2)
            assert header(outline.overview)["progress"].startswith(f"{self.rows:,} of")
            assert panel.sections(outline, can_read=True)["rows"]["shown"]

        return timed(paint)

    def why(self) -> float:
        return timed(self._plan().why)

    def table(self) -> float:
        plan = self._plan()
        return timed(lambda: plan["rows"])

    def tasks_view(self) -> float:
        plan = self._plan()
        return timed(lambda: plan.sql("SELECT state, count(*) FROM tasks GROUP BY state"))

    def compare(self) -> float:
        return timed(self._plan().compare)

    def export(self) -> float:
        plan = self._plan()
        return timed(lambda: plan.export(Path(self.home, "export")))


EVERYDAY = ["first_run", "recover", "bytes_held_for_each_task", "preview_after_an_edit", "run_after_an_edit"]
READING = ["tree_in_the_middle", "why", "table", "tasks_view", "compare", "export"]


def with_peak(work: Work, what: str) -> tuple[float, float]:
    return getattr(work, what)(), peak_megabytes()


def measure(kinds: list[str], scale: float) -> Iterator[tuple[str, str]]:
    """Yields what was measured, and its figures."""
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=agents.serve, args=[there, 0.01], daemon=True).start()
    url = here.recv()
    for kind in kinds:
        with scratch() as home:
            work = Work(kind, int(FAN_OUTS[kind][0] * scale), home, url)
            for what in EVERYDAY + READING * (kind == "functions"):
                figure, peak = in_new_process(with_peak, work, what)
                shown = f"{figure:,.0f}" if what.startswith("bytes") else f"{figure:,.1f} s, {peak:,.0f} MB"
                yield f"{work.rows:,} {kind}: {what.replace('_', ' ')}", shown
            size = Path(home, "rows.duckdb").stat().st_size
            yield f"{work.rows:,} {kind}: bytes on disk for each row", f"{size / work.rows:,.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures large fan-outs.")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for the numbers of rows")
    parser.add_argument("--only", nargs="+", choices=FAN_OUTS, default=list(FAN_OUTS))
    parser.add_argument("--beside", type=Path, help="a checkout of another version")
    asked = parser.parse_args()
    again = [sys.executable, __file__, "--scale", str(asked.scale), "--only", *asked.only]
    environment = os.environ | {"PYTHONPATH": str(asked.beside)}
    other = asked.beside and subprocess.Popen(again, env=environment, stdout=subprocess.PIPE, text=True)
    for what, figures in measure(asked.only, asked.scale):
        print(f"{what}: {figures}", flush=True)
    if other:
        print(f"\n{asked.beside}:\n{other.communicate()[0]}")
