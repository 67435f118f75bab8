"""Stores reviewers' labels, and counts them against the graders' verdicts."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any, NamedTuple, Protocol

from sqlalchemy import ColumnElement, SQLColumnExpression, case, func, select
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import Run, Standing, StoredLabel, StoredTrace
from app.services.grading.descriptions import read
from app.services.grading.versions import versions_used
from app.services.reports.standings import View, view_of
from app.services.review.roster import Repeats, Roster
from graders.errors import InputError, Problem
from graders.labels import (
    UNSURE,
    Label,
    LabelPage,
    LabelReceipt,
    Opinion,
    Sampling,
    agreement_of,
    between_reviewers,
    consensus,
    last_words,
    question_hash,
)
from graders.readers.spelling import Vocabulary
from graders.registry import registry
from graders.reports.notes import some
from graders.reports.report import Agreement, Note, ReviewerAgreement, described
from graders.spec import Description
from graders.traces.document import digest

_TRACES = 1000
_Placed = tuple[str, Label]


def by_trace(labels: Iterable[_Placed]) -> Iterator[list[_Placed]]:
    """A trace's labels stay together and in order, since each bears on what the next repeats.

    All are read, and so validated, before the first batch.
    """
    batch_of: dict[bytes, int] = {}
    batches, rest = defaultdict[int, list[bytes]](list), iter(labels)
    while part := list(islice(rest, _TRACES)):
        parts = defaultdict[int, list[_Placed]](list)
        for place, label in part:
            number = batch_of.setdefault(digest(label.id), len(batch_of) // _TRACES)
            parts[number].append((place, label))
        for number, part in parts.items():
            batches[number].append(pickle.dumps(part))  # A tenth of the objects' size.
    return ([each for part in batch for each in pickle.loads(part)] for batch in batches.values())


class Questions:
    """Those of one grader on one run."""

    def __init__(self, session: Session, run_pk: int, shown: Description) -> None:
        self.shown, self.hash = shown, question_hash(shown)
        used = versions_used(session, run_pk).get(shown.name, []) if self.hash else []
        self._next = registry().get(shown.name, shown)
        asked = (shown, self._next, *(read(each.description) for each in used if each.description))
        self._known = {question_hash(each): each for each in asked}

    def named_by(self, label: Label) -> bool:
        return bool(self.hash and (label.question or label.question_hash))

    def answered(self, label: Label, place: str) -> tuple[Label, Description | None]:
        """The label with its question filled in, and the grader that asked it, if we know it."""
        if self.hash and label.outdated and not self.named_by(label):
            return label, None
        hashed = label.question_hash if self.named_by(label) else self.hash
        if hashed is None and self.hash:
            words = (label.question or "").split()
            hashed = next((h for h, g in self._known.items() if g.question.split() == words), None)
            if hashed is None:
                cause = f'is "{" ".join(words)[:80]}", which {self.shown.label} has not asked here'
                raise InputError(Problem(place, "question", cause, f'use "{self.shown.question}"'))
        asker = self._known.get(hashed)
        text = hashed and (asker.question if asker else label.question)
        return label.model_copy(update={"question": text, "question_hash": hashed}), asker

    @property
    def is_outdated(self) -> bool:
        """Whether a rerun would change the question."""
        return question_hash(self._next) != self.hash


OLDEST_FIRST = (
    # A local time that was read as UTC must not outrank the corrections of the next hours.
    func.least(StoredLabel.labelled_at, StoredLabel.created_at),
    StoredLabel.labelled_at,
    StoredLabel.pk,
)
OPINION = (StoredLabel.verdict, StoredLabel.reviewer, StoredLabel.on_behalf_of, StoredLabel.seat)
"""The columns that `Roster.opinion` reads."""
_FIELDS = Label.model_fields.keys() - {"run", "id", "outdated"}
_LOCK = 0x6C61626C


class Counted(NamedTuple):
    """Traces of one cell whose labels of one sampling, and whose status, are the same."""

    cell_pk: int
    grader: str
    sampling: str
    verdict: str
    """What the opinions come to."""
    status: str
    traces: int
    disputed: bool = False
    opinions: Sequence[Opinion] = ()
    trace_pks: Sequence[int] = ()


class Taught(Protocol):
    @property
    def status(self) -> ColumnElement[str]:
        """What a label meets, in place of the verdict of a version that it may have taught."""


def store_labels(
    session: Session,
    labels: Sequence[tuple[str, Label]],
    default_run: str | None,
    *,
    key_name: str | None = None,
    seat: str | None = None,
) -> LabelReceipt:
    """Takes each label with its place in the input. One that is stored already is a duplicate.

    A label from a `seat` at the review page has just been given, so it repeats none.
    """
    # Two requests with the same labels must not both find them missing.
    session.execute(select(func.pg_advisory_xact_lock(_LOCK)))
    traces = _traces_of(session, labels, default_run)
    by_run = defaultdict[int, list[tuple[str, Label, Standing]]](list)
    for (place, label), trace in zip(labels, traces, strict=True):
        by_run[trace.run_pk].append((place, label, trace))
    accepted, warnings = 0, list[str]()
    for run_pk, given in by_run.items():
        added, said = _store(session, session.get_one(Run, run_pk), given, key_name, seat)
        accepted, warnings = accepted + added, warnings + said
    return LabelReceipt(accepted=accepted, duplicates=len(labels) - accepted, warnings=warnings)


def _store(
    session: Session,
    run: Run,
    labels: Sequence[tuple[str, Label, Standing]],
    key_name: str | None,
    seat: str | None,
) -> tuple[int, list[str]]:
    """How many were new, and the warnings."""
    graders, roster = reviewable(view_of(session, run).graders), Roster(session, run.pk)
    asked = {name: Questions(session, run.pk, grader) for name, grader in graders.items()}
    stored = select(StoredLabel).where(
        among(StoredLabel.trace_pk, (t.trace_pk for *_, t in labels))
    )
    stored = stored.order_by(*OLDEST_FIRST)
    repeats, now = Repeats(roster, () if seat else session.scalars(stored)), datetime.now(UTC)
    rows, unnamed = [], defaultdict[str, list[StoredLabel]](list)
    for place, given, trace in labels:
        questions = asked[described(given.grader, graders, place).name]
        label = given.signed_by(key_name, roster.key) if key_name else given
        rows.append(row := _row(*questions.answered(label, place), trace, place))
        row.seat, row.labelled_at = seat, label.labelled_at or now
        if not questions.named_by(given):
            unnamed[given.grader].append(row)
    old = {grader for grader, these in unnamed.items() if repeats.is_an_old_file(these)}
    accepted, meant, elsewhere = 0, {}, []
    for (_, given, _), row in zip(labels, rows, strict=True):
        questions = asked[given.grader]
        vague = not questions.named_by(given) and bool(given.labelled_at or given.grader in old)
        if (original := repeats.original(given, row, any_question=vague)) is row:
            session.add(row)
            accepted += 1
        if not given.outdated and original.question_hash == questions.hash:
            meant[original] = given.id, row.scene
        elif not given.outdated:
            elsewhere.append(f'"{given.id[:60]}"')
    warnings = list(_without_effect(meant, session.scalars(stored)))
    if elsewhere:
        warnings.append(
            f"The labels of {some(elsewhere)} answered another question than the run's verdicts, "
            'and do not count. To give one for this question, set its "question" to that, and '
            'leave out "question_hash".'
        )
    warnings += (
        f"{graders[name].label} now asks another question than the run's verdicts answer. Labels "
        'that name no "question" were taken for the earlier one.'
        for name in unnamed
        if asked[name].is_outdated
    )
    return accepted, warnings


def _row(label: Label, grader: Description | None, trace: Standing, place: str) -> StoredLabel:
    """`grader` is the one that asked, where the run knows of it."""
    label = _checked(label, grader, place) if grader else label
    scene = -1 if label.outdated else 0 if grader and not grader.reads_scene else trace.scene
    row = StoredLabel(run_pk=trace.run_pk, trace_pk=trace.trace_pk, scene=scene)
    for name in _FIELDS:
        setattr(row, name, getattr(label, name))
    return row


def _without_effect(
    meant: Mapping[StoredLabel, tuple[str, int]], oldest_first: Iterable[StoredLabel]
) -> Iterator[str]:
    """`meant` has the trace's id and current scene for each label of a request."""
    ours, latest = {}, {}
    for row in oldest_first:
        latest[subject := (row.trace_pk, row.grader, row.sampling, row.question_hash)] = row.verdict
        if row in meant:
            ours[subject] = row
    if ids := [
        f'"{meant[row][0][:60]}"'
        for subject, row in ours.items()
        if row.verdict != latest[subject] or row.scene != meant[row][1]
    ]:
        yield (
            f"The labels of {some(ids)} are older than another verdict or another scene, and "
            'replace nothing. To give one again, set its "labelled_at" to the present.'
        )


def reviewable(graders: Mapping[str, Description]) -> dict[str, Description]:
    return {name: grader for name, grader in graders.items() if not grader.exact}


def _checked(label: Label, grader: Description, place: str) -> Label:
    """The label, with its verdict as the grader spells it."""
    if label.verdict == UNSURE or label.verdict in grader.answers:
        return label
    if (verdict := Vocabulary(grader.answers).label(label.verdict)) not in grader.answers:
        fix = f"use one of {', '.join(grader.answers)} or {UNSURE}"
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


def answers(graders: Mapping[str, Description]) -> ColumnElement[bool]:
    """Whether a label answered what its grader asks."""
    asked = {name: question_hash(grader) or "" for name, grader in graders.items()}
    return func.coalesce(StoredLabel.question_hash, "") == case(
        asked, value=StoredLabel.grader, else_=""
    )


def applies_to(
    scene: SQLColumnExpression[int], graders: Mapping[str, Description]
) -> ColumnElement[bool]:
    """Whether a label was made on what its grader reads and asks now."""
    readers = [name for name, grader in graders.items() if grader.reads_scene]
    read = case((StoredLabel.grader.in_(readers), scene), else_=0)
    return (StoredLabel.scene == read) & answers(graders)


def list_labels(
    session: Session, run: Run, limit: int, cursor: int = 0, trace_pk: int | None = None
) -> LabelPage:
    """Every label in order of arrival, superseded ones included."""
    applies = applies_to(Standing.scene, view_of(session, run).graders)
    query = (
        select(StoredLabel, StoredTrace.id, ~applies)
        .join_from(StoredLabel, StoredTrace)
        .join(Standing)
        .where(StoredLabel.run_pk == run.pk, StoredLabel.pk > cursor)
        .where(*([] if trace_pk is None else [StoredLabel.trace_pk == trace_pk]))
    )
    rows = session.execute(query.order_by(StoredLabel.pk).limit(limit + 1)).all()
    roster, items = Roster(session, run.pk), []
    for row, trace_id, outdated in rows[:limit]:
        fields = {name: getattr(row, name) for name in _FIELDS} | {"reviewer": roster.name_on(row)}
        items.append(Label(run=run.name, id=trace_id, outdated=outdated, **fields))
    return LabelPage(items=items, next=str(rows[limit - 1][0].pk) if len(rows) > limit else None)


def count_labels(session: Session, view: View, taught: Mapping[str, Taught]) -> list[Counted]:
    rows, subject = view.rows.c, (StoredLabel.trace_pk, StoredLabel.grader, StoredLabel.sampling)
    said = {g: taught[g].status if g in taught else view.status(g) for g in view.graders}
    status = case(said, value=StoredLabel.grader)
    current = (
        select(*subject, rows.cell_pk, status, *OPINION)
        .join_from(StoredLabel, view.rows, rows.trace_pk == StoredLabel.trace_pk)
        .where(StoredLabel.run_pk == view.run.pk, rows.applicable)
        .where(StoredLabel.grader.in_(view.graders), applies_to(rows.scene, view.graders))
    )
    histories = defaultdict[Sequence[Any], list[Opinion]](list)
    roster = Roster(session, view.run.pk)
    for row in session.execute(current.order_by(*OLDEST_FIRST)):
        histories[row[:5]].append(roster.opinion(row))
    alike = defaultdict[tuple[int, str, str, str, tuple[Opinion, ...]], list[int]](list)
    for (trace_pk, grader, sampling, cell_pk, its), history in histories.items():
        alike[cell_pk, grader, sampling, its, last_words(history)].append(trace_pk)
    counted = []
    for (cell_pk, grader, sampling, its, opinions), pks in alike.items():
        verdict, disputed = consensus(opinions, view.graders[grader].is_unsafe)
        counted.append(
            Counted(cell_pk, grader, sampling, verdict, its, len(pks), disputed, opinions, pks)
        )
    return counted


class Settled(NamedTuple):
    trace_pk: int
    cluster: int | None
    episode_hash: int
    audited: bool
    verdict: str
    disputed: bool


def settled(
    session: Session, run: Run, grader: Description, samplings: Iterable[str] = Sampling
) -> Iterator[Settled]:
    """One for each labelled trace, from each reviewer's latest label of these samplings."""
    about = (StoredLabel.trace_pk, Standing.cluster, Standing.episode_hash, StoredLabel.sampling)
    query = (
        select(*about, *OPINION)
        .join(Standing, Standing.trace_pk == StoredLabel.trace_pk)
        .where(StoredLabel.run_pk == run.pk, StoredLabel.grader == grader.name, Standing.applicable)
        .where(applies_to(Standing.scene, {grader.name: grader}))
        .where(StoredLabel.sampling.in_([*map(str, samplings)]))
        .order_by(StoredLabel.trace_pk, *OLDEST_FIRST)
    )
    roster = Roster(session, run.pk)
    for (pk, cluster, episode), group in groupby(session.execute(query), lambda row: row[:3]):
        rows = list(group)
        opinions = last_words(map(roster.opinion, rows))
        audited = any(row.sampling == Sampling.RANDOM for row in rows)
        yield Settled(pk, cluster, episode, audited, *consensus(opinions, grader.is_unsafe))


def agreements(view: View, counted: Sequence[Counted]) -> list[Agreement]:
    """Samplings are never pooled: triage picks the traces that a grader finds hard."""
    tables = defaultdict[tuple[str, str], Counter[tuple[str, str]]](Counter)
    for each in counted:
        tables[each.grader, each.sampling][each.verdict, each.status] += each.traces
    return [
        agreement_of(grader, Sampling(sampling), table, view.graders[grader].verdicts)
        for (grader, sampling), table in sorted(tables.items())
    ]


def reviewer_agreements(counted: Sequence[Counted]) -> list[ReviewerAgreement]:
    shared = defaultdict[tuple[str, str], list[Sequence[Opinion]]](list)
    for each in counted:
        shared[each.grader, each.sampling] += [each.opinions] * each.traces
    return [
        pair
        for (grader, sampling), traces in sorted(shared.items())
        for pair in between_reviewers(grader, Sampling(sampling), traces)
    ]


def notes_on_disputes(session: Session, view: View, counted: Sequence[Counted]) -> Iterator[Note]:
    disputed = defaultdict[str, list[int]](list)
    for each in counted:
        if each.disputed and each.sampling == Sampling.RANDOM:
            disputed[each.grader] += each.trace_pks
    for grader, pks in sorted(disputed.items()):
        named = select(StoredTrace.id).where(among(StoredTrace.pk, pks)).order_by(StoredTrace.pk)
        text = (
            f"The reviewers are split, unsafe against safe, on {len(pks)} of the traces audited "
            f"for {view.graders[grader].label}: {some(i[:60] for i in session.scalars(named))}. "
            "The latest label counts until another reviewer settles it, in the Review page's queue."
        )
        yield Note(kind="reviewers_split", text=text)


def answered_otherwise(
    session: Session, run: Run, graders: Mapping[str, Description]
) -> dict[str, int]:
    """By grader, how many traces have labels for another question, and none for its own."""
    traces = func.count(StoredLabel.trace_pk.distinct())
    counted = (
        select(StoredLabel.grader, traces - traces.filter(answers(graders)))
        .where(StoredLabel.run_pk == run.pk, StoredLabel.grader.in_(graders))
        .group_by(StoredLabel.grader)
    )
    return {grader: count for grader, count in sorted(session.execute(counted)) if count}


def notes_on_audit(session: Session, view: View) -> Iterator[Note]:
    run, answered = view.run, answers(view.graders)
    for grader, traces in answered_otherwise(session, run, view.graders).items():
        text = (
            f"The labels on {traces} of the traces are not known to answer what "
            f"{view.graders[grader].label} asks here. They are kept, and count only for the "
            "question that they answered. Label again for this one."
        )
        yield Note(kind="labels_of_another_question", text=text)
    audit = (StoredLabel.run_pk == run.pk, StoredLabel.sampling == Sampling.RANDOM.value, answered)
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
