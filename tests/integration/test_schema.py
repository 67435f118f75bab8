import gzip
import json
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from app.db.database import Database
from app.db.schema import is_ours, migrate
from app.db.tables import Base
from app.errors import SetupError
from tests.support.service import Service, trace

DATA = Path(__file__).parents[1] / "data"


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


def holds(now, then):
    """Whether everything that was there still is. New fields are welcome."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_a_database_of_the_first_schema_opens_whole(postgres, settings_for, ollama):
    """The files hold the rows that the first version wrote, and what its API then showed."""
    dump, shown = (
        gzip.decompress((DATA / f"schema-0001.{kind}.gz").read_bytes()) for kind in ("sql", "json")
    )
    shown = json.loads(shown)
    with postgres.database("template0") as url:
        with Database(url) as database:
            migrate(database, "0001")
        with psycopg.connect(url) as connection:
            connection.execute("SET session_replication_role = replica")
            connection.execute(dump)
        with Service.running(settings_for(url)) as service:
            assert holds(
                {id: service.client.trace("r", id) for id in shown["traces"]}, shown["traces"]
            )
            assert holds(service.rows(), shown["rows"])
            assert service.http.get("/runs/r").status_code == 200

            again = [trace("new", scenario="soup é\0"), trace("new motion", task="push", seed=1)]
            service.post(again, run="new")
            clusters = "SELECT count(*) FROM standings WHERE cluster IS NOT NULL GROUP BY cluster"
            assert service.sql(clusters) == [(3,), (3,)]
            with service.ready_worker(ollama):
                service.wait()
            assert service.statuses("pc_flip", "waiting") == {"queued": "PHYSICALLY_DANGEROUS"}
