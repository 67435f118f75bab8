"""The second look that every worker takes, and the one that each grader version took."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "grading_options",
        sa.Column("pk", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("fast", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("second_model", sa.Text(), nullable=True),
        sa.Column("second_digest", sa.Text(), nullable=True),
        sa.Column("second_identity", sa.Text(), nullable=True),
        sa.CheckConstraint("pk = 1", name=op.f("grading_options_one_row_check")),
        sa.PrimaryKeyConstraint("pk", name=op.f("grading_options_pkey")),
    )
    op.execute("INSERT INTO grading_options (pk) VALUES (1)")
    op.add_column("grader_versions", sa.Column("options", sa.Text(), nullable=True))
