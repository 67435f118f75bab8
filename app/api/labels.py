"""Routes for reviewers' labels, and for teaching a grader from them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from app.api.json_bodies import Json, one_object, takes
from app.http.dependencies import Body, Config, Db, Snapshot
from app.http.routing import RUN
from app.services.review import labels
from app.services.review.teaching import teach_run
from app.services.runs import find_run
from graders.labels import Label, LabelPage, LabelReceipt, read_labels
from graders.readers.traces import Warnings
from graders.resources import Teaching, TeachRequest
from graders.traces.trace import RunName

router = APIRouter(tags=["labels"])


@router.post(
    "/labels", status_code=201, response_model=LabelReceipt, openapi_extra=takes(Label, many=True)
)
def post_labels(
    request: Request,
    body: Body,
    database: Db,
    settings: Config,
    run: Annotated[RunName | None, Query(description="For labels that name no run.")] = None,
) -> Json:
    """Takes one label, an array, NDJSON or CSV. All are stored, or none.

    Behind keys, the key names the `reviewer`, and another name is kept as `on_behalf_of`.
    """
    warnings = Warnings()
    found = labels.by_trace(read_labels(body, "body", warnings, settings.limits))
    key_name = request.state.holder and request.state.holder.name
    receipt = LabelReceipt(accepted=0, duplicates=0, warnings=list(warnings))
    with database.begin() as session:
        for batch in found:
            stored = labels.store_labels(session, batch, run, key_name=key_name)
            receipt.accepted += stored.accepted
            receipt.duplicates += stored.duplicates
            receipt.warnings += stored.warnings
    return Json(receipt, 201)


@router.get(f"{RUN}/labels", response_model=LabelPage)
def list_labels(
    session: Snapshot,
    run: str,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[int, Query(ge=0, lt=2**63)] = 0,
) -> Json:
    """The run's labels in order of arrival, superseded ones included."""
    return Json(labels.list_labels(session, find_run(session, run), limit, cursor))


@router.post(f"{RUN}/teach", response_model=Teaching, openapi_extra=takes(TeachRequest))
def teach(body: Body, database: Db, settings: Config, run: str) -> Json:
    """Fits a grader to the run's labels, and adopts the fit where it is clearly better."""
    return Json(teach_run(database, run, one_object(body, TeachRequest, settings.limits)))
