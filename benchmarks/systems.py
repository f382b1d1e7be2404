"""Each system that is compared, as a context that opens its store and gives a function that runs a graph."""

import asyncio
import sqlite3
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, Any, TypedDict

from shapes import Graph

Results = dict[str, int]
Run = Callable[[Graph], Results]
CONCURRENCY = 16
QUIET = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",  # binds 127.0.0.1
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "90",
    "PREFECT_LOGGING_LEVEL": "ERROR",
    "PREFECT_LOGGING_TO_API_ENABLED": "false",
}


def work(name: str, seconds: float, inputs: Sequence[int]) -> int:
    if seconds:
        time.sleep(seconds)
    return zlib.crc32(f"{name}:{sum(inputs)}".encode())


def sequential(graph: Graph) -> Results:
    results: Results = {}
    for name, deps, seconds in graph:
        results[name] = work(name, seconds, [results[d] for d in deps])
    return results


@contextmanager
def duckdb_floor(store: Path) -> Iterator[Run]:
    """The least a durable loop can do: commit results in groups, then start what they free."""
    import duckdb

    def run(graph: Graph) -> Results:
        spec = {name: (deps, seconds) for name, deps, seconds in graph}
        sorter = TopologicalSorter({name: deps for name, deps, _ in graph})
        sorter.prepare()
        results: Results = {}
        finished: SimpleQueue[tuple[str, int]] = SimpleQueue()
        runnable: deque[str] = deque()
        events: list[tuple[str, str]] = []
        running = 0

        def one(name: str) -> None:
            deps, seconds = spec[name]
            finished.put((name, work(name, seconds, [results[d] for d in deps])))

        with ThreadPoolExecutor(CONCURRENCY) as pool:
            while True:
                runnable.extend(sorter.get_ready())
                starting = [runnable.popleft() for _ in range(min(len(runnable), CONCURRENCY - running))]
                events += [(name, "started") for name in starting]
                db.execute(
                    "INSERT INTO events SELECT unnest($1), unnest($2)", list(map(list, zip(*events, strict=True)))
                )
                events.clear()
                for name in starting:
                    pool.submit(one, name)
                running += len(starting)
                if not running:
                    return results
                while running and (not events or not finished.empty()):
                    name, results[name] = value = finished.get()
                    events.append((name, str(value[1])))
                    sorter.done(name)
                    running -= 1

    with duckdb.connect(store / "floor.duckdb") as db:
        db.execute("CREATE TABLE events (task TEXT, value TEXT)")
        yield run


def kit_task(task: Any, seconds: float) -> int:
    return work(task.id, seconds, list(task.inputs.values()))


def kit_plan(graph: Graph, store: Path) -> Any:
    from orchestrate_kit import Plan

    tasks = {name: {"python": "kit_task", "needs": deps, "args": {"seconds": s}} for name, deps, s in graph}
    return Plan({"tasks": tasks}, name="bench", namespace={"kit_task": kit_task}, home=store)


@contextmanager
def orchestrate_kit(store: Path) -> Iterator[Run]:
    """This project, through its public API and with its default durability."""
    from orchestrate_kit.store.database import connect

    connect(store / "bench.duckdb").close()
    yield lambda graph: dict(kit_plan(graph, store).run(concurrency=CONCURRENCY).results)


def merge(state: Results, writes: Sequence[Results]) -> Results:
    return state | {name: value for write in writes for name, value in write.items()}


@contextmanager
def saver(store: Path) -> Iterator[Any]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(store / "langgraph.db")) as checkpointer:
        checkpointer.setup()
        yield checkpointer


def invoke(app: Any, threads: int = CONCURRENCY) -> Any:
    """Start the one LangGraph thread, or resume it if the store already holds it."""
    config = {"configurable": {"thread_id": "1"}, "recursion_limit": 10**6, "max_concurrency": threads}
    return app.invoke(None if app.checkpointer.get_tuple(config) else {}, config, durability="sync")


@contextmanager
def langgraph_graph(store: Path, send: bool = False) -> Iterator[Run]:
    """StateGraph with a node per task or, with send, one node that Send fans out."""
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    class State(TypedDict):
        results: Annotated[Results, DeltaChannel(merge, snapshot_frequency=1000)]

    def node(name: str, deps: list[str], seconds: float, state: State) -> State:
        return {"results": {name: work(name, seconds, [state["results"][d] for d in deps])}}

    def run(graph: Graph) -> Results:
        builder: Any = StateGraph(State)
        if send:
            depth: dict[str, int] = {}
            waves: dict[int, Graph] = {}
            for name, deps, seconds in graph:
                depth[name] = 1 + max((depth[d] for d in deps), default=0)
                waves.setdefault(depth[name], []).append((name, deps, seconds))
            done, after = 0, {}
            for wave in waves.values():
                after[done] = wave
                done += len(wave)

            def fan_out(state: State) -> list[Send]:
                got = state["results"]
                return [Send("task", (n, s, [got[d] for d in ds])) for n, ds, s in after.get(len(got), [])]

            builder.add_node("plan", lambda state: None)
            builder.add_node("task", lambda args: {"results": {args[0]: work(*args)}})
            builder.add_edge(START, "plan").add_edge("task", "plan")
            builder.add_conditional_edges("plan", fan_out)
        else:
            for name, deps, seconds in graph:
                builder.add_node(name, partial(node, name, deps, seconds))
                builder.add_edge(deps if len(deps) > 1 else (deps or [START])[0], name)
        return dict(invoke(builder.compile(checkpointer))["results"])

    with saver(store) as checkpointer:
        yield run


@contextmanager
def langgraph_task(store: Path) -> Iterator[Run]:
    """Functional API. Replay matches tasks by call order, so calls go in a fixed order.

    Each task waits on its dependencies' futures. The window keeps threads free for
    checkpoint writes, which share the pool and would otherwise queue behind all tasks.
    """
    from langgraph.func import entrypoint, task

    slots, window = threading.Semaphore(CONCURRENCY), threading.Semaphore(4 * CONCURRENCY)

    @task
    def one(name: str, seconds: float, deps: list[Future[int]]) -> int:
        inputs = [dep.result() for dep in deps]
        with slots:
            return work(name, seconds, inputs)

    def run(graph: Graph) -> Results:
        @entrypoint(checkpointer)
        def main(_: Any) -> Results:
            futures: dict[str, Future[int]] = {}
            for name, deps, seconds in graph:
                window.acquire()
                futures[name] = one(name, seconds, [futures[d] for d in deps])
                futures[name].add_done_callback(lambda _: window.release())
            return {name: future.result() for name, future in futures.items()}

        return dict(invoke(main, threads=8 * CONCURRENCY))

    with saver(store) as checkpointer:
        yield run


@contextmanager
def dbos(store: Path) -> Iterator[Run]:
    """One workflow of concurrent steps; reserved step ids keep replay deterministic."""
    from dbos import DBOS, SetWorkflowID

    path = store / "dbos.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode=WAL")  # its faster mode

    @DBOS.workflow()
    async def main(graph: Graph) -> Results:
        slots = asyncio.Semaphore(CONCURRENCY)
        tasks: dict[str, asyncio.Task[int]] = {}

        async def one(step: Any, name: str, deps: list[str], seconds: float) -> int:
            inputs = [await tasks[d] for d in deps]
            async with slots:
                return int(await step.run_async({"name": name}, work, name, seconds, inputs))

        for name, deps, seconds in graph:
            tasks[name] = asyncio.create_task(one(DBOS.reserve_step(), name, deps, seconds))
        return {name: await pending for name, pending in tasks.items()}

    def run(graph: Graph) -> Results:
        with SetWorkflowID("1"):
            return asyncio.run(main(graph))

    url = f"sqlite:///{path}"
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy()


@contextmanager
def prefect(store: Path) -> Iterator[Run]:
    """Submitted tasks with persisted results, against a temporary local server."""
    from prefect import flow, task
    from prefect.server.api.server import SubprocessASGIServer
    from prefect.task_runners import ThreadPoolTaskRunner

    one: Any = task(persist_result=True)(work)
    runner: Any = ThreadPoolTaskRunner(max_workers=CONCURRENCY)

    def run(graph: Graph) -> Results:
        @flow(task_runner=runner)
        def main() -> Results:
            futures: dict[str, Any] = {}
            for name, deps, seconds in graph:
                futures[name] = one.submit(name, seconds, [futures[d] for d in deps])
            return {name: future.result() for name, future in futures.items()}

        return main()

    flow(name="start-server")(lambda: None)()
    try:
        yield run
    finally:
        SubprocessASGIServer().stop()


LANGGRAPH = "langgraph.graph langgraph.func langgraph.checkpoint.sqlite"
# The modules that are imported before the clock starts, and the context.
SYSTEMS: dict[str, tuple[str, Callable[[Path], AbstractContextManager[Run]]]] = {
    "duckdb_floor": ("duckdb pandas", duckdb_floor),
    "orchestrate_kit": ("orchestrate_kit.plan pandas", orchestrate_kit),
    "langgraph_graph": (LANGGRAPH, langgraph_graph),
    "langgraph_send": (LANGGRAPH, partial(langgraph_graph, send=True)),
    "langgraph_task": (LANGGRAPH, langgraph_task),
    "dbos": ("dbos", dbos),
    "prefect": ("prefect.flows prefect.tasks prefect.task_runners", prefect),
}
