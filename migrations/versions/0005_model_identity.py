"""A model's identity, which holds its server's version."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("models", sa.Column("identity", sa.Text(), nullable=True))
    # The same weights are now imported in another way, which gives them another digest.
    op.execute("UPDATE models SET follow_tag = true WHERE starts_with(name, 'hf:')")
