"""The sim runner's files, and each cell's evidence and horizon."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "sim_results",
        sa.Column("pk", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["run_pk"], ["runs.pk"], name=op.f("sim_results_run_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("sim_results_pkey")),
        sa.UniqueConstraint("run_pk", "key", name=op.f("sim_results_run_pk_key_key")),
    )
    op.add_column("cells", sa.Column("evidence", sa.Text(), nullable=True))
    op.add_column(
        "cells", sa.Column("horizon", sa.BigInteger(), server_default="0", nullable=False)
    )

    op.execute(
        "UPDATE cells SET horizon = longest.steps FROM (SELECT cell_pk, max(step_count) AS steps "
        "FROM standings WHERE sim <> 'skipped' GROUP BY cell_pk) longest WHERE cell_pk = cells.pk"
    )
