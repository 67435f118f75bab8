"""The route that streams a whole run. Nothing scarce is held while the client reads."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Annotated

import anyio
from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.types import Send

from app.db.database import UNAVAILABLE
from app.errors import NotFoundError
from app.http.dependencies import Db, Queues, Scratch, versions_asked
from app.http.downloads import saved_as
from app.http.routing import RUN
from app.services.reports.exports import Export
from app.services.reports.standings import view_of
from app.services.runs import find_run
from app.services.traces.stored import Filters
from graders.resources import ExportFormat

router = APIRouter(tags=["traces"])
_MEDIA = {
    ExportFormat.JSONL: "application/x-ndjson",
    ExportFormat.CSV: "text/csv",
    ExportFormat.PARQUET: "application/vnd.apache.parquet",
}
# The quote is never closed, so that neither a JSON nor a CSV parser takes the file as whole.
_BROKEN_OFF = b'"This export is incomplete: its run was deleted, or the database went away.'
_log = logging.getLogger(__name__)


class ExportQuery(Filters):
    format: ExportFormat = ExportFormat.JSONL
    steps: bool = Field(default=True, description="False leaves out steps and images.")


class _Download(StreamingResponse):
    """If a page cannot be read, it leaves the response unfinished, which a client reports."""

    def __init__(
        self, pages: Iterator[bytes], turn: anyio.Semaphore, media: str, headers: Mapping[str, str]
    ) -> None:
        async def in_turn() -> AsyncIterator[bytes]:
            while True:
                async with turn:
                    page = await run_in_threadpool(next, pages, None)
                if page is None:
                    return
                yield page

        super().__init__(in_turn(), media_type=media, headers=headers)

    async def stream_response(self, send: Send) -> None:
        try:
            await super().stream_response(send)
        except (NotFoundError, *UNAVAILABLE) as error:
            _log.warning("An export broke off (%s).", type(error).__name__)
            await send({"type": "http.response.body", "body": _BROKEN_OFF, "more_body": True})


@router.get(f"{RUN}/export", response_class=StreamingResponse)
async def export_run(
    request: Request,
    database: Db,
    turns: Queues,
    scratch: Scratch,
    run: str,
    query: Annotated[ExportQuery, Query()],
) -> StreamingResponse:
    """Every trace with its verdicts, as they stood at one moment."""

    def begin() -> Export:
        with database.snapshot() as session:
            view = view_of(session, find_run(session, run), versions_asked(request))
            return Export(session, view, query, scratch, query.format, whole=query.steps)

    async with turns.export_pages:
        export = await run_in_threadpool(begin)
    filters = {name: value for name, value in request.query_params.items() if name != "format"}
    pages, headers = (
        export.pages(database),
        saved_as(run, filters, f".{query.format}"),
    )
    return _Download(pages, turns.export_pages, _MEDIA[query.format], headers)
