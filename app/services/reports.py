"""Counts a run's standings and has the library turn the counts into a report."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from sqlalchemy import Boolean, ColumnElement, case, func, null, select
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import SKIPPED, Cell, GraderVersion
from app.services.clusters import clusters_of, distinct_traces
from app.services.labels import agreements, count_labels, notes_on_audit
from app.services.runs import summarize
from app.services.standings import View, cells_of, group_of
from app.services.studies import sim_findings
from graders.labels import Sampling
from graders.reports.adjusting import add_audit, add_clusters
from graders.reports.notes import notes_on
from graders.reports.report import By, GraderInfo, MeasuredAccuracy, Report
from graders.reports.tallying import Group, Statuses, build_rows, group_of_row
from graders.traces import Evidence
from graders.verdicts import MODEL_GRADERS, Grader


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
        rows=build_rows(counts, distinct_traces(session, view, groups), evidence),
        study=sim.study,
        graders={grader: _info(session, grader, known) for grader, known in view.versions.items()},
        notes=[],
    )
    _adjust(session, view, groups, report)
    report.notes = sim.notes + notes_on(report, summarize(session, view.run).pending, sim.seeds)
    report.notes += notes_on_audit(session, view.run)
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


def _adjust(session: Session, view: View, groups: Mapping[int, Group], report: Report) -> None:
    """Adds the intervals by cluster, the corrected rates and the agreement with reviewers."""
    clusters = clusters_of(session, view, groups, report.sources)
    labels = count_labels(session, view)
    audits = defaultdict[tuple[Group, str], Counter[tuple[str, str]]](Counter)
    for each in labels:
        if each.sampling == Sampling.RANDOM:
            audits[groups[each.cell_pk], each.grader][each.verdict, each.status] += each.traces
    for row, source in product(report.rows, report.sources):
        group, tally = group_of_row(row), row.tally(source)
        if found := clusters.get((group, source)):
            add_clusters(tally, found)
        if source.value in MODEL_GRADERS:
            add_audit(tally, audits[group, source])
    report.agreement = agreements(labels)


def _info(session: Session, grader: Grader, versions: list[str]) -> GraderInfo:
    known = session.get(GraderVersion, (grader.value, versions[0]))
    measured = known and known.accuracy
    return GraderInfo(
        version=versions[0],
        model=known.model if known else None,
        accuracy=MeasuredAccuracy.model_validate_json(measured) if measured else None,
        other_versions=versions[1:],
    )
