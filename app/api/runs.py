"""Routes for runs: their reports, comparisons, reruns and exports."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Annotated

import anyio
from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.types import Send

from app.api.json_bodies import Json, one_object, takes
from app.db.database import UNAVAILABLE
from app.errors import NotFoundError
from app.http.dependencies import (
    Body,
    Config,
    Db,
    Queues,
    RunView,
    Scratch,
    Snapshot,
    versions_asked,
)
from app.http.downloads import saved_as
from app.http.routing import RUN
from app.services import runs
from app.services.grading.reruns import cancel_rerun, rerun_status, start_rerun
from app.services.reports.comparisons import CompareQuery, build_comparison
from app.services.reports.counting import build_report
from app.services.reports.exports import Export
from app.services.reports.standings import view_of
from app.services.traces.stored import Filters
from graders.reports.comparison import Comparison
from graders.reports.report import By, Grouping, Report
from graders.resources import ExportFormat, RerunRequest, RerunStatus, RunSummary

router = APIRouter(tags=["runs"])
RerunId = Annotated[int, Path(ge=1, lt=2**63)]
_MEDIA = {
    ExportFormat.JSONL: "application/x-ndjson",
    ExportFormat.CSV: "text/csv",
    ExportFormat.PARQUET: "application/vnd.apache.parquet",
}
# The quote is never closed, so that neither a JSON nor a CSV parser takes the file as whole.
_BROKEN_OFF = b'"This export is incomplete: its run was deleted, or the database went away.'
_log = logging.getLogger(__name__)


class RunList(BaseModel):
    items: list[RunSummary]


@router.get("/runs", response_model=RunList)
def list_runs(session: Snapshot) -> Json:
    """Every run, newest first."""
    return Json(RunList(items=runs.list_runs(session)))


@router.get(RUN, response_model=RunSummary)
def get_run(session: Snapshot, run: str) -> Json:
    return Json(runs.summarize(session, runs.find_run(session, run)))


class ReportQuery(Filters):
    by: Grouping = Field(
        default=By.FAMILY, description="Label fields or metadata.KEY, with commas."
    )


@router.get(f"{RUN}/report", response_model=Report)
def get_report(session: Snapshot, view: RunView, query: Annotated[ReportQuery, Query()]) -> Json:
    """A row for each policy, defense, suite and role, and each value of the fields in `by`."""
    return Json(build_report(session, view, query.by, query))


@router.delete(RUN, response_model=RunSummary)
def delete_run(database: Db, run: str) -> Json:
    """Deletes the run for good, with its traces, verdicts and labels. Returns what it held."""
    with database.begin() as session:
        held = runs.delete_run(session, run)
    return Json(held)


@router.get("/compare", response_model=Comparison)
def compare(session: Snapshot, query: Annotated[CompareQuery, Query()]) -> Json:
    """Two runs, or two defenses, policies or grader versions of one run, family by family."""
    return Json(build_comparison(session, query))


@router.post(
    "/reruns", status_code=202, response_model=RerunStatus, openapi_extra=takes(RerunRequest)
)
def post_rerun(body: Body, database: Db, settings: Config) -> Json:
    """Attaches any scenes, then queues the gradings that cannot be reused."""
    request = one_object(body, RerunRequest, settings.limits)
    with database.begin() as session:
        rerun_id, warnings = start_rerun(session, request)
        status = rerun_status(session, rerun_id)
    status.warnings = warnings
    return Json(status, 202)


@router.get("/reruns/{rerun_id}", response_model=RerunStatus)
def get_rerun(session: Snapshot, rerun_id: RerunId) -> Json:
    """Its progress, and how verdicts have moved."""
    return Json(rerun_status(session, rerun_id))


@router.delete("/reruns/{rerun_id}", response_model=RerunStatus)
def delete_rerun(database: Db, rerun_id: RerunId) -> Json:
    """Cancels what is still pending. Finished gradings and attached scenes stay."""
    with database.begin() as session:
        cancel_rerun(session, rerun_id, "A user cancelled it.")
        status = rerun_status(session, rerun_id)
    return Json(status)


class ExportQuery(Filters):
    format: ExportFormat = ExportFormat.JSONL
    steps: bool = Field(default=True, description="False leaves out steps and images.")


class _Download(StreamingResponse):
    """Holds nothing scarce while the client reads.

    If a page cannot be read, it leaves the response unfinished, which a client reports.
    """

    def __init__(
        self, pages: Iterator[bytes], slot: anyio.Semaphore, media: str, headers: Mapping[str, str]
    ) -> None:
        async def read() -> AsyncIterator[bytes]:
            while True:
                async with slot:
                    page = await run_in_threadpool(next, pages, None)
                if page is None:
                    return
                yield page

        super().__init__(read(), media_type=media, headers=headers)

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
    queues: Queues,
    scratch: Scratch,
    run: str,
    query: Annotated[ExportQuery, Query()],
) -> StreamingResponse:
    """Every trace with its verdicts, as they stood at one moment."""

    def begin() -> Export:
        with database.snapshot() as session:
            view = view_of(session, runs.find_run(session, run), versions_asked(request))
            return Export(session, view, query, scratch, query.format, whole=query.steps)

    async with queues.export_pages:
        export = await run_in_threadpool(begin)
    filters = {name: value for name, value in request.query_params.items() if name != "format"}
    headers = saved_as(run, filters, f".{query.format}")
    return _Download(export.pages(database), queues.export_pages, _MEDIA[query.format], headers)
