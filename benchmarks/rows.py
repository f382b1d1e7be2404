"""A fan-out of a million function rows against one of 100,000, and all that a person does with it afterwards.

python benchmarks/rows.py [--rows 1000000] [--agent-rows 100000]

Each figure is from a new process, as after a restart, unless it says otherwise. It takes about twenty minutes.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import agents
import anthropic
import pandas as pd
from scale import recover
from timing import in_new_process, peak_megabytes, scratch, timed, verdict

from orchestrate_kit import Plan
from orchestrate_kit.plan import session_of
from orchestrate_kit.views.header import header
from orchestrate_kit.views.outline import Folds, Outline
from orchestrate_kit.views.panel import Panel, Wanted

SOURCE = {"concurrency": 16, "tasks": {"rows": {"for_each": "table", "python": "double"}}}


def double(item: Any) -> int:
    return 2 * item.n


def notebook(rows: int, edits: int = 0) -> dict[str, Any]:
    table = pd.DataFrame({"n": range(rows)})
    table.loc[rows // 2, "n"] += edits * rows
    return {"table": table, "double": double}


def run(names: dict[str, Any], home: str) -> float:
    reports = []
    seconds = timed(lambda: reports.append(Plan(SOURCE, "rows", names, home).run()))
    middle = len(names["table"]) // 2
    assert (reports[0].outcome, reports[0].results[f"rows/{middle}"]) == ("finished", 2 * names["table"].n[middle])
    return seconds


def first_run(rows: int, home: str, then_edit: bool) -> tuple[float, float, int, float]:
    seconds, peak = run(notebook(rows), home), peak_megabytes()
    size = Path(home, "rows.duckdb").stat().st_size
    return seconds, peak, size, run(notebook(rows, 1), home) if then_edit else 0.0


def edited_run(rows: int, home: str) -> tuple[float, float]:
    return run(notebook(rows, 2), home), peak_megabytes()


def tree(plan: Plan, rows: int, folds: Folds, first: int) -> None:
    """The kernel's work, up to the message that goes to the browser."""
    panel, outline = Panel(session_of(plan)), Outline(session_of(plan).overview())
    panel.wanted = Wanted(folds, first)
    assert header(outline.overview)["progress"].startswith(f"{rows:,} of")
    assert panel.sections(outline, can_read=True)["rows"]["shown"]


def use(what: str, rows: int, home: str) -> tuple[float, float]:
    """The time leaves out opening the plan, and the memory does not."""
    plan = Plan.recover("rows", notebook(rows, 3 if what == "preview" else 2), home)
    return timed(uses(plan, rows, home)[what]), peak_megabytes()


def uses(plan: Any, rows: int, home: str) -> dict[str, Callable[[], object]]:
    return {
        "tree": lambda: tree(plan, rows, Folds(), 0),
        "tree, in the middle of the rows": lambda: tree(
            plan, rows, Folds({"rows": True}, frozenset({"rows"})), rows // 2
        ),
        "tree, filtered": lambda: tree(plan, rows, Folds(query="4321"), 0),
        "why": lambda: plan.why(),
        "preview": lambda: plan.preview(),
        "compare": lambda: plan.compare(),
        "table": lambda: plan["rows"],
        "tasks view": lambda: plan.sql("SELECT state, count(*) FROM tasks GROUP BY state"),
        "export": lambda: plan.export(Path(home, "export")),
    }


def agent_rows(rows: int, url: str, home: str) -> tuple[float, float]:
    task = {"for_each": f"range({rows})", "prompt": "Screen abstract {{ item }}.", "model": agents.MODEL, "bare": True}
    client, outcomes = anthropic.AsyncAnthropic(api_key="dummy", base_url=url), []
    plan = Plan({"budget": 1000, "tasks": {"screen": task}}, "agents", {}, home, client)
    seconds = timed(lambda: outcomes.append(plan.run(concurrency=agents.CONCURRENCY).outcome))
    assert outcomes == ["finished"]
    return seconds, peak_megabytes()


def functions(rows: int) -> None:
    with scratch() as small_home, scratch() as home:
        small, small_peak, small_size, _ = in_new_process(first_run, rows // 10, small_home, False)
        seconds, peak, size, edited = in_new_process(first_run, rows, home, True)
        more = rows - rows // 10
        verdict("Time", f"{seconds:.0f} s / {small:.1f} s = {seconds / small:.1f}", seconds <= 12 * small, "at most 12")
        verdict("Peak memory", f"{peak:,.0f} MB", peak < 1500, "under 1,500")
        memory, disk = (peak - small_peak) * 2**20 / more, (size - small_size) / more
        verdict("Memory for each further row", f"{memory:,.0f} bytes", memory <= 1024, "1 KB")
        verdict("Disk for each further row", f"{disk:,.0f} bytes", disk <= 300, "300 bytes")
        figure = f"{edited:.1f} s, {edited / seconds:.1%}"
        verdict("A run after one row is edited, in the same process", figure, edited <= 0.15 * seconds, "15%")
        for what, measure, share in (("A run after one row is edited", edited_run, 0.15), ("%recover", recover, 0.05)):
            took, peak = in_new_process(measure, rows, home)
            verdict(
                what, f"{took:.1f} s, {took / seconds:.1%}, {peak:,.0f} MB", took <= share * seconds, f"{share:.0%}"
            )
        for what in uses(None, rows, home):
            print("{}: {:.2f} s, {:,.0f} MB".format(what, *in_new_process(use, what, rows, home)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures large fan-outs.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--agent-rows", type=int, default=100_000)
    asked = parser.parse_args()
    if asked.rows:
        functions(asked.rows)
    if asked.agent_rows:
        here, there = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=agents.serve, args=[there, 0.01], daemon=True).start()
        with scratch() as home:
            seconds, peak = in_new_process(agent_rows, asked.agent_rows, here.recv(), home)
        verdict(
            f"{asked.agent_rows:,} agent rows", f"{peak:,.0f} MB, in {seconds:.0f} s", peak < 1000, "under 1,000 MB"
        )
