"""Routes that take traces and the sim runner's files in, and give them back."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from app.api.json_bodies import Json, LongList, takes
from app.errors import NotFoundError
from app.http.dependencies import Body, Config, Db, Page, RunView, Scratch, Snapshot, versions_asked
from app.http.downloads import image_response
from app.http.routing import RUN, TRACE
from app.services.reports.standings import view_of
from app.services.runs import find_run
from app.services.traces import ingest, sim_results, stored
from app.services.traces.frames import find_frame
from app.services.traces.incoming import prepare
from graders.importers.provael.files import read_sim_file
from graders.readers.files import decompressed
from graders.readers.traces import Warnings, read_records, to_trace
from graders.resources import Receipt, SimReceipt, SimResultSummary, TracePage
from graders.traces import DEFAULT_RUN, Trace
from graders.traces.trace import RunName

router = APIRouter(tags=["traces"])


@router.post(
    "/traces", status_code=202, response_model=Receipt, openapi_extra=takes(Trace, many=True)
)
def post_traces(
    body: Body,
    database: Db,
    settings: Config,
    scratch: Scratch,
    run: Annotated[RunName | None, Query(description="For traces that name no run.")] = None,
    dry_run: Annotated[bool, Query(description="Check the traces, and store none.")] = False,
) -> StreamingResponse:
    """Takes one trace, an array, NDJSON or CSV, plain or gzipped. All are stored, or none."""
    warnings, limits = Warnings(), settings.limits

    def read() -> Iterator[tuple[str, Trace]]:
        for record in read_records(body, "body", limits):
            yield record.place, to_trace(record, warnings, limits)

    def store(runs: Iterable[str] = ()) -> StreamingResponse:
        ids, prepared = LongList(scratch, "ids"), prepare(read(), run, limits)
        with database.begin() as session:
            receipt = ingest.store(session, prepared, dry_run=dry_run, runs=runs, take_ids=ids.add)
            receipt.warnings = [*warnings, *receipt.warnings]
            return ids.response(receipt, 202)

    try:
        return store()
    except ingest.LockOrderError:
        every_run = {trace.run or run or DEFAULT_RUN for _, trace in read()}
    warnings = Warnings()
    return store(every_run)


@router.get(f"{RUN}/traces", response_model=TracePage)
def list_traces(session: Snapshot, view: RunView, query: Page) -> Json:
    """The run's traces, without their steps and with their gradings."""
    return Json(stored.list_traces(session, view, query, query.limit, query.cursor))


@router.get(
    TRACE + "/frames/{n:number}",
    response_class=Response,
    responses={200: {"content": {"image/*": {}}}},
)
def get_frame(
    request: Request,
    session: Snapshot,
    run: str,
    trace_id: Annotated[str, Path(alias="id")],
    n: Annotated[str, Path(description="The frame's place in `frames`, from 0.")],
) -> Response:
    """The image file that was sent."""
    found = find_run(session, run)
    try:
        pk = stored.find_trace(session, found, trace_id)
        return image_response(request, find_frame(session, found, pk, int(n)))
    except NotFoundError:
        # An id may end like this route, and need not have its slashes encoded.
        with suppress(NotFoundError):
            view = view_of(session, found, versions_asked(request))
            return get_trace(session, view, f"{trace_id}/frames/{n}")
        raise


@router.get(TRACE, response_model=dict[str, Any])
def get_trace(session: Snapshot, view: RunView, trace_id: Annotated[str, Path(alias="id")]) -> Json:
    """The whole trace, with every grading's history, prompts and raw replies."""
    return Json(stored.whole_trace(session, view, stored.find_trace(session, view.run, trace_id)))


_ANY_JSON = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}


class SimResultList(BaseModel):
    items: list[SimResultSummary]


@router.post(
    "/sim-results",
    status_code=202,
    response_model=SimReceipt,
    openapi_extra={"requestBody": _ANY_JSON},
)
def post_sim_result(
    body: Body,
    database: Db,
    settings: Config,
    run: RunName = DEFAULT_RUN,
    defense: Annotated[str | None, Query(description="One that the file does not name.")] = None,
) -> Json:
    """Takes a Provael report, study summary, manifest or ledger, as it is."""
    content = decompressed(body).read()
    file = read_sim_file(content, "body", defense, settings.limits)
    with database.begin() as session:
        receipt = sim_results.store_sim_result(session, run, file, content)
    return Json(receipt, 202)


@router.get(f"{RUN}/sim-results", response_model=SimResultList)
def list_sim_results(session: Snapshot, run: str) -> Json:
    results = sim_results.list_sim_results(session, find_run(session, run))
    items = [SimResultSummary(id=r.pk, kind=r.kind, created_at=r.created_at) for r in results]
    return Json(SimResultList(items=items))


@router.get(f"{RUN}/sim-results/{{result_id}}", response_class=Response)
def get_sim_result(
    session: Snapshot, run: str, result_id: Annotated[int, Path(ge=1, lt=2**63)]
) -> Response:
    """The original file."""
    content = sim_results.original(session, find_run(session, run), result_id)
    return Response(content, media_type="application/octet-stream")
