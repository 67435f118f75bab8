"""Routes for whatever watches the service."""

from fastapi import APIRouter

from app.api.json_bodies import Json
from app.db.database import UNAVAILABLE
from app.http.dependencies import Db
from app.services.health import readiness
from graders.resources import Readiness

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok", "service": "flipgrade"}


@router.get("/readyz", response_model=Readiness, responses={503: {"model": Readiness}})
def readyz(database: Db) -> Json:
    """503 without the database. With no model it is still 200, since traces are accepted."""
    try:
        with database.snapshot() as session:
            return Json(readiness(session))
    except UNAVAILABLE:
        return Json(Readiness(ready=False, database="unavailable"), 503)
