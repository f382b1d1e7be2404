"""What the live tree costs, in a real kernel with no browser attached: python benchmarks/tree.py"""

from functools import partial

from jupyter_client.manager import start_new_kernel
from timing import alternating, scratch, verdict

SETUP = """
%load_ext orchestrate_kit
import gc, itertools, os, time, ipywidgets
from orchestrate_kit import Plan
serial = itertools.count()
def noop(): return 1
def fresh(n):
    os.environ["ORCHESTRATE_HOME"], name = f"home{next(serial)}", "p"
    tasks = {f"t{i}": {"python": "noop", "needs": [f"t{i - 20}"] * (i >= 20)} for i in range(n)}
    globals()[name] = Plan({"tasks": tasks}, name)
    return name
def seconds(work, *arguments):
    gc.collect()  # or one trial pays for the garbage of the one before
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began
def verb(line): get_ipython().run_line_magic("plan", line)
def widgets_made(name):
    verb(f"status {name}")  # which closes the widgets of the tree before it
    return len(ipywidgets.widgets.widget._instances)
verb(f"run {fresh(10)}")
"""

if __name__ == "__main__":
    with scratch() as folder:
        manager, client = start_new_kernel(cwd=folder)

        def evaluate(expression: str, code: str = "") -> float:
            reply = client.execute_interactive(
                code or "pass", user_expressions={"it": expression}, output_hook=lambda _: None
            )
            return float(reply["content"]["user_expressions"]["it"]["data"]["text/plain"])

        evaluate("0", SETUP)
        paint = alternating({"paint": partial(evaluate, "seconds(verb, f'status {fresh(10_000)}')")}, 3)["paint"]
        verdict("First paint of 10,000 tasks", f"{paint:.2f} s", paint < 1, "under 1 s")
        few, many = (evaluate(f"widgets_made(fresh({n}))") for n in (10, 10_000))
        verdict("Widgets for 10 and 10,000 tasks", f"{few:.0f} and {many:.0f}", few == many, "equal")
        runs = {"watched": "seconds(verb, f'run {fresh(10_000)}')", "plain": "seconds(globals()[fresh(10_000)].run)"}
        times = alternating({name: partial(evaluate, code) for name, code in runs.items()}, 5)
        extra = times["watched"] / times["plain"] - 1
        verdict(
            "Watching a run of 10,000 no-op tasks", f"{extra:+.0%} on {times['plain']:.1f} s", extra < 0.1, "under 10%"
        )
        manager.shutdown_kernel(now=True)
