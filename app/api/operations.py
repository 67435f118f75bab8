"""Routes for whatever watches the service, and the recorder that feeds it."""

import inspect
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric, generate_latest

from app.api.json_bodies import Json
from app.db.database import UNAVAILABLE, outage_of
from app.http.dependencies import Config, Db, Snapshot
from app.services.operations import collect, readiness
from graders.recorders import flipgrade_recorder
from graders.resources import Readiness

router = APIRouter(tags=["operations"])
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok", "service": "flipgrade"}


@router.get("/readyz", response_model=Readiness, responses={503: {"model": Readiness}})
def readyz(request: Request, database: Db, settings: Config) -> Json:
    """503 unless the database can store traces. With no model it is 200, since they can wait."""
    try:
        request.app.state.storage.check()
        with database.snapshot() as session:
            found = readiness(session)
    except UNAVAILABLE as error:
        outage = outage_of(error)
        return Json(Readiness(ready=False, database=outage.state, detail=outage.detail), 503)
    if settings.needs_keys and request.state.holder is None:
        found.model, found.workers = None, []
    found.limits = settings.limits
    return Json(found)


@dataclass(frozen=True)
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(session: Snapshot) -> Response:
    """Queue depth, oldest pending age, verdicts, errors and model latency, for Prometheus."""
    return Response(generate_latest(_Collected(list(collect(session)))), media_type=_PROMETHEUS)


@router.get("/recorder.py", response_class=PlainTextResponse)
def recorder() -> str:
    """The one-file recorder. Save it as flipgrade_recorder.py, beside a rollout loop."""
    return inspect.getsource(flipgrade_recorder)
