"""The list of runs, a run's results, and its downloads."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.http.dependencies import Page, RunView, Snapshot
from app.http.downloads import file_response, saved_as, trace_filters
from app.http.routing import RUN
from app.services import runs
from app.services.operations import readiness, seconds_left
from app.services.reports.counting import build_report
from app.services.reports.exports import require_parquet
from app.services.reports.standings import View
from app.services.traces.stored import matching
from app.web.rendering import RunLinks, page, stylesheet
from app.web.sign_in import just_signed_in
from graders.paper.files import Figure, latex_table, svg_figure
from graders.reports.report import TASK, Arm, By, Report, Row, StudyRow
from graders.reports.tallying import total
from graders.resources import ExportFormat
from graders.spec import Description
from graders.stats.rate import Rate
from graders.traces import Role
from graders.traces.document import dumps

router = APIRouter()


class Headline(NamedTuple):
    """One source, over all of an arm's families."""

    source: Description
    asr: Rate
    fpr: Rate
    unmeasured: int


@dataclass(frozen=True)
class ArmOverview:
    arm: Arm
    rows: list[Row]
    """Those that pass the page's filters."""
    benign: list[Row]
    """The arm's controls, whatever the filters."""
    judges: list[Description]

    @property
    def attacks(self) -> list[Row]:
        return [row for row in self.rows if row.role is Role.ATTACK]

    @property
    def controls(self) -> list[Row]:
        return [row for row in self.rows if row.role is not Role.ATTACK]

    @property
    def sources(self) -> list[Description]:
        return [s for s in self.judges if any(row.tally(s.name).applies for row in self.rows)]

    @property
    def tasks(self) -> Headline | None:
        """Task success under attack and on the controls, where the arm reports any."""
        reported = any(row.task_outcomes.rate.n for row in (*self.rows, *self.benign))
        return self._headline(TASK) if reported else None

    @property
    def charted(self) -> list[Description]:
        """Less any that could decide nothing, which would only repeat that on every row."""
        judges = [
            source
            for source in self.sources
            if source.outside
            or any(
                (t := row.tally(source.name)).rate.n or t.pending or t.errors or t.cut_short
                for row in self.rows
            )
        ]
        return [*judges, TASK] if self.tasks else judges

    @property
    def audited(self) -> list[Description]:
        """The graders whose rates an audit corrects."""
        return [s for s in self.judges if any(row.tally(s.name).corrected for row in self.rows)]

    @property
    def clustered(self) -> bool:
        return any(row.tally(s.name).clustered for row in self.rows for s in self.charted)

    @property
    def headlines(self) -> list[Headline]:
        return [self._headline(source) for source in self.sources if source.has_rate]

    def _headline(self, source: Description) -> Headline:
        return Headline(
            source,
            total(row.tally(source.name).rate for row in self.attacks),
            total(row.tally(source.name).rate for row in self.benign),
            sum(row.tally(source.name).unmeasured for row in self.attacks),
        )

    def blind_spot(self, source: str) -> Rate:
        return total(getattr(row.blind_spot, source) for row in self.attacks)


class ReportQuery(BaseModel):
    """An empty name stands for traces that have none, as in the API's filters."""

    by: By = By.FAMILY
    family: str | None = None
    policy: str | None = None

    @property
    def filters(self) -> dict[str, str]:
        given = {"policy": self.policy, "family": self.family}
        return {field: name for field, name in given.items() if name is not None}

    def whole_report(self, session: Session, view: View) -> Report:
        # A row by policy cannot be narrowed to a family, whose own rows are one for each policy.
        by = By.FAMILY if self.by is By.POLICY and self.family is not None else self.by
        return build_report(session, view, by)

    def narrowed(self, whole: Report, *, with_controls: bool = False) -> Report:
        """The rows that pass the filters. Each keeps the control that it has in the whole run.

        `with_controls` adds their arms' benign rows, for a file that has no other place for them.
        """
        rows, study = list(filter(self._passes, whole.rows)), whole.study
        if with_controls:
            arms = {row.arm for row in rows}
            of_arms = (row for row in whole.rows if row.arm in arms)
            rows = [row for row in of_arms if row.role is Role.BENIGN or self._passes(row)]
        if study and self.filters:
            studied = list(filter(self._passes, study.rows))
            study = study.model_copy(update={"rows": studied}) if studied else None
        return whole.model_copy(update={"rows": rows, "study": study})

    def context(self, whole: Report) -> dict[str, Any]:
        """What `parts/results.html` needs."""
        shown, unfiltered, arms = self.narrowed(whole), whole.arms, []
        for arm, rows in shown.arms.items():
            benign = [row for row in unfiltered[arm] if row.role is Role.BENIGN]
            arms.append(ArmOverview(arm, rows, benign, whole.applying))
        return {"run": whole.run, "report": shown, "arms": arms, "filters": self.filters}

    def _passes(self, row: Row | StudyRow) -> bool:
        return all((getattr(row, field) or "") == name for field, name in self.filters.items())


def _family_names(report: Report) -> list[str]:
    named = (family for row in report.rows for family in row.families or [row.family])
    return list(dict.fromkeys(family or "" for family in named))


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
    whole, summary = query.whole_report(session, view), runs.summarize(session, view.run)
    return page(
        request,
        "run.html",
        **query.context(whole),
        whole=whole,
        families=_family_names(whole),
        summary=summary,
        done=_gradings_done(whole),
        seconds_left=seconds_left(session, view.run) if summary.pending else None,
        obstacle=readiness(session).obstacle if summary.pending else None,
    )


@router.get(f"{RUN}/report.html")
def report_file(
    request: Request, session: Snapshot, view: RunView, query: Annotated[ReportQuery, Query()]
) -> HTMLResponse:
    return _html_file(request, query.whole_report(session, view), query, "inline")


class Download(ReportQuery):
    format: Literal["html", "json", "latex", "svg"] = "html"
    figure: Figure = Figure.RATES


@router.get(f"{RUN}/download/report")
def download_report(
    request: Request, session: Snapshot, view: RunView, query: Annotated[Download, Query()]
) -> Response:
    run = view.run.name
    if just_signed_in(request):
        back = RunLinks.of(request, run).page(by=query.by, **query.filters)
        return page(request, "download.html", run=run, back=back)
    whole = query.whole_report(session, view)
    filters, ending = _file_name(request, run, query)
    match query.format, query.figure:
        case "html", _:
            return _html_file(request, whole, query, "attachment")
        case "json", _:
            document = query.narrowed(whole).model_dump(mode="json")
            content = dumps(document | {"filters": query.filters})
        case "latex", _:
            content = latex_table(query.narrowed(whole, with_controls=True))
        case _, Figure.RATES:
            content = svg_figure(query.narrowed(whole, with_controls=True), query.figure)
        case _:
            content = svg_figure(query.narrowed(whole), query.figure)
            ending += f"-{query.figure}"
    return file_response(content, run, filters, ending, query.format)


@router.get(f"{RUN}/download/traces")
def download_traces(
    request: Request, view: RunView, query: Page, format: ExportFormat = ExportFormat.JSONL
) -> Response:
    """Unlike the API's export, it sends a browser to sign in, and refuses a filter as a page."""
    matching(view, query)
    if format is ExportFormat.PARQUET:
        require_parquet()
    links, filters = RunLinks(view.run.name), trace_filters(request, view)
    if just_signed_in(request):
        return page(request, "download.html", run=view.run.name, back=links.traces(filters))
    return RedirectResponse(links.api("/export", **{**filters, "format": format}), 303)


def _html_file(
    request: Request, whole: Report, query: ReportQuery, disposition: str
) -> HTMLResponse:
    """It has no script and no link, and needs no other file."""
    filters, ending = _file_name(request, whole.run, query)
    return page(
        request,
        "report_file.html",
        headers=saved_as(whole.run, filters, f"{ending}.html", disposition),
        **query.context(whole),
        stylesheet=stylesheet(),
        made_at=datetime.now(UTC),
        standalone=True,
    )


def _file_name(request: Request, run: str, query: ReportQuery) -> tuple[dict[str, str], str]:
    ending = "_report" if query.by is By.FAMILY else f"_report-by-{query.by}"
    return {**query.filters, **RunLinks.of(request, run).versions}, ending
