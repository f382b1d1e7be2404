"""What we need of an API that serves models: its wire format, and a way to reach it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from orchestrate_kit.core.spec import Model
from orchestrate_kit.models import clients, scripted
from orchestrate_kit.models.messages import Fault, Remedy, Reply, Request, Window
from orchestrate_kit.models.servers import Server

Body = dict[str, Any]  # a request in JSON's types
BatchResults = dict[int, Reply | Fault]  # by the number that each request was submitted under
EVERY_OTHER = 0  # in `BatchResults`, stands for the requests that are not listed

NO_BATCHES = Fault(Remedy.PAUSE, "This server or client has no batches. Remove `batch: true`.")
ENDED_EARLY = Fault(Remedy.REPEAT, "the reply ended before it was complete", billed=True)


class ReplyFormat(Protocol):
    def wrote(self, original: dict[str, Any]) -> bool:
        """Whether a reply is in this format."""

    def reply_from(self, original: dict[str, Any], request: Request | None = None) -> Reply: ...


class Wire(ReplyFormat, Protocol):
    """An API's format. It needs no client and no key, so a stored reply can be found and read without either."""

    def body(self, request: Request, server: Server) -> Body: ...


class Provider(ABC):
    """Sends each request exactly once, through an SDK's client. `Caller` does the waiting, repeating and paying."""

    def __init__(self, model: Model, client: Any, owns_client: bool, is_scripted: bool) -> None:
        self.is_scripted = is_scripted
        self._model, direct = model, clients.without_proxy(client)
        self._to_close = [*[client] * owns_client, *[direct] * (direct is not client)]
        self.client = direct.with_options(max_retries=0)  # the SDK's own retries could be billed without our knowing

    @property
    def caches_turns(self) -> bool:
        """Whether the API takes a request with `cache_turns`."""
        return True

    @staticmethod
    @abstractmethod
    def new_client(model: Model) -> Any:
        """Makes a client from the model's settings and the environment. Raises PlanError if there is no key."""

    @staticmethod
    @abstractmethod
    def client_at(url: str, key: str, is_async: bool) -> Any:
        """Makes a client of the API's own SDK for an attempt's endpoint."""

    @abstractmethod
    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        """Makes one call. `on_begin` is called as the reply starts to arrive, and `on_text` with each piece of its
        text. If the reply is not streamed, both are called when all of it is there."""

    async def count_tokens(self, request: Request, body: Body) -> int | None:
        """Asks the API how many tokens the request has. Returns None if it cannot count them."""
        return None

    async def window(self, model: str, paths: tuple[str, ...], has_answered: bool) -> Window | None:
        """Asks the server, at these paths, for a model's context window. Returns None if it does not say."""
        return None

    @abstractmethod
    async def submit_batch(self, requests: Mapping[int, tuple[Request, Body]]) -> str | Fault:
        """Submits numbered requests as one batch, and returns its id."""

    @abstractmethod
    async def collect_batch(self, batch: str) -> BatchResults | Fault | None:
        """Returns a batch's results, or None while it is being processed. One that the API has lost has no results."""

    async def discard_batch(self, batch: str) -> None:
        """Removes from the server what it can of a batch whose replies we have stored."""
        return

    async def close(self) -> None:
        for client in self._to_close:
            await client.close()

    def _headers(self, request: Request) -> dict[str, str]:
        betas = {"anthropic-beta": request.written.betas} if request.written and request.written.betas else {}
        return betas | (scripted.headers_for(request.asker) if self.is_scripted else {})

    @property
    def keys(self) -> set[str]:
        found = (getattr(self.client, name, None) for name in ("api_key", "auth_token"))
        return {key for key in found if isinstance(key, str) and len(key) >= 8}

    def _without_key(self, text: str) -> str:
        """Removes the client's key from an error's text. A server may quote the key, and errors are stored."""
        for key in self.keys:
            text = text.replace(key, "[the key]")
        return text
