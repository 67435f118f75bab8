"""`graders doctor`. It starts, installs and changes nothing."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import typer

from app.cli import options
from app.cli.connection import running_url
from app.cli.output import result
from app.cli.startup import check_graders
from app.errors import SetupError
from app.runtime.data_dir import running
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError
from graders.model.names import DEFAULT_MODEL, OPENAI_PREFIX, STARTER_MODEL, is_openai
from graders.recorders.provael import provael_is_installed
from graders.registry import registry

_GIB = 1024**3
_STARTER_MEMORY, _STARTER_DISK = 7, 15
"""In GiB. Its two copies are loaded together, and each is on disk twice while it is imported."""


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
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
) -> None:
    """Say what is missing and how to fix it. Exits 1 if something would stop grading."""
    settings = Settings.load(
        model=model,
        data_dir=data_dir,
        database_url=database_url,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
    )
    findings = list(_service(url or running_url(settings), api_key))
    if url is None:
        findings += (*_database(settings), *_graders(), *_models(settings), *_machine(settings))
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


def _graders() -> Iterator[Finding]:
    try:
        check_graders()
    except GradersError as error:
        yield Finding("FAIL", "Graders", str(error))
    else:
        yield Finding("ok", "Graders", f"{', '.join(registry())}.")


def _models(settings: Settings) -> Iterator[Finding]:
    service = running(settings.data_dir)
    if service and not settings.openai_url:
        settings = settings.model_copy(update={"openai_url": service.openai_url})
    if is_openai(settings.model) or settings.openai_url:
        yield from _or_failure("Server", _openai(settings))
    if not is_openai(settings.model) and (settings.model or not settings.openai_url):
        url = settings.ollama_url or (service.ollama_url if service else None)
        yield from _or_failure("Ollama", _ollama(settings, url))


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
            yield Finding(
                "ok", "Server", f"{model.url} serves {', '.join(model.names()) or 'nothing'}."
            )
            return
        version = model.served.version or "not told"
        _, call = model.log_odds("probe", PROBE)
    yield Finding("ok", "Server", f"{model.url} answers as {named}; its version is {version}.")
    if not call.probabilities:
        cost = "so every answer counts as certain"
        yield Finding("note", "Server", f"It gives no log-probabilities for Yes and No, {cost}.")
    limit = "probes tell them apart, unless they answer nearly alike"
    yield Finding("note", "Model", f"Such a server gives no hash of the weights; {limit}.")


def _ollama(settings: Settings, url: str | None) -> Iterator[Finding]:
    from app.runtime.ollama import embedded_program, users_ollama
    from graders.model.ollama import Ollama, check_version, is_complete, ollama_version, unreachable

    if not (url := url or users_ollama(settings)):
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
