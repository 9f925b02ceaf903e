"""An HTTP server on the loopback address that behaves like a distant object store.

Each request waits for the latency. All replies share one link, and each has a rate of its own.
"""

from __future__ import annotations

import asyncio
import contextlib
import multiprocessing
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

PIECE_BYTES = 256 << 10


class Network(NamedTuple):
    latency_s: float
    link_rate: float
    connection_rate: float


class Served(NamedTuple):
    """`counts` has the requests and the bytes so far."""

    url: str
    counts: Any


class _Server:
    def __init__(self, folder: Path, network: Network, counts: Any) -> None:
        self._folder, self._network, self._counts = folder, network, counts
        self._link_free_at = 0.0

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            while True:
                await self._answer((await reader.readuntil(b"\r\n\r\n")).decode(), writer)

    async def _answer(self, request: str, writer: asyncio.StreamWriter) -> None:
        method, name = request.split()[:2]
        self._counts[0] += 1
        await asyncio.sleep(self._network.latency_s)
        path = self._folder / name[1:]
        size, head = path.stat().st_size, "200 OK"
        start, stop = 0, size
        if wanted := re.search(r"(?i)range: bytes=(\d+)-(\d+)", request):
            start, stop = int(wanted[1]), min(int(wanted[2]) + 1, size)
            head = f"206 Partial Content\r\nContent-Range: bytes {start}-{stop - 1}/{size}"
        writer.write(
            f'HTTP/1.1 {head}\r\nETag: "1"\r\nContent-Length: {stop - start}\r\n\r\n'.encode()
        )
        due = time.monotonic()
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            for offset in range(start, stop * (method == "GET"), PIECE_BYTES):
                piece = file.read(min(PIECE_BYTES, stop - offset))
                now, (_, link_rate, connection_rate) = time.monotonic(), self._network
                self._link_free_at = max(self._link_free_at, now) + len(piece) / link_rate
                due = max(due + len(piece) / connection_rate, self._link_free_at)
                await asyncio.sleep(due - now)
                writer.write(piece)
                self._counts[1] += len(piece)
                await writer.drain()


async def _serve(listener: socket.socket, server: _Server) -> None:
    await (await asyncio.start_server(server.converse, sock=listener, backlog=1024)).serve_forever()


@contextlib.contextmanager
def serving(folder: Path, network: Network) -> Iterator[Served]:
    counts = multiprocessing.get_context("spawn").RawArray("q", 2)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = _Server(folder, network, counts)
        process = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(_serve(listener, server))
        )
        process.start()
        try:
            yield Served(f"http://127.0.0.1:{listener.getsockname()[1]}", counts)
        finally:
            process.kill()
            process.join()
