"""How long a run has left to wait for its gradings."""

from sqlalchemy import func, select, text
from sqlalchemy.orm import Session

from app.db.tables import PENDING, Grading, Run, Standing

_RECENT = 60
_FEWEST = 3


def seconds_left(session: Session, run: Run) -> float | None:
    """From the workers' recent pace and the run's place in the queue. None with no pace yet."""
    mine = session.scalar(
        select(func.max(Grading.pk))
        .join(Standing, Standing.trace_pk == Grading.trace_pk)
        .where(Standing.run_pk == run.pk, Grading.state == PENDING)
    )
    ahead, since = session.execute(
        select(func.count(), func.min(Grading.created_at)).where(
            Grading.state == PENDING, Grading.pk <= (mine or 0)
        )
    ).one()
    if not ahead:
        return None
    # Only what finished while these waited, so that idle time does not pass for slow work.
    recent = (
        select(Grading.finished_at)
        .where(text("attempts > 0"), Grading.finished_at > since)
        .order_by(Grading.finished_at.desc())
        .limit(_RECENT)
        .subquery()
    )
    elapsed = func.extract("epoch", func.now() - func.min(recent.c.finished_at))
    done, seconds = session.execute(select(func.count(), elapsed)).one()
    return ahead * float(seconds) / (done - 1) if done >= _FEWEST else None
