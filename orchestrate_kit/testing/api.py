"""The scripted API itself."""

import inspect
import json
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import anthropic
import httpx2

from orchestrate_kit.testing import rules, wire
from orchestrate_kit.testing.script import Fault, Reply, Request, Turns, as_reply, prompt_tokens
from orchestrate_kit.testing.server import serving

Script = Mapping[str, Any] | Callable[[Request], Any] | str | None


class ScriptedAPI:
    """Answers as `script` says, and refuses what the real API refuses.

    A script is an answer, or a mapping from task ids (or patterns such as `screen/*`) to answers. An answer
    is text, data to send as JSON, a ToolCall or a list of them, a Reply, a Fault, Turns, an iterator that
    gives one answer for each call, or a function (plain or async) from a Request to an answer.
    `judge` answers the judge's calls in the same way, and by default passes everything.
    """

    def __init__(self, script: Script = None, judge: Any = None) -> None:
        self.script = script
        self.judge = judge
        self.requests: list[Request] = []
        """Every call so far, in order."""

    @property
    def client(self) -> anthropic.AsyncAnthropic:
        """A real SDK client whose transport is this API."""
        transport = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        return anthropic.AsyncAnthropic(api_key="dummy", base_url="http://127.0.0.1:9", http_client=transport)

    @contextmanager
    def serve(self) -> Iterator[str]:
        """Serves this API on 127.0.0.1 for other processes, and gives its base URL."""
        with serving(self._handle) as url:
            yield url

    async def _handle(self, http: httpx2.Request) -> httpx2.Response:
        if not (http.headers.get("authorization") or http.headers.get("x-api-key")):
            return wire.error(Fault(401, "no credentials were sent"))
        if http.url.path == "/v1/messages/count_tokens":
            return httpx2.Response(200, json={"input_tokens": prompt_tokens(json.loads(http.content))})
        if (http.method, http.url.path) != ("POST", "/v1/messages"):
            return wire.error(Fault(404, f"{http.url.path} is not part of the scripted API"))
        request = Request(json.loads(http.content))
        self.requests.append(request)
        answer = await self._answer(request)
        if isinstance(answer, Fault) and not answer.stream:
            return wire.error(answer)
        reply = answer if isinstance(answer, Reply) else Reply("Half of a scripted reply")
        message = wire.message(request.body, reply, {"input_tokens": prompt_tokens(request.body)})
        request.usage = message["usage"]
        if not request.body.get("stream"):
            return httpx2.Response(200, json=message)
        return wire.stream(message, reply.seconds, answer if isinstance(answer, Fault) else None)

    async def _answer(self, request: Request) -> Reply | Fault:
        if objection := next(rules.objections(request.body), None):
            return Fault(400, objection)
        answer = self.judge if request.is_judge else self.script
        if isinstance(answer, Mapping) and not (request.is_judge and "passed" in answer):
            matches = (value for pattern, value in answer.items() if fnmatchcase(request.task, pattern))
            answer = answer[request.task] if request.task in answer else next(matches, None)
        try:
            while callable(answer) or inspect.isawaitable(answer) or isinstance(answer, Turns | Iterator):
                answer = await _unwrapped(answer, request)
        except Exception:
            return Fault(400, f"the script raised an error:\n{traceback.format_exc(limit=-3)}")
        if answer is None and request.is_judge:
            answer = {"passed": True, "reason": "A scripted verdict."}
        return as_reply(f"A scripted reply for {request.task}." if answer is None else answer)


async def _unwrapped(answer: Any, request: Request) -> Any:
    if isinstance(answer, Turns):
        return answer.answers[min(request.turn, len(answer.answers) - 1)]
    if isinstance(answer, Iterator):
        return next(answer, None)
    return answer(request) if callable(answer) else await answer
