"""The list of runs, a run, and its report as one file."""

from datetime import UTC, datetime

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.http.dependencies import RunView, Snapshot
from app.http.routing import RUN
from app.services import runs
from app.services.health import readiness
from app.services.progress import seconds_left
from app.services.reports import build_report
from app.web.overview import overviews
from app.web.rendering import page, stylesheet
from graders.reports.report import By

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
    report, summary = build_report(session, view, by), runs.summarize(session, view.run)
    return page(
        request,
        "run.html",
        run=view.run.name,
        report=report,
        arms=overviews(report, family, policy),
        summary=summary,
        seconds_left=seconds_left(session, view.run) if summary.pending else None,
        obstacle=readiness(session).obstacle if summary.pending else None,
    )


@router.get(f"{RUN}/report.html")
def report_file(
    request: Request, session: Snapshot, view: RunView, by: By = By.FAMILY
) -> HTMLResponse:
    """It has no script and no link, and needs no other file."""
    report = build_report(session, view, by)
    return page(
        request,
        "report_file.html",
        run=view.run.name,
        report=report,
        arms=overviews(report, None, None),
        summary=runs.summarize(session, view.run),
        stylesheet=stylesheet(),
        made_at=datetime.now(UTC),
        standalone=True,
    )
