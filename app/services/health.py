"""What workers say of themselves, and whether the service is ready."""

from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.tables import WorkerStatus
from app.services.models import chosen_model
from graders.resources import Readiness, WorkerState


def report_worker(session: Session, state: WorkerState, valid_seconds: float) -> None:
    values = {**state.model_dump(), "expires_at": func.now() + timedelta(seconds=valid_seconds)}
    status = insert(WorkerStatus).values(values)
    session.execute(status.on_conflict_do_update(index_elements=[WorkerStatus.name], set_=values))


def forget_worker(session: Session, name: str) -> None:
    gone = (WorkerStatus.name == name) | (WorkerStatus.expires_at < func.now())
    session.execute(delete(WorkerStatus).where(gone))


def readiness(session: Session) -> Readiness:
    alive = select(WorkerStatus).where(WorkerStatus.expires_at > func.now())
    workers = [
        WorkerState(name=status.name, ready=status.ready, detail=status.detail)
        for status in session.scalars(alive.order_by(WorkerStatus.expires_at.desc()))
    ]
    model = chosen_model(session)
    return Readiness(
        ready=True,
        database="ok",
        model=model.name if model else None,
        grading=any(worker.ready for worker in workers),
        workers=workers,
    )
