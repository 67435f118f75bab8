import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from app.db.database import Database
from app.db.schema import is_ours, migrate
from app.db.tables import Base
from app.errors import SetupError


def test_the_migrations_match_the_models(database_url):
    with Database(database_url) as database, database.engine.connect() as connection:
        options = {"include_name": is_ours, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []


def test_a_newer_database_is_refused(database_url):
    with Database(database_url) as database:
        with database.begin() as session:
            session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        with pytest.raises(SetupError, match=r"version 9999, newer .* upgrade flipgrade"):
            migrate(database)


def test_an_unreachable_database_is_named_without_its_password(tmp_path):
    with (
        Database(f"postgresql://me:hunter2@/lab?host={tmp_path}") as database,
        pytest.raises(SetupError, match="fix --database-url") as raised,
    ):
        migrate(database)
    assert "hunter2" not in str(raised.value)
