"""The list of runs, a run, and a trace."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.responses import HTMLResponse

from app.http.dependencies import RunView, Snapshot
from app.http.routing import RUN, TRACE
from app.services import runs, traces
from app.services.reports import build_report
from app.web.rendering import page
from graders.reports.layout import report_blocks
from graders.reports.report import By

router = APIRouter()


@router.get("/")
def home(request: Request, session: Snapshot) -> HTMLResponse:
    return page(request, "runs.html", runs=runs.list_runs(session))


@router.get(RUN)
def run_page(
    request: Request, session: Snapshot, view: RunView, by: By = By.FAMILY
) -> HTMLResponse:
    report = build_report(session, view, by)
    return page(request, "run.html", report=report, blocks=report_blocks(report))


@router.get(TRACE)
def trace_page(
    request: Request, session: Snapshot, view: RunView, trace_id: Annotated[str, Path(alias="id")]
) -> HTMLResponse:
    trace = traces.whole_trace(session, view, traces.find_trace(session, view.run, trace_id))
    return page(request, "trace.html", trace=trace)
