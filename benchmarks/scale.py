"""Time and memory for 100,000 tasks against 10,000, and `%recover` of the larger plan. Each is a new process."""

import contextlib
import io
import os
from pathlib import Path

from shapes import layered
from systems import CONCURRENCY, kit_plan
from timing import in_new_process, peak_megabytes, scratch, timed, verdict

import orchestrate_kit.plan  # noqa: F401 (imported before any clock starts)

SMALL, LARGE = 10_000, 100_000


def run(tasks: int, home: str) -> tuple[float, float]:
    graph, outcomes = layered(tasks), []
    took = timed(lambda: outcomes.append(kit_plan(graph, Path(home)).run(concurrency=CONCURRENCY).outcome))
    assert outcomes == ["finished"]
    return took, peak_megabytes()


def recover(tasks: int, home: str) -> tuple[float, float]:
    from IPython.core.interactiveshell import InteractiveShell

    os.environ["ORCHESTRATE_HOME"] = home
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "orchestrate_kit")
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        took = timed(lambda: shell.run_line_magic("recover", ""))
    assert f"{tasks:,} of {tasks:,} tasks done" in shown.getvalue()
    return took, peak_megabytes()


if __name__ == "__main__":
    with scratch() as before, scratch() as home, scratch() as after:
        first = in_new_process(run, SMALL, before)[0]
        large, peak = in_new_process(run, LARGE, home)
        small = (first + in_new_process(run, SMALL, after)[0]) / 2
        recovery, recovery_peak = in_new_process(recover, LARGE, home)
    ratio = large / small
    verdict("100,000 tasks against 10,000", f"{large:.1f} s / {small:.1f} s = {ratio:.1f}", ratio <= 13, "at most 13")
    verdict(
        "Peak memory",
        f"{peak:.0f} MB; {recovery_peak:.0f} MB to recover",
        max(peak, recovery_peak) < 1000,
        "under 1 GB",
    )
    verdict("%recover", f"{recovery:.1f} s, {recovery / large:.0%} of the run", recovery < large / 4, "under 25%")
