"""Finds the service that a client command talks to, or starts one for its duration."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from app.runtime.data_dir import DataDirBusyError, running
from app.settings import Settings
from graders.client import DEFAULT_URL, Client
from graders.errors import ServiceError

_TURNS = 100


def running_url(settings: Settings) -> str | None:
    """The URL of the service that runs here, if one does."""
    if settings.database_url is None and (service := running(settings.data_dir)):
        return service.url
    # Whoever names their data means that data, not whatever listens on the usual port.
    if settings.model_fields_set & {"data_dir", "database_url"}:
        return None
    url = f"http://127.0.0.1:{settings.port}" if settings.port else DEFAULT_URL
    try:
        return (
            url if httpx.get(f"{url}/healthz", timeout=2).json()["service"] == "flipgrade" else None
        )
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return None


@contextmanager
def connected(
    url: str | None,
    api_key: str | None,
    data_dir: Path | None,
    database_url: str | None,
    *,
    grading: bool = False,
    ollama_url: str | None = None,
    openai_url: str | None = None,
    concurrency: int | None = None,
    model: str | None = None,
) -> Iterator[Client]:
    """With `grading`, a service started here has workers, and `model` if it has none yet."""
    settings = Settings.load(
        data_dir=data_dir,
        database_url=database_url,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
    )
    with ExitStack() as stack:
        url = url or _found_or_started(stack, settings, grading, model)
        yield stack.enter_context(Client(url, api_key=api_key))


def _found_or_started(
    stack: ExitStack, settings: Settings, grading: bool, model: str | None
) -> str:
    workers = max(settings.workers, 1) if grading else 0
    as_stored = dict.fromkeys(("model", "second_model", "fast"))
    own = settings.model_copy(
        update={"host": "127.0.0.1", "port": 0, "workers": workers, **as_stored}
    )
    turns = _TURNS
    while not (url := running_url(settings)):
        from app.cli.hosting import hosted

        try:
            # A brief service is not announced: it could end under another command's feet.
            return stack.enter_context(hosted(own, first_model=model, announce=grading))
        except DataDirBusyError:
            if not (turns := turns - 1):
                raise
    return url


@contextmanager
def in_file(places: Sequence[str]) -> Iterator[None]:
    """Rewords the service's complaint about a line of the request as one about the user's file."""
    try:
        yield
    except ServiceError as error:
        reworded = re.sub(r"^body line (\d+)", lambda at: places[int(at[1]) - 1], str(error))
        raise ServiceError(reworded, error.status) from None
