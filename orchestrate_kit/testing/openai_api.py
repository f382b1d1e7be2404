"""The paths of OpenAI's API, and of the servers that speak its protocol."""

import asyncio
import email
import json
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import httpx2

from orchestrate_kit.testing import chat, embeddings, responses
from orchestrate_kit.testing.script import ASKER, Fault, Reply, Request, Server, prompt_tokens

_NOT_FOUND = Fault(404, "It is not part of the scripted API")


class OpenAIPaths:
    def __init__(
        self,
        answer: Callable[[Request], Awaitable[Reply | Fault]],
        note: Callable[[Request], None],
        batches: dict[str, list[dict[str, Any]]],
    ) -> None:
        """`note` is told of each request, and `batches` is given the lines of each batch's results."""
        self._answer, self._note, self.batches = answer, note, batches
        self.files: dict[str, bytes] = {}
        self._files_of: dict[str, dict[str, str]] = {}  # by batch

    async def handle(
        self, http: httpx2.Request, path: list[str], server: Server, hold_batches: bool
    ) -> httpx2.Response:
        match http.method, path:
            case "POST", ["chat", "completions"] | ["responses"]:
                request = Request(json.loads(http.content), _asker=json.loads(http.headers.get(ASKER, "{}")))
                return await self._respond(request, server)
            case "POST", ["embeddings"]:
                self._note(
                    request := Request(json.loads(http.content), _asker=json.loads(http.headers.get(ASKER, "{}")))
                )
                return embeddings.respond(request)
            case "POST", ["responses", "input_tokens"]:
                return httpx2.Response(200, json={"input_tokens": prompt_tokens(json.loads(http.content))})
            case "POST", ["files"]:
                form = email.message_from_bytes(
                    f"content-type: {http.headers['content-type']}\n\n".encode() + http.content
                )
                [content] = (part.get_payload(decode=True) for part in form.walk() if part.get_filename())
                return httpx2.Response(200, json={"id": self._keep(content)})
            case "GET", ["files", file, "content"] if file in self.files:
                return httpx2.Response(200, content=self.files[file])
            case "DELETE", ["files", file] if self.files.pop(file, None):
                return httpx2.Response(200, json={"id": file, "deleted": True})
            case "POST", ["batches"]:
                return await self._accept_batch(json.loads(http.content), replace(server, service_tier="batch"))
            case "GET", ["batches", batch] if batch in self.batches:
                ended = {} if hold_batches else {"status": "completed", **self._files_of[batch]}
                return httpx2.Response(200, json={"id": batch, "status": "in_progress", **ended})
            case "GET", ["api", "ps"] if server.cuts_prompts and server.tells_window:
                loaded = [{"name": "whichever was last asked", "context_length": server.window}]
                return httpx2.Response(200, json={"models": loaded})
            case "GET", ["props"] if server.window and server.tells_window and not server.cuts_prompts:
                return httpx2.Response(200, json={"default_generation_settings": {"n_ctx": server.window}})
        return chat.error(_NOT_FOUND)

    async def _respond(self, request: Request, server: Server) -> httpx2.Response:
        if isinstance(answer := await self._bill(request, server), Fault):
            return chat.error(answer)
        whole, scripted = answer
        fault, seconds = (scripted, 0.0) if isinstance(scripted, Fault) else (None, scripted.seconds)
        if request.body.get("stream"):
            events = chat.events(whole, request.body) if "choices" in whole else responses.events(whole)
            return chat.stream(list(events), seconds, fault)
        if fault and fault.stream != "error":
            raise httpx2.RemoteProtocolError("the connection was closed before the reply was complete")
        await asyncio.sleep(seconds)
        return httpx2.Response(200, json=chat.error_body(fault) if fault else whole)

    async def _bill(self, request: Request, server: Server) -> tuple[dict[str, Any], Reply | Fault] | Fault:
        """Answers and bills a request. Returns the reply with the script's answer, or else the HTTP error."""
        self._note(request)
        body, is_chat = request.body, "messages" in request.body
        for objections in ((chat if is_chat else responses).objections(body), chat.refusals_of(server, body)):
            if objection := next(objections, None):
                return Fault(400, objection)
        answer = await self._answer(request)
        if isinstance(answer, Fault) and not answer.stream:
            return answer
        reply = answer if isinstance(answer, Reply) else Reply("Half of a scripted reply")
        whole = (chat.completion if is_chat else responses.response)(body, reply, server)
        usage = whole["usage"]
        request.usage = {
            "input_tokens": usage["prompt_tokens" if is_chat else "input_tokens"],
            "output_tokens": usage["completion_tokens" if is_chat else "output_tokens"],
            "service_tier": server.service_tier,
            **({"cost": usage["cost"]} if "cost" in usage else {}),
        }
        return whole, answer

    async def _accept_batch(self, asked: dict[str, Any], server: Server) -> httpx2.Response:
        entries = [json.loads(line) for line in self.files[asked["input_file_id"]].splitlines()]
        is_mixed = len({(entry["url"], entry["body"]["model"]) for entry in entries}) > 1
        if is_mixed or len({entry["custom_id"] for entry in entries}) != len(entries):
            return chat.error(Fault(400, "a batch has one model and one endpoint, and each request its own custom_id"))
        lines: list[dict[str, Any]] = []
        for entry in entries:
            answer = await self._bill(Request(entry["body"], _asker=json.loads(entry.get(ASKER, "{}"))), server)
            lines.insert(0, {"custom_id": entry["custom_id"], **_result(answer)})  # the API keeps no order
        batch, files = f"batch_{uuid.uuid4().hex}", {"input_file_id": asked["input_file_id"]}
        for name, is_answered in (("output_file_id", True), ("error_file_id", False)):
            if some := [line for line in lines if ((line["response"] or {}).get("status_code") == 200) == is_answered]:
                files[name] = self._keep("".join(f"{json.dumps(line)}\n" for line in some).encode())
        self.batches[batch], self._files_of[batch] = lines, files
        return httpx2.Response(200, json={"id": batch, "status": "validating"})

    def _keep(self, content: Any) -> str:
        self.files[file := f"file-{uuid.uuid4().hex}"] = content
        return file


def _result(answer: tuple[dict[str, Any], object] | Fault) -> dict[str, Any]:
    if not isinstance(answer, Fault):
        return {"response": {"status_code": 200, "body": answer[0]}, "error": None}
    if answer.status == 408:
        return {"response": None, "error": {"code": "batch_expired", "message": "The completion window expired."}}
    return {"response": {"status_code": answer.status, "body": chat.error_body(answer)}, "error": None}
