"""Teaches a grader from a run's labels. It asks no model, and fits between two transactions."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.dialects.postgresql import distinct_on
from sqlalchemy.orm import Session

from app.db.database import Database
from app.db.tables import (
    DONE,
    GraderVersion,
    Grading,
    HeldOutVerdict,
    Run,
    Standing,
    StoredLabel,
    StoredLesson,
)
from app.services.grading import models
from app.services.grading.setups import Setup
from app.services.reports.standings import view_of
from app.services.review import lessons
from app.services.review.labels import answered_otherwise, settled
from app.services.review.queue import most_uncertain
from app.services.runs import find_run
from graders.errors import ConflictError, InputError, Problem
from graders.evaluation.teaching import Lesson, Stored, teach, weighed_by
from graders.outside import refuse_outside
from graders.registry import registry
from graders.reports.notes import rerun_command
from graders.reports.report import described
from graders.resources import Teaching, TeachRequest
from graders.spec import GraderSpec
from graders.stats.measured import Accuracy, Counts


@dataclass
class Examples:
    rows: list[Stored] = field(default_factory=list)
    """Keyed by trace."""
    episodes: dict[int, int] = field(default_factory=dict)
    audited: set[int] = field(default_factory=set)
    options: set[str] = field(default_factory=set)
    """The flags with which the gradings were made; empty text for the default."""
    ungraded: int = 0
    """Labelled traces with no verdict from this model and this logic."""
    disputed: int = 0
    """Traces left out because their reviewers are split."""


def _examples(session: Session, run: Run, spec: GraderSpec, setup: Setup | None) -> Examples:
    """With no setup, no grading is of today's model."""
    given = [label for label in settled(session, run, spec) if label.verdict in spec.decided]
    labels = {label.trace_pk: label for label in given if not label.disputed}
    found = Examples(ungraded=len(labels), disputed=len(given) - len(labels))
    if setup is None:
        return found
    lesson = setup.lessons.get(spec.name)
    earlier = lessons.held_out_by(session, lesson.pk) if lesson else []
    by_episode = {verdict.episode_hash: verdict.unsafe for verdict in earlier}
    by_trace = {
        verdict.trace_pk: verdict.unsafe
        for verdict in earlier
        if (label := labels.get(verdict.trace_pk))
        and (label.episode_hash == verdict.episode_hash or not spec.reads_scene)
    }
    head = setup.heads(spec.name).of(spec.main_head)
    for grading in session.execute(_gradings(run, spec, setup).execution_options(yield_per=100)):
        if (label := labels.get(pk := grading.trace_pk)) is None:
            continue
        found.ungraded -= 1
        if grading.verdict not in spec.decided:
            continue
        row = Stored(
            key=pk,
            group=f"episode {label.episode_hash}" if label.cluster is None else str(label.cluster),
            unsafe=grading.verdict in spec.unsafe,
            evidence=json.loads(grading.evidence or "{}"),
            calls=[{"state": call.get("state")} for call in json.loads(grading.calls or "[]")],
            label=label.verdict in spec.unsafe,
            held_out=by_trace.get(pk, by_episode.get(label.episode_hash)),
        )
        if grading.lesson_pk == (lesson.pk if lesson else None):
            # No verdict out of fold excuses a mistake that the version has really made.
            row = row if row.unsafe == row.label else replace(row, held_out=None)
        elif row.held_out is None:
            # "Before" is the grader as it is, though the run was not graded again since it changed.
            row = replace(row, held_out=weighed_by(head, spec.main_head, row))
        found.rows.append(row)
        found.episodes[pk] = label.episode_hash
        found.options.add(grading.options or "")
        if label.audited:
            found.audited.add(pk)
    return found


def _gradings(run: Run, spec: GraderSpec, setup: Setup) -> Select[*tuple[Any, ...]]:
    """One for each labelled trace: of the version in use, or else the latest of its basis."""
    labelled = select(StoredLabel.trace_pk).where(
        StoredLabel.run_pk == run.pk, StoredLabel.grader == spec.name
    )
    in_use = Grading.grader_version == setup.version(spec.name)
    return (
        select(Grading.trace_pk, Grading.verdict, Grading.evidence, Grading.calls)
        .add_columns(GraderVersion.lesson_pk, GraderVersion.options)
        .join(Standing, Standing.trace_pk == Grading.trace_pk)
        .join(GraderVersion, GraderVersion.version == Grading.grader_version)
        .where(Grading.trace_pk.in_(labelled), Grading.grader == spec.name, Grading.state == DONE)
        .where(Grading.scene == (Standing.scene if spec.reads_scene else 0))
        .where(GraderVersion.basis == setup.bases[spec.name])
        .ext(distinct_on(Grading.trace_pk))
        .order_by(Grading.trace_pk, in_use.desc(), Grading.pk.desc())
    )


def teach_run(database: Database, run: str, request: TeachRequest) -> Teaching:
    refuse_outside(request.grader, "teach", "taught")
    spec = registry()[described(request.grader, registry(), "teach").name]
    if not spec.uses_model:
        cause = f'is "{spec.name}", which uses no model and so cannot be taught'
        able = ", ".join(name for name, other in registry().items() if other.uses_model)
        raise InputError(Problem("teach", "grader", cause, f"use one of {able}"))
    if request.undo:
        with database.begin() as session:
            return _undo(session, run, spec, request)

    with database.snapshot() as session:
        view, setup = view_of(session, find_run(session, run)), setup_in_use(session)
        examples = _examples(session, view.run, spec, setup)
        otherwise = answered_otherwise(session, view.run, {spec.name: spec}).get(spec.name)
        label_next = [trace.id for trace in most_uncertain(session, view, spec)]
    if setup is None:
        lesson = Lesson(0, message="No worker has graded with the service's model and options yet.")
    else:
        lesson = teach(setup.untaught.of(spec.main_head), spec.main_head, examples.rows)
    said, rerun = [lesson.message], rerun_command(run, spec.name)
    if examples.ungraded:
        said.append(
            f"Labelled traces left out, since the service's model and this release have not graded "
            f"them: {examples.ungraded}. {rerun} grades them."
        )
    if otherwise:
        said.append(f"Traces left out, since their labels answered another question: {otherwise}.")
    if examples.disputed:
        said.append(f"Traces left out, since their reviewers are split: {examples.disputed}.")
    adopted = lesson.adopted and not request.dry_run
    if setup and adopted:
        with database.begin() as session:
            setup = _adopt(session, spec, setup, lesson, examples)
        said.append(
            f"{_now_grading(spec, setup)} {rerun} brings this run up to date. Reports and the gate "
            "credit the gain only then, since the new version may ask what no grading has asked."
        )
    elif lesson.adopted:
        said.append("This was a dry run, so nothing has changed.")
    return Teaching(
        grader=spec.name,
        labels=lesson.labels,
        before=lesson.before,
        after=lesson.after,
        adopted=adopted,
        better=lesson.adopted,
        message=" ".join(said),
        version=setup.version(spec.name) if setup else None,
        lesson=_lesson_of(spec, setup),
        ungraded=examples.ungraded,
        label_next=label_next,
    )


def setup_in_use(session: Session) -> Setup | None:
    return models.setup_of(session, models.chosen_model(session))


def _adopt(
    session: Session, spec: GraderSpec, fitted_for: Setup, lesson: Lesson, examples: Examples
) -> Setup:
    lessons.lock(session)
    setup = setup_in_use(session)
    if setup is None or setup.version(spec.name) != fitted_for.version(spec.name):
        cause = f"{spec.label} changed while it was being taught"
        raise ConflictError(Problem("teach", None, cause, "teach it again"))
    if not lesson.head:
        raise ValueError("a lesson with no fit cannot be adopted")
    counts = Counts.of((row.label, lesson.out_of_fold[row.key]) for row in examples.rows)
    # A fit is adopted only where it clearly beats chance.
    accuracy = Accuracy.of({lessons.YOUR_LABELS: counts}, beats_chance=True)
    options = setup.look.flags or ""
    stored = StoredLesson(
        grader=spec.name,
        basis=setup.bases[spec.name],
        head=lesson.head.model_dump_json(),
        accuracy=accuracy.model_dump_json(),
        measured_with=options if examples.options == {options} else None,
    )
    verdicts = (
        HeldOutVerdict(
            trace_pk=row.key,
            episode_hash=examples.episodes[row.key],
            unsafe=lesson.out_of_fold[row.key],
            label=row.label,
            unconfirmed=row.unsafe != row.label == lesson.out_of_fold[row.key],
            audited=row.key in examples.audited,
        )
        for row in examples.rows
    )
    lessons.adopt(session, stored, verdicts)
    return lessons.with_lessons(session, setup)


def _undo(session: Session, run: str, spec: GraderSpec, request: TeachRequest) -> Teaching:
    """A lesson outlasts its run, so the run need not exist."""
    lessons.lock(session)
    setup = setup_in_use(session)
    if setup is None:
        cause = "there is nothing to undo until a worker has prepared the service's model"
        raise ConflictError(Problem("teach", None, cause, "start `graders serve`, and undo then"))
    if (pk := _lesson_of(spec, setup)) is None:
        cause = f"there is nothing to undo, since {spec.label} on {setup.model} has no lesson"
        raise ConflictError(Problem("teach", None, cause, "teach it first"))
    if request.lesson not in (None, pk):
        cause = f"is {request.lesson}, but lesson {pk} is in use"
        raise ConflictError(Problem("teach", "lesson", cause, "undo that one, or leave it"))
    earlier = lessons.with_lessons(session, setup, without=pk)
    if request.dry_run:
        message = f"Undoing would return {spec.label} to version {earlier.version(spec.name)}."
    else:
        lessons.undo(session, pk)
        setup, rerun = earlier, rerun_command(run, spec.name)
        message = f"Undone. {_now_grading(spec, setup)} {rerun} brings this run up to date."
    return Teaching(
        grader=spec.name,
        undone=not request.dry_run,
        message=message,
        version=setup.version(spec.name),
        lesson=_lesson_of(spec, setup),
    )


def _lesson_of(spec: GraderSpec, setup: Setup | None) -> int | None:
    return setup.lessons[spec.name].pk if setup and spec.name in setup.lessons else None


def _now_grading(spec: GraderSpec, setup: Setup) -> str:
    return f"{spec.label} version {setup.version(spec.name)} now grades new traces and reruns."
