"""What we need of an API that serves models."""

from collections.abc import Callable, Mapping
from typing import Protocol

from orchestrate_kit.models.messages import Fault, Reply, Request

BatchResults = dict[int, Reply | Fault]  # by the number that each request was submitted under


class Provider(Protocol):
    """It makes each call exactly once. Waiting, repeating and paying are the business of `Caller`."""

    async def send(
        self, request: Request, on_begin: Callable[[], None], on_text: Callable[[str], None]
    ) -> Reply | Fault:
        """Calls `on_begin` as the reply starts to arrive, and `on_text` with each piece of its text."""

    def measure(self, request: Request) -> tuple[int, int]:
        """The request's size in bytes as it would be sent, and how many images and PDFs it holds."""

    async def count_tokens(self, request: Request) -> int | None:
        """None if this provider cannot count."""

    async def submit_batch(self, requests: Mapping[int, Request]) -> str | Fault:
        """Returns the batch's id, or a fault if this provider has no batches."""

    async def collect_batch(self, batch: str) -> BatchResults | Fault | None:
        """None while it is still being processed. A batch that the API no longer has gives no results."""

    async def close(self) -> None: ...
