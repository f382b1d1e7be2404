"""The input tokens that 500 short rows send, against a plain SDK loop, as the scripted API counts them.

The day of work is a sample, a run, a rename, new rows, an edit to the prompt of a later step, and a restart. The plain
loop keeps nothing, so it runs again from the top each time.
"""

import asyncio
import shutil
from pathlib import Path
from typing import Any

from timing import scratch, verdict

from orchestrate_kit import Plan
from orchestrate_kit.testing import ScriptedAPI
from orchestrate_kit.testing.script import prompt_tokens

MODEL, ROWS, SAMPLE, ADDED = "claude-haiku-5-5", 500, 20, 25
LABEL = "Is this review positive or negative? Answer with one word.\n\n"
TEXTS = [f"Review {n}: the kettle boils quickly, but its lid began to rattle after {n % 40} days." for n in range(600)]
SUMMARIES = ("Sum up these counts: ", "Describe these counts in a sentence: ")


def scripted() -> ScriptedAPI:
    return ScriptedAPI("negative")


def tokens(api: ScriptedAPI) -> int:
    return sum(prompt_tokens(request.body) for request in api.requests)


def plain(api: ScriptedAPI, rows: int, summary: str | None) -> None:
    async def ask(text: str) -> Any:
        return await api.client.messages.create(
            model=MODEL, max_tokens=100, messages=[{"role": "user", "content": text}]
        )

    async def loop() -> None:
        labels = [await ask(LABEL + text) for text in TEXTS[:rows]]
        if summary:
            await ask(f"{summary}{len(labels)}")

    asyncio.run(loop())


def ours(api: ScriptedAPI, home: Path, rows: int, name: str = "label", summary: str = SUMMARIES[0]) -> Plan:
    tasks = {name: {"for_each": "texts", "prompt": LABEL + "{{ item }}"}, "summary": f"{summary}{{{{ len({name}) }}}}"}
    defaults = {"bare": True, "model": MODEL, "max_tokens": 100}
    return Plan({"defaults": defaults, "tasks": tasks}, "sent", {"texts": TEXTS[:rows]}, home, api.client)


def compare(what: str, kit: ScriptedAPI, loop: ScriptedAPI, most: float) -> None:
    ratio = tokens(kit) / tokens(loop)
    verdict(what, f"{tokens(kit):,} / {tokens(loop):,} tokens = {ratio:.2f}", ratio <= most, f"at most {most}")


if __name__ == "__main__":
    with scratch() as folder:
        kit, loop = scripted(), scripted()
        assert ours(kit, Path(folder, "once"), ROWS).run().outcome == "finished"
        plain(loop, ROWS, SUMMARIES[0])
        compare("The first run", kit, loop, 1.15)

        kit, loop, home, more = scripted(), scripted(), Path(folder, "day"), ROWS + ADDED
        ours(kit, home, ROWS).run(sample=SAMPLE)
        plain(loop, SAMPLE, None)
        for rows, name, summary in [
            (ROWS, "label", SUMMARIES[0]),
            (ROWS, "tone", SUMMARIES[0]),
            (more, "tone", SUMMARIES[0]),
            (more, "tone", SUMMARIES[1]),
        ]:
            assert ours(kit, home, rows, name, summary).run().outcome == "finished"
            plain(loop, rows, summary)
        restarted = shutil.copytree(home, Path(folder, "restarted"))  # of which this process has nothing in memory
        assert ours(kit, restarted, more, "tone", SUMMARIES[1]).run().outcome == "finished"
        plain(loop, more, SUMMARIES[1])
        compare("A day of work", kit, loop, 0.25)
