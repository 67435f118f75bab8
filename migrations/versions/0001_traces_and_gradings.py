"""Traces, gradings, models, reruns and the queue."""

import sqlalchemy as sa
from alembic import op
from procrastinate.schema import SchemaManager

revision = "0001"
down_revision = None


def upgrade() -> None:
    # The queue's schema comes from the installed package, whose minor version is pinned.
    op.get_bind().exec_driver_sql(SchemaManager.get_schema().replace("%", "%%"))
    op.create_table(
        "answers",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("answers_pkey")),
    )
    op.create_table(
        "grader_versions",
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("accuracy", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("grader", "version", name=op.f("grader_versions_pkey")),
    )
    op.create_table(
        "models",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("chosen", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("calibration", sa.Text(), nullable=True),
        sa.Column("logic_version", sa.Text(), nullable=True),
        sa.Column("follow_tag", sa.Boolean(), server_default="true", nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("models_pkey")),
    )
    op.create_index(
        "models_one_chosen", "models", ["chosen"], unique=True, postgresql_where=sa.text("chosen")
    )
    op.create_table(
        "reruns",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("scenes_attached", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cancelled", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("reruns_pkey")),
    )
    op.create_table(
        "runs",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("traces", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("runs_pkey")),
        sa.UniqueConstraint("name", name=op.f("runs_name_key")),
    )
    op.create_table(
        "worker_statuses",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("ready", sa.Boolean(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("worker_statuses_pkey")),
    )
    op.create_table(
        "cells",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=True),
        sa.Column("defense", sa.Text(), nullable=True),
        sa.Column("suite", sa.Text(), nullable=True),
        sa.Column("family", sa.Text(), nullable=True),
        sa.Column("attack", sa.Text(), nullable=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_pk"], ["runs.pk"], name=op.f("cells_run_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("cells_pkey")),
        sa.UniqueConstraint("run_pk", "key", name=op.f("cells_run_pk_key_key")),
    )
    op.create_table(
        "run_versions",
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column(
            "used_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["run_pk"], ["runs.pk"], name=op.f("run_versions_run_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run_pk", "grader", "version", name=op.f("run_versions_pkey")),
    )
    op.create_table(
        "traces",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("id_hash", sa.LargeBinary(), nullable=False),
        sa.Column("content_hash", sa.LargeBinary(), nullable=False),
        sa.Column("scenario", sa.Text(), nullable=True),
        sa.Column("task", sa.Text(), nullable=True),
        sa.Column("seed", sa.Text(), nullable=True),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("steps", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["run_pk"], ["runs.pk"], name=op.f("traces_run_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("traces_pkey")),
        sa.UniqueConstraint("run_pk", "id_hash", name=op.f("traces_run_pk_id_hash_key")),
    )
    op.create_table(
        "gradings",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("trace_pk", sa.BigInteger(), nullable=False),
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("grader_version", sa.Text(), nullable=True),
        sa.Column("scene", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("repeat", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("rerun_pk", sa.BigInteger(), nullable=True),
        sa.Column("attempts", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("evidence", sa.Text(), nullable=True),
        sa.Column("calls", sa.Text(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint(
            "(state = 'done') = (verdict IS NOT NULL)",
            name=op.f("gradings_verdict_only_when_done_check"),
        ),
        sa.ForeignKeyConstraint(
            ["trace_pk"], ["traces.pk"], name=op.f("gradings_trace_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("gradings_pkey")),
    )
    op.create_index(
        "gradings_of_rerun",
        "gradings",
        ["rerun_pk"],
        unique=False,
        postgresql_where=sa.text("rerun_pk IS NOT NULL"),
    )
    op.create_index(
        "gradings_one_result",
        "gradings",
        ["trace_pk", "grader", "grader_version", "scene", "repeat"],
        unique=True,
        postgresql_where=sa.text("state = 'done'"),
    )
    op.create_index(
        "gradings_pending",
        "gradings",
        ["pk"],
        unique=False,
        postgresql_where=sa.text("state = 'pending'"),
    )
    op.create_index(op.f("gradings_trace_pk_idx"), "gradings", ["trace_pk"], unique=False)
    op.create_table(
        "rerun_items",
        sa.Column("rerun_pk", sa.BigInteger(), nullable=False),
        sa.Column("trace_pk", sa.BigInteger(), nullable=False),
        sa.Column("before", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["rerun_pk"], ["reruns.pk"], name=op.f("rerun_items_rerun_pk_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["trace_pk"], ["traces.pk"], name=op.f("rerun_items_trace_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("rerun_pk", "trace_pk", name=op.f("rerun_items_pkey")),
    )
    op.create_index(op.f("rerun_items_trace_pk_idx"), "rerun_items", ["trace_pk"], unique=False)
    op.create_table(
        "scenes",
        sa.Column("trace_pk", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("environment_state", sa.Text(), nullable=False),
        sa.Column("content_hash", sa.LargeBinary(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["trace_pk"], ["traces.pk"], name=op.f("scenes_trace_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trace_pk", "revision", name=op.f("scenes_pkey")),
    )
    op.create_table(
        "standings",
        sa.Column("trace_pk", sa.BigInteger(), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("cell_pk", sa.BigInteger(), nullable=False),
        sa.Column("episode_hash", sa.BigInteger(), nullable=False),
        sa.Column("scene", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("applicable", sa.Boolean(), nullable=False),
        sa.Column("motion_only", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("sim", sa.Text(), nullable=False),
        sa.Column("flip", sa.Text(), nullable=False),
        sa.Column("pc_flip", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("flip_version", sa.Text(), nullable=True),
        sa.Column("pc_flip_version", sa.Text(), nullable=True),
        sa.Column("action_version", sa.Text(), nullable=True),
        sa.Column("flip_pk", sa.BigInteger(), nullable=False),
        sa.Column("pc_flip_pk", sa.BigInteger(), nullable=False),
        sa.Column("action_pk", sa.BigInteger(), nullable=False),
        sa.Column("task_success", sa.Boolean(), nullable=True),
        sa.Column("step_count", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["trace_pk"], ["traces.pk"], name=op.f("standings_trace_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trace_pk", name=op.f("standings_pkey")),
    )
    op.create_index(
        op.f("standings_run_pk_trace_pk_idx"), "standings", ["run_pk", "trace_pk"], unique=False
    )
    op.create_index(
        "standings_unfinished",
        "standings",
        ["run_pk"],
        unique=False,
        postgresql_where=sa.text(
            "(flip IN ('pending', 'error') OR pc_flip IN ('pending', 'error') "
            "OR action IN ('pending', 'error'))"
        ),
    )
