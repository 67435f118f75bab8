"""Counts a run's standings and has the library turn the counts into a report."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from sqlalchemy import BigInteger, func, literal, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from app.db.tables import Cell, GraderVersion
from app.services.runs import summarize
from app.services.standings import View
from graders.reports.notes import notes_on
from graders.reports.report import By, GraderInfo, MeasuredAccuracy, Report
from graders.reports.tallying import Group, Statuses, build_rows
from graders.verdicts import Grader


def build_report(session: Session, view: View, by: By) -> Report:
    groups = groups_of_cells(session, view, by)
    statuses = [view.rows.c[name] for name in ("cell_pk", *Statuses._fields)]
    counts = defaultdict[Group, Counter[Statuses]](Counter)
    for n, cell_pk, *found in session.execute(select(func.count(), *statuses).group_by(*statuses)):
        counts[groups[cell_pk]][Statuses(*found)] += n
    report = Report(
        run=view.run.name,
        by=by,
        rows=build_rows(counts, _distinct(session, view, groups)),
        graders={grader: _info(session, grader, known) for grader, known in view.versions.items()},
        notes=[],
    )
    report.notes = notes_on(report, summarize(session, view.run).pending)
    return report


def groups_of_cells(session: Session, view: View, by: By) -> dict[int, Group]:
    """The report row that each of the run's cells belongs to."""
    return {
        c.pk: Group(
            c.policy, c.defense, c.suite, c.family, c.attack if by is By.ATTACK else None, c.role
        )
        for c in session.scalars(select(Cell).where(Cell.run_pk == view.run.pk))
    }


def _distinct(session: Session, view: View, groups: Mapping[int, Group]) -> dict[Group, int]:
    rows, a_cell_of = view.rows.c, {group: cell_pk for cell_pk, group in groups.items()}
    merged = (
        func.unnest(
            literal(list(groups), ARRAY(BigInteger)),
            literal([a_cell_of[group] for group in groups.values()], ARRAY(BigInteger)),
        )
        .table_valued("cell_pk", "leader")
        .render_derived()
    )
    episodes = (
        select(merged.c.leader, rows.episode_hash)
        .join_from(view.rows, merged, merged.c.cell_pk == rows.cell_pk)
        .where(rows.applicable)
        .distinct()
        .subquery()
    )
    counted = select(episodes.c.leader, func.count()).group_by(episodes.c.leader)
    return {groups[leader]: n for leader, n in session.execute(counted)}


def _info(session: Session, grader: Grader, versions: list[str]) -> GraderInfo:
    known = session.get(GraderVersion, (grader.value, versions[0]))
    measured = known and known.accuracy
    return GraderInfo(
        version=versions[0],
        model=known.model if known else None,
        accuracy=MeasuredAccuracy.model_validate_json(measured) if measured else None,
        other_versions=versions[1:],
    )
