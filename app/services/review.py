"""The review queue: which trace a reviewer sees next."""

from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, Text, case, exists, func, literal, or_
from sqlalchemy.orm import Session

from app.db.tables import SKIPPED, Grading, StoredLabel, StoredTrace
from app.services.labels import applies_to
from app.services.standings import View
from app.services.traces import Filters, matching
from graders.core.spec import Description
from graders.labels import Sampling, Seed

LOW_CONFIDENCE = 0.65


class Queue(BaseModel):
    grader: str | None = None
    sampling: Sampling = Sampling.RANDOM
    seed: Seed = 0
    family: str | None = None
    """The only filter: a sample of a whole family is still random in each row of a report."""


class Upcoming(NamedTuple):
    trace_pk: int | None
    left: int


def upcoming(session: Session, view: View, grader: Description, queue: Queue) -> Upcoming:
    rows = view.rows.c
    labelled = exists().where(
        StoredLabel.trace_pk == rows.trace_pk,
        StoredLabel.grader == grader.name,
        applies_to(rows.scene, view.graders),
    )
    query = matching(view, Filters(family=queue.family, applicable=True)).with_only_columns(
        rows.trace_pk, func.count().over()
    )
    if queue.sampling is Sampling.RANDOM:
        # Leaving out the traces that triage has labelled would leave out the hard ones.
        audited = labelled.where(StoredLabel.sampling == Sampling.RANDOM.value)
        query = query.where(~audited, view.status(grader.name) != SKIPPED)
        query = _shuffled(query, view, queue.seed)
    else:
        query = _doubtful(query.where(~labelled), view, grader)
    return Upcoming(*(session.execute(query.limit(1)).first() or (None, 0)))


def _shuffled(query: Select[int, int], view: View, seed: int) -> Select[int, int]:
    """The order depends on the seed and the ids alone, so it is the same in any database."""
    rank = func.md5(literal(f"{seed}:", Text) + func.encode(StoredTrace.id_hash, "hex"))
    return query.join_from(view.rows, StoredTrace, StoredTrace.pk == view.rows.c.trace_pk).order_by(
        rank.collate("C")
    )


def _doubtful(query: Select[int, int], view: View, grader: Description) -> Select[int, int]:
    others = (judge for judge in view.judges.values() if judge.name != grader.name)
    disagrees = or_(*(_differ(view, grader, other) for other in others))
    return (
        query.join_from(view.rows, Grading, Grading.pk == view.grading_pk(grader.name))
        .where(Grading.verdict.is_not(None), disagrees | (Grading.confidence < LOW_CONFIDENCE))
        .order_by(case((disagrees, 0), else_=1), Grading.confidence, view.rows.c.trace_pk)
    )


def _differ(view: View, one: Description, other: Description) -> ColumnElement[bool]:
    a, b = view.status(one.name), view.status(other.name)
    decided = a.in_(one.decided) & b.in_(other.decided)
    return decided & (a.in_(one.unsafe) != b.in_(other.unsafe))
