"""A function call or a command, described so that it can be done here or on a cluster's worker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.fingerprint.functions import recorded
from orchestrate_kit.workers.access import Access
from orchestrate_kit.workers.child import run_in_child
from orchestrate_kit.workers.clock import Clock
from orchestrate_kit.workers.functions import run_in_thread
from orchestrate_kit.workers.sandbox import Confinement
from orchestrate_kit.workers.shell import run_command
from orchestrate_kit.workers.stdout import printing_to


class WorkItem(Record, frozen=True):
    work: Callable[[], Any] | str  # a function, or a script
    timeout: float | None = None
    folder: Path | None = None  # its workspace
    confinement: Confinement | None = None  # for a script
    needs_own_process: bool = False  # for a function: it is to find its endpoint in the environment

    @property
    def _fits_a_thread(self) -> bool:
        """Whether the work can run in a thread, which can be neither stopped nor given a folder of its own."""
        return self.timeout is None and self.folder is None and not self.needs_own_process

    def run(self, transcript: Transcript, clock: Clock, access: Access | None = None) -> Awaitable[Any]:
        """Runs the work on this machine. The caller applies the timeout, through `clock`."""
        if isinstance(self.work, str):
            return run_command(self.work, transcript, self.folder, self.confinement, access)
        if self._fits_a_thread:
            return run_in_thread(self.work, transcript)
        return self._run_in_child(self.work, transcript, clock, access)

    async def _run_in_child(
        self, work: Callable[[], Any], transcript: Transcript, clock: Clock, access: Access | None
    ) -> Any:
        with ExitStack() as starting:
            starting.enter_context(clock.stopped())
            return await run_in_child(work, transcript, starting.close, self.folder, access)

    def run_on_worker(self, transcript: Transcript, notebook_folder: Path) -> Any:
        """Runs the work on a cluster's worker, and blocks until it ends.

        The timeout is applied here, so that time spent in the cluster's queue does not count.
        """
        if self.folder and not self.folder.is_dir():
            raise Failure(f"The worker cannot see {self.folder}. A workspace needs a file system that both share.")
        if callable(self.work) and self._fits_a_thread:
            with printing_to(transcript.add("printed").append), recorded(transcript.accesses):
                return self.work()
        item = replace(self, folder=self.folder or (notebook_folder if notebook_folder.is_dir() else None))

        async def run(clock: Clock) -> Any:
            return await clock.limit(self.timeout, item.run(transcript, clock))

        return asyncio.run(run(Clock()))
