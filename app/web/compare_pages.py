"""Two sides tested against each other, and several runs side by side or in order of time."""

from collections import defaultdict
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.http.dependencies import Snapshot
from app.http.downloads import file_response
from app.services.reports.comparisons import CompareQuery, arms_of, build_comparison
from app.services.reports.counting import build_report
from app.services.reports.standings import View, cells_of, view_of
from app.services.runs import find_run, list_runs
from app.services.traces.stored import Filters
from app.web.rendering import address, page
from app.web.sign_in import just_signed_in
from graders.errors import InputError, Problem
from graders.paper import side_by_side
from graders.paper.figures import rates_figure
from graders.paper.files import Figure, tradeoff_svg
from graders.paper.latex import latex
from graders.paper.sheet import Entry, Panel, columns_of, study_sheets
from graders.paper.side_by_side import tradeoff_of
from graders.reports.comparing import ARM_FIELDS, UNNAMED
from graders.reports.report import TASK, Arm, By, Report, Row
from graders.resources import RunSummary
from graders.spec import Description
from graders.traces import Role

router = APIRouter()
_MOST_RUNS, _USUAL_RUNS, _USUAL_IN_A_TREND = 24, 4, 12


class SideChoice(CompareQuery):
    a: str = ""


@router.get("/compare")
def compare_page(
    request: Request, session: Snapshot, query: Annotated[SideChoice, Query()]
) -> HTMLResponse:
    menus = {"a": _menus(session, query.a), "b": _menus(session, query.b or query.a)}
    # The form keeps the choices that were made for the run before.
    stale = {
        f"{field}_{side}": None
        for side, offered in menus.items()
        for field, name in query.choice(side).items()
        if name not in (*offered.get(field, ()), "none") or field not in offered
    }
    query = query.model_copy(update=stale)
    try:
        comparison = build_comparison(session, query) if query.a else None
    except InputError as error:
        if error.problems[0].record != "comparison":
            raise
        # The query does not say what to compare, so the page asks.
        comparison = None
    runs = list_runs(session)
    return page(request, "compare.html", runs=runs, query=query, menus=menus, found=comparison)


def _menus(session: Session, run: str) -> dict[str, list[str]]:
    """The names to choose from, for each field in which the run's arms differ."""
    arms = arms_of(session, find_run(session, run)) if run else []
    names = {field: {getattr(arm, field) or UNNAMED for arm in arms} for field in ARM_FIELDS}
    return {field: sorted(found) for field, found in names.items() if len(found) > 1}


class RunChoice(BaseModel):
    run: list[str] = []
    """Default: the newest few."""
    grader: str = ""
    """Default: all. Task success stands beside any."""


class Download(RunChoice):
    format: Literal["latex", "svg"] = "latex"
    figure: Figure = Figure.RATES


@router.get("/policies")
def side_by_side_page(
    request: Request, session: Snapshot, choice: Annotated[RunChoice, Query()]
) -> HTMLResponse:
    reports = _reports(session, choice)
    subjects, measures = side_by_side.subjects_of(reports), _measures(reports, choice)
    grids = side_by_side.grids_of(subjects, measures)
    judged = {grid.attacks for grid in grids if grid.measure is not TASK}
    return page(
        request,
        "side_by_side.html",
        runs=list_runs(session),
        reports=reports,
        chosen={"run": [report.run for report in reports], "grader": choice.grader or None},
        judges=[each for each in side_by_side.measures_of(reports) if each is not TASK],
        subjects=subjects,
        # Task success is in every other grid's cells.
        grids=[grid for grid in grids if grid.measure is not TASK or grid.attacks not in judged],
        warnings=list(side_by_side.version_warnings(grids)),
        sources=side_by_side.sources_of(reports, measures),
        cautions=side_by_side.cautions_of(reports),
        tradeoff=tradeoff_of(reports, measures),
    )


@router.get("/policies/download")
def download_side_by_side(
    request: Request, session: Snapshot, choice: Annotated[Download, Query()]
) -> Response:
    reports = _reports(session, choice)
    runs, measures = [report.run for report in reports], _measures(reports, choice)
    if just_signed_in(request):
        back = address("/policies", run=runs, grader=choice.grader or None)
        return page(request, "download.html", run=", ".join(runs), back=back)
    ending = "_side-by-side"
    if choice.format == "svg" and choice.figure is Figure.TRADEOFF:
        content, ending = tradeoff_svg(reports, measures), "_tradeoff"
    else:
        write = latex if choice.format == "latex" else rates_figure
        content = write(*study_sheets(*reports), side_by_side.side_by_side_sheet(reports, measures))
    filters = {"grader": choice.grader} if choice.grader else {}
    return file_response(content, "+".join(runs), filters, ending, choice.format)


class TrendChoice(BaseModel):
    run: list[str] = []
    """Default: the newest."""
    family: str = ""


class Stop(NamedTuple):
    """One arm in one run."""

    number: int
    run: RunSummary
    report: Report
    row: Row
    entries: dict[str, Entry]
    """By the name of the measure."""


@router.get("/trend")
def trend_page(
    request: Request, session: Snapshot, choice: Annotated[TrendChoice, Query()]
) -> HTMLResponse:
    runs, filters = list_runs(session), Filters(family=choice.family or None)
    views = {v.run.name: v for v in _views(session, choice.run, _USUAL_IN_A_TREND)}
    in_order = [run for run in reversed(runs) if run.run in views]
    reports = [build_report(session, views[run.run], By.POLICY, filters) for run in in_order]
    series = defaultdict[tuple[Arm, Role], list[Stop]](list)
    for number, (run, report) in enumerate(zip(in_order, reports, strict=True), 1):
        for row in (row for row in report.rows if row.role.is_studied):
            entries = {each.name(row.role): each.entry(row) for each in columns_of(report)}
            measured = {name: entry for name, entry in entries.items() if entry.figure.n}
            series[row.arm, row.role].append(Stop(number, run, report, row, measured))
    stops = [stop for own in series.values() for stop in own]
    columns = list(dict.fromkeys(name for stop in stops for name in stop.entries))
    families = {cell.family for view in views.values() for cell in cells_of(session, view)}
    return page(
        request,
        "trend.html",
        runs=runs,
        reports=reports,
        family=choice.family,
        families=sorted(filter(None, families)),
        series=series,
        unnamed=UNNAMED,
        panels=[_panel(name, list(series.values())) for name in columns],
        sources=side_by_side.sources_of(reports, side_by_side.measures_of(reports)),
    )


def _panel(name: str, series: list[list[Stop]]) -> Panel:
    points = (
        tuple((s.number, e.figure, e.clustered) for s in stops if (e := s.entries.get(name)))
        for stops in series
    )
    return Panel("Run, from the oldest", name, tuple(points))


def _reports(session: Session, choice: RunChoice) -> list[Report]:
    return [build_report(session, view) for view in _views(session, choice.run, _USUAL_RUNS)]


def _views(session: Session, chosen: list[str], usual: int) -> list[View]:
    names = list(dict.fromkeys(chosen)) or [run.run for run in list_runs(session)[:usual]]
    if len(names) > _MOST_RUNS:
        cause = f"names {len(names)} runs"
        raise InputError(Problem("request", "run", cause, f"choose {_MOST_RUNS} at most"))
    return [view_of(session, find_run(session, name)) for name in names]


def _measures(reports: list[Report], choice: RunChoice) -> list[Description]:
    """The form keeps its grader when the runs change. Where they lack it, all are shown."""
    every = side_by_side.measures_of(reports)
    if all(measure.name != choice.grader for measure in every):
        return every
    return [measure for measure in every if measure.name in (choice.grader, TASK.name)]
