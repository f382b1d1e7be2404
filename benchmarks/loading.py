"""`%load_ext orchestrate_kit` against importing LangGraph, each in a kernel that is already running."""

from functools import partial

from jupyter_client.manager import run_kernel
from timing import alternating, timed, verdict

CELLS = {"ours": "%load_ext orchestrate_kit", "LangGraph": "from langgraph.graph import StateGraph"}


def seconds(cell: str) -> float:
    with run_kernel() as kernel:

        def run(code: str) -> None:
            assert kernel.execute_interactive(code)["content"]["status"] == "ok"

        run("pass")
        return timed(partial(run, cell))


if __name__ == "__main__":
    took = alternating({name: partial(seconds, cell) for name, cell in CELLS.items()}, 7)
    figure = f"{took['ours']:.2f} s against {took['LangGraph']:.2f} s"
    verdict("%load_ext", figure, took["ours"] < took["LangGraph"], "faster than importing LangGraph")
