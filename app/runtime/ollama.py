"""Finds an Ollama, or runs one of our own on loopback."""

import asyncio
import contextlib
import logging
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from filelock import FileLock

from app.runtime.processes import Supervisor, spawn
from app.settings import Settings
from graders.model.ollama import ollama_version
from graders.model.server import ollama_address

_VERSION = "0.24"
_log = logging.getLogger(__name__)


def users_ollama(settings: Settings) -> str | None:
    """The Ollama that the user names or already runs."""
    if settings.ollama_url:
        return settings.ollama_url
    url = ollama_address()
    return url if ollama_version(url) else None


def embedded_program(settings: Settings) -> Path:
    return settings.cache_dir / f"ollama-{_VERSION}" / "bin" / "ollama"


@contextlib.contextmanager
def ollama_at_hand(settings: Settings, supervisor: Supervisor) -> Iterator[str]:
    """Yields a URL. Our own Ollama is installed and started in the background."""
    if url := users_ollama(settings):
        yield url
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {
        "OLLAMA_MODELS": str(settings.cache_dir / "models"),
        # Every prompt starts with the same examples, which an unloaded model would read again.
        "OLLAMA_KEEP_ALIVE": "1h",
        # A model and the one that gives its states, and the same for a rerun.
        "OLLAMA_MAX_LOADED_MODELS": "4",
        "OLLAMA_NUM_PARALLEL": str(settings.concurrency * max(settings.workers, 1)),
        **os.environ,
        "OLLAMA_HOST": address,
        # Pruning at start-up would delete what another service's Ollama is importing.
        "OLLAMA_NOPRUNE": "1",
    }

    def launch() -> subprocess.Popen[bytes]:
        # An Ollama that the user installed can use their GPU; ours is a CPU build.
        program = shutil.which("ollama") or _install(embedded_program(settings))
        with (settings.cache_dir / "ollama.log").open("wb") as log:
            return spawn([program, "serve"], env=environment, stdout=log, stderr=log)

    settings.cache_dir.mkdir(parents=True, exist_ok=True)
    with supervisor.keeping("Ollama", launch):
        yield f"http://{address}"


@contextlib.contextmanager
def ollama_on_demand(settings: Settings, patience: float) -> Iterator[Callable[[], str]]:
    """Yields what gives the URL. Nothing is installed, started or waited for until it is called."""
    with contextlib.ExitStack() as stack:

        @cache
        def url() -> str:
            found = settings.ollama_url or stack.enter_context(
                ollama_at_hand(settings, stack.enter_context(Supervisor()))
            )
            wait_for(found, 1 if settings.ollama_url else patience)
            return found

        yield url


def wait_for(url: str, seconds: float = 60) -> None:
    """Gives an Ollama that is starting the time to do so."""
    deadline = time.monotonic() + seconds
    while not ollama_version(url) and time.monotonic() < deadline:
        time.sleep(0.1)


def _install(program: Path) -> Path:
    prefix = program.parents[1]
    complete = prefix / "complete"
    with FileLock(f"{prefix}.lock"):
        if not complete.exists():
            _log.info("Installing Ollama %s from conda-forge into %s.", _VERSION, prefix)
            asyncio.run(_fetch(prefix))
            complete.touch()
    return program


async def _fetch(prefix: Path) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [f"ollama {_VERSION}.* cpu*"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, target_prefix=prefix, show_progress=False)
