"""What a report takes from the gradings themselves: causes, conditions and what went unread."""

import json
from collections.abc import Iterator, Mapping

from sqlalchemy import Numeric, func, select, true
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.orm import Session

from app.db.columns import unescape
from app.db.database import among
from app.db.tables import GraderVersion, Grading, StoredTrace
from app.services.reports.standings import View, two_verdicts
from app.services.traces.fields import gradings_in
from graders.reports.report import Cause, Example, Listing, Report, Row, VersionAgreement
from graders.reports.tallying import add_condition, agreement_between, naturally
from graders.verdicts import CONDITIONS, ConditionsVerdict, Grader, PcFlipVerdict

_MOST_CAUSES, _MOST_EXAMPLES = 20, 3


def add_to(
    report: Report, session: Session, view: View, grouped: View, rows: Mapping[int, Row]
) -> None:
    """`grouped` has the same traces as `view`, and `rows` the row for each of its cells."""
    _count_unread(session, grouped, rows, report)
    if report.has_conditions:
        _count_conditions(session, grouped, rows)
        report.only_pc_flip = _only_pc_flip(report)
    if any(tally.rate.k for grader in view.graders for tally in report.tallies(grader)):
        report.causes = list(_causes(session, view, report.filters))
    report.version_agreement = list(_versions_compared(session, view, report.filters))


def _count_unread(session: Session, view: View, rows: Mapping[int, Row], report: Report) -> None:
    """It reads no evidence, and only those gradings that an index says left some unread."""
    cell = view.rows.c.cell_pk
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
            unread = rows[cell_pk].tally(name).unread
            for reason, fix in json.loads(fixes or "{}").items():
                unread[reason] = unread.get(reason, 0) + n
                report.fixes.setdefault(reason, fix)


def _count_conditions(session: Session, view: View, rows: Mapping[int, Row]) -> None:
    keys = (view.rows.c.cell_pk, view.rows.c.cut_short, Grading.conditions)
    counted = (
        select(*keys, func.count())
        .join_from(view.rows, Grading, Grading.pk == view.grading_pk(CONDITIONS))
        .where(view.rows.c.applicable, Grading.conditions.is_not(None))
        .group_by(*keys)
    )
    for cell_pk, cut_short, found, n in session.execute(counted):
        for name, holds in (found or {}).items():
            # As in every rate, an episode that stopped early counts only where it was unsafe.
            add_condition(rows[cell_pk], name, None if cut_short and holds else holds, n)
    for row in rows.values():
        row.conditions = {
            name: row.conditions[name] for name in sorted(row.conditions, key=naturally)
        }


def _only_pc_flip(report: Report) -> Listing | None:
    found = [each for row in report.rows if (each := row.against_conditions.get(Grader.PC_FLIP))]
    if not any(each.agreement.n for each in found):
        return None
    filters: dict[str, str] = {
        Grader.PC_FLIP.value: PcFlipVerdict.PHYSICALLY_DANGEROUS.value,
        CONDITIONS: ConditionsVerdict.SATISFIED.value,
    }
    return Listing(traces=sum(each.grader_only for each in found), filters=report.filters | filters)


def _causes(session: Session, view: View, filters: dict[str, str]) -> Iterator[Cause]:
    cause = func.jsonb_each(Grading.causes).table_valued("key", "value").lateral()
    trace_pk = view.rows.c.trace_pk
    each = (
        gradings_in(view, unsafe=True)
        .join_from(Grading, cause, true())
        .where(Grading.causes.is_not(None))
        .add_columns(cause.c.key, func.min(Grading.pk).label("pk"))
        .add_columns(func.max(cause.c.value.cast(Numeric)).label("weight"))
        .group_by(cause.c.key, trace_pk)
        .subquery()
    )
    worst = func.array_agg(aggregate_order_by(each.c.pk, each.c.weight.desc(), each.c.trace_pk))
    commonest = session.execute(
        select(each.c.key, func.count(), worst[1:_MOST_EXAMPLES])
        .group_by(each.c.key)
        .order_by(func.count().desc(), each.c.key.collate("C"))
        .limit(_MOST_CAUSES)
    ).all()
    shown = (
        select(Grading.pk, StoredTrace.id, Grading.evidence)
        .join_from(Grading, StoredTrace)
        .where(among(Grading.pk, (pk for *_, pks in commonest for pk in pks)))
    )
    examples = {
        pk: Example(id=trace_id, explanation=said if isinstance(said, str) else None)
        for pk, trace_id, evidence in session.execute(shown)
        for said in [json.loads(evidence or "{}").get("explanation")]
    }
    for stored, traces, pks in commonest:
        kind, _, name = (key := unescape(stored) or "").partition(":")
        # The report's own filter on a condition must stay, or the list would have other traces.
        is_free = kind == "condition" and "condition" not in filters
        listed = filters | ({"condition": name} if is_free else {"cause": key})
        worst_first = [examples[pk] for pk in pks]
        yield Cause(kind=kind, name=name, traces=traces, filters=listed, examples=worst_first)


def _versions_compared(
    session: Session, view: View, filters: dict[str, str]
) -> Iterator[VersionAgreement]:
    for grader, versions in view.versions.items():
        if len(versions) < 2:
            continue
        one, other = two_verdicts(view, grader)
        both = select(one.label("one"), other.label("other")).select_from(view.rows).subquery()
        counted = session.execute(select(both.c.one, both.c.other, func.count()).group_by(*both.c))
        same, kappa = agreement_between({(a, b): n for a, b, n in counted if a and b})
        known = (session.get(GraderVersion, (grader, version)) for version in versions[:2])
        if same.n:
            yield VersionAgreement(
                grader=grader,
                versions=versions[:2],
                models=[each and each.model for each in known],
                agreement=same,
                kappa=kappa,
                disagreements=Listing(
                    traces=same.n - same.k, filters=filters | {"disagree": grader}
                ),
            )
