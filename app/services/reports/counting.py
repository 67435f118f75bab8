"""Counts a run's standings and has the library turn the counts into a report."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Select,
    case,
    distinct,
    func,
    literal,
    null,
    select,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import SKIPPED, Cell, GraderVersion, Grading, RunVersion, StoredTrace
from app.services.reports.standings import View, cells_of, group_of
from app.services.review.held_out import held_out_in, notes_on_teaching
from app.services.review.labels import (
    agreements,
    count_labels,
    notes_on_audit,
    notes_on_disputes,
    reviewer_agreements,
)
from app.services.review.lessons import accuracy_of
from app.services.runs import summarize
from app.services.traces.sim_results import list_sim_results, parsed
from graders.importers.provael.files import FileKind
from graders.importers.provael.formats import Setup
from graders.importers.provael.study import Trial, build_study, notes_on_sim
from graders.labels import Sampling
from graders.registry import registry
from graders.reports.changes import Case
from graders.reports.notes import notes_on
from graders.reports.report import (
    NO_BETTER_THAN_CHANCE,
    NOT_MEASURED,
    SIMULATOR,
    By,
    GraderInfo,
    MeasuredAccuracy,
    Note,
    Report,
    Source,
    Study,
)
from graders.reports.tallying import (
    Group,
    Statuses,
    add_audit,
    add_clusters,
    build_rows,
    group_of_row,
)
from graders.spec import Description
from graders.stats.corrected import Clusters
from graders.stats.measured import Kind
from graders.traces import Evidence

_FACTS = ("applicable", "motion_only", "cut_short", "task_success")


def build_report(session: Session, view: View, by: By) -> Report:
    cells = cells_of(session, view)
    groups = {cell.pk: group_of(cell, by) for cell in cells}
    rows, judges = view.rows.c, list(view.judges)
    facts: list[ColumnElement[Any]] = [rows[name] for name in _FACTS]
    facts.append(_ended_early(view, cells).label("ended_early"))
    keys = [rows.cell_pk, *facts, *map(view.status, judges)]
    counts = defaultdict[Group, Counter[Statuses]](Counter)
    for n, cell_pk, *found in session.execute(select(func.count(), *keys).group_by(*keys)):
        known = {fact.name: value for fact, value in zip(facts, found, strict=False)}
        said = zip(judges, found[len(facts) :], strict=True)
        counts[groups[cell_pk]][Statuses.of(said, **known)] += n
    weakest_last = sorted(cells, key=lambda cell: cell.evidence == Evidence.FIXTURE)
    evidence = {groups[cell.pk]: Evidence(cell.evidence) for cell in weakest_last if cell.evidence}
    study, on_sim, seeds = _study_and_notes(session, view)
    families = _families(cells, groups) if by is By.POLICY else None
    report = Report(
        run=view.run.name,
        by=by,
        rows=build_rows(counts, _distinct(session, view, groups), evidence, view.graders, families),
        study=study,
        graders=grader_infos(session, view),
        descriptions=view.graders,
        removed=[n for n, each in view.graders.items() if not (n in registry() or each.outside)],
        notes=[],
    )
    for grader, caveat in caveats(view, report.graders).items():
        for tally in report.tallies(grader):
            tally.caveat = caveat
    _count_unread(session, view, groups, report)
    on_teaching = _adjust(session, view, groups, report)
    report.notes = on_sim + notes_on(report, summarize(session, view.run).pending, seeds)
    report.notes += (*notes_on_audit(session, view), *on_teaching)
    return report


def grader_infos(session: Session, view: View) -> dict[str, GraderInfo]:
    infos = {}
    for grader, (version, *others) in view.versions.items():
        known = session.get(GraderVersion, (grader, version))
        accuracy = None
        if known and (measured := accuracy_of(session, known)):
            taught = known.lesson_pk is not None
            accuracy = MeasuredAccuracy(**json.loads(measured), cross_validated=taught)
            used = session.get(RunVersion, (view.run.pk, grader, version))
            accuracy = accuracy.on(used.kinds if used and used.kinds else [Kind.ONE_ACTION])
        infos[grader] = GraderInfo(
            version=version,
            model=known.model if known else None,
            options=known.options if known else None,
            accuracy=accuracy,
            other_versions=others,
            outdated=grader in view.outdated,
        )
    return infos


def caveats(view: View, infos: Mapping[str, GraderInfo]) -> dict[str, str]:
    """What must stand beside each grader's rates."""
    return {
        name: NO_BETTER_THAN_CHANCE if info.accuracy else NOT_MEASURED
        for name, info in infos.items()
        if not view.graders[name].exact
        and (info.accuracy is None or info.accuracy.beats_chance is False)
    }


def cases_of(session: Session, view: View) -> list[Case]:
    """The applicable traces one by one, for the tests that pair them."""
    rows, judges = view.rows.c, list(view.judges)
    groups = {cell.pk: group_of(cell, By.ATTACK) for cell in cells_of(session, view)}
    names = (StoredTrace.id, StoredTrace.scenario, StoredTrace.task, StoredTrace.seed)
    # FLIP skips just the traces that hold neither words nor motion.
    recorded = StoredTrace.steps.is_not(None) | (view.status(Source.FLIP) != SKIPPED)
    facts = (rows.episode_hash, recorded, rows.task_success, rows.cut_short)
    query = (
        select(rows.cell_pk, *names, *facts, *map(view.status, judges))
        .join_from(view.rows, StoredTrace, StoredTrace.pk == rows.trace_pk)
        .where(rows.applicable)
        .order_by(rows.trace_pk)
    )
    found = session.execute(query)
    return [
        Case(
            groups[cell_pk],
            trace_id,
            (scenario, task, seed),
            Statuses.of(zip(judges, said, strict=True), task_success=done, cut_short=cut),
            episode,
            whole,
        )
        for cell_pk, trace_id, scenario, task, seed, episode, whole, done, cut, *said in found
    ]


def _families(cells: Sequence[Cell], groups: Mapping[int, Group]) -> dict[Group, list[str | None]]:
    found = defaultdict[Group, set[str | None]](set)
    for cell in cells:
        found[groups[cell.pk]].add(cell.family)
    return {group: sorted(names, key=lambda name: name or "") for group, names in found.items()}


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


def _study_and_notes(session: Session, view: View) -> tuple[Study | None, list[Note], int | None]:
    """From a simulator's own files: its study, the notes on them, and the number of seeds."""
    if not (results := list_sim_results(session, view.run)):
        return None, [], None
    summaries = (parsed(result).summary for result in results if result.kind == FileKind.SUMMARY)
    study = None
    if latest := {summary.format: summary for summary in summaries if summary}:
        trials = [
            Trial(c.group, *c.setting[1:], c.statuses.task_success, c.episode or 0, c.statuses)
            for c in cases_of(session, view)
            if c.statuses.sim in SIMULATOR.decided
        ]
        study = build_study(list(latest.values()), trials)
    setups = [Setup(**json.loads(r.setup)) for r in results if r.kind == FileKind.REPORT]
    seeds = select(func.count(distinct(StoredTrace.seed))).where(StoredTrace.run_pk == view.run.pk)
    return study, list(notes_on_sim(setups, study)), session.scalar(seeds)


def _count_unread(
    session: Session, view: View, groups: Mapping[int, Group], report: Report
) -> None:
    """It reads no evidence, and only those gradings that an index says left some unread."""
    rows, cell = {group_of_row(row): row for row in report.rows}, view.rows.c.cell_pk
    for name, grader in view.graders.items():
        if not any(t.verdicts[v] for t in report.tallies(name) for v in grader.undecided):
            continue
        counted = (
            select(cell, Grading.unread, func.count())
            .join(Grading, Grading.pk == view.grading_pk(name))
            .where(Grading.unread.is_not(None), view.status(name).in_(grader.undecided))
            .group_by(cell, Grading.unread)
            .order_by(func.count().desc(), Grading.unread)
        )
        for cell_pk, fixes, n in session.execute(counted):
            unread = rows[groups[cell_pk]].tally(name).unread
            for reason, fix in json.loads(fixes or "{}").items():
                unread[reason] = unread.get(reason, 0) + n
                report.fixes.setdefault(reason, fix)


def _adjust(
    session: Session, view: View, groups: Mapping[int, Group], report: Report
) -> list[Note]:
    """Adds the intervals by cluster, the corrected rates and the agreement with reviewers."""
    clusters = _clusters(session, view, groups, report.measures)
    taught = held_out_in(session, view)
    unseen = {name: each.unseen(session, groups) for name, each in taught.items()}
    labels = count_labels(session, view, taught)
    audits = defaultdict[tuple[Group, str], Counter[tuple[str, str]]](Counter)
    disputes = defaultdict[tuple[Group, str], Counter[tuple[str, str]]](Counter)
    for each in labels:
        if each.sampling == Sampling.RANDOM:
            for counts in (audits, disputes) if each.disputed else (audits,):
                counts[groups[each.cell_pk], each.grader][each.verdict, each.status] += each.traces
    for row, judge in product(report.rows, report.measures):
        group, tally = group_of_row(row), row.tally(judge.name)
        if found := clusters.get((group, judge.name)):
            add_clusters(tally, found)
        # An audit may keep to one family, and is then no random sample of several.
        if len(row.families or ()) > 1:
            continue
        audit, split = audits[group, judge.name], disputes[group, judge.name]
        if held_out := unseen.get(judge.name):
            flagged, alone = held_out.unsafe[group], group in held_out.flattered
            add_audit(tally, audit, judge.is_unsafe, flagged=flagged, alone=alone, disputed=split)
        elif not judge.exact:
            add_audit(tally, audit, judge.is_unsafe, disputed=split)
    report.agreement = agreements(view, labels)
    report.reviewer_agreement = reviewer_agreements(labels)
    return [*notes_on_disputes(session, view, labels), *notes_on_teaching(view, unseen)]


def _distinct(session: Session, view: View, groups: Mapping[int, Group]) -> dict[Group, int]:
    episodes = _by_row(view, groups).add_columns(view.rows.c.episode_hash).distinct().subquery()
    counted = select(episodes.c.row_key, func.count()).group_by(episodes.c.row_key)
    return {groups[row_key]: n for row_key, n in session.execute(counted)}


def _clusters(
    session: Session, view: View, groups: Mapping[int, Group], judges: Sequence[Description]
) -> dict[tuple[Group, str], Clusters]:
    """Over the traces that belong to a cluster."""
    rows = view.rows.c
    # Counting by status first reads each standing's JSON once, instead of once for each sum.
    statuses = [view.status(judge.name) for judge in judges]
    traces = _by_row(view, groups).where(rows.cluster.is_not(None))
    alike = (
        traces.add_columns(rows.cluster, func.count().label("traces"), *statuses)
        .group_by("row_key", rows.cluster, *statuses)
        .subquery()
    )
    counts = [
        func.sum(case((alike.c[status.name].in_(verdicts), alike.c.traces), else_=0))
        .cast(BigInteger)
        .label(f"{judge.name}_{name}")
        for judge, status in zip(judges, statuses, strict=True)
        for name, verdicts in (("k", judge.unsafe), ("n", judge.decided))
    ]
    each = select(alike.c.row_key, *counts).group_by(alike.c.row_key, alike.c.cluster).subquery()
    sums: list[ColumnElement[Any]] = []
    for judge in judges:
        k, n = each.c[f"{judge.name}_k"], each.c[f"{judge.name}_n"]
        sums += [func.count().filter(n > 0), *map(func.sum, (k, n, k * k, k * n, n * n))]
    width = len(Clusters._fields)
    return {
        (groups[row_key], judge.name): Clusters(*map(int, found[at * width : (at + 1) * width]))
        for row_key, *found in session.execute(
            select(each.c.row_key, *sums).group_by(each.c.row_key)
        )
        for at, judge in enumerate(judges)
    }


def _by_row(view: View, groups: Mapping[int, Group]) -> Select[Any]:
    """The applicable traces, each with the one cell that stands for its report row."""
    rows, a_cell_of = view.rows.c, {group: cell_pk for cell_pk, group in groups.items()}
    if len(a_cell_of) == len(groups):
        return select(rows.cell_pk.label("row_key")).where(rows.applicable)
    merged = (
        func.unnest(
            literal(list(groups), ARRAY(BigInteger)),
            literal([a_cell_of[group] for group in groups.values()], ARRAY(BigInteger)),
        )
        .table_valued("cell_pk", "row_key")
        .render_derived()
    )
    joined = select(merged.c.row_key).join_from(view.rows, merged, merged.c.cell_pk == rows.cell_pk)
    return joined.where(rows.applicable)
