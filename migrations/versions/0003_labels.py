"""Reviewers' labels, and each trace's cluster."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "labels",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("trace_pk", sa.BigInteger(), nullable=False),
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("sampling", sa.Text(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=True),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("scene", sa.BigInteger(), nullable=False),
        sa.Column("labelled_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["trace_pk"], ["traces.pk"], name=op.f("labels_trace_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("labels_pkey")),
    )
    op.create_index(op.f("labels_run_pk_idx"), "labels", ["run_pk"], unique=False)
    op.create_index(op.f("labels_trace_pk_idx"), "labels", ["trace_pk"], unique=False)
    op.create_index(
        "gradings_by_workers",
        "gradings",
        ["finished_at"],
        unique=False,
        postgresql_where=sa.text("attempts > 0"),
    )
    op.add_column("standings", sa.Column("cluster", sa.BigInteger(), nullable=True))

    op.execute(
        "UPDATE standings SET cluster = ('x' || left(md5(convert_to("
        "CASE WHEN scenario <> '' THEN 'scenario ' || scenario "
        "ELSE 'seed ' || seed || ' of ' || coalesce(task, '') END, 'UTF8')), 16))::bit(64)::bigint "
        "FROM traces WHERE traces.pk = trace_pk AND (scenario <> '' OR seed IS NOT NULL)"
    )
