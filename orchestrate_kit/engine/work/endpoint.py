"""The HTTP server through which one attempt's code calls its models. It lives only while that code runs.

Once a call has to stop the attempt, as when the budget runs out, nothing that the code then does can count: it might
catch the error and return a result that lacks some replies. So its work is cancelled, and its result is dropped.
"""

import asyncio
import os
import re
import secrets
import socket
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from aiohttp import web

from orchestrate_kit.core.attempt import Failure, Stop
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.core.wording import listing, shorten
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.models.messages import Written
from orchestrate_kit.models.provider import Body
from orchestrate_kit.models.relay import answers, requests
from orchestrate_kit.models.relay.relay import Relay
from orchestrate_kit.models.relay.requests import Protocol, Refused
from orchestrate_kit.models.sizes import MAX_REQUEST_BYTES
from orchestrate_kit.workers.access import HOST, Access
from orchestrate_kit.workers.functions import describe

T = TypeVar("T")

MOST_AT_ONCE = 64  # requests that are being read or answered; any others wait their turn
_PROTOCOLS = {protocol.value: protocol for protocol in Protocol}
_OF_THE_SDKS = re.compile(r"(ANTHROPIC|OPENAI|AZURE_OPENAI)_\w*(KEY|TOKEN|SECRET|HEADERS|PROFILE|_ID)(_FILE)?")
_SHORTEST_SECRET = 8


class Endpoint:
    def __init__(
        self,
        attempt: AttemptContext,
        models: Mapping[str, Model],
        relay_for: Callable[[Model], Relay],
        default_limit: int,
        key_variables: set[str],
    ) -> None:
        """`models` are those that the code may call, by name. `key_variables` hold the keys of the plan's models."""
        self._attempt, self._relay_for, self._default_limit = attempt, relay_for, default_limit
        self._models = {model.id: model for model in reversed([*models.values()])} | dict(models)
        self._key, self._key_variables = f"ork-{secrets.token_urlsafe(24)}", key_variables
        self._room = asyncio.Semaphore(MOST_AT_ONCE)
        self._calls: dict[asyncio.Task[Body], Relay] = {}  # those that have not ended
        self._asked: Counter[tuple[Model, str]] = Counter()  # how often each request has been made
        self._undelivered: defaultdict[tuple[Model, str], deque[asyncio.Task[Body]]] = defaultdict(deque)
        self._order = count()
        self._stop: asyncio.Future[Stop] = asyncio.Future()
        self._is_open = True
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        self._listeners: list[asyncio.Server] = []

    async def serve(self, work: Callable[[Access], Awaitable[T]]) -> T:
        """Answers calls for as long as `work` runs, and gives its result. Raises Stop."""
        await self._listen_on(listener := socket.create_server((HOST, 0)))
        running = asyncio.ensure_future(
            work(Access(listener.getsockname()[1], self._key, self._hides, self._listen_on))
        )
        try:
            endings: list[asyncio.Future[Any]] = [running, self._stop]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            stop = self._stop.result() if self._stop.done() else None
            running.cancel()
            await self._end_calls(keep_those_under_way=True)
            if stop:
                raise stop
            return running.result()
        finally:
            running.cancel()
            for one in self._listeners:
                one.close()
            await self._end_calls(keep_those_under_way=False)
            for connection in self._server.connections:
                connection.force_close()
            await asyncio.gather(running, return_exceptions=True)

    async def _listen_on(self, listener: socket.socket) -> None:
        self._listeners.append(
            await asyncio.get_running_loop().create_server(self._server, sock=listener, backlog=1024)
        )

    async def _end_calls(self, keep_those_under_way: bool) -> None:
        """A call that is under way has been paid for, so it is worth waiting for its reply to go on record."""
        self._is_open = False
        for call, relay in self._calls.items():
            relay.is_wanted = False
            if not (keep_those_under_way and relay.is_under_way):
                call.cancel()
        if self._calls:
            await asyncio.wait(self._calls)

    def _hides(self, name: str, value: str) -> bool:
        return self._names_a_secret(name) or (len(value) >= _SHORTEST_SECRET and value in self._secrets)

    def _names_a_secret(self, name: str) -> bool:
        return name in self._key_variables or bool(_OF_THE_SDKS.fullmatch(name))

    @cached_property
    def _secrets(self) -> set[str]:
        found = {os.environ.get(name) for name in (*self._key_variables, "ANTHROPIC_API_KEY", "OPENAI_API_KEY")}
        for model in self._models.values():
            with suppress(PlanError):
                found |= self._relay_for(model).connection.provider().keys
        return set(filter(None, found))

    # One request

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        protocol = _PROTOCOLS.get(re.sub(r"^(/+v1)*/+", "", http.path))  # some programs add `/v1`, and some do not
        try:
            self._require_key(http.headers)
            if not protocol or http.method != "POST":
                paths = listing([f"/v1/{one}" for one in Protocol], len(Protocol))
                raise Refused(f"{http.method} {shorten(http.path, 80)} is not served here, but only {paths}.", 404)
            async with self._room:
                asked = requests.parsed(await _content_of(http), protocol)
                reply = await self._answer(asked, protocol, ",".join(http.headers.getall("anthropic-beta", ())))
        except Refused as refused:
            if refused.status not in (401, 402):
                self._attempt.transcript.add("refused", str(refused))
            api = protocol.api if protocol else "anthropic" if "anthropic-version" in http.headers else "openai"
            headers = {"x-should-retry": "false"}
            return web.json_response(answers.error(refused, api), status=refused.status, headers=headers)
        if asked.get("stream") and protocol is not Protocol.EMBEDDINGS:
            return web.Response(text=answers.stream(reply, protocol, asked), content_type="text/event-stream")
        return web.json_response(reply)

    def _require_key(self, headers: Mapping[str, str]) -> None:
        given = (headers.get("x-api-key", ""), headers.get("authorization", "").removeprefix("Bearer "))
        if not any(secrets.compare_digest(key.encode(errors="replace"), self._key.encode()) for key in given):
            raise Refused(
                "That is not this attempt's key. Use `task.key`, or the environment's.", 401, "invalid_api_key"
            )

    async def _answer(self, asked: Body, protocol: Protocol, betas: str) -> Body:
        """If the code hangs up, as on a timeout of its own, the call goes on. Its retry then gets that call's reply."""
        relay = self._relay_for(model := requests.model_for(asked, protocol, self._models))
        written = requests.written(asked, protocol, model, relay.connection.server(model), betas)
        if not self._is_open or self._stop.done():
            raise self._stopped()
        if waiting := self._undelivered.get(same := (model, written.hash)):
            call = waiting.popleft()
        else:
            numbered = replace(written, occurrence=self._asked[same], order=next(self._order))
            self._asked[same] += 1
            self._calls[call := asyncio.create_task(self._call(relay, numbered))] = relay
            call.add_done_callback(self._forget)
        try:
            await asyncio.wait([call])
        except asyncio.CancelledError:
            self._undelivered[same].append(call)
            raise
        if call.cancelled():
            raise self._stopped()
        return call.result()

    async def _call(self, relay: Relay, written: Written) -> Body:
        try:
            reply = await relay.relay(written, self._attempt.task, self._default_limit)
        except Refused:
            raise
        except Exception as error:
            if not self._stop.done():
                self._stop.set_result(error if isinstance(error, Stop) else Failure(describe(error)))
            raise self._stopped() from None
        if relay.is_under_way:  # the code must not act on a reply that a crash could take back
            await self._attempt.inbox.commit(lambda: None)
        return reply

    def _forget(self, call: asyncio.Task[Any]) -> None:
        del self._calls[call]
        if not call.cancelled():
            call.exception()  # which nobody may be left to ask for

    def _stopped(self) -> Refused:
        why = self._stop.result().detail if self._stop.done() else ""
        return Refused(f"The attempt has been stopped. {why}".strip(), 402)


async def _content_of(http: web.BaseRequest) -> bytes:
    try:
        return await http.clone(client_max_size=MAX_REQUEST_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        raise Refused(f"A request can hold {MAX_REQUEST_BYTES // 10**6} MB.", 413) from None
