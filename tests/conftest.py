import contextlib
import itertools
import os
from collections import Counter

import psycopg
import pytest

from app.db.database import Database
from app.db.schema import migrate
from app.runtime.postgres import embedded_postgres
from app.runtime.processes import Supervisor
from app.settings import Settings
from tests.support.fake_ollama import FakeOllama
from tests.support.fake_openai import FakeOpenAI
from tests.support.plugins import Plugins
from tests.support.service import STAND_IN, Service

for variable in [name for name in os.environ if name.startswith("GRADERS_")]:
    del os.environ[variable]


def pytest_terminal_summary(terminalreporter):
    """One line for each reason, which names its fix."""
    reasons = Counter(each.longrepr[2] for each in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


class Postgres:
    def __init__(self, url):
        self._url, self._numbers = url, itertools.count()
        self._run("ALTER SYSTEM SET fsync = off")
        self._run("SELECT pg_reload_conf()")
        self._run("CREATE DATABASE migrated")
        with Database(self._url_of("migrated")) as database:
            migrate(database)

    @contextlib.contextmanager
    def database(self, template="migrated"):
        name = f"test_{next(self._numbers)}"
        self._run(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield self._url_of(name)
        self._run(f"DROP DATABASE {name} WITH (FORCE)")

    def _url_of(self, name):
        return self._url.replace("@/postgres", f"@/{name}")

    def _run(self, statement):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(statement)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    folder = tmp_path_factory.mktemp("postgres")
    with Supervisor() as supervisor, embedded_postgres(folder, supervisor) as url:
        yield Postgres(url)


@pytest.fixture(scope="session")
def settings_for(tmp_path_factory):
    folders = {"cache_dir": tmp_path_factory.mktemp("cache")}
    usual = {"port": 0, "workers": 0, "model": STAND_IN, "retry_seconds": 0, **folders}
    return lambda url, **changes: Settings(database_url=url, **usual | changes)


@pytest.fixture
def database_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
def service(database_url, settings_for):
    with Service.running(settings_for(database_url)) as running:
        yield running


@pytest.fixture
def ollama():
    with FakeOllama() as fake:
        yield fake


@pytest.fixture
def openai():
    with FakeOpenAI() as fake:
        yield fake


@pytest.fixture
def grading(service, ollama):
    """The service, with a worker on the stand-in model."""
    with service.ready_worker(ollama):
        yield service


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    added = Plugins(tmp_path, monkeypatch)
    yield added
    added.reload()
