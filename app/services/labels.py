"""Stores reviewers' labels, and counts them against the graders' verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, SQLColumnExpression, case, func, select
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import Run, Standing, StoredLabel, StoredTrace
from app.services.descriptions import graders_of
from app.services.held_out import HeldOut
from app.services.standings import View
from graders.core.spec import Description
from graders.errors import InputError, Problem
from graders.labels import UNSURE, Agreement, Label, LabelPage, LabelReceipt, Sampling, agreement_of
from graders.readers.spelling import Vocabulary
from graders.reports.report import Note, described
from graders.traces.document import digest

_SAID = ("verdict", "seed", "reviewer", "note")
_LOCK = 0x6C61626C


class Counted(NamedTuple):
    """Traces of one cell whose latest label of one sampling, and whose status, are the same."""

    cell_pk: int
    grader: str
    sampling: str
    verdict: str
    status: str
    traces: int


def store_labels(
    session: Session, labels: Sequence[tuple[str, Label]], default_run: str | None
) -> LabelReceipt:
    """Takes each label with its place in the input. One that is stored already is a duplicate."""
    # Two requests with the same labels must not both find them missing.
    session.execute(select(func.pg_advisory_xact_lock(_LOCK)))
    traces = _traces_of(session, labels, default_run)
    history = defaultdict[object, list[StoredLabel]](list)
    stored = select(StoredLabel).where(among(StoredLabel.trace_pk, (t.trace_pk for t in traces)))
    for row in session.scalars(stored.order_by(StoredLabel.labelled_at, StoredLabel.pk)):
        history[row.trace_pk, row.grader, row.sampling].append(row)
    accepted, now = 0, datetime.now(UTC)
    graders = {pk: reviewable(graders_of(session, pk)) for pk in {t.run_pk for t in traces}}
    for (place, given), trace in zip(labels, traces, strict=True):
        grader = described(given.grader, graders[trace.run_pk], place)
        label = _checked(given, grader, place)
        scene = -1 if label.outdated else trace.scene if grader.reads_scene else 0
        earlier = history[trace.trace_pk, label.grader, label.sampling.value]
        if label.labelled_at:
            rivals = [row for row in earlier if row.labelled_at == label.labelled_at]
        else:
            rivals = [row for row in earlier[-1:] if row.scene == scene]
        said = {name: getattr(label, name) for name in _SAID}
        if not any(said == {name: getattr(row, name) for name in _SAID} for row in rivals):
            row = StoredLabel(run_pk=trace.run_pk, trace_pk=trace.trace_pk, scene=scene, **said)
            row.grader, row.sampling = label.grader, label.sampling.value
            row.labelled_at = label.labelled_at or now
            session.add(row)
            earlier.append(row)
            accepted += 1
    return LabelReceipt(accepted=accepted, duplicates=len(labels) - accepted)


def reviewable(graders: Mapping[str, Description]) -> dict[str, Description]:
    return {name: grader for name, grader in graders.items() if not grader.exact}


def _checked(label: Label, grader: Description, place: str) -> Label:
    """The label, with its verdict as the grader spells it."""
    if label.verdict == UNSURE or label.verdict in grader.verdicts:
        return label
    if (verdict := Vocabulary(grader.verdicts).label(label.verdict)) not in grader.verdicts:
        fix = f"use one of {', '.join(grader.verdicts)} or {UNSURE}"
        raise InputError(Problem(place, "verdict", f'is "{verdict[:60]}"', fix))
    return label.model_copy(update={"verdict": verdict})


def _traces_of(
    session: Session, labels: Sequence[tuple[str, Label]], default_run: str | None
) -> list[Standing]:
    names = [(label.run or default_run, label.id) for _, label in labels]
    query = (
        select(Run.name, StoredTrace.id, Standing)
        .join_from(Run, StoredTrace)
        .join(Standing)
        .where(among(Run.name, {run for run, _ in names}))
        .where(among(StoredTrace.id_hash, {digest(trace_id) for _, trace_id in names}))
        .with_for_update(read=True, key_share=True, of=StoredTrace)
    )
    found = {(run, trace_id): standing for run, trace_id, standing in session.execute(query)}
    traces = []
    for (place, _), (run, trace_id) in zip(labels, names, strict=True):
        if run is None:
            raise InputError(Problem(place, "run", "is missing", "add it, or name a default run"))
        if (run, trace_id) not in found:
            cause = f'is "{trace_id[:80]}", which run "{run}" does not have'
            raise InputError(Problem(place, "id", cause, "import the trace first, or fix the id"))
        traces.append(found[run, trace_id])
    return traces


def applies_to(
    scene: SQLColumnExpression[int], graders: Mapping[str, Description]
) -> ColumnElement[bool]:
    """Whether a label was made on what its grader reads now."""
    readers = [name for name, grader in graders.items() if grader.reads_scene]
    return StoredLabel.scene == case((StoredLabel.grader.in_(readers), scene), else_=0)


def list_labels(
    session: Session, run: Run, limit: int, cursor: int = 0, trace_pk: int | None = None
) -> LabelPage:
    """Every label in order of arrival, superseded ones included."""
    applies = applies_to(Standing.scene, graders_of(session, run.pk))
    query = (
        select(StoredLabel, StoredTrace.id, ~applies)
        .join_from(StoredLabel, StoredTrace)
        .join(Standing)
        .where(StoredLabel.run_pk == run.pk, StoredLabel.pk > cursor)
        .where(*([] if trace_pk is None else [StoredLabel.trace_pk == trace_pk]))
    )
    rows = session.execute(query.order_by(StoredLabel.pk).limit(limit + 1)).all()
    fields = ("grader", "sampling", "labelled_at", *_SAID)
    items = [
        Label(run=run.name, id=trace_id, outdated=outdated, **{f: getattr(row, f) for f in fields})
        for row, trace_id, outdated in rows[:limit]
    ]
    return LabelPage(items=items, next=str(rows[limit - 1][0].pk) if len(rows) > limit else None)


def count_labels(session: Session, view: View, taught: Mapping[str, HeldOut]) -> list[Counted]:
    """A label that taught the version in view meets its out-of-fold verdict."""
    rows, subject = view.rows.c, (StoredLabel.trace_pk, StoredLabel.grader, StoredLabel.sampling)
    said = {g: taught[g].status if g in taught else view.status(g) for g in view.graders}
    status = case(said, value=StoredLabel.grader)
    newest = func.row_number().over(
        partition_by=subject, order_by=(StoredLabel.labelled_at.desc(), StoredLabel.pk.desc())
    )
    ranked = (
        select(rows.cell_pk, *subject[1:], StoredLabel.verdict, status.label("status"))
        .add_columns(newest.label("place"))
        .join_from(StoredLabel, view.rows, rows.trace_pk == StoredLabel.trace_pk)
        .where(StoredLabel.run_pk == view.run.pk, rows.applicable)
        .where(StoredLabel.grader.in_(view.graders), applies_to(rows.scene, view.graders))
        .subquery()
    )
    columns = [ranked.c[name] for name in Counted._fields[:-1]]
    counted = select(*columns, func.count()).where(ranked.c.place == 1).group_by(*columns)
    return [Counted._make(row) for row in session.execute(counted)]


def agreements(view: View, counted: Sequence[Counted]) -> list[Agreement]:
    """Samplings are never pooled: triage picks the traces that a grader finds hard."""
    tables = defaultdict[tuple[str, str], Counter[tuple[str, str]]](Counter)
    for each in counted:
        tables[each.grader, each.sampling][each.verdict, each.status] += each.traces
    return [
        agreement_of(grader, Sampling(sampling), table, view.graders[grader].verdicts)
        for (grader, sampling), table in sorted(tables.items())
    ]


def notes_on_audit(session: Session, run: Run) -> Iterator[Note]:
    audit = (StoredLabel.run_pk == run.pk, StoredLabel.sampling == Sampling.RANDOM.value)
    if began := session.scalar(select(func.min(StoredLabel.created_at)).where(*audit)):
        since = select(func.count()).where(
            StoredTrace.run_pk == run.pk, StoredTrace.created_at > began
        )
        if late := session.scalar(since):
            text = (
                f"{late} traces arrived after the audit began. The corrected rates hold for them "
                "only once the audit has gone on to draw their share, which it offers first."
            )
            yield Note(kind="audit_began_earlier", text=text)
