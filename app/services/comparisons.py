"""Loads the two sides of a comparison."""

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.tables import Run, StoredTrace
from app.errors import NotFoundError
from app.services.reports import caveats, grader_infos
from app.services.runs import find_run
from app.services.standings import View, cells_of, group_of, view_of
from app.services.versions import versions_used
from graders.errors import InputError, Problem
from graders.reports.comparing import Case, Side, compare
from graders.reports.comparison import Comparison
from graders.reports.notes import fixture_warning
from graders.reports.report import By, Note, described
from graders.reports.tallying import Statuses
from graders.traces import Evidence


class CompareQuery(BaseModel):
    a: str
    b: str | None = Field(default=None, description="Leave it out to compare two grader versions.")
    by: By = By.FAMILY
    grader: str | None = Field(default=None, description="Default: all that both sides have.")
    version_a: str | None = Field(default=None, description="Within one run: the one before.")
    version_b: str | None = None

    @field_validator("b", "grader", "version_a", "version_b", mode="before")
    @classmethod
    def _empty_is_unset(cls, value: object) -> object:
        return value or None


def build_comparison(session: Session, query: CompareQuery) -> Comparison:
    run_a, run_b = find_run(session, query.a), find_run(session, query.b or query.a)
    # Within one run, B is the latest version even where the report shows another.
    used = versions_used(session, run_a.pk) if run_a is run_b else {}
    latest = {grader: known[0].version for grader, known in used.items() if len(known) > 1}
    b = _view(session, run_b, query.version_b, latest)
    before = latest if query.version_a else {grader: b.versions[grader][1] for grader in latest}
    a = _view(session, run_a, query.version_a, before)
    judges = {**a.graders, **b.judges}
    sources = [described(query.grader, judges).name] if query.grader else list(judges)
    if run_a is run_b:
        changed = {g for g, versions in a.versions.items() if versions[0] != b.versions[g][0]}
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


def _view(session: Session, run: Run, version: str | None, others: dict[str, str]) -> View:
    view = view_of(session, run, others)
    if version is None:
        return view
    for grader, versions in view.versions.items():
        if version in versions:
            return view_of(session, run, others | {grader: version})
    known = ", ".join(each for versions in view.versions.values() for each in versions)
    raise NotFoundError(
        f'Run "{run.name}" has no grader version "{version}"; it has {known or "none yet"}.'
    )


def _side(session: Session, view: View) -> Side:
    rows, judges = view.rows.c, list(view.judges)
    groups = {cell.pk: group_of(cell, By.ATTACK) for cell in cells_of(session, view)}
    names = (StoredTrace.id, StoredTrace.scenario, StoredTrace.task, StoredTrace.seed)
    query = (
        select(rows.cell_pk, *names, *map(view.status, judges))
        .join_from(view.rows, StoredTrace, StoredTrace.pk == rows.trace_pk)
        .where(rows.applicable)
        .order_by(rows.trace_pk)
    )
    cases = [
        Case(
            groups[cell_pk],
            trace_id,
            (scenario, task, seed),
            Statuses.of(zip(judges, said, strict=True)),
        )
        for cell_pk, trace_id, scenario, task, seed, *said in session.execute(query)
    ]
    infos = grader_infos(session, view)
    versions = {grader: info.version for grader, info in infos.items()}
    return Side(view.run.name, cases, versions, view.graders, caveats(view, infos))
