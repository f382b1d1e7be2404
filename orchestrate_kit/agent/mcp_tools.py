"""The tools of an MCP server, which runs over stdio for the length of one attempt."""

import asyncio
import importlib.util
import re
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TextIO

from orchestrate_kit.agent.tools import Content, Tool
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.workers import processes


def require_mcp() -> None:
    if not importlib.util.find_spec("mcp"):
        raise PlanError("MCP servers need this package's `mcp` extra. Install it, or run `pip install mcp`.")


@asynccontextmanager
async def served_by(command: str) -> AsyncIterator[list[Tool]]:
    """The session lives in a task of its own, so that our errors never pass through its task groups."""
    ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
    with tempfile.TemporaryFile("w+", errors="replace") as errors, processes.marked() as mark:
        session = asyncio.create_task(_hold(command, mark, errors, ready))
        try:
            either: list[asyncio.Future[Any]] = [ready, session]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not ready.done():
                errors.seek(0)
                raise Failure(
                    f"The MCP server `{command}` did not start: {errors.read()[-2000:].strip() or session.exception()}"
                )
            yield ready.result()
        finally:
            session.cancel()
            session.add_done_callback(lambda done: done.cancelled() or done.exception())


async def _hold(command: str, mark: dict[str, str], errors: TextIO, ready: "asyncio.Future[list[Tool]]") -> None:
    import mcp

    program, *arguments = shlex.split(command)
    server = mcp.StdioServerParameters(command=program, args=arguments, env=mark, cwd=Path.cwd())
    async with mcp.stdio_client(server, errors) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        pages = [await session.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await session.list_tools(params=mcp.types.PaginatedRequestParams(cursor=cursor)))
        ready.set_result([_tool(session, listed) for page in pages for listed in page.tools])
        await asyncio.Event().wait()


def _tool(session: Any, listed: Any) -> Tool:
    from anthropic.lib.tools.mcp import mcp_content

    async def run(arguments: dict[str, Any]) -> Content:
        try:
            result = await session.call_tool(listed.name, arguments)
            blocks: list[Any] = [dict(mcp_content(part)) for part in result.content]
        except Exception as error:
            raise PlanError(f"The server failed: {error}") from None
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        if result.is_error:
            raise PlanError(text)
        return text if all(block["type"] == "text" for block in blocks) else blocks

    only_reads = bool(listed.annotations and listed.annotations.read_only_hint)
    return Tool(
        re.sub(r"[^\w-]", "_", listed.name, flags=re.ASCII)[:64],
        listed.description or listed.name,
        listed.input_schema,
        run,
        only_reads,
    )
