"""Routes that grade stored traces again."""

from typing import Annotated

from fastapi import APIRouter, Path

from app.api.json_bodies import Json, one_object, takes
from app.http.dependencies import Body, Config, Db, Snapshot
from app.services.grading.reruns import cancel_rerun, rerun_status, start_rerun
from graders.resources import RerunRequest, RerunStatus

router = APIRouter(tags=["reruns"])
RerunId = Annotated[int, Path(ge=1, lt=2**63)]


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
