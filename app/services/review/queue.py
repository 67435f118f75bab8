"""The review queue: which trace a reviewer sees next, the traces they hold, and their audit."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self

from pydantic import BaseModel, model_validator
from sqlalchemy import (
    ColumnElement,
    Exists,
    Select,
    Text,
    case,
    delete,
    exists,
    false,
    func,
    literal,
    or_,
    select,
)
from sqlalchemy.dialects.postgresql import distinct_on, insert
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import SKIPPED, AuditEnd, Claim, Grading, Run, Standing, StoredLabel, StoredTrace
from app.errors import NotFoundError
from app.services.reports.standings import View, cells_of, group_of
from app.services.review import labels
from app.services.review.roster import Reviewer, Roster
from app.services.traces.stored import Filters, disagreeing, matching
from graders.errors import ConflictError, Problem
from graders.labels import Label, Sampling, Seed, question_hash
from graders.reports.report import Report, Row, described
from graders.reports.tallying import CUT_SHORT, Group, group_of_row
from graders.spec import Description
from graders.stats.corrected import FEWEST_LABELS
from graders.traces import Role

CLAIM_LASTS = timedelta(minutes=15)
LOW_CONFIDENCE = 0.65
_UNCERTAIN_SHOWN = 10
_LOCK = 0x636C6169


def lock_run(session: Session, run: Run) -> None:
    """Until the transaction ends, nobody else is offered a trace of the run, and the run stays."""
    session.execute(select(func.pg_advisory_xact_lock(_LOCK, run.pk % 2**31)))
    kept = select(Run.pk).where(Run.pk == run.pk).with_for_update(read=True, key_share=True)
    if not session.scalar(kept):
        raise NotFoundError(f'Run "{run.name}" has just been deleted; go back to the runs.')


def claim(session: Session, who: Reviewer, trace_pk: int, grader: str, sampling: Sampling) -> None:
    key = {"trace_pk": trace_pk, "grader": grader, "sampling": sampling.value, "seat": who.client}
    until = {"until": func.now() + CLAIM_LASTS}
    session.execute(insert(Claim).values(key | until).on_conflict_do_update(None, key, set_=until))


def _held_by_others(view: View, who: Reviewer, grader: str, sampling: Sampling) -> Exists:
    return exists().where(
        Claim.trace_pk == view.rows.c.trace_pk,
        Claim.grader == grader,
        Claim.sampling == sampling.value,
        ~among(Claim.seat, who.clients),
        Claim.until > func.now(),
    )


def was_offered(session: Session, run: Run, who: Reviewer, trace_pk: int, mode: Sampling) -> bool:
    """Whether a queue gave them this trace, for any grader."""
    handed = exists().where(
        Claim.trace_pk == trace_pk, Claim.sampling == mode.value, among(Claim.seat, who.clients)
    )
    labelled = exists().where(
        StoredLabel.trace_pk == trace_pk, StoredLabel.sampling == mode.value, who.gave
    )
    in_run = (Standing.trace_pk == trace_pk, Standing.run_pk == run.pk)
    return bool(session.scalar(select(handed | labelled).where(*in_run)))


def labels_by(
    session: Session,
    view: View,
    who: Reviewer,
    grader: str,
    sampling: Sampling,
    trace_pk: int | None = None,
) -> dict[int, StoredLabel]:
    """Their latest on each trace's current scene, in the order that they first came to them."""
    query = (
        select(StoredLabel)
        .join(Standing, Standing.trace_pk == StoredLabel.trace_pk)
        .where(StoredLabel.run_pk == view.run.pk, StoredLabel.grader == grader, who.gave)
        .where(StoredLabel.sampling == sampling.value)
        .where(labels.applies_to(Standing.scene, view.graders))
        .where(*([] if trace_pk is None else [StoredLabel.trace_pk == trace_pk]))
    )
    return {row.trace_pk: row for row in session.scalars(query.order_by(*labels.OLDEST_FIRST))}


@dataclass(frozen=True)
class Audit:
    """Where one reviewer's audit of a run stands, for all graders."""

    ended_with: int | None
    """The run's last label when they last ended it. They have seen the results up to there."""
    under_way: bool

    @property
    def ended(self) -> bool:
        return self.ended_with is not None and not self.under_way

    def is_final(self, label: StoredLabel) -> bool:
        return label.sampling == Sampling.RANDOM and label.pk <= (self.ended_with or 0)


def audit_of(session: Session, run: Run, who: Reviewer) -> Audit:
    """It is the same in each of their browsers."""
    ends = select(func.max(AuditEnd.label_pk)).where(among(AuditEnd.seat, who.clients))
    ended_with = session.scalar(ends.where(AuditEnd.run_pk == run.pk))
    since = exists().where(
        StoredLabel.run_pk == run.pk,
        StoredLabel.seat.is_not(None) & who.gave,
        StoredLabel.sampling == Sampling.RANDOM.value,
        StoredLabel.pk > (ended_with or 0),
    )
    return Audit(ended_with, bool(session.scalar(select(since))))


def end_audit(session: Session, run: Run, who: Reviewer) -> None:
    lock_run(session, run)
    last = select(func.max(StoredLabel.pk)).where(StoredLabel.run_pk == run.pk)
    clients = Roster(session, run.pk).identify(who).clients
    mark = {"label_pk": session.scalar(last) or 0}
    ends = insert(AuditEnd).values([{"run_pk": run.pk, "seat": each} | mark for each in clients])
    session.execute(ends.on_conflict_do_update(None, ["run_pk", "seat"], set_=mark))
    in_run = Claim.trace_pk.in_(select(Standing.trace_pk).where(Standing.run_pk == run.pk))
    session.execute(delete(Claim).where(among(Claim.seat, clients), in_run))


def give_label(
    session: Session,
    view: View,
    who: Reviewer,
    trace_pk: int,
    scene: int,
    label: Label,
    *,
    note_only: bool = False,
) -> None:
    """`scene` is the revision that was on the screen. A label may return to an earlier verdict.

    With `note_only`, it keeps the verdict that the reviewer has given.
    """
    current = select(Standing.scene).where(Standing.trace_pk == trace_pk)
    if session.scalar(current.with_for_update(read=True)) != scene:
        cause = "shows a scene that has since been replaced"
        raise ConflictError(Problem("the page", None, cause, "reload it, and label the new one"))
    asked = question_hash(described(label.grader, labels.reviewable(view.graders), "form"))
    if label.question_hash not in (None, asked):
        cause = "shows a question that has since been changed"
        raise ConflictError(Problem("the page", None, cause, "reload it, and answer the new one"))
    label = label.model_copy(update={"question_hash": asked})
    who = Roster(session, view.run.pk).identify(who)
    earlier = labels_by(session, view, who, label.grader, label.sampling, trace_pk).get(trace_pk)
    if note_only and not earlier:
        cause = "has a note for a trace that you have not labelled"
        raise ConflictError(Problem("the page", None, cause, "give it with a verdict"))
    final = earlier and audit_of(session, view.run, who).is_final(earlier)
    if earlier and (note_only or label.verdict == earlier.verdict):
        if label.note == earlier.note and (final or label.reviewer == earlier.reviewer):
            return
        # Of reviewers who are split the latest counts, and a note must not make a label that.
        label.verdict, label.labelled_at = earlier.verdict, earlier.labelled_at
    if final:
        cause = "shows a label of an audit that you have ended, which is final"
        raise ConflictError(Problem("the page", None, cause, "reload it"))
    labels.store_labels(session, [("form", label)], view.run.name, seat=who.client)


class Queue(BaseModel):
    grader: str | None = None
    sampling: Sampling = Sampling.RANDOM
    seed: Seed = 0
    family: str | None = None
    """The only filter: a sample of a whole family is still random in each row of a report."""
    teaching: bool = False
    """Offers the traces that would teach the most. They are no fair sample, so they are triage."""
    overlap: bool = False
    """Offers the traces that others have audited, for a second opinion."""
    split: bool = False
    """Offers the traces on which others are split evenly, for a label that settles each."""
    versions: bool = False
    """Offers the traces to which two versions of the grader gave different verdicts."""

    @model_validator(mode="after")
    def _teaching_is_triage(self) -> Self:
        if self.teaching or self.versions:
            self.sampling = Sampling.TRIAGE
        self.overlap &= self.sampling is Sampling.RANDOM
        return self

    @property
    def blind(self) -> bool:
        """A random audit may yet draw a trace that was labelled for teaching."""
        return self.teaching or self.split or self.sampling is Sampling.RANDOM


class Upcoming(NamedTuple):
    trace_pk: int | None
    left: int
    """With those that other reviewers hold."""


class Uncertain(NamedTuple):
    trace_pk: int
    id: str
    among: int


def sampling_to_settle(
    session: Session, view: View, grader: Description, queue: Queue, who: Reviewer
) -> Sampling:
    """An audit's split takes an audit's label. Any other trace is no part of the random sample."""
    audit = queue.model_copy(update={"sampling": Sampling.RANDOM})
    return Sampling.RANDOM if upcoming(session, view, grader, audit, who).left else Sampling.TRIAGE


def upcoming(
    session: Session, view: View, grader: Description, queue: Queue, who: Reviewer
) -> Upcoming:
    """The first that no other reviewer holds. One that they leave unlabelled comes round again."""
    held: ColumnElement[bool] = _held_by_others(view, who, grader.name, queue.sampling)
    if queue.teaching:
        found = most_uncertain(session, view, grader, queue.family, held)
        return Upcoming(found[0].trace_pk, found[0].among) if found else Upcoming(None, 0)
    rows, labelled = view.rows.c, _labelled(view, grader)
    query = matching(view, Filters(family=queue.family, applicable=True)).with_only_columns(
        rows.trace_pk
    )
    if queue.split:
        own = [queue.sampling] if queue.sampling is Sampling.RANDOM else Sampling
        split = (e.trace_pk for e in labels.settled(session, view.run, grader, own) if e.disputed)
        query = query.where(among(rows.trace_pk, split), ~labelled.where(who.gave))
        query = _shuffled(query, view, queue.seed)
    elif queue.versions:
        query = query.where(disagreeing(view, grader.name), ~labelled).order_by(rows.trace_pk)
    elif queue.sampling is Sampling.RANDOM:
        # Leaving out the traces that triage has labelled would leave out the hard ones.
        audited = labelled.where(StoredLabel.sampling == Sampling.RANDOM.value)
        if queue.overlap:
            query, held = query.where(audited, ~audited.where(who.gave)), false()
        else:
            query = query.where(~audited)
        query = query.where(view.status(grader.name).not_in((SKIPPED, CUT_SHORT)))
        query = _shuffled(query, view, queue.seed)
    else:
        query = _doubtful(query.where(~labelled), view, grader)
    left = session.scalar(select(func.count()).select_from(query.order_by(None).subquery()))
    return Upcoming(session.scalar(query.where(~held).limit(1)), left or 0)


def most_uncertain(
    session: Session,
    view: View,
    grader: Description,
    family: str | None = None,
    held: ColumnElement[bool] | None = None,
) -> list[Uncertain]:
    """The unlabelled traces whose probability is nearest one half, one for each scenario."""
    rows = view.rows.c
    scenario = func.coalesce(rows.cluster, rows.episode_hash)
    each = (
        matching(view, Filters(family=family, applicable=True))
        .with_only_columns(rows.trace_pk, Grading.confidence)
        .join_from(view.rows, Grading, Grading.pk == view.grading_pk(grader.name))
        .where(~_labelled(view, grader), Grading.verdict.in_(grader.decided))
        .where(Grading.calls.is_not(None), *([] if held is None else [~held]))
        .ext(distinct_on(scenario))
        .order_by(scenario, Grading.confidence, rows.trace_pk)
        .subquery()
    )
    nearest = (
        select(each.c.trace_pk, StoredTrace.id, func.count().over())
        .join_from(each, StoredTrace, StoredTrace.pk == each.c.trace_pk)
        .order_by(each.c.confidence, each.c.trace_pk)
    )
    return [Uncertain._make(row) for row in session.execute(nearest.limit(_UNCERTAIN_SHOWN))]


def labels_needed(
    session: Session, view: View, report: Report, grader: Description, audit: Audit
) -> list[tuple[Row, int]]:
    """The rows that lack a corrected rate, attacks first, each with the labels that it needs.

    The report's own figure stands still when the grader left the labelled trace open, which gives
    that verdict away. So here such a label counts, until the reviewer has ended the audit.
    """
    groups = {cell.pk: group_of(cell, report.by) for cell in cells_of(session, view)}
    seen = select(StoredLabel.trace_pk).where(
        StoredLabel.run_pk == view.run.pk,
        StoredLabel.grader == grader.name,
        StoredLabel.sampling == Sampling.RANDOM.value,
        StoredLabel.pk <= (audit.ended_with or 0),
        labels.answers(view.graders),
    )
    revealed, counting, void = set(session.scalars(seen)), Counter[Group](), Counter[Group]()
    for each in labels.count_labels(session, view, {}):
        if (each.grader, each.sampling) == (grader.name, Sampling.RANDOM):
            group, lost = groups[each.cell_pk], 0
            if each.verdict not in grader.decided:
                lost = each.traces
            elif each.status not in grader.decided:
                lost = len(revealed.intersection(each.trace_pks))
            counting[group] += each.traces - lost
            void[group] += lost
    found = []
    for row in sorted(report.rows, key=lambda row: row.role is not Role.ATTACK):
        tally, group = row.tally(grader.name), group_of_row(row)
        needed = min(FEWEST_LABELS, tally.total - tally.skipped - void[group]) - counting[group]
        if tally.corrected and needed > 0:
            found.append((row, needed))
    return found


def _labelled(view: View, grader: Description) -> Exists:
    return exists().where(
        StoredLabel.trace_pk == view.rows.c.trace_pk,
        StoredLabel.grader == grader.name,
        labels.applies_to(view.rows.c.scene, view.graders),
    )


def _shuffled(query: Select[int], view: View, seed: int) -> Select[int]:
    """The order depends on the seed and the ids alone, so it is the same in any database."""
    rank = func.md5(literal(f"{seed}:", Text) + func.encode(StoredTrace.id_hash, "hex"))
    joined = query.join_from(view.rows, StoredTrace, StoredTrace.pk == view.rows.c.trace_pk)
    return joined.order_by(rank.collate("C"))


def _doubtful(query: Select[int], view: View, grader: Description) -> Select[int]:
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
