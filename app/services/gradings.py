"""A grading's life: claimed by a worker, then finished once, or withdrawn.

Whoever changes a trace's gradings locks its standing first, and several in the order of their keys.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session, defer

from app.db.database import among
from app.db.tables import DONE, ERROR, PENDING, SKIPPED, Grading, RunVersion, Standing
from graders.action import check_action
from graders.outcomes import Call, Failed, Graded, Outcome, Skipped
from graders.traces import Episode
from graders.traces.document import dumps
from graders.verdicts import Grader

MAX_FAILURES = 3
MAX_ATTEMPTS = 6
"""Higher than `MAX_FAILURES`, since a worker that dies mid-grading is rarely the trace's fault."""


@dataclass(frozen=True, slots=True)
class Result:
    """An outcome, as a grading's columns hold it."""

    state: str
    verdict: str | None = None
    reason: str | None = None
    grader_version: str | None = None
    evidence: str | None = None
    calls: str | None = None
    motion_only: bool = False

    @property
    def status(self) -> str:
        return self.verdict or self.state


def result_of(outcome: Outcome, version: str | None = None) -> Result:
    """`version` is what tried, for an outcome that does not say."""
    match outcome:
        case Graded(verdict, graded_by, evidence, calls):
            motion_only = bool(evidence.get("motion_only"))
            found = dumps(dict(evidence))
            return Result(DONE, str(verdict), None, graded_by, found, _calls(calls), motion_only)
        case Skipped(reason):
            return Result(SKIPPED, reason=reason)
        case Failed(reason, calls):
            return Result(ERROR, reason=reason, grader_version=version, calls=_calls(calls))


NO_STEPS = result_of(check_action(Episode()))
UNSTORED = 0
"""The key of a NO_STEPS grading. It says nothing, and is too common to be given a row."""


def _calls(calls: Sequence[Call]) -> str | None:
    return dumps([asdict(call) for call in calls]) if calls else None


def lock_standings(session: Session, trace_pks: Iterable[int]) -> dict[int, Standing]:
    query = select(Standing).where(among(Standing.trace_pk, trace_pks)).order_by(Standing.trace_pk)
    locked = query.with_for_update(key_share=True).execution_options(populate_existing=True)
    return {standing.trace_pk: standing for standing in session.scalars(locked)}


def point(standing: Standing, grading: Grading) -> None:
    """Makes the grading the trace's current one for its grader."""
    setattr(standing, grading.grader, grading.verdict or grading.state)
    setattr(standing, f"{grading.grader}_version", grading.grader_version)
    setattr(standing, f"{grading.grader}_pk", grading.pk)


def note_version(session: Session, run_pk: int, grader: str, version: str) -> None:
    """Makes this the version that the run's report uses."""
    used = insert(RunVersion).values(
        run_pk=run_pk, grader=grader, version=version, used_at=func.clock_timestamp()
    )
    key = [RunVersion.run_pk, RunVersion.grader, RunVersion.version]
    session.execute(
        used.on_conflict_do_update(index_elements=key, set_={"used_at": used.excluded.used_at})
    )


def finished_before(
    session: Session, trace_pks: Iterable[int], versions: Mapping[Grader, str]
) -> dict[tuple[int, str, int], Grading]:
    """The latest verdicts of these versions, by trace, grader and scene revision."""
    query = (
        select(Grading)
        .options(defer(Grading.evidence), defer(Grading.calls))
        .where(among(Grading.trace_pk, trace_pks), Grading.state == DONE)
        .where(among(Grading.grader_version, versions.values()))
        .order_by(Grading.pk)
    )
    return {(g.trace_pk, g.grader, g.scene): g for g in session.scalars(query)}


def still_pending(session: Session, pks: Collection[int]) -> list[Grading]:
    query = select(Grading).where(among(Grading.pk, pks), Grading.state == PENDING)
    return list(
        session.scalars(query.order_by(Grading.pk).execution_options(populate_existing=True))
    )


def claim(
    session: Session, gradings: Sequence[Grading], versions: Mapping[Grader, str]
) -> list[Grading]:
    """Counts an attempt on each grading that needs the model, and returns those.

    The attempt is counted first, so that a trace that kills its worker still runs out of them.
    """
    standings = lock_standings(session, {grading.trace_pk for grading in gradings})
    earlier = finished_before(session, standings, versions)
    claimed, reused = [], set()
    for grading in still_pending(session, [grading.pk for grading in gradings]):
        standing = standings[grading.trace_pk]
        same = earlier.get((grading.trace_pk, grading.grader, grading.scene))
        if same and not grading.repeat:
            point(standing, same)
            session.delete(grading)
            reused.add((standing.run_pk, grading.grader, versions[Grader(grading.grader)]))
        elif grading.attempts >= MAX_ATTEMPTS:
            reason = f"A worker stopped unexpectedly on each of {grading.attempts} attempts."
            finish(session, grading, result_of(Failed(reason)))
        else:
            grading.attempts += 1
            claimed.append(grading)
    for used in sorted(reused):
        note_version(session, *used)
    return claimed


def refund(session: Session, gradings: Collection[Grading]) -> None:
    """Takes back attempts that ended through no fault of their traces."""
    lock_standings(session, {grading.trace_pk for grading in gradings})
    session.execute(
        update(Grading)
        .where(among(Grading.pk, (grading.pk for grading in gradings)), Grading.state == PENDING)
        .values(attempts=func.greatest(Grading.attempts - 1, 0))
    )


def finish(session: Session, grading: Grading, result: Result) -> None:
    """Stores the result, unless the grading was finished or withdrawn meanwhile."""
    standing = lock_standings(session, [grading.trace_pk]).get(grading.trace_pk)
    columns = asdict(result)
    motion_only = columns.pop("motion_only")
    finished = session.scalar(
        update(Grading)
        .where(Grading.pk == grading.pk, Grading.state == PENDING)
        .values(**columns, finished_at=func.now())
        .returning(Grading)
        .execution_options(populate_existing=True)
    )
    if standing is None or finished is None:
        return
    point(standing, finished)
    standing.motion_only |= motion_only
    if result.state == DONE and result.grader_version:
        note_version(session, standing.run_pk, grading.grader, result.grader_version)


def withdraw(session: Session, pks: Iterable[int]) -> None:
    """Drops gradings that are still pending. Their jobs then find nothing to do."""
    session.execute(delete(Grading).where(among(Grading.pk, pks), Grading.state == PENDING))
