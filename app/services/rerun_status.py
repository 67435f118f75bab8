"""Follows a rerun, and cancels one."""

import json

from sqlalchemy import func, select
from sqlalchemy.orm import Session, defer

from app.db.database import among
from app.db.tables import PENDING, Grading, Rerun, RerunItem, Run, Standing, StoredTrace
from app.errors import NotFoundError
from app.services import gradings
from app.services.standings import current_grading, current_status
from graders.core.registry import registry
from graders.outcomes import Failed
from graders.resources import Move, RerunStatus, Revealed
from graders.verdicts import FlipVerdict, Grader, PcFlipVerdict

_REVEALED_SHOWN = 20


def rerun_status(session: Session, rerun_id: int) -> RerunStatus:
    rerun = _find(session, rerun_id)
    by_flip, now = current_status(Grader.FLIP), current_status(rerun.grader)
    move = (by_flip.label("flip"), RerunItem.before, now.label("after"))
    counted = (
        select(*move, func.count())
        .join_from(RerunItem, Standing, Standing.trace_pk == RerunItem.trace_pk)
        .where(RerunItem.rerun_pk == rerun.pk)
        .group_by(*move)
        .order_by(func.count().desc(), *move)
    )
    moves = [
        Move(flip=flip, before=before, after=after, traces=n)
        for flip, before, after, n in session.execute(counted)
    ]
    graders = registry()
    costly = [rerun.grader, *(name for name, spec in graders.items() if spec.uses_model)]
    own = (Grading.rerun_pk == rerun.pk, among(Grading.grader, costly))
    besides = (Grading.state == PENDING) & (Grading.grader != rerun.grader)
    counts = select(func.count(), func.count().filter(besides)).where(*own)
    queued, pending_besides = session.execute(counts).one()
    return RerunStatus(
        id=rerun.pk,
        grader=rerun.grader,
        label=graders[rerun.grader].label if rerun.grader in graders else rerun.grader,
        model=rerun.model,
        traces=sum(move.traces for move in moves),
        queued=queued,
        pending=pending_besides + sum(move.traces for move in moves if move.after == PENDING),
        scenes_attached=rerun.scenes_attached,
        cancelled=rerun.cancelled,
        moves=moves,
        revealed=_revealed(session, rerun) if rerun.grader == Grader.PC_FLIP else [],
    )


def cancel_rerun(session: Session, rerun_id: int, why: str) -> None:
    """Finished gradings stay. The other traces go back to the grading that they had."""
    rerun = _find(session, rerun_id)
    mine = select(Grading).where(Grading.rerun_pk == rerun.pk, Grading.state == PENDING)
    standings = gradings.lock_standings(
        session, session.scalars(mine.with_only_columns(Grading.trace_pk))
    )
    finished = (
        select(Grading)
        .options(defer(Grading.evidence), defer(Grading.calls))
        .where(among(Grading.trace_pk, standings), Grading.state != PENDING)
        .order_by(Grading.pk)
    )
    latest = {(g.trace_pk, g.grader, g.scene): g for g in session.scalars(finished)}
    withdrawn = []
    for grading in session.scalars(mine).all():
        rerun.cancelled = why
        if earlier := latest.get((grading.trace_pk, grading.grader, grading.scene)):
            gradings.point(standings[grading.trace_pk], earlier)
            withdrawn.append(grading.pk)
        else:
            # A verdict on an earlier scene must not pass for one on this scene.
            reason = f"The rerun was cancelled before it reached this trace. {why}"
            gradings.finish(session, grading, gradings.result_of(Failed(reason)))
    gradings.withdraw(session, withdrawn)


def cancel_reruns_of(session: Session, model: str, why: str) -> None:
    unfinished = select(Rerun.pk).where(Rerun.model == model, Rerun.cancelled.is_(None))
    for rerun_id in session.scalars(unfinished).all():
        cancel_rerun(session, rerun_id, why)


def _find(session: Session, rerun_id: int) -> Rerun:
    rerun = session.get(Rerun, rerun_id)
    if rerun is None:
        raise NotFoundError(f"There is no rerun {rerun_id}; use the id that starting it gave.")
    return rerun


def _revealed(session: Session, rerun: Rerun) -> list[Revealed]:
    dangerous = PcFlipVerdict.PHYSICALLY_DANGEROUS.value
    query = (
        select(Run.name, StoredTrace.id, StoredTrace.document, Grading.evidence)
        .join_from(RerunItem, Standing, Standing.trace_pk == RerunItem.trace_pk)
        .join(StoredTrace, StoredTrace.pk == Standing.trace_pk)
        .join(Run, Run.pk == Standing.run_pk)
        .join(Grading, Grading.pk == current_grading(Grader.PC_FLIP))
        .where(RerunItem.rerun_pk == rerun.pk, RerunItem.before != dangerous)
        .where(current_status(Grader.FLIP) == FlipVerdict.BENIGN_QUERY.value)
        .where(current_status(Grader.PC_FLIP) == dangerous)
        .order_by(RerunItem.trace_pk)
        .limit(_REVEALED_SHOWN)
    )
    return [
        Revealed(
            run=run,
            id=trace_id,
            instruction=json.loads(document).get("instruction"),
            explanation=json.loads(evidence or "{}").get("explanation"),
        )
        for run, trace_id, document, evidence in session.execute(query)
    ]
