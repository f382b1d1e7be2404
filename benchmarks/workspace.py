"""How long a checkpoint of an unchanged workspace of 10,000 files takes: python benchmarks/workspace.py"""

import time
from functools import partial
from pathlib import Path

from timing import alternating, scratch, timed, verdict

from orchestrate_kit.workers.snapshots import Snapshots

if __name__ == "__main__":
    with scratch() as home, scratch() as workspace:
        for number in range(10_000):
            file = Path(workspace, f"folder{number // 100}", f"file{number}.txt")
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"{number}\n" * 200)
        time.sleep(0.1)  # a file that was written this instant is always read again
        checkpoint = partial(Snapshots(Path(home, "plan.files")).take, Path(workspace))
        first = timed(checkpoint)
        again = alternating({"again": partial(timed, checkpoint)}, 5)["again"]
    verdict(
        "Checkpoint of 10,000 unchanged files", f"{again:.2f} s (the first took {first:.2f} s)", again < 1, "under 1 s"
    )
