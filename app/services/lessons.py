"""Keeps lessons: which are in use, and the adoption and undoing of one."""

from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import distinct_on
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import HeldOutVerdict, StoredLesson
from app.services.setups import Setup, Taught
from graders.evaluation.shipped import Accuracy
from graders.judge.heads import Head

_LOCK = 0x74656163


def with_lessons(session: Session, setup: Setup, without: int | None = None) -> Setup:
    """The setup with the lessons that are in use now, or that would be if one were undone."""
    in_use = (
        select(StoredLesson)
        .where(among(StoredLesson.basis, setup.bases.values()), StoredLesson.undone_at.is_(None))
        .where(StoredLesson.pk != without)
        .ext(distinct_on(StoredLesson.grader))
        .order_by(StoredLesson.grader, StoredLesson.pk.desc())
    )
    return replace(setup, lessons={row.grader: _read(row) for row in session.scalars(in_use)})


def take_turn(session: Session) -> None:
    """Whoever adopts or undoes a lesson does this before looking at which is in use."""
    session.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def adopt(session: Session, lesson: StoredLesson, verdicts: Iterable[HeldOutVerdict]) -> None:
    session.add(lesson)
    session.flush()
    for verdict in verdicts:
        verdict.lesson_pk = lesson.pk
        session.add(verdict)


def undo(session: Session, pk: int) -> None:
    """The row stays, since reports of its version need its out-of-fold verdicts."""
    session.execute(update(StoredLesson).where(StoredLesson.pk == pk).values(undone_at=func.now()))


def held_out_by(session: Session, pk: int) -> list[HeldOutVerdict]:
    return list(session.scalars(select(HeldOutVerdict).where(HeldOutVerdict.lesson_pk == pk)))


def _read(row: StoredLesson) -> Taught:
    head, accuracy = Head.model_validate_json(row.head), Accuracy.model_validate_json(row.accuracy)
    return Taught(row.pk, head, accuracy, row.measured_with)
