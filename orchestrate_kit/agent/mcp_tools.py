"""The tools of an MCP server, which runs over stdio for the length of one attempt."""

import asyncio
import base64
import importlib.util
import json
import re
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TextIO

from orchestrate_kit.agent import attachments
from orchestrate_kit.agent.replies import json_in
from orchestrate_kit.agent.tools import Tool, with_media
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.models.messages import Content, Media
from orchestrate_kit.workers import processes


def require_mcp() -> None:
    if not importlib.util.find_spec("mcp"):
        raise PlanError("MCP servers need this package's `mcp` extra. Install it, or run `pip install mcp`.")


@asynccontextmanager
async def served_by(command: str) -> AsyncIterator[list[Tool]]:
    """Starts an MCP server, and yields its tools until the block ends.

    The MCP session runs in an asyncio task of its own, so that our errors never pass through its task groups.
    """
    ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
    with tempfile.TemporaryFile("w+", errors="replace") as errors, processes.marked() as mark:
        session = asyncio.create_task(_hold(command, mark, errors, ready))
        try:
            either: list[asyncio.Future[Any]] = [ready, session]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not ready.done():
                errors.seek(0)
                cause = errors.read()[-2000:].strip() or session.exception()
                raise Failure(f"The MCP server `{command}` did not start: {cause}")
            yield ready.result()
        finally:
            session.cancel()
            session.add_done_callback(lambda done: done.cancelled() or done.exception())


def words_of(command: str, windows: bool = sys.platform == "win32") -> list[str]:
    """Splits a command into words as a shell would. On Windows a backslash is part of a path, and escapes nothing."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if windows else "\\"
    return list(words)


async def _hold(command: str, mark: dict[str, str], errors: TextIO, ready: "asyncio.Future[list[Tool]]") -> None:
    import mcp

    program, *arguments = words_of(command)
    server = mcp.StdioServerParameters(command=program, args=arguments, env=mark, cwd=Path.cwd())
    async with mcp.stdio_client(server, errors) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        pages = [await session.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await session.list_tools(params=mcp.types.PaginatedRequestParams(cursor=cursor)))
        ready.set_result([_tool(session, listed) for page in pages for listed in page.tools])
        await asyncio.Event().wait()


def _tool(session: Any, listed: Any) -> Tool:
    async def run(arguments: dict[str, Any]) -> Content:
        try:
            result = await session.call_tool(listed.name, arguments)
        except Exception as error:
            raise PlanError(f"The server failed: {error}") from None
        parts = list(map(_readable, result.content))
        texts = [part for part in parts if isinstance(part, str)]
        if result.structured_content is not None and not _is_repeated(result.structured_content, texts):
            texts.append(json.dumps(result.structured_content, ensure_ascii=False))
        if result.is_error:
            raise PlanError("\n".join(texts))
        return with_media("\n".join(texts), [part for part in parts if not isinstance(part, str)])

    only_reads = bool(listed.annotations and listed.annotations.read_only_hint)
    name = re.sub(r"[^\w-]", "_", listed.name, flags=re.ASCII)[:64]
    return Tool(name, listed.description or listed.name, listed.input_schema, run, only_reads)


def _readable(part: Any) -> str | Media:
    """One part of a result, as text or as a block. A part that no model can take is named, and the rest still count."""
    if part.type == "resource_link":
        return f"[A link to {part.name}: {part.uri}] {part.description or ''}".strip()
    content = part.resource if part.type == "resource" else part
    if isinstance(text := getattr(content, "text", None), str):
        return text
    try:
        data = base64.b64decode(getattr(content, "data", None) or getattr(content, "blob", ""))
        return attachments.block_of(data, f"The {getattr(content, 'mime_type', None) or part.type} content")
    except (PlanError, ValueError) as error:
        return f"[Left out. {error}]"


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Whether a tool's structured result is already in its text.

    Servers often give both, and wrap a plain value as `{"result": value}`.
    """
    shown = [*texts, *(json.loads(piece) for text in texts for piece in json_in(text))]
    return any(structured in (value, {"result": value}) for value in shown)
