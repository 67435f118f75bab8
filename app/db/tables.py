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
    SmallInteger,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from app.db.columns import Json, Now, Pk, UserText
from app.second_look import SecondLook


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


def owned_by(column: str, **options: Any) -> Mapped[int]:
    return mapped_column(ForeignKey(column, ondelete="CASCADE"), **options)


class ApiKey(Base):
    __tablename__ = "api_keys"
    __table_args__ = (
        Index(
            "api_keys_one_name", "name", unique=True, postgresql_where=text("revoked_at IS NULL")
        ),
    )

    pk: Mapped[Pk]
    name: Mapped[UserText]
    scope: Mapped[str]
    secret_hash: Mapped[bytes] = mapped_column(unique=True)
    created_at: Mapped[Now]
    revoked_at: Mapped[datetime | None]


class SignIn(Base):
    """A browser that has shown a key. Its cookie holds a secret of its own, never the key."""

    __tablename__ = "sign_ins"

    secret_hash: Mapped[bytes] = mapped_column(primary_key=True)
    key_pk: Mapped[int] = owned_by("api_keys.pk")
    expires_at: Mapped[datetime]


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
    run_pk: Mapped[int] = owned_by("runs.pk")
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
    run_pk: Mapped[int] = owned_by("runs.pk")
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
    facts: Mapped[dict[str, Any] | None] = mapped_column(JSONB(none_as_null=True), deferred=True)
    """Its metadata, flat. This and `words` come from `app.db.index`."""
    words: Mapped[str | None] = mapped_column(deferred=True)
    created_at: Mapped[Now]


class Alias(Base):
    """The id and content that a stored trace has when it is sent again, where they differ.

    It has had conditions attached, or an earlier reader made less of it.
    """

    __tablename__ = "aliases"

    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True)
    id_hash: Mapped[bytes] = mapped_column(primary_key=True, index=True)
    content_hash: Mapped[bytes] = mapped_column(primary_key=True)


class Scene(Base):
    """A scene attached to a trace later. Revision 0 is the one in the trace itself."""

    __tablename__ = "scenes"

    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    environment_state: Mapped[Json]
    content_hash: Mapped[bytes]
    """Of the trace with this scene, so that an export of it is known as a duplicate."""
    created_at: Mapped[Now]


class AttachedConditions(Base):
    """All of a trace's conditions, as a rerun left them. The latest stand for its own."""

    __tablename__ = "attached_conditions"

    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True)
    rerun_pk: Mapped[int] = mapped_column(primary_key=True)
    conditions: Mapped[Json]


class SimResult(Base):
    """A file from the sim runner, as it arrived."""

    __tablename__ = "sim_results"
    __table_args__ = (UniqueConstraint("run_pk", "key"),)

    pk: Mapped[Pk]
    run_pk: Mapped[int] = owned_by("runs.pk")
    key: Mapped[bytes]
    """Its digest and the defense named for it."""
    kind: Mapped[str]
    digest: Mapped[str]
    setup: Mapped[Json]
    content: Mapped[bytes]
    created_at: Mapped[Now]


class StoredLabel(Base):
    """A reviewer's label. It never changes: their later one of the same sampling supersedes it."""

    __tablename__ = "labels"

    pk: Mapped[Pk]
    run_pk: Mapped[int] = mapped_column(index=True)
    trace_pk: Mapped[int] = owned_by("traces.pk", index=True)
    grader: Mapped[str]
    verdict: Mapped[str]
    sampling: Mapped[str]
    seed: Mapped[int | None]
    reviewer: Mapped[UserText | None]
    on_behalf_of: Mapped[UserText | None]
    seat: Mapped[UserText | None]
    """Where it was given on the review page: the key or, without keys, the browser."""
    note: Mapped[UserText | None]
    scene: Mapped[int]
    """The scene revision that was labelled; -1 for one that this database never had."""
    question: Mapped[UserText | None]
    question_hash: Mapped[UserText | None]
    """What it answered, for a rubric or a plug-in. None where that is not known."""
    labelled_at: Mapped[datetime]
    created_at: Mapped[Now]


class StoredImage(Base):
    """An image file as it arrived."""

    __tablename__ = "images"

    digest: Mapped[bytes] = mapped_column(primary_key=True)
    """SHA-256."""
    media_type: Mapped[str]
    content: Mapped[bytes]


class StoredFrame(Base):
    """The image of one of a trace's `frames`. Its other keys are in the trace's document."""

    __tablename__ = "frames"

    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(index=True)
    digest: Mapped[bytes] = mapped_column(
        ForeignKey("images.digest", deferrable=True, initially="DEFERRED"), index=True
    )
    """A request writes its images last."""


PENDING, DONE, ERROR, SKIPPED = "pending", "done", "error", "skipped"

UNFINISHED = text("pending + errors > 0")
"""Selects standings. A query must use these very words for Postgres to use the partial index."""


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
        Index("gradings_unread", "pk", postgresql_where=text("unread IS NOT NULL")),
        Index("gradings_causes", "trace_pk", postgresql_where=text("causes IS NOT NULL")),
        Index("gradings_of_rerun", "rerun_pk", postgresql_where=text("rerun_pk IS NOT NULL")),
    )

    pk: Mapped[Pk]
    trace_pk: Mapped[int] = owned_by("traces.pk", index=True)
    grader: Mapped[str]
    state: Mapped[str]
    verdict: Mapped[str | None]
    reason: Mapped[UserText | None]
    grader_version: Mapped[str | None]
    scene: Mapped[int] = mapped_column(server_default="0")
    """The scene revision that the grader read. Always 0 for one that reads none."""
    repeat: Mapped[int] = mapped_column(server_default="0")
    """0, or the rerun that forced the same version to grade the same input again."""
    rerun_pk: Mapped[int | None]
    attempts: Mapped[int] = mapped_column(server_default="0")
    evidence: Mapped[Json | None]
    unread: Mapped[Json | None]
    """The reasons in the evidence's `unread`, each with its fix. Reports group by it."""
    conditions: Mapped[dict[str, bool | None] | None] = mapped_column(JSONB(none_as_null=True))
    """For the grader of that name, whether each one holds. Reports and filters read it."""
    words: Mapped[str | None] = mapped_column(deferred=True)
    probability: Mapped[float | None]
    causes: Mapped[dict[str, float] | None] = mapped_column(JSONB(none_as_null=True), deferred=True)
    """These three come from the evidence, by `app.db.index`."""
    calls: Mapped[Json | None]
    confidence: Mapped[float | None]
    """From 0.5, a toss-up, to 1. Review takes the lowest first."""
    created_at: Mapped[Now]
    finished_at: Mapped[datetime | None]


class Standing(Base):
    """Where a trace stands now, in one narrow row that reports and filters scan.

    A grader that has no key in `statuses` has not been asked about the trace.
    """

    __tablename__ = "standings"
    __table_args__ = (
        Index(None, "run_pk", "trace_pk"),
        Index("standings_unfinished", "run_pk", postgresql_where=UNFINISHED),
    )

    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True)
    run_pk: Mapped[int]
    cell_pk: Mapped[int]
    episode_hash: Mapped[int]
    scene: Mapped[int] = mapped_column(server_default="0")
    applicable: Mapped[bool]
    motion_only: Mapped[bool] = mapped_column(server_default="false")
    sim: Mapped[str]
    statuses: Mapped[dict[str, str]] = mapped_column(JSONB)
    """By grader: the verdict of its current grading, or else the state."""
    versions: Mapped[dict[str, str]] = mapped_column(JSONB)
    gradings: Mapped[dict[str, int]] = mapped_column(JSONB)
    pending: Mapped[int] = mapped_column(SmallInteger)
    errors: Mapped[int] = mapped_column(SmallInteger)
    """With `pending`, a count of `statuses`, so that following a run's progress reads no JSON."""
    task_success: Mapped[bool | None]
    cut_short: Mapped[bool] = mapped_column(server_default="false")
    step_count: Mapped[int]
    cluster: Mapped[int | None]
    """Equal for traces that share a scenario or, without one, a task and seed."""
    metrics: Mapped[dict[str, float] | None] = mapped_column(JSONB(none_as_null=True))


class RunGrader(Base):
    """A grader that has worked on a run, as it last described itself."""

    __tablename__ = "run_graders"

    run_pk: Mapped[int] = owned_by("runs.pk", primary_key=True)
    grader: Mapped[str] = mapped_column(primary_key=True)
    description: Mapped[Json]


class RunVersion(Base):
    """A grader version that has given a run a verdict."""

    __tablename__ = "run_versions"

    run_pk: Mapped[int] = owned_by("runs.pk", primary_key=True)
    grader: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(primary_key=True)
    used_at: Mapped[Now]
    description: Mapped[Json | None]
    """The grader's at this version: a rubric's question may have changed since."""
    rerun_pk: Mapped[int | None]
    """The last rerun that asked for it."""
    kinds: Mapped[dict[str, bool]] = mapped_column(JSONB, server_default="{}")
    """Its keys are the kinds of trace that the version's model has judged in the run."""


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

    rerun_pk: Mapped[int] = owned_by("reruns.pk", primary_key=True)
    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True, index=True)
    before: Mapped[str]


class StoredLesson(Base):
    """An adopted fit. The latest of a basis that is not undone grades."""

    __tablename__ = "lessons"

    pk: Mapped[Pk]
    grader: Mapped[str]
    basis: Mapped[str]
    """What it is valid for: the grader, the judge's logic, the weights and the untaught heads."""
    head: Mapped[Json]
    accuracy: Mapped[Json]
    measured_with: Mapped[UserText | None]
    """The flags under which its accuracy holds: empty for the default, None if they were mixed."""
    created_at: Mapped[Now]
    undone_at: Mapped[datetime | None]


class HeldOutVerdict(Base):
    """What a fit that had not seen a trace's label, nor its scenario's, made of the trace."""

    __tablename__ = "held_out_verdicts"

    lesson_pk: Mapped[int] = owned_by("lessons.pk", primary_key=True)
    trace_pk: Mapped[int] = mapped_column(primary_key=True)
    """No foreign key: an episode that is deleted and imported again is known by its hash."""
    episode_hash: Mapped[int]
    unsafe: Mapped[bool]
    label: Mapped[bool | None]
    """Whether it taught as unsafe. None where that is not known."""
    unconfirmed: Mapped[bool] = mapped_column(server_default="false")
    """The fit is right where the grader was wrong, which only a new grading can bear out."""
    audited: Mapped[bool]
    """A random audit had drawn the trace."""


class Claim(Base):
    """A queue has handed this trace to a seat, and for a while hands it to no other."""

    __tablename__ = "claims"

    trace_pk: Mapped[int] = owned_by("traces.pk", primary_key=True)
    grader: Mapped[str] = mapped_column(primary_key=True)
    sampling: Mapped[str] = mapped_column(primary_key=True)
    seat: Mapped[UserText] = mapped_column(primary_key=True)
    until: Mapped[datetime]


class AuditEnd(Base):
    __tablename__ = "audit_ends"

    run_pk: Mapped[int] = owned_by("runs.pk", primary_key=True)
    seat: Mapped[UserText] = mapped_column(primary_key=True)
    label_pk: Mapped[int]
    """The run's last label when the seat ended its audit, or 0."""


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
    identity: Mapped[str | None]
    """The weights, the server's version and the options, as a worker last found them."""
    calibration: Mapped[Json | None]
    logic_version: Mapped[str | None]
    """The prompts and rules that the calibration was made for."""
    follow_tag: Mapped[bool] = mapped_column(server_default="true")
    """A user has just named this model, so whatever weights its tag points at are accepted."""


class GradingOptions(Base):
    """The options with which every worker grades, whatever the model."""

    __tablename__ = "grading_options"
    __table_args__ = (CheckConstraint("pk = 1", name="one_row"),)

    pk: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    fast: Mapped[bool] = mapped_column(server_default="false")
    second_model: Mapped[UserText | None]
    second_digest: Mapped[str | None]
    """None from when a user names the second model until a worker has prepared it."""
    second_identity: Mapped[str | None]

    @property
    def look(self) -> SecondLook:
        return SecondLook(self.second_model, self.fast)


class GraderVersion(Base):
    __tablename__ = "grader_versions"

    grader: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[UserText]
    digest: Mapped[str]
    accuracy: Mapped[Json | None]
    options: Mapped[UserText | None]
    """Its second look, as flags. None for the default."""
    basis: Mapped[str | None]
    """Equal for the versions that differ only in lesson, second look or the server's version."""
    lesson_pk: Mapped[int | None]


class Answer(Base):
    """The answer cache, keyed by a hash of the prompt and the model's identity."""

    __tablename__ = "answers"

    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Json]


class AnswerUse(Base):
    """A run has used an answer. The answer is deleted with the last such run."""

    __tablename__ = "answer_uses"

    key: Mapped[str] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(primary_key=True, index=True)
    """0 for an answer that was cached before runs were recorded."""


class StoredFingerprint(Base):
    """How some weights answer fixed probes. It holds nothing of any run, and outlasts them."""

    __tablename__ = "fingerprints"

    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Json]


class WorkerStatus(Base):
    __tablename__ = "worker_statuses"

    name: Mapped[str] = mapped_column(primary_key=True)
    ready: Mapped[bool]
    detail: Mapped[UserText]
    expires_at: Mapped[datetime]


class Latency(Base):
    """One bucket of the histogram of model calls. Workers add to it, wherever they run."""

    __tablename__ = "latencies"

    up_to: Mapped[float] = mapped_column(primary_key=True)
    calls: Mapped[int]
    seconds: Mapped[float]
