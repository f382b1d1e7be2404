"""Whether reading a plan file takes time in proportion to its length: python benchmarks/reading.py"""

import json
from functools import partial

from timing import alternating, timed, verdict

from orchestrate_kit.readers import formats
from orchestrate_kit.store.values import Codec

WORDS = "Some words about the task. " * 10
WRITERS = {
    "native": lambda n: "tasks:\n" + "".join(f"  t{i}: {WORDS}\n" for i in range(n)),
    "implementation": lambda n: "".join(f"## Task {i}: Title\n{WORDS}\n- [ ] Step\n" for i in range(n)),
    "speckit": lambda n: "".join(f"- [ ] T{i + 1} {WORDS} (depends on T{max(i, 1)})\n" for i in range(n)),
    "kiro": lambda n: "".join(f"- [ ] {i // 10}.{i % 10} {WORDS}\n" for i in range(n)),
    "checklist": lambda n: f"- [ ] {WORDS}\n" * n,
    "taskmaster": lambda n: json.dumps({"tasks": [{"id": i, "title": WORDS} for i in range(n)]}),
    "beads": lambda n: "".join(json.dumps({"id": f"b-{i}", "title": WORDS}) + "\n" for i in range(n)),
    "crewai": lambda n: "".join(
        f"t{i}:\n  description: {WORDS}\n  expected_output: x\n  context: []\n" for i in range(n)
    ),
}

if __name__ == "__main__":
    for name, write in WRITERS.items():
        times = alternating(
            {str(n): partial(timed, partial(formats.read, write(n), Codec({}), {})) for n in (500, 5000)}, 3
        )
        ratio = times["5000"] / times["500"]
        verdict(f"{name}, 5,000 tasks against 500", f"{ratio:.1f} times, {times['5000']:.2f} s", ratio < 20, "about 10")
