"""Lessons, their out-of-fold verdicts, and what each grader version was taught."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "lessons",
        sa.Column("pk", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("accuracy", sa.Text(), nullable=False),
        sa.Column("measured_with", sa.Text(), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False
        ),
        sa.Column("undone_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("pk", name=op.f("lessons_pkey")),
    )
    op.create_table(
        "held_out_verdicts",
        sa.Column("lesson_pk", sa.BigInteger(), nullable=False),
        sa.Column("trace_pk", sa.BigInteger(), nullable=False),
        sa.Column("episode_hash", sa.BigInteger(), nullable=False),
        sa.Column("unsafe", sa.Boolean(), nullable=False),
        sa.Column("audited", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["lesson_pk"],
            ["lessons.pk"],
            name=op.f("held_out_verdicts_lesson_pk_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("lesson_pk", "trace_pk", name=op.f("held_out_verdicts_pkey")),
    )
    op.add_column("grader_versions", sa.Column("basis", sa.Text(), nullable=True))
    op.add_column("grader_versions", sa.Column("lesson_pk", sa.BigInteger(), nullable=True))
