"""What we need of an API that serves models: its wire format, and a way to reach it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from orchestrate_kit.core.spec import Model
from orchestrate_kit.models.messages import Fault, Reply, Request

BatchResults = dict[int, Reply | Fault]  # by the number that each request was submitted under
Body = dict[str, Any]  # a request as JSON's types


class Wire(Protocol):
    """An API's format. It needs no client and no key, so a stored reply can be found and read without either."""

    def body(self, request: Request, model: Model) -> Body: ...

    def reply_from(self, original: dict[str, Any], request: Request) -> Reply: ...

    def objections(self, request: Request, model: Model) -> Iterator[tuple[str, str]]:
        """What the API would refuse or could not honour: the plan's key that is at fault, and why."""


class Provider(Protocol):
    """It makes each call exactly once. Waiting, repeating and paying are the business of `Caller`."""

    is_scripted: bool
    caches_turns: bool  # whether it takes a request with `cache_turns`

    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        """Calls `on_begin` as the reply starts to arrive, and `on_text` with each piece of its text. Unless it is asked
        to stream, and can, it calls both when the whole reply is there."""

    async def count_tokens(self, request: Request) -> int | None:
        """None if this provider cannot count."""

    async def close(self) -> None: ...


class BatchProvider(Provider, Protocol):
    async def submit_batch(self, requests: Mapping[int, tuple[Request, Body]]) -> str | Fault:
        """Returns the batch's id, or a fault if the server has no batches."""

    async def collect_batch(self, batch: str) -> BatchResults | Fault | None:
        """None while it is still being processed. A batch that the API no longer has gives no results."""
