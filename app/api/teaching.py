"""The route that teaches a grader."""

from fastapi import APIRouter

from app.api.json_bodies import Json, one_object, takes
from app.http.dependencies import Body, Config, Db
from app.http.routing import RUN
from app.services.review.teaching import teach_run
from graders.resources import Teaching, TeachRequest

router = APIRouter(tags=["labels"])


@router.post(f"{RUN}/teach", response_model=Teaching, openapi_extra=takes(TeachRequest))
def teach(body: Body, database: Db, settings: Config, run: str) -> Json:
    """Fits a grader to the run's labels, and adopts the fit where it is clearly better."""
    return Json(teach_run(database, run, one_object(body, TeachRequest, settings.limits)))
