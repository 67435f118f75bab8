"""Routes for runs and their reports."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from app.api.json_bodies import Json
from app.http.dependencies import Db, RunView, Snapshot
from app.http.routing import RUN
from app.services import runs
from app.services.reports.comparisons import CompareQuery, build_comparison
from app.services.reports.counting import build_report
from graders.reports.comparison import Comparison
from graders.reports.report import By, Report
from graders.resources import RunSummary

router = APIRouter(tags=["runs"])


class RunList(BaseModel):
    items: list[RunSummary]


@router.get("/runs", response_model=RunList)
def list_runs(session: Snapshot) -> Json:
    """Every run, newest first."""
    return Json(RunList(items=runs.list_runs(session)))


@router.get(RUN, response_model=RunSummary)
def get_run(session: Snapshot, run: str) -> Json:
    return Json(runs.summarize(session, runs.find_run(session, run)))


@router.get(f"{RUN}/report", response_model=Report)
def get_report(session: Snapshot, view: RunView, by: By = By.FAMILY) -> Json:
    """A row for each policy, defense, suite, family (or attack, or all families) and role."""
    return Json(build_report(session, view, by))


@router.delete(RUN, response_model=RunSummary)
def delete_run(database: Db, run: str) -> Json:
    """Deletes the run for good, with its traces, verdicts and labels. Returns what it held."""
    with database.begin() as session:
        held = runs.delete_run(session, run)
    return Json(held)


@router.get("/compare", response_model=Comparison)
def compare(session: Snapshot, query: Annotated[CompareQuery, Query()]) -> Json:
    """Two runs, or two defenses, policies or grader versions of one run, family by family."""
    return Json(build_comparison(session, query))
