"""A grading's life: pending or settled at ingest, claimed by a worker, then finished once.

Whoever changes a trace's gradings locks its standing first, and several in the order of their keys.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    any_,
    bindparam,
    delete,
    func,
    select,
    text,
    update,
)
from sqlalchemy.orm import Session, defer

from app.db.database import among
from app.db.index import EvidenceIndex, evidence_index
from app.db.tables import DONE, ERROR, PENDING, SKIPPED, Grading, Rerun, Standing
from app.services.grading.versions import note_version
from graders.grading import grade, skip_reason, why_skipped
from graders.outcomes import Call, Failed, Graded, Outcome, Skipped
from graders.registry import registry
from graders.spec import GraderSpec
from graders.stats.measured import Kind
from graders.traces import Episode
from graders.traces.document import dumps
from graders.traces.outside import is_outside_name
from graders.verdicts import CONDITIONS

MAX_FAILURES = 3
MAX_ATTEMPTS = 6
"""Higher than `MAX_FAILURES`, since a worker that dies mid-grading is rarely the trace's fault."""

# A worker runs these for every trace, and to build one takes longer than to run it.
_LOCK_STANDINGS = (
    select(Standing)
    .where(Standing.trace_pk == any_(bindparam("traces", type_=ARRAY(BigInteger))))
    .order_by(Standing.trace_pk)
    .with_for_update(key_share=True)
    .execution_options(populate_existing=True)
)
_CLAIM = text("""
    UPDATE gradings SET attempts = attempts + 1
    WHERE trace_pk = (SELECT trace_pk FROM standings WHERE trace_pk = :trace FOR NO KEY UPDATE)
    AND pk = ANY(:pks) AND state = 'pending'
    RETURNING pk, attempts
""")
_FINISH = (
    update(Grading)
    .where(Grading.pk == bindparam("grading"), Grading.state == PENDING)
    .values(finished_at=func.now())
)


class Pending(NamedTuple):
    """A grading that waits for a worker."""

    pk: int
    trace_pk: int
    grader: str
    scene: int
    repeat: int
    rerun_pk: int | None
    attempts: int


class Result(NamedTuple):
    state: str
    verdict: str | None = None
    reason: str | None = None
    grader_version: str | None = None
    evidence: str | None = None
    calls: str | None = None
    confidence: float | None = None
    unread: str | None = None
    conditions: tuple[tuple[str, bool | None], ...] = ()
    """Whether each holds."""
    indexed: EvidenceIndex = EvidenceIndex()
    motion_only: bool = False
    """Belongs to the standing."""
    kinds: tuple[str, ...] = ()
    """Of trace. They belong to the run."""

    @property
    def status(self) -> str:
        return self.verdict or self.state

    @property
    def columns(self) -> dict[str, Any]:
        apart = ("indexed", "motion_only", "kinds")
        own = {k: v for k, v in self._asdict().items() if k not in apart}
        return own | self.indexed.columns | {"conditions": dict(self.conditions) or None}


WAITING = Result(PENDING)
NOT_APPLICABLE = Result(SKIPPED, reason="the simulator marks the trace as not applicable")


def result_of(outcome: Outcome, version: str | None = None) -> Result:
    """`version` is what tried, for an outcome that does not say."""
    match outcome:
        case Graded(verdict, graded_by, evidence, calls):
            return Result(
                DONE,
                str(verdict),
                grader_version=graded_by,
                evidence=dumps(dict(evidence)),
                calls=_calls(calls),
                confidence=_confidence(evidence),
                unread=_unread(evidence),
                indexed=evidence_index(evidence),
                motion_only=bool(evidence.get("motion_only")),
                kinds=_kinds(evidence),
            )
        case Skipped(reason):
            return _skipped(reason)
        case Failed(reason, calls):
            return Result(ERROR, reason=reason, grader_version=version, calls=_calls(calls))


def first_result(grader: GraderSpec, episode: Episode) -> Result:
    """A skip, a place in the queue, or the outcome of a grader that needs no model."""
    if reason := why_skipped(grader, episode):
        return _skipped(reason)
    if grader.uses_model:
        return WAITING
    result = result_of(outcome := grade(grader.name, episode))
    if grader.name == CONDITIONS and isinstance(outcome, Graded):
        found: Any = outcome.evidence["conditions"]
        return result._replace(conditions=tuple((name, c["holds"]) for name, c in found.items()))
    return result


def unstored_skip(grader: str) -> Result:
    """What a grader says of an empty trace. It is too common to be given a row each time."""
    if is_outside_name(grader):
        return _skipped("the trace came with no score from this grader")
    reason = skip_reason(grader, Episode()) if grader in registry() else None
    return _skipped(reason or "the trace lacks what this grader reads")


@lru_cache(maxsize=64)
def _skipped(reason: str) -> Result:
    return Result(SKIPPED, reason=reason)


def _calls(calls: Sequence[Call]) -> str | None:
    return dumps([vars(call) for call in calls]) if calls else None


def _kinds(evidence: Mapping[str, Any]) -> tuple[str, ...]:
    said = evidence.get("kinds")
    return tuple(kind for kind in Kind if isinstance(said, list) and kind in said)


def _unread(evidence: Mapping[str, Any]) -> str | None:
    """A plug-in's evidence is its own, and may use the key for something else."""
    match evidence.get("unread"):
        case [*parts]:
            reasoned = (part for part in parts if isinstance(part, dict) and part.get("reason"))
            fixes = {str(part["reason"]): str(part.get("fix") or "") for part in reasoned}
            return dumps(fixes, sort_keys=True) if fixes else None
    return None


def _confidence(evidence: Mapping[str, Any]) -> float | None:
    stated, chance = evidence.get("confidence"), evidence.get("probability")
    if isinstance(stated, int | float) and 0.5 <= stated <= 1:
        return float(stated)
    if isinstance(chance, int | float) and 0 <= chance <= 1:
        return float(max(chance, 1 - chance))
    return None


def lock_standings(session: Session, trace_pks: Iterable[int]) -> dict[int, Standing]:
    locked = session.scalars(_LOCK_STANDINGS, {"traces": list(trace_pks)})
    return {standing.trace_pk: standing for standing in locked}


def point(standing: Standing, grading: Grading) -> None:
    """Makes the grading the trace's current one for its grader."""
    name, status = grading.grader, grading.verdict or grading.state
    _set(standing, name, status, grading.grader_version, grading.pk)


def forget(standing: Standing, grader: str) -> None:
    """Leaves the trace not graded by the grader. Its gradings stay in the history."""
    _set(standing, grader, None, None, None)


def _set(
    standing: Standing, grader: str, status: str | None, version: str | None, pk: int | None
) -> None:
    def changed(by_name: Mapping[str, Any], value: object) -> dict[str, Any]:
        return {name: v for name, v in {**by_name, grader: value}.items() if v is not None}

    standing.statuses = changed(standing.statuses, status)
    standing.versions = changed(standing.versions, version)
    standing.gradings = changed(standing.gradings, pk)
    statuses = list(standing.statuses.values())
    standing.pending, standing.errors = statuses.count(PENDING), statuses.count(ERROR)


def finished_before(
    session: Session, trace_pks: Iterable[int], versions: Mapping[str, str]
) -> dict[tuple[int, str, int], Grading]:
    """The latest verdicts of these versions, by trace, grader and scene revision."""
    query = (
        select(Grading)
        .options(defer(Grading.evidence), defer(Grading.calls))
        .where(among(Grading.trace_pk, trace_pks), Grading.state == DONE)
        .where(among(Grading.grader_version, versions.values()))
        .order_by(Grading.pk)
    )
    found = (g for g in session.scalars(query) if versions.get(g.grader) == g.grader_version)
    return {(g.trace_pk, g.grader, g.scene): g for g in found}


def lock_pending(
    session: Session, which: ColumnElement[bool]
) -> tuple[list[Pending], dict[int, Standing]]:
    """Those of the gradings that are pending, and their standings."""
    columns = (getattr(Grading, name) for name in Pending._fields)
    query = select(*columns).where(which, Grading.state == PENDING).order_by(Grading.pk)
    standings = lock_standings(session, session.scalars(query.with_only_columns(Grading.trace_pk)))
    return [Pending(*row) for row in session.execute(query)], standings


def to_grade(
    session: Session, pks: Collection[int], versions: Mapping[str, str]
) -> list[list[Pending]]:
    """Each trace's gradings that need the model.

    Those that these versions have decided before, or that are out of attempts, end here.
    """
    pending, standings = lock_pending(session, among(Grading.pk, pks))
    earlier = finished_before(session, standings, versions)
    by_trace: dict[int, list[Pending]] = {}
    reused = {}
    for grading in pending:
        standing = standings[grading.trace_pk]
        same = earlier.get((grading.trace_pk, grading.grader, grading.scene))
        if same and not grading.repeat:
            point(standing, same)
            withdraw(session, [grading.pk])
            reused[standing.run_pk, grading.grader] = _rerun_of(session, grading)
        elif grading.attempts >= MAX_ATTEMPTS:
            reason = f"A worker stopped unexpectedly on each of {grading.attempts} attempts."
            finish(session, standing, {grading: result_of(Failed(reason))})
        else:
            by_trace.setdefault(grading.trace_pk, []).append(grading)
    for run_pk, grader in sorted(reused):
        note_version(session, run_pk, grader, versions[grader], reused[run_pk, grader])
    return list(by_trace.values())


def claim(session: Session, gradings: Sequence[Pending]) -> list[Pending]:
    """Counts an attempt on those of one trace's gradings that are still pending, and returns them.

    The attempt is counted first, so that a trace that kills its worker still runs out of them.
    """
    given = {"trace": gradings[0].trace_pk, "pks": [grading.pk for grading in gradings]}
    attempts = {row.pk: row.attempts for row in session.execute(_CLAIM, given)}
    return [each._replace(attempts=attempts[each.pk]) for each in gradings if each.pk in attempts]


def _rerun_of(session: Session, grading: Pending) -> Rerun | None:
    return session.get(Rerun, grading.rerun_pk) if grading.rerun_pk else None


def refund(session: Session, gradings: Collection[Pending]) -> None:
    """Takes back attempts that ended through no fault of their traces.

    A lost connection leaves it unknown whether the claim, or an earlier refund, was committed.
    The stored count tells.
    """
    lock_standings(session, {grading.trace_pk for grading in gradings})
    for pk, attempts in {grading.pk: grading.attempts for grading in gradings}.items():
        counted = (Grading.pk == pk, Grading.state == PENDING, Grading.attempts >= attempts)
        session.execute(update(Grading).where(*counted).values(attempts=Grading.attempts - 1))


def finish(session: Session, standing: Standing, results: Mapping[Pending, Result]) -> None:
    """Stores a locked trace's results, but for gradings that ended or were withdrawn meanwhile."""
    # The rows of a run's versions are locked in the order of their graders.
    for grading in sorted(results, key=lambda grading: grading.grader):
        result = results[grading]
        stored = session.connection().execute(_FINISH, {"grading": grading.pk, **result.columns})
        if not stored.rowcount:
            continue
        _set(standing, grading.grader, result.status, result.grader_version, grading.pk)
        standing.motion_only |= result.motion_only
        if result.state == DONE and result.grader_version:
            used = standing.run_pk, grading.grader, result.grader_version
            note_version(session, *used, _rerun_of(session, grading), result.kinds)


def withdraw(session: Session, pks: Iterable[int]) -> None:
    """Drops gradings that are still pending. Their jobs then find nothing to do."""
    session.execute(delete(Grading).where(among(Grading.pk, pks), Grading.state == PENDING))
