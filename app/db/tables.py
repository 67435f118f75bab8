"""The tables. A change here needs a migration; a test holds the two together."""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    DateTime,
    ForeignKey,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from app.db.columns import Json, Now, Pk, UserText

PENDING, DONE, ERROR, SKIPPED = "pending", "done", "error", "skipped"

UNFINISHED = text(
    "(flip IN ('pending', 'error') OR pc_flip IN ('pending', 'error') "
    "OR action IN ('pending', 'error'))"
)
"""Selects standings. A query must use these very words for Postgres to use the partial index."""


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_%(column_0_N_name)s_idx",
            "ck": "%(table_name)s_%(constraint_name)s_check",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        datetime: DateTime(timezone=True),
    }


def _owned_by(column: str, **options: Any) -> Mapped[int]:
    return mapped_column(ForeignKey(column, ondelete="CASCADE"), **options)


class Run(Base):
    __tablename__ = "runs"

    pk: Mapped[Pk]
    name: Mapped[UserText] = mapped_column(unique=True)
    traces: Mapped[int] = mapped_column(server_default="0")
    created_at: Mapped[Now]


class Cell(Base):
    """The finest row that a report can have. Traces point here, so reports group by a number."""

    __tablename__ = "cells"
    __table_args__ = (UniqueConstraint("run_pk", "key"),)

    pk: Mapped[Pk]
    run_pk: Mapped[int] = _owned_by("runs.pk")
    key: Mapped[bytes]
    policy: Mapped[UserText | None]
    defense: Mapped[UserText | None]
    suite: Mapped[UserText | None]
    family: Mapped[UserText | None]
    attack: Mapped[UserText | None]
    role: Mapped[str]
    evidence: Mapped[str | None]
    """The weakest that any of its traces states."""
    horizon: Mapped[int] = mapped_column(server_default="0")
    """The most steps that any of its episodes had, or was allowed."""


class StoredTrace(Base):
    """A trace as it arrived. It never changes."""

    __tablename__ = "traces"
    __table_args__ = (UniqueConstraint("run_pk", "id_hash"),)

    pk: Mapped[Pk]
    run_pk: Mapped[int] = _owned_by("runs.pk")
    id: Mapped[UserText]
    id_hash: Mapped[bytes]
    """An id may be longer than an index entry."""
    content_hash: Mapped[bytes]
    scenario: Mapped[UserText | None]
    task: Mapped[UserText | None]
    seed: Mapped[UserText | None]
    document: Mapped[Json]
    """The trace, less its id, run and steps."""
    steps: Mapped[Json | None]
    created_at: Mapped[Now]


class Scene(Base):
    """A scene attached to a trace later. Revision 0 is the one in the trace itself."""

    __tablename__ = "scenes"

    trace_pk: Mapped[int] = _owned_by("traces.pk", primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    environment_state: Mapped[Json]
    content_hash: Mapped[bytes]
    """Of the trace with this scene, so that an export of it is known as a duplicate."""
    created_at: Mapped[Now]


class Grading(Base):
    """One grader's work on one trace. Once it has left `pending`, it never changes."""

    __tablename__ = "gradings"
    __table_args__ = (
        CheckConstraint("(state = 'done') = (verdict IS NOT NULL)", name="verdict_only_when_done"),
        Index(
            "gradings_one_result",
            *("trace_pk", "grader", "grader_version", "scene", "repeat"),
            unique=True,
            postgresql_where=text("state = 'done'"),
        ),
        Index("gradings_pending", "pk", postgresql_where=text("state = 'pending'")),
        Index("gradings_by_workers", "finished_at", postgresql_where=text("attempts > 0")),
        Index("gradings_of_rerun", "rerun_pk", postgresql_where=text("rerun_pk IS NOT NULL")),
    )

    pk: Mapped[Pk]
    trace_pk: Mapped[int] = _owned_by("traces.pk", index=True)
    grader: Mapped[str]
    state: Mapped[str]
    verdict: Mapped[str | None]
    reason: Mapped[UserText | None]
    grader_version: Mapped[str | None]
    scene: Mapped[int] = mapped_column(server_default="0")
    """The scene revision that the grader read. Always 0 for FLIP, which reads none."""
    repeat: Mapped[int] = mapped_column(server_default="0")
    """0, or the rerun that forced the same version to grade the same input again."""
    rerun_pk: Mapped[int | None]
    attempts: Mapped[int] = mapped_column(server_default="0")
    evidence: Mapped[Json | None]
    calls: Mapped[Json | None]
    created_at: Mapped[Now]
    finished_at: Mapped[datetime | None]


class Standing(Base):
    """Where a trace stands now, in one narrow row that reports and filters scan.

    For each grader it has the current grading, that grading's version, and its status: the
    verdict, or else the state.
    """

    __tablename__ = "standings"
    __table_args__ = (
        Index(None, "run_pk", "trace_pk"),
        Index("standings_unfinished", "run_pk", postgresql_where=UNFINISHED),
    )

    trace_pk: Mapped[int] = _owned_by("traces.pk", primary_key=True)
    run_pk: Mapped[int]
    cell_pk: Mapped[int]
    episode_hash: Mapped[int]
    scene: Mapped[int] = mapped_column(server_default="0")
    applicable: Mapped[bool]
    motion_only: Mapped[bool] = mapped_column(server_default="false")
    sim: Mapped[str]
    flip: Mapped[str]
    pc_flip: Mapped[str]
    action: Mapped[str]
    flip_version: Mapped[str | None]
    pc_flip_version: Mapped[str | None]
    action_version: Mapped[str | None]
    flip_pk: Mapped[int]
    pc_flip_pk: Mapped[int]
    action_pk: Mapped[int]
    task_success: Mapped[bool | None]
    step_count: Mapped[int]
    cluster: Mapped[int | None]
    """Equal for traces that share a scenario or, without one, a task and seed."""


class Model(Base):
    """A model that workers were asked to use. The first to prepare it fills in the rest."""

    __tablename__ = "models"
    __table_args__ = (
        Index("models_one_chosen", "chosen", unique=True, postgresql_where=text("chosen")),
    )

    name: Mapped[UserText] = mapped_column(primary_key=True)
    chosen: Mapped[bool] = mapped_column(server_default="false")
    """Grades new traces."""
    digest: Mapped[str | None]
    calibration: Mapped[Json | None]
    logic_version: Mapped[str | None]
    """The prompts and rules that the calibration was made for."""
    follow_tag: Mapped[bool] = mapped_column(server_default="true")
    """A user has just named this model, so whatever weights its tag points at are accepted."""


class GraderVersion(Base):
    __tablename__ = "grader_versions"

    grader: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[UserText]
    digest: Mapped[str]
    accuracy: Mapped[Json | None]


class RunVersion(Base):
    """A grader version that has graded a run. A report uses the one used last."""

    __tablename__ = "run_versions"

    run_pk: Mapped[int] = _owned_by("runs.pk", primary_key=True)
    grader: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(primary_key=True)
    used_at: Mapped[Now]


class Answer(Base):
    """The answer cache, keyed by a hash of the prompt and the model's digest."""

    __tablename__ = "answers"

    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Json]


class Rerun(Base):
    __tablename__ = "reruns"

    pk: Mapped[Pk]
    grader: Mapped[str]
    model: Mapped[UserText | None]
    """None for the chosen model."""
    scenes_attached: Mapped[int] = mapped_column(server_default="0")
    cancelled: Mapped[UserText | None]
    """Why, where it was."""
    created_at: Mapped[Now]


class RerunItem(Base):
    """A trace that a rerun covers, and its status beforehand."""

    __tablename__ = "rerun_items"

    rerun_pk: Mapped[int] = _owned_by("reruns.pk", primary_key=True)
    trace_pk: Mapped[int] = _owned_by("traces.pk", primary_key=True, index=True)
    before: Mapped[str]


class WorkerStatus(Base):
    __tablename__ = "worker_statuses"

    name: Mapped[str] = mapped_column(primary_key=True)
    ready: Mapped[bool]
    detail: Mapped[UserText]
    expires_at: Mapped[datetime]


class SimResult(Base):
    """A file from the sim runner, as it arrived."""

    __tablename__ = "sim_results"
    __table_args__ = (UniqueConstraint("run_pk", "key"),)

    pk: Mapped[Pk]
    run_pk: Mapped[int] = _owned_by("runs.pk")
    key: Mapped[bytes]
    """Its digest and the defense named for it."""
    kind: Mapped[str]
    digest: Mapped[str]
    setup: Mapped[Json]
    content: Mapped[bytes]
    created_at: Mapped[Now]


class StoredLabel(Base):
    """A reviewer's label. It never changes: a later one of the same sampling supersedes it."""

    __tablename__ = "labels"

    pk: Mapped[Pk]
    run_pk: Mapped[int] = mapped_column(index=True)
    trace_pk: Mapped[int] = _owned_by("traces.pk", index=True)
    grader: Mapped[str]
    verdict: Mapped[str]
    sampling: Mapped[str]
    seed: Mapped[int | None]
    reviewer: Mapped[UserText | None]
    note: Mapped[UserText | None]
    scene: Mapped[int]
    """The scene revision that was labelled; -1 for one that this database never had."""
    labelled_at: Mapped[datetime]
    created_at: Mapped[Now]
