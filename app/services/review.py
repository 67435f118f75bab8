"""The review queue: which trace a reviewer sees next."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Float, Select, Text, case, exists, func, literal, or_
from sqlalchemy.orm import Session

from app.db.tables import SKIPPED, Grading, StoredLabel, StoredTrace
from app.services.labels import applies_to
from app.services.standings import View
from app.services.traces import Filters, matching
from graders.labels import Sampling, Seed
from graders.reports.report import Source
from graders.reports.tallying import DECIDED_STATUSES, UNSAFE_STATUSES

LOW_CONFIDENCE = 0.65


class Queue(BaseModel):
    grader: Literal["flip", "pc_flip"] | None = None
    sampling: Sampling = Sampling.RANDOM
    seed: Seed = 0
    family: str | None = None
    """The only filter: a sample of a whole family is still random in each row of a report."""


class Upcoming(NamedTuple):
    trace_pk: int | None
    left: int


def upcoming(session: Session, view: View, queue: Queue) -> Upcoming:
    rows, grader = view.rows.c, queue.grader or "flip"
    labelled = exists().where(
        StoredLabel.trace_pk == rows.trace_pk,
        StoredLabel.grader == grader,
        applies_to(rows.scene),
    )
    query = matching(view, Filters(family=queue.family, applicable=True)).with_only_columns(
        rows.trace_pk, func.count().over()
    )
    if queue.sampling is Sampling.RANDOM:
        # Leaving out the traces that triage has labelled would leave out the hard ones.
        audited = labelled.where(StoredLabel.sampling == Sampling.RANDOM.value)
        query = _shuffled(query.where(~audited, rows[grader] != SKIPPED), view, queue.seed)
    else:
        query = _doubtful(query.where(~labelled), view, grader)
    return Upcoming(*(session.execute(query.limit(1)).first() or (None, 0)))


def _shuffled(query: Select[int, int], view: View, seed: int) -> Select[int, int]:
    """The order depends on the seed and the ids alone, so it is the same in any database."""
    rank = func.md5(literal(f"{seed}:", Text) + func.encode(StoredTrace.id_hash, "hex"))
    return query.join_from(view.rows, StoredTrace, StoredTrace.pk == view.rows.c.trace_pk).order_by(
        rank.collate("C")
    )


def _doubtful(query: Select[int, int], view: View, grader: str) -> Select[int, int]:
    rows = view.rows.c
    disagrees = or_(*(_differ(rows[grader], rows[other]) for other in Source if other != grader))
    # Evidence is JSON text that Postgres may refuse to parse. Inside a string a quote is escaped.
    confidence = func.substring(Grading.evidence, '[{,]"confidence":([0-9.]+)[,}]').cast(Float)
    return (
        query.join_from(view.rows, Grading, Grading.pk == rows[f"{grader}_pk"])
        .where(Grading.verdict.is_not(None), disagrees | (confidence < LOW_CONFIDENCE))
        .order_by(case((disagrees, 0), else_=1), confidence, rows.trace_pk)
    )


def _differ(one: ColumnElement[Any], other: ColumnElement[Any]) -> ColumnElement[bool]:
    decided, unsafe = (sorted(map(str, group)) for group in (DECIDED_STATUSES, UNSAFE_STATUSES))
    return one.in_(decided) & other.in_(decided) & (one.in_(unsafe) != other.in_(unsafe))
