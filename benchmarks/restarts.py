"""Restarts a real kernel, as Jupyter's Restart Kernel does, while eight commands are running.

python benchmarks/restarts.py --restarts 30
"""

import argparse
import contextlib
import random
import time
from pathlib import Path

from jupyter_client.manager import start_new_kernel
from timing import scratch

from orchestrate_kit import Plan

CELL = """%%plan p --run
tasks:
  t: {for_each: range(8), retries: 0, shell: "touch on{{ item }}; test -e go || sleep 60; echo ok"}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restarts", type=int, default=30)
    restarts, chance = parser.parse_args().restarts, random.Random(0)
    with scratch() as folder, contextlib.chdir(folder):
        manager, client = start_new_kernel()
        try:
            for _ in range(restarts):
                client.execute("%load_ext orchestrate_kit")
                client.execute(CELL)
                awaited = chance.choice([1, 8, 8])  # some restarts come while commands are still being started
                while len(list(Path().glob("on*"))) < awaited:
                    time.sleep(0.01)
                manager.restart_kernel()
                client.wait_for_ready(timeout=60)
                plan = Plan.recover("p", {})
                assert set(plan.tasks.state.drop("t")) == {"QUEUED"}, plan.why()
                for mark in Path().glob("on*"):
                    mark.unlink()
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
        Path("go").touch()
        report = Plan.recover("p", {}).run()
        print(f"{restarts} restarts, then {report.outcome}. Attempts: {report.log.status.value_counts().to_dict()}")


if __name__ == "__main__":
    main()
