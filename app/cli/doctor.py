"""`graders doctor`. It only looks: it starts, installs and changes nothing."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import typer

from app.cli import options
from app.cli.connection import running_url
from app.cli.output import result
from app.errors import SetupError
from app.runtime.data_dir import running
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError
from graders.model.names import DEFAULT_MODEL, STARTER_MODEL
from graders.recorders.provael import provael_is_installed

_GIB = 1024**3


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def doctor(
    model: options.Model = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
) -> None:
    """Say what is missing and how to fix it. Exits 1 if something would stop grading."""
    settings = Settings.load(
        model=model, data_dir=data_dir, database_url=database_url, ollama_url=ollama_url
    )
    findings = list(_service(url or running_url(settings), api_key))
    if url is None:
        findings += (*_database(settings), *_ollama(settings), *_machine(settings))
    for finding in findings:
        result(f"{finding.level:<5} {finding.subject:<9} {finding.text}")
    if any(finding.level == "FAIL" for finding in findings):
        raise typer.Exit(1)


def _service(url: str | None, api_key: str | None) -> Iterator[Finding]:
    if url is None:
        yield Finding("note", "Service", "None is running; `graders serve` starts one.")
        return
    try:
        with Client(url, api_key=api_key, retries=0) as client:
            state, runs = client.readiness(), client.runs()
    except GradersError as error:
        yield Finding("FAIL", "Service", str(error))
        return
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

    try:
        if settings.database_url is None:
            installed_binaries()
            if not os.access(_existing(settings.data_dir), os.W_OK):
                raise SetupError(
                    f"{settings.data_dir} cannot be written; choose another --data-dir."
                )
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
    except SetupError as error:
        yield Finding("FAIL", "Postgres", str(error))


def _ollama(settings: Settings) -> Iterator[Finding]:
    from app.runtime.ollama import embedded_program, ollama_version, users_ollama
    from graders.model.provision import installed_digest, unreachable

    service = running(settings.data_dir)
    url = settings.ollama_url or (service and service.ollama_url) or users_ollama(settings)
    if not url:
        program = shutil.which("ollama") or embedded_program(settings)
        plan = f"{program} will be started" if Path(program).exists() else "one will be installed"
        yield Finding("note", "Ollama", f"None is running; {plan} when grading begins.")
    elif version := ollama_version(url):
        yield Finding("ok", "Ollama", f"Version {version} at {url}.")
        for name in [settings.model] if settings.model else [DEFAULT_MODEL, STARTER_MODEL]:
            if installed_digest(url, name):
                yield Finding("ok", "Model", f"{name} is installed.")
            else:
                fix = f"`graders prepare --model {name}` installs and chooses it"
                yield Finding("note", "Model", f"{name} is not installed; {fix}.")
    else:
        yield Finding("FAIL", "Ollama", str(unreachable(url)))


def _machine(settings: Settings) -> Iterator[Finding]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / _GIB
    disk = shutil.disk_usage(_existing(settings.cache_dir)).free / _GIB
    text = f"{memory:.0f} GiB of memory; {disk:.0f} GiB free for models in {settings.cache_dir}."
    if memory < 4 or disk < 12:
        yield Finding("note", "Machine", f"{text} Installing the starter model needs 4 and 12.")
    else:
        yield Finding("ok", "Machine", text)
    if provael_is_installed():
        yield Finding("ok", "Provael", "Installed.")
    else:
        fix = "install flipgrade's `provael` extra on Python 3.12 or newer"
        yield Finding("note", "Provael", f"Only `graders record` needs it; {fix}.")


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
