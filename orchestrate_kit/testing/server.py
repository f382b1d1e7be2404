"""Serves a transport's handler over HTTP on loopback, one request to a connection."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import parse_headers
from io import BytesIO

import httpx2

Handler = Callable[[httpx2.Request], Awaitable[httpx2.Response]]


@contextmanager
def serving(handle: Handler) -> Iterator[str]:
    started: Future[tuple[int, Callable[[], object]]] = Future()

    async def serve() -> None:
        done = asyncio.Event()
        with closing(await asyncio.start_server(partial(_converse, handle), "127.0.0.1", 0, backlog=1024)) as server:
            stop = partial(asyncio.get_running_loop().call_soon_threadsafe, done.set)
            started.set_result((server.sockets[0].getsockname()[1], stop))
            await done.wait()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="scripted API", daemon=True)
    thread.start()
    port, stop = started.result(timeout=30)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        stop()
        thread.join()


async def _converse(handle: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError, httpx2.TransportError):
        first, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
        method, path, _ = first.decode().split()
        headers = parse_headers(BytesIO(rest))
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        request = httpx2.Request(method, f"http://127.0.0.1{path}", headers=headers.items(), content=body)
        response = await handle(request)
        kept = [f"{name}: {text}" for name, text in response.headers.items() if name in ("content-type", "retry-after")]
        head = [f"HTTP/1.1 {response.status_code} -", *kept, "transfer-encoding: chunked", "connection: close"]
        writer.write("\r\n".join([*head, "", ""]).encode())
        async for chunk in response.aiter_bytes():
            writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            await writer.drain()
        writer.write(b"0\r\n\r\n")
