"""Two sides tested against each other, and several runs side by side."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.http.dependencies import Snapshot
from app.http.downloads import file_response
from app.services.reports.comparisons import CompareQuery, arms_of, build_comparison
from app.services.reports.counting import build_report
from app.services.reports.standings import view_of
from app.services.runs import find_run, list_runs
from app.web.rendering import address, page
from app.web.sign_in import just_signed_in
from graders.errors import InputError, Problem
from graders.paper import side_by_side
from graders.paper.figures import rates_figure
from graders.paper.files import Figure, tradeoff_svg
from graders.paper.latex import latex
from graders.paper.sheet import study_sheets
from graders.paper.side_by_side import tradeoff_of
from graders.reports.comparing import ARM_FIELDS, UNNAMED
from graders.reports.report import TASK, By, Report
from graders.spec import Description

router = APIRouter()
_MOST_RUNS, _USUAL_RUNS = 24, 4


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


def _reports(session: Session, choice: RunChoice) -> list[Report]:
    names = list(dict.fromkeys(choice.run)) or [r.run for r in list_runs(session)[:_USUAL_RUNS]]
    if len(names) > _MOST_RUNS:
        cause = f"names {len(names)} runs"
        raise InputError(Problem("request", "run", cause, f"choose {_MOST_RUNS} at most"))
    return [build_report(session, view_of(session, find_run(session, n)), By.FAMILY) for n in names]


def _measures(reports: list[Report], choice: RunChoice) -> list[Description]:
    """The form keeps its grader when the runs change. Where they lack it, all are shown."""
    every = side_by_side.measures_of(reports)
    if all(measure.name != choice.grader for measure in every):
        return every
    return [measure for measure in every if measure.name in (choice.grader, TASK.name)]
