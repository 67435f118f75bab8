"""The list of runs, a run's results, and its downloads."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy.orm import Session

from app.db.tables import StoredTrace
from app.http.dependencies import Page, RunView, Snapshot
from app.http.downloads import file_response, saved_as, trace_filters
from app.http.routing import RUN
from app.services import runs
from app.services.operations import readiness, seconds_left
from app.services.reports.counting import build_report
from app.services.reports.exports import require_parquet
from app.services.reports.standings import View
from app.services.traces.fields import names_in
from app.services.traces.sim_results import list_sim_results
from app.services.traces.stored import Filters, PageQuery, list_traces, narrowed
from app.web.overview import overviews
from app.web.rendering import RunLinks, page, stylesheet
from app.web.sign_in import just_signed_in
from app.web.trace_pages import cell_names
from graders.paper.files import Figure, latex_table, svg_figure
from graders.paper.sheet import curves_of
from graders.reports.report import METADATA, By, Grouping, Report, Row, Study, fields_in
from graders.resources import ExportFormat
from graders.traces import Role
from graders.traces.document import dumps

router = APIRouter()
_GROUPED_BY = (*By, "task", "scenario", "seed")
_LISTED = 10


class ReportQuery(Filters):
    by: Grouping = By.FAMILY


@dataclass(frozen=True)
class Results:
    """The report on the traces that pass, with the controls and the study that a family has."""

    report: Report
    benign: list[Row]

    @classmethod
    def of(cls, session: Session, view: View, query: ReportQuery) -> Self:
        # A family's own rows are one for each policy.
        by = By.FAMILY if query.by is By.POLICY and query.family is not None else query.by
        report = wider = build_report(session, view, by, query)
        if (query.family, query.policy) != (None, None):
            rest = query.model_copy(update={"family": None, "policy": None})
            wider = build_report(session, view, By.FAMILY, rest)
            controls = {(row.arm, row.role, row.family): row.control for row in wider.rows}
            for row in report.rows:
                row.control = row.control or controls.get((row.arm, row.role, query.family))
            report.study = wider.study and _part_of(wider.study, report.filters)
        arms = report.arms
        return cls(report, [r for r in wider.rows if r.role is Role.BENIGN and r.arm in arms])

    @property
    def with_controls(self) -> Report:
        """For a file that has no other place for them."""
        if (family := self.report.filters.get("family")) is None:
            return self.report
        group = {"group": dict.fromkeys(fields_in(self.report.by))}
        added = (
            row.model_copy(update=group) for row in self.benign if (row.family or "") != family
        )
        return self.report.model_copy(update={"rows": [*self.report.rows, *added]})

    def context(self, session: Session, view: View, query: ReportQuery) -> dict[str, Any]:
        """What `parts/results.html` needs."""
        report, totals, only_pc_flip = self.report, self.report.rows, []
        if report.metrics and len({(row.arm, row.role) for row in totals}) < len(totals):
            totals = build_report(session, view, By.POLICY, query).rows
        if report.only_pc_flip and report.only_pc_flip.traces:
            listing = PageQuery.model_validate(report.only_pc_flip.filters)
            only_pc_flip = list_traces(session, view, listing, _LISTED).items
        return {
            "run": report.run,
            "report": report,
            "arms": list(overviews(report, self.benign, totals)),
            "filters": report.filters,
            "curves": curves_of(report),
            "only_pc_flip": only_pc_flip,
            "from_a_runner": bool(list_sim_results(session, view.run)),
        }


def _part_of(study: Study, filters: dict[str, str]) -> Study | None:
    rows = [r for r in study.rows if all((getattr(r, f) or "") == filters[f] for f in filters)]
    return study.model_copy(update={"rows": rows}) if rows else None


def _gradings_done(report: Report) -> int:
    queued = [name for name, grader in report.descriptions.items() if grader.uses_model]
    tallies = [row.tally(name) for row in report.rows for name in queued]
    return sum(tally.total - tally.skipped + tally.cut_short - tally.pending for tally in tallies)


@router.get("/")
def home(request: Request, session: Snapshot) -> HTMLResponse:
    return page(request, "runs.html", runs=runs.list_runs(session))


@router.get(RUN)
def run_page(
    request: Request, session: Snapshot, view: RunView, query: Annotated[ReportQuery, Query()]
) -> HTMLResponse:
    results, summary = Results.of(session, view, query), runs.summarize(session, view.run)
    keys = (METADATA + key for key in names_in(session, view.run, StoredTrace.facts))
    return page(
        request,
        "run.html",
        **results.context(session, view, query),
        names=cell_names(session, view),
        fields=[*_GROUPED_BY, *keys],
        summary=summary,
        done=_gradings_done(results.report),
        seconds_left=seconds_left(session, view.run) if summary.pending else None,
        obstacle=readiness(session).obstacle if summary.pending else None,
    )


@router.get(f"{RUN}/report.html")
def report_file(
    request: Request, session: Snapshot, view: RunView, query: Annotated[ReportQuery, Query()]
) -> HTMLResponse:
    return _html_file(request, session, view, query, "inline")


class Download(ReportQuery):
    format: Literal["html", "json", "latex", "svg"] = "html"
    figure: Figure = Figure.RATES


@router.get(f"{RUN}/download/report")
def download_report(
    request: Request, session: Snapshot, view: RunView, query: Annotated[Download, Query()]
) -> Response:
    run = view.run.name
    if just_signed_in(request):
        back = RunLinks.of(request, run).page(by=query.by, **query.given(view))
        return page(request, "download.html", run=run, back=back)
    if query.format == "html":
        return _html_file(request, session, view, query, "attachment")
    results, (filters, ending) = Results.of(session, view, query), _file_name(request, view, query)
    match query.format, query.figure:
        case "json", _:
            content = dumps(results.report.model_dump(mode="json"))
        case "latex", _:
            content = latex_table(results.with_controls)
        case _, Figure.RATES:
            content = svg_figure(results.with_controls, query.figure)
        case _:
            content = svg_figure(results.report, query.figure)
            ending += f"-{query.figure}"
    return file_response(content, run, filters, ending, query.format)


@router.get(f"{RUN}/download/traces")
def download_traces(
    request: Request,
    session: Snapshot,
    view: RunView,
    query: Page,
    format: ExportFormat = ExportFormat.JSONL,
) -> Response:
    """Unlike the API's export, it sends a browser to sign in, and refuses a filter as a page."""
    narrowed(session, view, query)
    if format is ExportFormat.PARQUET:
        require_parquet()
    links, filters = RunLinks(view.run.name), trace_filters(request, view)
    if just_signed_in(request):
        return page(request, "download.html", run=view.run.name, back=links.traces(filters))
    return RedirectResponse(links.api("/export", **{**filters, "format": format}), 303)


def _html_file(
    request: Request, session: Session, view: View, query: ReportQuery, disposition: str
) -> HTMLResponse:
    """It has no script and no link, and needs no other file."""
    filters, ending = _file_name(request, view, query)
    return page(
        request,
        "report_file.html",
        headers=saved_as(view.run.name, filters, f"{ending}.html", disposition),
        **Results.of(session, view, query).context(session, view, query),
        stylesheet=stylesheet(),
        made_at=datetime.now(UTC),
        standalone=True,
    )


def _file_name(request: Request, view: View, query: ReportQuery) -> tuple[dict[str, str], str]:
    by = "" if query.by is By.FAMILY else "-by-" + re.sub(r"[^\w,.]", "_", query.by, flags=re.A)
    return trace_filters(request, view), f"_report{by[:40]}"
