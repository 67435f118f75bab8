"""Starts the service's parts in order, and stops them in reverse."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn

from app.cli.startup import check_graders, check_server, chosen_look, chosen_name
from app.db.database import UNAVAILABLE, Database
from app.db.schema import migrate
from app.errors import SetupError
from app.http.turns import WAIT_SECONDS
from app.runtime import data_dir
from app.runtime.ollama import ollama_at_hand
from app.runtime.postgres import embedded_postgres
from app.runtime.processes import Supervisor, spawn
from app.second_look import SecondLook
from app.server import create_app
from app.services.grading.models import choose
from app.services.grading.setups import choose_look
from app.settings import Settings
from graders.model.names import is_openai

_log = logging.getLogger(__name__)


@contextmanager
def hosted(
    settings: Settings, *, first_model: str | None = None, announce: bool = True
) -> Iterator[str]:
    """Runs the whole service, and yields its URL.

    `settings.model` replaces the database's model; `first_model` is used only if it has none.
    `settings.second_model` and `settings.fast` replace its second look, where they are given.
    """
    check_graders()
    with ExitStack() as stack:
        supervisor = stack.enter_context(Supervisor())
        listener = stack.enter_context(_listen(settings))
        database_url = stack.enter_context(postgres(settings, supervisor))
        database = stack.enter_context(Database(database_url, WAIT_SECONDS))
        migrate(database)
        model = settings.model or chosen_name(database) or first_model
        look = chosen_look(database).changed(settings.second_model, settings.fast)
        if settings.workers:
            check_server(settings, first_model if is_openai(first_model) else model)
            check_server(settings, look.model)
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
        url = stack.enter_context(_serving(database, settings, listener))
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


@contextmanager
def opened_database(settings: Settings) -> Iterator[Database]:
    """The service's database, migrated, whether or not the service is running."""
    if settings.database_url is None and (service := data_dir.running(settings.data_dir)):
        settings = settings.model_copy(update={"database_url": service.database_url})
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


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise SetupError(
            f"Cannot listen on {settings.host}:{settings.port} ({cause}); "
            "stop what is there, or choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _serving(database: Database, settings: Settings, listener: socket.socket) -> Iterator[str]:
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        create_app(database, settings),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
    )
    # A thread that wakes from a wait for Postgres or a client queues this long behind one that
    # parses. At Python's 5 ms, that is most of what a query takes.
    sys.setswitchinterval(0.0005)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise SetupError("The web server did not start; the log above has the cause.")
            time.sleep(0.01)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join(10)
