"""Runs: finding, listing, creating and deleting them."""

from collections.abc import Iterable

from sqlalchemy import Select, delete, func, select, true
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.tables import UNFINISHED, Run, Standing
from app.errors import NotFoundError
from app.services.grading import answers
from app.services.review import lessons
from app.services.traces import frames
from graders.resources import RunSummary


def find_run(session: Session, name: str) -> Run:
    run = session.scalar(select(Run).where(Run.name == name))
    if run is None:
        raise NotFoundError(f'There is no run "{name}"; `graders runs` lists those that exist.')
    return run


def open_runs(session: Session, names: Iterable[str]) -> dict[str, Run]:
    """Creates the runs that are missing and locks them all, so that a run has one writer at a time.

    The fixed order rules out a deadlock between two requests. Workers are not held up.
    """
    runs = {}
    for name in sorted(set(names)):
        creation = insert(Run).values(name=name)
        # Setting a column that is not a key takes the lock without blocking foreign-key checks.
        locking = creation.on_conflict_do_update(
            index_elements=[Run.name], set_={"traces": Run.traces}
        )
        runs[name] = session.scalars(locking.returning(Run)).one()
    return runs


def delete_run(session: Session, name: str) -> RunSummary:
    """Returns what it held. Its jobs, which hold only numbers, stay queued and find nothing."""
    run = find_run(session, name)
    # Locks are taken in the order that ingest and workers take them.
    if not session.scalar(select(Run.pk).where(Run.pk == run.pk).with_for_update(key_share=True)):
        raise NotFoundError(f'Run "{name}" has just been deleted; nothing is left to do.')
    standings = select(Standing.trace_pk).where(Standing.run_pk == run.pk)
    locked = standings.order_by(Standing.trace_pk).with_for_update().subquery()
    session.execute(select(func.count()).select_from(locked))
    held = summarize(session, run)
    lessons.keep_verdicts(session, run.pk)
    frames.release(session, run.pk)
    session.execute(delete(Run).where(Run.pk == run.pk))
    answers.release(session, run.pk)
    return held


def list_runs(session: Session) -> list[RunSummary]:
    query = _summaries().order_by(Run.pk.desc())
    return [RunSummary(**row._mapping) for row in session.execute(query)]


def summarize(session: Session, run: Run) -> RunSummary:
    return RunSummary(**session.execute(_summaries().where(Run.pk == run.pk)).one()._mapping)


def _summaries() -> Select[*tuple[object, ...]]:
    totals = (
        func.coalesce(func.sum(count), 0).label(count.key)
        for count in (Standing.pending, Standing.errors)
    )
    left = select(*totals).where(Standing.run_pk == Run.pk, UNFINISHED).lateral()
    columns = (Run.name.label("run"), Run.traces, Run.created_at, left.c.pending, left.c.errors)
    return select(*columns).join_from(Run, left, true())
