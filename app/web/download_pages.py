"""The dashboard's downloads. Unlike the API's routes, they send a browser to sign in."""

from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from app.http.access import SIGN_IN
from app.http.dependencies import Page, RunView, Snapshot
from app.http.downloads import saved_as, trace_filters
from app.http.routing import RUN
from app.services.reports.counting import build_report
from app.services.reports.exports import require_parquet
from app.services.reports.standings import View
from app.services.traces.stored import matching
from app.web.links import RunLinks
from app.web.overview import narrowed, overviews, rows_by, with_controls
from app.web.rendering import page, stylesheet
from graders.paper.files import Figure, latex_table, svg_figure
from graders.reports.report import By, Report
from graders.resources import ExportFormat
from graders.traces.document import dumps

router = APIRouter()


@router.get(f"{RUN}/report.html")
def report_file(
    request: Request,
    session: Snapshot,
    view: RunView,
    by: By = By.FAMILY,
    family: str | None = None,
    policy: str | None = None,
) -> HTMLResponse:
    """It has no script and no link, and needs no other file."""
    whole = build_report(session, view, rows_by(by, family))
    return page(
        request,
        "report_file.html",
        headers=_report_name(request, view, by, ".html", "inline"),
        run=view.run.name,
        report=narrowed(whole, family, policy),
        arms=overviews(whole, family, policy),
        filters=_report_filters(request),
        stylesheet=stylesheet(),
        made_at=datetime.now(UTC),
        standalone=True,
    )


@router.get(f"{RUN}/download/report")
def download_report(
    request: Request,
    session: Snapshot,
    view: RunView,
    format: Literal["html", "json", "latex", "svg"] = "html",
    by: By = By.FAMILY,
    family: str | None = None,
    policy: str | None = None,
    figure: Figure = Figure.RATES,
) -> Response:
    if just_signed_in(request):
        back = RunLinks.of(request, view.run.name).page(by=by, family=family, policy=policy)
        return page(request, "download.html", run=view.run.name, back=back)

    def report(controls: bool = False) -> Report:
        whole = build_report(session, view, rows_by(by, family))
        shown = narrowed(whole, family, policy)
        return with_controls(shown, whole) if controls else shown

    response: Response
    ending = f".{format}"
    if format == "html":
        response = report_file(request, session, view, by, family, policy)
    elif format == "json":
        document = report().model_dump(mode="json") | {"filters": _report_filters(request)}
        response = Response(dumps(document), media_type="application/json")
    elif format == "latex":
        response, ending = paper_file(latex_table(report(controls=True)), format)
    else:
        response, ending = paper_file(svg_figure(report(figure is Figure.RATES), figure), format)
        ending = ending if figure is Figure.RATES else f"-{figure}{ending}"
    response.headers.update(_report_name(request, view, by, ending))
    return response


def paper_file(content: str, format: Literal["latex", "svg"]) -> tuple[Response, str]:
    """The response, and the extension of its file."""
    media, extension = ("text/x-tex", ".tex") if format == "latex" else ("image/svg+xml", ".svg")
    return Response(content, media_type=media), extension


@router.get(f"{RUN}/download/traces")
def download_traces(
    request: Request, view: RunView, query: Page, format: ExportFormat = ExportFormat.JSONL
) -> Response:
    # A bad filter is refused here as a page, where the API would answer in JSON.
    matching(view, query)
    if format is ExportFormat.PARQUET:
        require_parquet()
    links, filters = RunLinks(view.run.name), trace_filters(request, view)
    if just_signed_in(request):
        return page(request, "download.html", run=view.run.name, back=links.traces(filters))
    return RedirectResponse(links.api("/export", **{**filters, "format": format}), 303)


def just_signed_in(request: Request) -> bool:
    """A file as the answer would leave the sign-in form on the screen, as if it had failed."""
    return request.headers.get("referer", "").partition("?")[0].split("/")[3:] == [SIGN_IN[1:]]


def _report_filters(request: Request) -> dict[str, str]:
    asked = request.query_params
    return {name: asked[name] for name in ("policy", "family") if name in asked}


def _report_name(
    request: Request, view: View, by: By, extension: str, disposition: str = "attachment"
) -> dict[str, str]:
    versions = RunLinks.of(request, view.run.name).versions
    ending = "_report" if by is By.FAMILY else f"_report-by-{by}"
    filters = {**_report_filters(request), **versions}
    return saved_as(view.run.name, filters, ending + extension, disposition)
