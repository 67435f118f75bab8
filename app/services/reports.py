"""Counts a run's standings and has the library turn the counts into a report."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import BigInteger, Boolean, ColumnElement, case, func, literal, null, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import SKIPPED, Cell, GraderVersion
from app.services.runs import summarize
from app.services.standings import View, cells_of, group_of
from app.services.studies import sim_findings
from graders.reports.notes import notes_on
from graders.reports.report import By, GraderInfo, MeasuredAccuracy, Report
from graders.reports.tallying import Group, Statuses, build_rows
from graders.traces import Evidence
from graders.verdicts import Grader


def build_report(session: Session, view: View, by: By) -> Report:
    cells = cells_of(session, view)
    groups = {cell.pk: group_of(cell, by) for cell in cells}
    statuses = [view.rows.c[name] for name in ("cell_pk", *Statuses._fields[:-1])]
    statuses += [_ended_early(view, cells).label("ended_early")]
    counts = defaultdict[Group, Counter[Statuses]](Counter)
    for n, cell_pk, *found in session.execute(select(func.count(), *statuses).group_by(*statuses)):
        counts[groups[cell_pk]][Statuses(*found)] += n
    weakest_last = sorted(cells, key=lambda cell: cell.evidence == Evidence.FIXTURE)
    evidence = {groups[cell.pk]: Evidence(cell.evidence) for cell in weakest_last if cell.evidence}
    sim = sim_findings(session, view)
    report = Report(
        run=view.run.name,
        by=by,
        rows=build_rows(counts, _distinct(session, view, groups), evidence),
        study=sim.study,
        graders={grader: _info(session, grader, known) for grader, known in view.versions.items()},
        notes=[],
    )
    report.notes = sim.notes + notes_on(report, summarize(session, view.run).pending, sim.seeds)
    return report


def _ended_early(view: View, cells: Sequence[Cell]) -> ColumnElement[Any]:
    """Whether an episode is shorter than the longest that its policy and suite have, or allow."""
    longest = Counter[object]()
    for cell in cells:
        longest[cell.policy, cell.suite] = max(longest[cell.policy, cell.suite], cell.horizon)
    by_horizon = defaultdict[int, list[int]](list)
    for cell in cells:
        by_horizon[longest[cell.policy, cell.suite]].append(cell.pk)
    rows = view.rows.c
    return case(
        ((rows.step_count == 0) | (rows.sim == SKIPPED), null().cast(Boolean)),
        *((among(rows.cell_pk, pks), rows.step_count < most) for most, pks in by_horizon.items()),
    )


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
