"""The list of runs, and a run."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.http.dependencies import RunView, Snapshot
from app.http.routing import RUN
from app.services import runs
from app.services.operations import readiness, seconds_left
from app.services.reports.counting import build_report
from app.web.download_pages import report_file
from app.web.overview import family_names, narrowed, overviews, rows_by
from app.web.rendering import page
from graders.reports.report import By

__all__ = ["home", "report_file", "router", "run_page"]

router = APIRouter()


@router.get("/")
def home(request: Request, session: Snapshot) -> HTMLResponse:
    return page(request, "runs.html", runs=runs.list_runs(session))


@router.get(RUN)
def run_page(
    request: Request,
    session: Snapshot,
    view: RunView,
    by: By = By.FAMILY,
    family: str | None = None,
    policy: str | None = None,
) -> HTMLResponse:
    report = build_report(session, view, rows_by(by, family))
    summary = runs.summarize(session, view.run)
    return page(
        request,
        "run.html",
        run=view.run.name,
        whole=report,
        report=narrowed(report, family, policy),
        filters={"policy": policy, "family": family},
        families=family_names(report),
        arms=overviews(report, family, policy),
        summary=summary,
        seconds_left=seconds_left(session, view.run) if summary.pending else None,
        obstacle=readiness(session).obstacle if summary.pending else None,
    )
