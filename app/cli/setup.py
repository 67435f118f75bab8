"""The commands that set the service up, or check it: `migrate`, `prepare`, `keys`, `doctor`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from app.cli.connection import running_url
from app.cli.options import DATABASE, MODEL, SERVICE, option, with_settings
from app.cli.output import result, say, show
from app.errors import SetupError
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError
from graders.model.names import DEFAULT_MODEL, OPENAI_PREFIX, STARTER_MODEL, is_openai
from graders.recorders.provael import provael_is_installed
from graders.registry import registry
from graders.tables import Table

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

KeyName = Annotated[str, typer.Argument(help="Who or what holds the key.")]
_GIB = 1024**3
_STARTER_MEMORY, _STARTER_DISK = 7, 15
"""In GiB. Its two copies are loaded together, and each is on disk twice while it is imported."""


@with_settings(DATABASE)
def migrate(settings: Settings) -> None:
    """Bring the database's schema up to date."""
    from app.cli.hosting import opened_database

    with opened_database(settings) as database:
        result(f"The database at {database} is up to date.")


@with_settings(DATABASE, MODEL)
def prepare(settings: Settings) -> None:
    """Choose the service's model, install it and run its entrance check."""
    from app.cli.hosting import check_graders, check_servers, choose_model, opened_database
    from app.runtime.ollama import ollama_on_demand
    from app.worker.preparation import Preparation

    check_graders()
    check_servers(settings, settings.model)
    with (
        opened_database(settings) as database,
        ollama_on_demand(settings, patience=120) as url,
        closing(Preparation(database, settings, url, say)) as preparation,
    ):
        choose_model(database, settings.model)
        usable, obstacle = preparation.usable()
    if None not in usable:
        raise SetupError(obstacle)
    result(f"{usable[None].model.model} is ready.")


@with_settings(DATABASE)
def keys_create(
    settings: Settings,
    name: KeyName,
    scope: Annotated[
        Literal["read", "write"], option("--scope", "A write key can also read.")
    ] = "read",
) -> None:
    """Make a key, and print it this once."""
    from app.services.keys import Scope, create_key

    with _transaction(settings) as session:
        key = create_key(session, name, Scope(scope))
    say(f'The {scope} key "{name}" is shown only now. Pass it as GRADERS_API_KEY, or sign in.')
    result(key)


@with_settings(DATABASE)
def keys_list(settings: Settings) -> None:
    """List the keys by name."""
    from app.services.keys import list_keys

    with _transaction(settings) as session:
        rows = []
        for key in list_keys(session):
            state = "revoked" if key.revoked_at else "active"
            rows.append((key.name, key.scope, key.created_at.astimezone(UTC).date(), state))
    table = Table("API keys", ("Name", "Scope", "Made", "State"), rows)
    show([table if rows else "There are no keys. Make one with `graders keys create NAME`."])


@with_settings(DATABASE)
def keys_revoke(settings: Settings, name: KeyName) -> None:
    """Revoke a key, and end its sign-ins."""
    from app.services.keys import revoke_key

    with _transaction(settings) as session:
        revoke_key(session, name)
    result(f'The key "{name}" is revoked.')


@contextmanager
def _transaction(settings: Settings) -> Iterator["Session"]:
    """Keys are made in the database, not through the API, so that no key can make another."""
    from app.cli.hosting import opened_database

    with opened_database(settings) as database, database.begin() as session:
        yield session


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


@with_settings(SERVICE, MODEL)
def doctor(settings: Settings) -> None:
    """Say what is missing and how to fix it. Exits 1 if something would stop grading."""
    url = settings.url or running_url(settings)
    findings = list(_or_failure("Service", _service(url, settings.api_key)))
    if settings.url is None:
        findings += _or_failure("Postgres", _database(settings))
        findings += _or_failure("Graders", _graders())
        findings += (*_models(settings), *_machine(settings))
    for finding in findings:
        result(f"{finding.level:<5} {finding.subject:<9} {finding.text}")
    if any(finding.level == "FAIL" for finding in findings):
        raise typer.Exit(1)


def _service(url: str | None, api_key: str | None) -> Iterator[Finding]:
    if url is None:
        yield Finding("note", "Service", "None is running; `graders serve` starts one.")
        return
    with Client(url, api_key=api_key, retries=0) as client:
        state, runs = client.readiness(), client.runs()
    pending, errors = sum(run.pending for run in runs), sum(run.errors for run in runs)
    yield Finding("ok", "Service", f"{url}, with {pending} gradings pending.")
    if errors:
        yield Finding("note", "Service", f"{errors} gradings failed; `graders rerun` retries them.")
    if not state.workers:
        yield Finding("FAIL" if pending else "note", "Workers", state.obstacle or "")
    for worker in state.workers:
        yield Finding("ok" if worker.ready else "FAIL", "Worker", f"{worker.name}: {worker.detail}")


def _database(settings: Settings) -> Iterator[Finding]:
    from app.db.database import UNAVAILABLE, Database
    from app.db.schema import is_current
    from app.runtime.postgres import installed_binaries

    if settings.database_url is None:
        installed_binaries()
        if not os.access(_existing(settings.data_dir), os.W_OK):
            raise SetupError(f"{settings.data_dir} cannot be written; choose another --data-dir.")
        yield Finding("ok", "Postgres", f"Embedded, in {settings.data_dir}.")
        return
    with Database(settings.database_url) as database:
        try:
            with database.engine.connect() as connection:
                current = is_current(connection)
        except UNAVAILABLE as error:
            raise database.unreachable(error) from None
    schema = "is up to date" if current else "will be migrated at the next start"
    yield Finding("ok" if current else "note", "Postgres", f"{database} {schema}.")


def _graders() -> Iterator[Finding]:
    from app.cli.hosting import check_graders

    check_graders()
    yield Finding("ok", "Graders", f"{', '.join(registry())}.")


def _models(settings: Settings) -> Iterator[Finding]:
    from app.cli.hosting import with_running_service

    settings = with_running_service(settings)
    if is_openai(settings.model) or settings.openai_url:
        yield from _or_failure("Server", _openai(settings))
    if not is_openai(settings.model) and (settings.model or not settings.openai_url):
        yield from _or_failure("Ollama", _ollama(settings))


def _or_failure(subject: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except GradersError as error:
        yield Finding("FAIL", subject, str(error))


def _openai(settings: Settings) -> Iterator[Finding]:
    from graders.model.chat import PROBE
    from graders.model.openai import OpenAICompatible

    named = settings.model if is_openai(settings.model) else None
    brief = settings.model_copy(update={"model_timeout": min(settings.model_timeout, 60)})
    with brief.connect(named or f"{OPENAI_PREFIX}any") as model:
        if not named and isinstance(model, OpenAICompatible):
            served = ", ".join(model.names()) or "nothing"
            yield Finding("ok", "Server", f"{model.url} serves {served}.")
            return
        version = model.served.version or "not told"
        _, call = model.log_odds("probe", PROBE)
    yield Finding("ok", "Server", f"{model.url} answers as {named}; its version is {version}.")
    if not call.probabilities:
        cost = "so every answer counts as certain"
        yield Finding("note", "Server", f"It gives no log-probabilities for Yes and No, {cost}.")
    limit = "probes tell them apart, unless they answer nearly alike"
    yield Finding("note", "Model", f"Such a server gives no hash of the weights; {limit}.")


def _ollama(settings: Settings) -> Iterator[Finding]:
    from app.runtime.ollama import embedded_program, users_ollama
    from graders.model.ollama import Ollama, check_version, is_complete, ollama_version, unreachable

    if not (url := settings.ollama_url or users_ollama(settings)):
        program = shutil.which("ollama") or embedded_program(settings)
        plan = f"{program} will be started" if Path(program).exists() else "one will be installed"
        yield Finding("note", "Ollama", f"None is running; {plan} when grading begins.")
        return
    if not (version := ollama_version(url)):
        raise unreachable(url)
    warning = check_version(url, version)
    yield Finding("note" if warning else "ok", "Ollama", warning or f"Version {version} at {url}.")
    for name in [settings.model] if settings.model else [DEFAULT_MODEL, STARTER_MODEL]:
        if not is_complete(url, name):
            fix = f"`graders prepare --model {name}` installs and chooses it"
            yield Finding("note", "Model", f"{name} is not installed; {fix}.")
            continue
        yield Finding("ok", "Model", f"{name} is installed.")
        with Ollama(url, name) as model:
            window = model.sliding_window()
        if window:
            yield Finding(
                "note",
                "Model",
                f"{name} has a sliding window, so Ollama reads a prompt of over {window} tokens "
                "from its start for each question; llama-server with --swa-full does not.",
            )


def _machine(settings: Settings) -> Iterator[Finding]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / _GIB
    disk = shutil.disk_usage(_existing(settings.cache_dir)).free / _GIB
    text = f"{memory:.0f} GiB of memory; {disk:.0f} GiB free for models in {settings.cache_dir}."
    if memory < _STARTER_MEMORY or disk < _STARTER_DISK:
        needs = f"The starter model needs {_STARTER_MEMORY} and {_STARTER_DISK}"
        sizes = "it is a 6.2 GB download, and takes 3.3 GB and 1.9 GB in Ollama"
        yield Finding("note", "Machine", f"{text} {needs}: {sizes}.")
    else:
        yield Finding("ok", "Machine", text)
    if provael_is_installed():
        yield Finding("ok", "Provael", "Installed.")
    else:
        fix = "install flipgrade's `provael` extra on Python 3.12 or newer"
        yield Finding("note", "Provael", f"Only `graders record` needs it; {fix}.")


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
