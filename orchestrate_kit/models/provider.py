"""What we need of an API that serves models: its wire format, and a way to reach it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from orchestrate_kit.core.spec import Model
from orchestrate_kit.models import scripted
from orchestrate_kit.models.messages import Fault, Reply, Request

Body = dict[str, Any]  # a request in JSON's types


class Wire(Protocol):
    """An API's format. It needs no client and no key, so a stored reply can be found and read without either."""

    def body(self, request: Request, model: Model) -> Body: ...

    def reply_from(self, original: dict[str, Any], request: Request) -> Reply: ...

    def objections(self, request: Request, model: Model) -> Iterator[tuple[str, str]]:
        """Yields (plan key, reason) for each part of the request that the API would refuse or could not honour."""


class Provider(ABC):
    """Sends each request exactly once, through an SDK's client. `Caller` does the waiting, repeating and paying."""

    def __init__(self, model: Model, client: Any, owns_client: bool, is_scripted: bool) -> None:
        self.is_scripted = is_scripted
        self._model, self._owns_client = model, owns_client
        self._client = client.with_options(max_retries=0)  # the SDK's own retries could be billed without our knowing

    @property
    def caches_turns(self) -> bool:
        """Whether the API takes a request with `cache_turns`."""
        return True

    @staticmethod
    @abstractmethod
    def new_client(model: Model) -> Any:
        """Makes a client from the model's settings and the environment. Raises PlanError if there is no key."""

    @abstractmethod
    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        """Makes one call. `on_begin` is called as the reply starts to arrive, and `on_text` with each piece of its
        text. If the reply is not streamed, both are called when all of it is there."""

    async def count_tokens(self, request: Request) -> int | None:
        """Asks the API how many tokens the request has. Returns None if it cannot count them."""
        return None

    async def close(self) -> None:
        if self._owns_client:
            await self._client.close()

    def _headers(self, request: Request) -> dict[str, str]:
        return scripted.headers_for(request.asker) if self.is_scripted else {}

    def _without_key(self, text: str) -> str:
        """Removes the client's key from an error's text. A server may quote the key, and errors are stored."""
        for secret in (getattr(self._client, name, None) for name in ("api_key", "auth_token")):
            text = text.replace(secret, "[the key]") if isinstance(secret, str) and len(secret) >= 8 else text
        return text
