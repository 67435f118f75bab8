"""Loads the two sides of a comparison."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.tables import Cell, Run
from app.errors import NotFoundError
from app.services.grading.versions import versions_used
from app.services.reports.counting import cases_of, caveats, grader_infos
from app.services.reports.standings import View, cells_of, view_of
from app.services.runs import find_run
from graders.reports.comparing import ARM_FIELDS, Choice, Side, chosen, compare, split
from graders.reports.comparison import Comparison
from graders.reports.notes import fixture_notes
from graders.reports.report import Arm, By, Note, described
from graders.traces import Evidence


class CompareQuery(BaseModel):
    a: str
    b: str | None = Field(default=None, description="Leave it out to compare within run `a`.")
    by: Literal[By.FAMILY, By.ATTACK] = By.FAMILY
    grader: str | None = Field(default=None, description="Default: all that both sides have.")
    version_a: str | None = Field(default=None, description="Within one run: the one before.")
    version_b: str | None = None
    policy_a: str | None = None
    policy_b: str | None = None
    defense_a: str | None = Field(default=None, description="`none` for no defense.")
    defense_b: str | None = None
    suite_a: str | None = None
    suite_b: str | None = None
    pair: bool = Field(default=True, description="False where a seed or id fixes no start.")

    @field_validator(
        "b",
        "grader",
        *(f"{name}_{side}" for name in ("version", *ARM_FIELDS) for side in "ab"),
        mode="before",
    )
    @classmethod
    def _empty_is_unset(cls, value: object) -> object:
        return value or None

    def choice(self, side: str) -> Choice:
        named = {name: getattr(self, f"{name}_{side}") for name in ARM_FIELDS}
        return {name: value for name, value in named.items() if value is not None}


def build_comparison(session: Session, query: CompareQuery) -> Comparison:
    run_a, run_b = find_run(session, query.a), find_run(session, query.b or query.a)
    a, b = _view(session, run_a, query.version_a, {}), _view(session, run_b, query.version_b, {})
    judges = {**a.graders, **b.judges}
    sources = [described(query.grader, judges).name] if query.grader else list(judges)
    choices, notes = (query.choice("a"), query.choice("b")), []
    if run_a is run_b and (versions := _two_versions(session, run_a, query, sources)):
        a, b, sources = versions
        if len(arms_of(session, run_a)) > 1:
            text = (
                "This compares two grader versions. To compare the run's policies or defenses, "
                "name the run as both A and B."
            )
            notes.append(Note(kind="versions_compared", text=text))
        sides = [chosen(_side(session, view), choices[0], "a") for view in (a, b)]
    elif run_a is run_b:
        # One version named for two arms grades both, or the change would be the grader's too.
        a = b if query.version_a is None else a
        b = a if query.version_b is None else b
        whole = _side(session, a)
        sides = split(whole, whole if b is a else _side(session, b), *choices)
    else:
        sides = [
            chosen(_side(session, a), choices[0], "a"),
            chosen(_side(session, b), choices[1], "b"),
        ]
    found = compare(sides[0], sides[1], query.by, sources, pair=query.pair)
    fixtures = [
        view.run.name
        for view in (a, b)
        if any(cell.evidence == Evidence.FIXTURE for cell in cells_of(session, view))
    ]
    found.notes = [*fixture_notes(fixtures), *found.notes, *notes]
    return found


def arms_of(session: Session, run: Run) -> list[Arm]:
    named = select(Cell.policy, Cell.defense, Cell.suite).where(Cell.run_pk == run.pk).distinct()
    return sorted((Arm(**row._mapping) for row in session.execute(named)), key=str)


def _two_versions(
    session: Session, run: Run, query: CompareQuery, sources: list[str]
) -> tuple[View, View, list[str]] | None:
    """The views and the graders that differ in them, unless the query is about the run's arms."""
    named = query.version_a or query.version_b
    if query.choice("a") != query.choice("b"):
        return None
    if query.b and not named and not query.choice("a") and len(arms_of(session, run)) > 1:
        return None
    # B is the latest version even where the report shows another.
    used = versions_used(session, run.pk)
    latest = {grader: known[0].version for grader, known in used.items() if len(known) > 1}
    b = _view(session, run, query.version_b, latest)
    before = latest if query.version_a else {grader: b.versions[grader][1] for grader in latest}
    a = _view(session, run, query.version_a, before)
    changed = {g for g, versions in a.versions.items() if versions[0] != b.versions[g][0]}
    differing = [source for source in sources if source in changed]
    return (a, b, differing) if differing else None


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
    infos = grader_infos(session, view)
    versions = {grader: info.version for grader, info in infos.items()}
    return Side(
        view.run.name, cases_of(session, view), versions, view.graders, caveats(view, infos)
    )
