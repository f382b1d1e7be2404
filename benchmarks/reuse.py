"""How quickly an unchanged plan of 10,000 no-op rows is found up to date: python benchmarks/reuse.py"""

import shutil

import pandas as pd
from timing import scratch, timed, verdict

from orchestrate_kit import Plan

SOURCE = {"tasks": {"rows": {"for_each": "table", "python": "noop"}}}
NAMES = {"table": pd.DataFrame({"n": range(10_000)}), "noop": lambda item: item.n}

if __name__ == "__main__":
    with scratch() as home, scratch() as elsewhere:
        plan = Plan(SOURCE, "rows", NAMES, home)
        first = timed(plan.run)
        again = timed(lambda: Plan(SOURCE, "rows", NAMES, home).run())
        shutil.copy(f"{home}/rows.duckdb", elsewhere)  # a copy is read from the file, as after a restart
        restarted = timed(lambda: Plan(SOURCE, "rows", NAMES, elsewhere).run())
        assert len(Plan.recover("rows", NAMES, elsewhere).log) == 10_001
    for what, seconds in (("Up to date, in the same kernel", again), ("Up to date, after a restart", restarted)):
        verdict(
            what,
            f"{seconds:.2f} s, {seconds / first:.2f} of the first run's {first:.2f} s",
            seconds < first / 3,
            "under a third",
        )
