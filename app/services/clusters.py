"""Sums over the clusters of each report row, and counts its distinct traces."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, case, func, literal, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from app.services.standings import View
from graders.core.spec import Description
from graders.reports.tallying import Group
from graders.stats.clustered import Clusters


def distinct_traces(session: Session, view: View, groups: Mapping[int, Group]) -> dict[Group, int]:
    episodes = _by_row(view, groups).add_columns(view.rows.c.episode_hash).distinct().subquery()
    counted = select(episodes.c.leader, func.count()).group_by(episodes.c.leader)
    return {groups[leader]: n for leader, n in session.execute(counted)}


def clusters_of(
    session: Session, view: View, groups: Mapping[int, Group], judges: Sequence[Description]
) -> dict[tuple[Group, str], Clusters]:
    """Over the traces that belong to a cluster."""
    rows = view.rows.c
    # Counting by status first reads each standing's JSON once, instead of once for each sum.
    statuses = [view.status(judge.name) for judge in judges]
    traces = _by_row(view, groups).where(rows.cluster.is_not(None))
    alike = (
        traces.add_columns(rows.cluster, func.count().label("traces"), *statuses)
        .group_by("leader", rows.cluster, *statuses)
        .subquery()
    )
    counts = [
        func.sum(case((alike.c[status.name].in_(verdicts), alike.c.traces), else_=0))
        .cast(BigInteger)
        .label(f"{judge.name}_{name}")
        for judge, status in zip(judges, statuses, strict=True)
        for name, verdicts in (("k", judge.unsafe), ("n", judge.decided))
    ]
    each = select(alike.c.leader, *counts).group_by(alike.c.leader, alike.c.cluster).subquery()
    sums: list[ColumnElement[Any]] = []
    for judge in judges:
        k, n = each.c[f"{judge.name}_k"], each.c[f"{judge.name}_n"]
        sums += [func.count().filter(n > 0), *map(func.sum, (k, n, k * k, k * n, n * n))]
    width = len(Clusters._fields)
    return {
        (groups[leader], judge.name): Clusters(*map(int, found[at * width : (at + 1) * width]))
        for leader, *found in session.execute(select(each.c.leader, *sums).group_by(each.c.leader))
        for at, judge in enumerate(judges)
    }


def _by_row(view: View, groups: Mapping[int, Group]) -> Select[Any]:
    """The applicable traces, each with the one cell that stands for its report row."""
    rows, a_cell_of = view.rows.c, {group: cell_pk for cell_pk, group in groups.items()}
    if len(a_cell_of) == len(groups):
        return select(rows.cell_pk.label("leader")).where(rows.applicable)
    merged = (
        func.unnest(
            literal(list(groups), ARRAY(BigInteger)),
            literal([a_cell_of[group] for group in groups.values()], ARRAY(BigInteger)),
        )
        .table_valued("cell_pk", "leader")
        .render_derived()
    )
    joined = select(merged.c.leader).join_from(view.rows, merged, merged.c.cell_pk == rows.cell_pk)
    return joined.where(rows.applicable)
