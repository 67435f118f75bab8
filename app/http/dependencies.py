"""What a route can ask for, and the queues for what is scarce."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated
from urllib.parse import parse_qsl

import anyio
from fastapi import Depends, HTTPException, Query, Request
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from app.db.database import Database
from app.services.reports.standings import View, view_of
from app.services.runs import find_run
from app.services.traces.stored import PageQuery
from app.settings import Settings
from graders.readers.files import decompressed, readable
from graders.readers.records import MIB, SizeLimits

WAIT_SECONDS = 5
"""How long a request waits for a database connection."""


class RequestQueues:
    """One service's queues. Together they leave some of the pool's 15 connections free.

    A request that waits in one holds no thread and no connection.
    """

    def __init__(self) -> None:
        self.reads = anyio.Semaphore(8)
        """A read takes its connection in one thread and uses it in another. If every thread could
        be waiting for a connection, those who hold one would have no thread to finish in."""
        self.export_pages = anyio.Semaphore(2)
        self.large_bodies = anyio.Semaphore(2)


@asynccontextmanager
async def slot_in(queue: anyio.Semaphore, seconds: float) -> AsyncIterator[None]:
    try:
        with anyio.fail_after(seconds):
            await queue.acquire()
    except TimeoutError:
        detail = "The service is busy; try again shortly. A repeat stores nothing twice."
        raise HTTPException(503, detail, {"Retry-After": "2"}) from None
    try:
        yield
    finally:
        queue.release()


_FORM_BYTES = 65536
_LARGE_BODY_WAIT_SECONDS = 120


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


async def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


async def _queues(request: Request) -> RequestQueues:
    queues: RequestQueues = request.app.state.queues
    return queues


async def _scratch() -> AsyncIterator[IO[bytes]]:
    with SpooledTemporaryFile(max_size=MIB // 4) as file:
        yield file


Db = Annotated[Database, Depends(_database)]
Config = Annotated[Settings, Depends(_settings)]
Queues = Annotated[RequestQueues, Depends(_queues)]
Scratch = Annotated[IO[bytes], Depends(_scratch)]
"""An empty file, on disk once it is large, which lasts until the response has been sent."""


async def _slot_to_read(queues: Queues) -> AsyncIterator[None]:
    async with slot_in(queues.reads, WAIT_SECONDS):
        yield


def _snapshot(
    database: Db, _: Annotated[None, Depends(_slot_to_read, scope="function")]
) -> Iterator[Session]:
    with database.snapshot() as session:
        yield session


Snapshot = Annotated[Session, Depends(_snapshot, scope="function")]


def versions_asked(request: Request) -> dict[str, str]:
    """By grader, from the parameters NAME_version."""
    named = (each for each in request.query_params.items() if each[0].endswith("_version"))
    return {key.removesuffix("_version"): version for key, version in named}


def _view(request: Request, session: Snapshot, run: str) -> View:
    return view_of(session, find_run(session, run), versions_asked(request))


RunView = Annotated[View, Depends(_view)]


async def _page(query: Annotated[PageQuery, Query()]) -> PageQuery:
    return query


Page = Annotated[PageQuery, Depends(_page)]


async def _body(request: Request, settings: Config, queues: Queues) -> AsyncIterator[IO[bytes]]:
    """The request's body, on disk if it is large. One past the limit is refused as it comes.

    Only once all of it is here does it take a slot, so a client that stalls holds up nobody.
    """
    limits = settings.limits
    if int(request.headers.get("content-length") or 0) > limits.max_request_bytes:
        raise limits.request_too_large()
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise HTTPException(415, f'Content-Encoding is "{encoding[:40]}"; use gzip or none.')
    with SpooledTemporaryFile(max_size=MIB) as body:
        async for chunk in request.stream():
            body.write(chunk)
            if body.tell() > limits.max_request_bytes:
                raise limits.request_too_large()
        is_large = await run_in_threadpool(_unpacked_size, body, limits) > 4 * MIB
        slot = slot_in(queues.large_bodies, _LARGE_BODY_WAIT_SECONDS)
        async with slot if is_large else nullcontext():
            yield body


def _unpacked_size(body: IO[bytes], limits: SizeLimits) -> int:
    size = body.tell()
    with readable("body"):
        unpacked = decompressed(body)
        while unpacked is not body and unpacked.read(65536):
            if (size := unpacked.tell()) > limits.max_request_bytes:
                raise limits.request_too_large()
    body.seek(0)
    return size


Body = Annotated[IO[bytes], Depends(_body, scope="function")]


async def _form(request: Request) -> dict[str, str]:
    """The fields of an HTML form, less those left empty."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _FORM_BYTES:
            raise HTTPException(413, f"The form is over {_FORM_BYTES} bytes; shorten its text.")
    return dict(parse_qsl(body.decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]
