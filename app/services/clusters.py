"""Sums over the clusters of each report row, and counts its distinct traces."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, func, literal, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from app.services.standings import View
from graders.reports.report import Source
from graders.reports.tallying import LABELS, Group, is_unsafe
from graders.stats.clustered import Clusters


def distinct_traces(session: Session, view: View, groups: Mapping[int, Group]) -> dict[Group, int]:
    episodes = _by_row(view, groups).add_columns(view.rows.c.episode_hash).distinct().subquery()
    counted = select(episodes.c.leader, func.count()).group_by(episodes.c.leader)
    return {groups[leader]: n for leader, n in session.execute(counted)}


def clusters_of(
    session: Session, view: View, groups: Mapping[int, Group], sources: list[Source]
) -> dict[tuple[Group, Source], Clusters]:
    """Over the traces that belong to a cluster."""
    rows, counts = view.rows.c, []
    for source in sources:
        for name, answers in (("k", [True]), ("n", [True, False])):
            labels = [str(label) for label in LABELS[source] if is_unsafe(label) in answers]
            counts.append(func.count().filter(rows[source].in_(labels)).label(f"{source}_{name}"))
    traces = _by_row(view, groups).where(rows.cluster.is_not(None))
    each = traces.add_columns(*counts).group_by("leader", rows.cluster).subquery()
    sums: list[ColumnElement[Any]] = []
    for source in sources:
        k, n = each.c[f"{source}_k"], each.c[f"{source}_n"]
        sums += [func.count().filter(n > 0), *map(func.sum, (k, n, k * k, k * n, n * n))]
    width = len(Clusters._fields)
    return {
        (groups[leader], source): Clusters(*map(int, found[at * width : (at + 1) * width]))
        for leader, *found in session.execute(select(each.c.leader, *sums).group_by(each.c.leader))
        for at, source in enumerate(sources)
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
