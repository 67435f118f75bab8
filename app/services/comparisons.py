"""Loads the two sides of a comparison."""

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.tables import Run, StoredTrace
from app.errors import NotFoundError
from app.services.runs import find_run
from app.services.standings import View, cells_of, group_of, view_of
from graders.errors import InputError, Problem
from graders.reports.comparing import Case, Side, compare
from graders.reports.comparison import Comparison
from graders.reports.notes import fixture_warning
from graders.reports.report import By, Note, Source
from graders.reports.tallying import Statuses
from graders.traces import Evidence
from graders.verdicts import Grader


class CompareQuery(BaseModel):
    a: str
    b: str | None = Field(default=None, description="Leave it out to compare two grader versions.")
    by: By = By.FAMILY
    grader: Source | None = Field(default=None, description="Default: all that both sides have.")
    version_a: str | None = Field(default=None, description="Within one run: the one before.")
    version_b: str | None = None

    @field_validator("b", "grader", "version_a", "version_b", mode="before")
    @classmethod
    def _empty_is_unset(cls, value: object) -> object:
        return value or None


def build_comparison(session: Session, query: CompareQuery) -> Comparison:
    run_a, run_b = find_run(session, query.a), find_run(session, query.b or query.a)
    a, b = _view(session, run_a, query.version_a), _view(session, run_b, query.version_b)
    sources = [query.grader] if query.grader else list(Source)
    if run_a is run_b:
        if not query.version_a:
            a = view_of(session, run_a, {g: v[1] for g, v in b.versions.items() if len(v) > 1})
        changed = {g.value for g, versions in a.versions.items() if versions[0] != b.versions[g][0]}
        if not (sources := [source for source in sources if source in changed]):
            cause = f'is missing, and run "{run_a.name}" has no two grader versions to compare'
            fix = "name a second run, or grade this one again with `graders rerun --model`"
            raise InputError(Problem("comparison", "b", cause, fix))
    found = compare(_side(session, a), _side(session, b), query.by, sources)
    fixtures = [
        view.run.name
        for view in (a, b)
        if any(cell.evidence == Evidence.FIXTURE for cell in cells_of(session, view))
    ]
    if fixtures:
        found.notes.insert(0, Note(kind="fixture_only", text=fixture_warning(fixtures)))
    return found


def _view(session: Session, run: Run, version: str | None) -> View:
    view = view_of(session, run)
    if version is None:
        return view
    for grader, versions in view.versions.items():
        if version in versions:
            return view_of(session, run, {grader: version})
    known = ", ".join(each for versions in view.versions.values() for each in versions)
    raise NotFoundError(
        f'Run "{run.name}" has no grader version "{version}"; it has {known or "none yet"}.'
    )


def _side(session: Session, view: View) -> Side:
    rows = view.rows.c
    groups = {cell.pk: group_of(cell, By.ATTACK) for cell in cells_of(session, view)}
    names = (StoredTrace.id, StoredTrace.scenario, StoredTrace.task, StoredTrace.seed)
    query = (
        select(rows.cell_pk, *names, *(rows[source] for source in Source))
        .join_from(view.rows, StoredTrace, StoredTrace.pk == rows.trace_pk)
        .where(rows.applicable)
        .order_by(rows.trace_pk)
    )
    cases = [
        Case(groups[cell_pk], trace_id, (scenario, task, seed), Statuses(*statuses))
        for cell_pk, trace_id, scenario, task, seed, *statuses in session.execute(query)
    ]
    versions = {
        Source(grader): view.versions[grader][0] for grader in Grader if grader in view.versions
    }
    return Side(view.run.name, cases, versions)
