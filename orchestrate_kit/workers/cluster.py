"""Sends work items to a `concurrent.futures.Executor` or a Dask client, and brings back what became of them."""

import asyncio
import hashlib
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from orchestrate_kit.core.attempt import Ending, Outcome, PermanentFailure, Stop, StopRun, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.task import Reason
from orchestrate_kit.core.wording import sentence, shorten
from orchestrate_kit.workers import remote
from orchestrate_kit.workers.functions import Answer
from orchestrate_kit.workers.pickler import notebook_cells, pickled
from orchestrate_kit.workers.remote import Parcel
from orchestrate_kit.workers.threads import in_thread
from orchestrate_kit.workers.work_items import WorkItem

T = TypeVar("T")

LARGE_BYTES = 32_768
KEPT_BYTES = 256 * 2**20
POLL_SECONDS = 1.0


def cluster_for(executor: Any) -> "Cluster":
    """Wraps an executor or a Dask client. Raises PlanError for anything else."""
    distributed = if_imported("distributed")
    if distributed and isinstance(executor, distributed.Client):
        return _DaskCluster(executor)
    if isinstance(executor, Executor):
        return _Threads(executor) if isinstance(executor, ThreadPoolExecutor) else Cluster(executor)
    hint = " Pass `distributed.Client(cluster)`." if hasattr(executor, "scheduler_address") else ""
    raise PlanError(
        f"`executor` must be a concurrent.futures.Executor or a Dask client, not a {type(executor).__name__}.{hint}"
    )


class Cluster:
    """An executor whose workers are other processes. One is made for each run."""

    def __init__(self, executor: Executor) -> None:
        self.size: int | None = getattr(executor, "_max_workers", None)
        self._executor = executor
        self._folder = Path.cwd()
        self._parcels: OrderedDict[Hashable, Parcel] = OrderedDict()

    async def follow_size(self, on_change: Callable[[], None]) -> None:
        """Keeps `size` current, until it is cancelled."""

    def pack(self, key: Hashable, load: Callable[[], Any], into: list[Parcel]) -> Any:
        """Returns what to put in a work item in place of a value: a `Parcel`, which unpickles as that value.

        A large value is loaded and pickled once for all the work items that share its `key`, and is added to `into` to
        be sent separately.
        """
        parcel = self._parcels.pop(key, None) or _parcel(_pickled(load()))
        if parcel.digest:
            into.append(parcel)
            self._parcels[key] = parcel
            while len(self._parcels) > 1 and sum(len(kept.data) for kept in self._parcels.values()) > KEPT_BYTES:
                self._forget(self._parcels.popitem(last=False)[1])
        return parcel

    async def run(self, item: WorkItem, parcels: list[Parcel], transcript: Transcript) -> Any:
        return (await self._send(item, parcels)).unpack(transcript)

    async def _send(self, item: WorkItem, parcels: list[Parcel]) -> Answer:
        """Submits a work item, and submits it again with its parcels' bytes if the worker turns out to lack them.

        A plain executor cannot say which worker has which parcel, so the first try names them without sending them.
        """
        data = _pickled((item, self.pack("cells", notebook_cells, parcels)))
        answer = await self._submit(partial(self._serve, data, parcels, self._first_offer))
        answer = answer or await self._submit(partial(self._serve, data, parcels, lambda parcel: parcel.data))
        assert answer
        return answer

    def _serve(self, data: bytes, parcels: list[Parcel], offer: Callable[[Parcel], object]) -> "Future[Answer | None]":
        offered: Any = {parcel.digest: offer(parcel) for parcel in parcels}
        return self._executor.submit(remote.serve_pickled, data, offered, self._folder)

    def _first_offer(self, parcel: Parcel) -> object:
        """What to send for a parcel on the first try. None tells the worker to use the copy that it may have."""
        return None

    def _forget(self, parcel: Parcel) -> None:
        """Called when a parcel is no longer kept here."""

    async def _submit(self, submit: "Callable[[], Future[T]]") -> T:
        try:
            future = await in_thread(submit)
        except Exception as refusal:
            raise StopRun(Outcome.PAUSED, f"The executor takes no more work: {_as_sentence(refusal)}") from None
        try:
            await asyncio.wait([waited := asyncio.wrap_future(future)])
        finally:
            waited.cancel()
        if waited.cancelled() or self._is_a_loss(error := waited.exception()):
            raise Stop(Ending.LOST, Reason.LOST, "Its worker ended while it was running.")
        if error:
            raise StopRun(
                Outcome.PAUSED,
                f"The executor cannot run tasks: {_as_sentence(error)} "
                "Its workers need the same versions of Python and orchestrate_kit as this process.",
            )
        return waited.result()

    def _is_a_loss(self, error: BaseException | None) -> bool:
        return isinstance(error, BrokenExecutor)


class _Threads(Cluster):
    """A thread pool. Its workers share our memory, so nothing is pickled."""

    def pack(self, key: Hashable, load: Callable[[], Any], into: list[Parcel]) -> Any:
        return load()

    async def _send(self, item: WorkItem, parcels: list[Parcel]) -> Answer:
        return await self._submit(partial(self._executor.submit, remote.serve, item, self._folder))


class _DaskCluster(Cluster):
    def __init__(self, client: Any) -> None:
        if client.asynchronous or client.status != "running":
            raise PlanError("The Dask client is closed or asynchronous. Make one with `distributed.Client(cluster)`.")
        super().__init__(client.get_executor(pure=False))
        self._client = client
        self._shared: dict[str, Any] = {}
        self.size = self._threads()

    def _threads(self) -> int:
        return sum(self._client.nthreads().values())

    async def follow_size(self, on_change: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Exception):  # if Dask's scheduler is gone, the work items will report it
                if (size := await in_thread(self._threads)) != self.size:
                    self.size = size
                    on_change()

    def _first_offer(self, parcel: Parcel) -> object:
        """A Dask future for the parcel's bytes. We avoid `scatter`, whose data would be lost with its worker."""
        import dask

        with _offering, dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
            if parcel.digest not in self._shared:
                self._shared[parcel.digest] = self._client.submit(bytes, parcel.data, key=f"input-{parcel.digest}")
            return self._shared[parcel.digest]

    def _forget(self, parcel: Parcel) -> None:
        self._shared.pop(parcel.digest, None)

    def _is_a_loss(self, error: BaseException | None) -> bool:
        return isinstance(error, sys.modules["distributed"].KilledWorker | CancelledError)


_offering = threading.Lock()


def _parcel(data: bytes) -> Parcel:
    return Parcel(data, hashlib.blake2b(data, digest_size=16).hexdigest() if len(data) >= LARGE_BYTES else "")


def _pickled(value: object) -> bytes:
    try:
        return pickled(value)
    except Exception as error:
        raise PermanentFailure(
            f"Something that the function uses cannot be sent to a worker ({error}). Create it inside the function."
        ) from None


def _as_sentence(error: BaseException) -> str:
    return sentence(shorten(f"{type(error).__name__}: {error}", 300))
