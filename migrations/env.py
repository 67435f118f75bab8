"""Runs the migrations on the connection that `app.db.schema` hands over."""

from alembic import context

from app.db.schema import is_ours
from app.db.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    include_name=is_ours,
)
with context.begin_transaction():
    context.run_migrations()
