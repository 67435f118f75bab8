"""Routes for the sim runner's files."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel

from app.api.json_bodies import Json
from app.http.dependencies import Body, Config, Db, Snapshot
from app.http.routing import RUN
from app.services.runs import find_run
from app.services.traces import sim_results
from graders.importers.provael.files import read_sim_file
from graders.readers.files import decompressed
from graders.resources import SimReceipt, SimResultSummary
from graders.traces import DEFAULT_RUN
from graders.traces.trace import RunName

router = APIRouter(tags=["sim results"])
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
