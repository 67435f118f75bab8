"""Checks the set-up, then starts the service's parts in order, and stops them in reverse."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from app.db.database import UNAVAILABLE, Database
from app.db.schema import migrate
from app.runtime import data_dir
from app.runtime.ollama import ollama_at_hand
from app.runtime.postgres import embedded_postgres
from app.runtime.processes import Supervisor, spawn
from app.second_look import SecondLook
from app.services.grading.models import choose, chosen_model
from app.services.grading.setups import choose_look, stored_options
from app.settings import Settings
from graders.errors import ModelSetupError, ModelUnavailableError
from graders.model.names import is_openai
from graders.registry import registry
from graders.versions import logic_version

_PROBE_SECONDS = 10.0
_log = logging.getLogger(__name__)


@contextmanager
def hosted(
    settings: Settings, *, first_model: str | None = None, announce: bool = True
) -> Iterator[str]:
    """Runs the whole service, and yields its URL.

    `settings.model` replaces the database's model; `first_model` is used only if it has none.
    `settings.second_model` and `settings.fast` replace its second look, where they are given.
    """
    from app.http.dependencies import WAIT_SECONDS
    from app.server import listen, serving

    check_graders()
    with ExitStack() as stack:
        supervisor = stack.enter_context(Supervisor())
        listener = stack.enter_context(listen(settings))
        database_url = stack.enter_context(postgres(settings, supervisor))
        database = stack.enter_context(Database(database_url, WAIT_SECONDS))
        migrate(database)
        stored_model, stored_look = stored_choice(database)
        model = settings.model or stored_model or first_model
        look = stored_look.changed(settings.second_model, settings.fast)
        if settings.workers:
            check_servers(settings, first_model if is_openai(first_model) else model, look.model)
        try:
            choose_model(database, settings.model, first_model)
            _choose_look(database, settings, look)
        except UNAVAILABLE as error:
            raise database.unreachable(error) from None
        ollama_url = settings.ollama_url
        if settings.workers:
            # These workers follow the database's model, so that a rerun can name another. Where
            # they are started just for such a rerun, the database's model needs no Ollama.
            pinned = first_model if is_openai(first_model) and not is_openai(model) else None
            if not is_openai(pinned or model) or (look.model and not is_openai(look.model)):
                ollama_url = stack.enter_context(ollama_at_hand(settings, supervisor))
            theirs = {"database_url": database_url, "ollama_url": ollama_url, "model": pinned}
            environment = os.environ | settings.model_copy(update=theirs).as_environment()

            def launch() -> subprocess.Popen[bytes]:
                # -P keeps an app.py in the working folder from shadowing our package.
                command = [sys.executable, "-P", "-m", "app.cli.main", "worker", "--supervised"]
                return spawn(command, env=environment, stdout=subprocess.DEVNULL)

            stack.enter_context(supervisor.keeping("A worker", launch, count=settings.workers))
        url = stack.enter_context(serving(database, settings, listener))
        if announce and settings.database_url is None:
            service = data_dir.Running(
                url=url,
                database_url=database_url,
                ollama_url=ollama_url,
                openai_url=settings.openai_url,
            )
            stack.enter_context(data_dir.announced(settings.data_dir, service))
        yield url


@contextmanager
def postgres(settings: Settings, supervisor: Supervisor) -> Iterator[str]:
    """The URL of the user's Postgres, or of the embedded one, which then runs."""
    if settings.database_url:
        yield settings.database_url
        return
    with (
        data_dir.locked(settings.data_dir, wait_seconds=3),
        embedded_postgres(settings.data_dir, supervisor) as url,
    ):
        yield url


def with_running_service(settings: Settings) -> Settings:
    """Takes the URLs that are not set from the service that holds the data folder, if one does."""
    if settings.database_url or not (service := data_dir.running(settings.data_dir)):
        return settings
    theirs = service.model_dump(exclude={"url"})
    unset = {name: url for name, url in theirs.items() if getattr(settings, name) is None}
    return settings.model_copy(update=unset)


@contextmanager
def opened_database(settings: Settings) -> Iterator[Database]:
    """The service's database, migrated, whether or not the service is running."""
    settings = with_running_service(settings)
    with Supervisor() as supervisor, postgres(settings, supervisor) as url, Database(url) as opened:
        migrate(opened)
        yield opened


def choose_model(database: Database, named: str | None, first_model: str | None = None) -> None:
    if name := named or first_model:
        with database.begin() as session:
            before = choose(session, name, replace=named is not None)
        if named and before not in (None, named):
            _log.warning("New traces now go to %s instead of %s. Old verdicts stay.", named, before)


def _choose_look(database: Database, settings: Settings, look: SecondLook) -> None:
    if settings.second_model or settings.fast is not None:
        with database.begin() as session:
            choose_look(session, look, accept_weights=bool(settings.second_model))
    elif look.flags and settings.workers:
        undoing = "--no-fast" if look.fast else "--second-model none"
        _log.info(
            "This database grades with %s; `graders serve %s` ends that.", look.flags, undoing
        )


def stored_choice(database: Database) -> tuple[str | None, SecondLook]:
    """The model and the second look that the service grades with when none is named."""
    with database.begin() as session:
        model = chosen_model(session)
        return model.name if model else None, stored_options(session).look


def check_graders() -> None:
    """Raises for a faulty rubric, plug-in or hazard table."""
    registry()
    logic_version()


def check_servers(settings: Settings, *models: str | None) -> None:
    """Raises for a wrong URL, key or name. A server that is down or busy will be waited for."""
    brief = settings.model_copy(update={"model_timeout": _PROBE_SECONDS})
    for name in filter(is_openai, filter(None, models)):
        try:
            with brief.connect(name) as model:
                model.probe()
        except ModelSetupError:
            raise
        except ModelUnavailableError as error:
            _log.warning("%s Gradings will wait for it.", error)
