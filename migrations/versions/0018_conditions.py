"""Conditions: those attached to a stored trace, and which of them held at each grading."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "attached_conditions",
        sa.Column(
            "trace_pk",
            sa.BigInteger(),
            sa.ForeignKey("traces.pk", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("rerun_pk", sa.BigInteger(), primary_key=True),
        sa.Column("conditions", sa.Text(), nullable=False),
    )
    op.add_column("gradings", sa.Column("conditions", JSONB()))
