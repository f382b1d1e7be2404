"""Calls through OpenAI's SDK, to OpenAI or to any server that speaks its protocol. Replies are read as plain JSON."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Model
from orchestrate_kit.models import clients, transport
from orchestrate_kit.models.messages import Fault, Remedy, Reply, Request, Window
from orchestrate_kit.models.openai import chat, embeddings, faults, responses, streams
from orchestrate_kit.models.openai.windows import window_in
from orchestrate_kit.models.provider import ENDED_EARLY, EVERY_OTHER, NO_BATCHES, BatchResults, Body, Provider

_KEY_ENV = "OPENAI_API_KEY"
_COUNTED = ("model", "input", "instructions", "tools", "text", "reasoning")
_FILES_EXPIRE = {"anchor": "created_at", "seconds": 30 * 86_400}  # for a batch that is never collected
_SMALLER_BATCHES = "If it was too large, give the fan-out a `concurrency`, which is then the most rows in a batch."
_ASKING_SECONDS = 10.0


class OpenAIProvider(Provider):
    @staticmethod
    def new_client(model: Model) -> Any:
        if not (key := clients.own_key(model) or os.environ.get(_KEY_ENV)):
            raise PlanError(f"No key was found for `{model.id}`. Set {_KEY_ENV} in the environment, or give its `url`.")
        private = ["OpenAI-Organization", "OpenAI-Project", *clients.headers_set_by("OPENAI_CUSTOM_HEADERS")]
        headers = {name: f"Bearer {key}" if name.lower() == "authorization" else _sdk().omit for name in private}
        return _sdk().AsyncOpenAI(api_key=key, base_url=model.url, default_headers=headers if model.url else None)

    @staticmethod
    def client_at(url: str, key: str, is_async: bool) -> Any:
        make = _sdk().AsyncOpenAI if is_async else _sdk().OpenAI
        return make(base_url=f"{url}/v1", api_key=key, **clients.for_endpoint(is_async))

    async def send(
        self, request: Request, body: Body, on_begin: Callable[[], None], on_text: Callable[[str], None], streams: bool
    ) -> Reply | Fault:
        is_chat = "messages" in body
        endpoint = self.client.chat.completions if is_chat else self.client.responses
        named = {key: body[key] for key in ("model", "messages" if is_chat else "input")}
        if request.written and request.written.is_embedding:  # left to itself, the SDK would ask for base64
            endpoint, named["encoding_format"] = self.client.embeddings, body.get("encoding_format") or "float"
        others = {key: value for key, value in body.items() if key not in named}
        named |= {"stream": True, **({"stream_options": {"include_usage": True}} if is_chat else {})} if streams else {}
        timeout = _sdk().Timeout(None, connect=10)  # the task has a timeout of its own
        try:
            response = await endpoint.with_raw_response.create(
                **named, extra_body=others, extra_headers=self._headers(request), timeout=timeout
            )
        except Exception as error:
            return self._classify(error)
        on_begin()
        pieces: list[str] = []

        def note(text: str) -> None:
            pieces.append(text)
            on_text(text)

        try:
            answer = await self._read(response, is_chat, request, note)
        except _sdk().APIError as error:  # in the middle of a stream
            answer = replace(self._from_error(None, error.body or error.message), billed=True)
        except Exception as error:
            return Fault(Remedy.REPEAT, self._without_key(f"the reply broke off ({error})"), billed=True)
        finally:
            await response.http_response.aclose()
        is_turned_away = isinstance(answer, Fault) and answer.is_rate_limit
        return replace(answer, billed=False) if is_turned_away and not any(pieces) else answer

    async def _read(
        self, response: Any, is_chat: bool, request: Request, on_text: Callable[[str], None]
    ) -> Reply | Fault:
        if "text/event-stream" in response.headers.get("content-type", ""):
            events = aiter(response.parse(to=_sdk().AsyncStream[object]))
            answer = await (streams.whole_completion if is_chat else streams.whole_response)(events, on_text)
            return self._reply(answer, request) if answer else ENDED_EARLY
        text = (await response.http_response.aread()).decode(errors="replace")  # also if it was asked for a stream
        with suppress(ValueError):
            text = json.loads(text)
        if isinstance(reply := self._reply(text, request), Reply):
            on_text(reply.text)
        return reply

    def _reply(self, answer: Any, request: Request | None) -> Reply | Fault:
        if error := faults.error_in(answer):
            return replace(self._from_error(None, error), billed=True)
        try:
            other = embeddings.reply_from if request and request.written and embeddings.wrote(answer) else None
            return (chat.reply_from if chat.wrote(answer) else other or responses.reply_from)(answer, request)
        except (ValueError, LookupError, TypeError, AttributeError):
            start = self._without_key(answer if isinstance(answer, str) else json.dumps(answer))[:200]
            return Fault(
                Remedy.REPEAT, f"its answer is not a reply, so check its `url`. It began: {start}", billed=True
            )

    def _classify(self, error: Any) -> Fault:
        if isinstance(error, _sdk().APIConnectionError):
            return transport.no_response(error)
        if isinstance(error, _sdk().APIStatusError):
            return self._from_error(
                error.status_code, error.body or error.message, transport.retry_after(error.response)
            )
        problem = f"The client could not send the request: {type(error).__name__}: {error}"
        return Fault(Remedy.PAUSE, self._without_key(problem))

    def _from_error(self, status: int | None, body: Any, wait: float | None = None) -> Fault:
        key = self._model.key_env or ("`key_env`" if self._model.url else _KEY_ENV)
        fault = faults.from_error(status, body, key, wait)
        return replace(fault, message=self._without_key(fault.message), code=faults.code_in(body))

    async def count_tokens(self, request: Request, body: Body) -> int | None:
        if "messages" in body:
            return None
        try:
            counted = await self.client.responses.input_tokens.count(
                **{key: body[key] for key in _COUNTED if key in body}
            )
            return int(counted.input_tokens)
        except Exception:  # not every server counts, and the call itself will meet any real fault
            return None

    async def window(self, model: str, paths: tuple[str, ...], has_answered: bool) -> Window | None:
        for path in paths:
            with suppress(Exception):  # most servers lack most of these
                address, options = str(self.client.base_url.join(path)), {"timeout": _ASKING_SECONDS}
                if found := window_in(
                    await self.client.get(address, cast_to=object, options=options), model, has_answered
                ):
                    return found
        return None

    # Batches

    async def submit_batch(self, requests: Mapping[int, tuple[Request, Body]]) -> str | Fault:
        """All must have the same model and format."""
        path = "/v1/chat/completions" if "messages" in next(iter(requests.values()))[1] else "/v1/responses"
        lines = (
            {"custom_id": f"call-{number}", "method": "POST", "url": path, "body": body, **self._headers(request)}
            for number, (request, body) in requests.items()
        )
        content, file = "".join(f"{json.dumps(line)}\n" for line in lines).encode(), None
        try:
            file = await self.client.files.create(
                file=("requests.jsonl", content), purpose="batch", expires_after=_FILES_EXPIRE
            )
            batch = await self.client.batches.create(
                input_file_id=file.id, endpoint=path, completion_window="24h", output_expires_after=_FILES_EXPIRE
            )
            return str(batch.id)
        except Exception as error:
            fault = NO_BATCHES if transport.is_not_found(error) else self._classify(error)
            if file and not fault.billed:
                await self._delete(file.id)
            return fault if file else replace(fault, billed=False)

    async def collect_batch(self, batch: str) -> BatchResults | Fault | None:
        try:
            found = await self.client.batches.retrieve(batch)
            if found.status == "failed":  # it was refused as a whole, before any request was sent
                why = "; ".join(one.message or "" for one in (found.errors and found.errors.data) or ()).rstrip(".")
                return {EVERY_OTHER: Fault(Remedy.PAUSE, f"The API refused the batch: {why}. {_SMALLER_BATCHES}")}
            if found.status not in ("completed", "expired", "cancelled"):
                return None
            results: BatchResults = {}
            for file in filter(None, (found.error_file_id, found.output_file_id)):
                for line in map(json.loads, (await self.client.files.content(file)).content.splitlines()):
                    results[int(line["custom_id"].removeprefix("call-"))] = self._outcome(line)
            return results
        except Exception as error:
            return {} if transport.is_not_found(error) else self._classify(error)

    def _outcome(self, line: dict[str, Any]) -> Reply | Fault:
        """Only a request that was answered is billed."""
        response = line.get("response") or {}
        if response.get("status_code") == 200:
            return self._reply(response["body"], None)
        fault = self._from_error(response.get("status_code") or 408, response.get("body") or line.get("error"))
        return replace(fault, remedy=Remedy.REPEAT) if fault.remedy is Remedy.COOL_DOWN else fault  # that was hours ago

    async def discard_batch(self, batch: str) -> None:
        with suppress(_sdk().OpenAIError):
            found = await self.client.batches.retrieve(batch)
            for file in filter(None, (found.input_file_id, found.output_file_id, found.error_file_id)):
                await self._delete(file)

    async def _delete(self, file: str) -> None:
        with suppress(_sdk().OpenAIError):  # it expires anyway
            await self.client.files.delete(file)


def _sdk() -> Any:
    try:
        import openai
    except ImportError:
        raise PlanError("A model with `api: openai` needs the extra: pip install 'orchestrate-kit[openai]'.") from None
    return openai


def client_like(other: Any) -> Any:
    """Makes an OpenAI client, with a dummy key, that shares the server and the transport of an Anthropic client."""
    return _sdk().AsyncOpenAI(api_key="dummy", base_url=f"{other.base_url}v1", http_client=other._client)
