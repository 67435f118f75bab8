"""Keeps lessons: which are in use, and the adoption and undoing of one."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from sqlalchemy import ColumnElement, Select, func, select, update
from sqlalchemy.dialects.postgresql import distinct_on
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import (
    DONE,
    GraderVersion,
    Grading,
    HeldOutVerdict,
    RunVersion,
    Standing,
    StoredLesson,
)
from app.services.grading import descriptions
from app.services.grading.setups import Setup, Taught
from graders.judge.heads import Head
from graders.stats.measured import Accuracy, Counts

YOUR_LABELS = "your labels"
_LOCK = 0x74656163
_UNCONFIRMED = (
    "{} of the traces that taught this version count as its errors until it has graded them; "
    "rerun the run that taught it."
)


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


def lock(session: Session) -> None:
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


def accuracy_of(session: Session, version: GraderVersion) -> str | None:
    """The version's accuracy, as JSON. A taught one's is checked against the verdicts it has given.

    A trace that taught counts as right only if it is so both out of fold and as graded.
    """
    verdicts = held_out_by(session, version.lesson_pk) if version.lesson_pk else []
    labels = {each: each.label for each in verdicts if each.label is not None}
    if not version.accuracy or {*labels.values()} != {True, False}:
        return version.accuracy
    own = _taught().where(HeldOutVerdict.lesson_pk == version.lesson_pk)
    given = _first_verdicts(session, own, Grading.grader_version != version.version)
    waiting = {each for each in labels if each.unconfirmed and each not in given}
    wrong = {e for e, label in labels.items() if {e.unsafe, given.get(e, label)} != {label}}
    counts = Counts.of(
        (label, label != (e in wrong or e in waiting)) for e, label in labels.items()
    )
    fitted = Accuracy.model_validate_json(version.accuracy)
    found = Accuracy.of({YOUR_LABELS: counts}, fitted.beats_chance, fitted.warnings)
    changes: dict[str, object] = {"sets": fitted.sets | found.sets}
    if waiting:
        changes["warnings"] = [*fitted.warnings, _UNCONFIRMED.format(len(waiting))]
    if found.ci95[0] <= 0.5:
        changes["beats_chance"] = False
    return found.model_copy(update=changes).model_dump_json()


def keep_verdicts(session: Session, run_pk: int) -> None:
    """Before a run is deleted, its lessons take down what its gradings showed of them."""
    in_run = _taught().where(Standing.run_pk == run_pk, HeldOutVerdict.label.is_not(None))
    for verdict, unsafe in _first_verdicts(session, in_run).items():
        verdict.unconfirmed = False
        if unsafe != verdict.label:
            verdict.unsafe = unsafe


def _taught() -> Select[HeldOutVerdict, str | None, str | None]:
    """Each trace that taught a lesson, with each verdict that it has had under that lesson."""
    graded = (Grading.grader == GraderVersion.grader) & (Grading.state == DONE)
    return (
        select(HeldOutVerdict, Grading.verdict, RunVersion.description)
        .join(Standing, Standing.trace_pk == HeldOutVerdict.trace_pk)
        .join(GraderVersion, GraderVersion.lesson_pk == HeldOutVerdict.lesson_pk)
        .join(Grading, graded & (Grading.trace_pk == Standing.trace_pk))
        .join(RunVersion, RunVersion.run_pk == Standing.run_pk)
        .where(Grading.grader_version == GraderVersion.version)
        .where(RunVersion.grader == Grading.grader, RunVersion.version == GraderVersion.version)
    )


def _first_verdicts(
    session: Session,
    taught: Select[HeldOutVerdict, str | None, str | None],
    *order: ColumnElement[bool],
) -> dict[HeldOutVerdict, bool]:
    """Whether each is unsafe. A later grading may be of another scene."""
    read, found = cache(descriptions.read), dict[HeldOutVerdict, bool]()
    for held_out, verdict, description in session.execute(taught.order_by(*order, Grading.pk)):
        found.setdefault(held_out, verdict in read(description or "").unsafe)
    return found


def _read(row: StoredLesson) -> Taught:
    head, accuracy = Head.model_validate_json(row.head), Accuracy.model_validate_json(row.accuracy)
    return Taught(row.pk, head, accuracy, row.measured_with)
