"""Quick rows on a local Dask cluster of two workers, in chunks and one at a time: python benchmarks/cluster.py"""

from distributed import Client, LocalCluster
from timing import scratch, timed

from orchestrate_kit import Plan
from orchestrate_kit.workers import chunks

ROWS = 2000
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


def rows_a_second(client: Client) -> float:
    with scratch() as home:
        plan = Plan({"tasks": {"rows": {"for_each": f"range({ROWS})", "python": lambda item: 2 * item}}}, home=home)
        seconds = timed(lambda: plan.run(executor=client))
        assert list(plan["rows"].result) == list(range(0, 2 * ROWS, 2))
    return ROWS / seconds


if __name__ == "__main__":
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        print(f"In chunks: {rows_a_second(client):,.0f} rows a second")
        chunks.QUICK_SECONDS = 0
        print(f"One at a time: {rows_a_second(client):,.0f} rows a second")
