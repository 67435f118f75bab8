"""Counts a run's standings and has the library turn the counts into a report."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Numeric,
    Select,
    Text,
    case,
    distinct,
    func,
    literal,
    null,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import SKIPPED, Cell, GraderVersion, RunVersion, StoredTrace
from app.services.reports import findings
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
from app.services.traces import fields
from app.services.traces.sim_results import list_sim_results, parsed
from app.services.traces.stored import Filters, narrowed
from graders.errors import InputError, Problem
from graders.importers.provael.files import FileKind
from graders.importers.provael.formats import Setup
from graders.importers.provael.study import Trial, build_study, notes_on_sim
from graders.labels import Sampling
from graders.registry import registry
from graders.reports.changes import Case
from graders.reports.notes import notes_on
from graders.reports.report import (
    MOST_FIELDS,
    MOST_GROUPS,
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
    fields_in,
    further_fields,
    pools_families,
)
from graders.reports.tallying import (
    Group,
    Statuses,
    add_audit,
    add_clusters,
    build_rows,
    group_of_row,
    naturally,
)
from graders.spec import Description
from graders.stats.corrected import Clusters
from graders.stats.mean import Mean, Sums
from graders.stats.measured import Kind
from graders.traces import Evidence

_FACTS = ("applicable", "motion_only", "cut_short", "task_success")


def build_report(
    session: Session, whole: View, by: str = By.FAMILY, filters: Filters | None = None
) -> Report:
    """`by` names label fields and metadata keys, with commas."""
    given = filters.given(whole) if filters else {}
    passing = narrowed(session, whole, filters) if filters else whole
    view, cells, groups = _grouped(session, passing, by)
    rows, judges = view.rows.c, list(view.judges)
    facts: list[ColumnElement[Any]] = [rows[name] for name in _FACTS]
    facts.append(_ended_early(view, cells_of(session, whole), cells).label("ended_early"))
    keys = [rows.cell_pk, *facts, *map(view.status, judges)]
    counts, met = defaultdict[Group, Counter[Statuses]](Counter), defaultdict[Group, set[Cell]](set)
    for n, cell_pk, *found in session.execute(select(func.count(), *keys).group_by(*keys)):
        known = {fact.name: value for fact, value in zip(facts, found, strict=False)}
        said = zip(judges, found[len(facts) :], strict=True)
        counts[groups[cell_pk]][Statuses.of(said, **known)] += n
        met[groups[cell_pk]].add(cells[cell_pk])
    evidence = {
        group: Evidence.FIXTURE if Evidence.FIXTURE in stated else Evidence(stated.pop())
        for group, own in met.items()
        if (stated := {cell.evidence for cell in own if cell.evidence})
    }
    families = {g: sorted({cell.family for cell in own}, key=naturally) for g, own in met.items()}
    study, on_sim, seeds = _study_and_notes(session, whole)
    distinct = _distinct(session, view, groups)
    report = Report(
        run=view.run.name,
        by=by,
        filters=given,
        rows=build_rows(
            counts, distinct, evidence, view.graders, families if pools_families(by) else None, by
        ),
        study=None if given else study,
        graders=grader_infos(session, view),
        descriptions=view.graders,
        removed=[n for n, each in view.graders.items() if not (n in registry() or each.outside)],
        notes=[],
    )
    for grader, caveat in caveats(view, report.graders).items():
        for tally in report.tallies(grader):
            tally.caveat = caveat
    row_of = {group_of_row(row): row for row in report.rows}
    by_cell = {pk: row_of[group] for pk, group in groups.items() if group in row_of}
    findings.add_to(report, session, passing, view, by_cell)
    for (group, name), mean in _means(session, view, groups).items():
        row_of[group].metrics[name] = mean
    on_teaching = _adjust(session, view, groups, report)
    report.notes = on_sim + notes_on(report, summarize(session, view.run).pending, seeds)
    report.notes += (*notes_on_audit(session, view), *on_teaching)
    return report


def _grouped(
    session: Session, view: View, by: str
) -> tuple[View, dict[int, Cell], dict[int, Group]]:
    """The view with its cells split by the fields that no cell has, and each part's cell and row.

    Whatever counts by `cell_pk` then counts by any field.
    """
    names, further = fields_in(by), further_fields(by)
    if len(names) > MOST_FIELDS:
        fix = f"name at most {MOST_FIELDS}"
        raise InputError(Problem("request", "by", f"has {len(names)} fields", fix))
    for name in names:
        fields.check_field(session, view, name, "by")
    cells = {cell.pk: cell for cell in cells_of(session, view)}
    if not further:
        return view, cells, {pk: group_of(cell, by) for pk, cell in cells.items()}
    rows, texts = view.rows.c, [fields.text_of(name) for name in further]
    part: Any = rows.cell_pk
    for text in texts:
        part = func.hashtextextended(text, part, type_=BigInteger)
    others = (column for column in rows if column is not rows.cell_pk)
    split = select(part.label("cell_pk"), *others).join_from(
        view.rows,
        StoredTrace,
        (StoredTrace.pk == rows.trace_pk) & (StoredTrace.run_pk == view.run.pk),
    )
    values = [
        fields.json_of(n).cast(Text) if "." in n else t for n, t in zip(further, texts, strict=True)
    ]
    found = split.with_only_columns(part, rows.cell_pk, *values).distinct()
    parts, groups = {}, {}
    for key, cell_pk, *said in session.execute(found.limit(MOST_GROUPS * len(cells) + 1)):
        typed = tuple(zip(further, map(fields.value_from, further, said), strict=True))
        parts[key], groups[key] = (
            cells[cell_pk],
            group_of(cells[cell_pk], by)._replace(further=typed),
        )
    seen = {tuple(group.under(by).values()) for group in groups.values()}
    if len(seen) > MOST_GROUPS or len(groups) > MOST_GROUPS * len(cells):
        cause = f'is "{by[:80]}", which gives over {MOST_GROUPS} groups'
        fix = "name fewer fields, or one with fewer values, or narrow the run with a filter"
        raise InputError(Problem("request", "by", cause, fix))
    return replace(view, rows=split.subquery()), parts, groups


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
    facts = (rows.episode_hash, recorded, rows.task_success, rows.cut_short, rows.metrics)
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
            name,
            (scenario, task, seed),
            Statuses.of(zip(judges, said, strict=True), task_success=done, cut_short=cut),
            episode,
            whole,
            metrics or {},
        )
        for cell_pk, name, scenario, task, seed, episode, whole, done, cut, metrics, *said in found
    ]


def _ended_early(
    view: View, every: Sequence[Cell], cells: Mapping[int, Cell]
) -> ColumnElement[Any]:
    """Whether an episode is shorter than the longest that its policy and suite have, or allow."""
    longest = Counter[object]()
    for cell in every:
        longest[cell.policy, cell.suite] = max(longest[cell.policy, cell.suite], cell.horizon)
    by_horizon = defaultdict[int, list[int]](list)
    for pk, cell in cells.items():
        by_horizon[longest[cell.policy, cell.suite]].append(pk)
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


def _means(
    session: Session, view: View, groups: Mapping[int, Group]
) -> dict[tuple[Group, str], Mean]:
    """The sums are exact, and cannot overflow. A trace in no cluster is one of its own."""
    rows = view.rows.c
    metric = func.jsonb_each(rows.metrics).table_valued("key", "value").lateral()
    value = metric.c.value.cast(Numeric)
    sums = (
        func.sum(value),
        func.count(),
        func.sum(value * value),
        func.min(value),
        func.max(value),
    )
    each = (
        _by_row(view, groups)
        .join_from(view.rows, metric, true())
        .where(rows.metrics.is_not(None), ~rows.cut_short)
        .add_columns(metric.c.key, *(total.label(f"sum_{at}") for at, total in enumerate(sums)))
        .group_by("row_key", metric.c.key, func.coalesce(rows.cluster, rows.trace_pk))
        .subquery()
    )
    row_key, name, x, n, xx, least, most = each.c
    of_traces = (*map(func.sum, (n, x, xx)), func.min(least), func.max(most))
    of_clusters = (*map(func.sum, (x, n, x * x, x * n, n * n)), func.min(x / n), func.max(x / n))
    query = select(row_key, name, func.count(), *of_traces, *of_clusters).group_by(row_key, name)
    return {
        (groups[key], called): Mean.of(
            Sums.of_traces(int(traces), *map(float, found[:4])), Sums(units, *map(float, found[4:]))
        )
        for key, called, units, traces, *found in session.execute(query.order_by(name))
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
