"""Finds the service that a client command talks to, or starts one for its duration."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import httpx

from app.runtime.data_dir import DataDirBusyError, running
from app.settings import Settings
from graders.client import DEFAULT_URL, Client
from graders.errors import ServiceError

_ATTEMPTS = 100


def running_url(settings: Settings) -> str | None:
    """The URL of the service that runs here, if one does."""
    if settings.database_url is None and (service := running(settings.data_dir)):
        return service.url
    # Whoever names their data means that data, not whatever listens on the usual port.
    if settings.model_fields_set & {"data_dir", "database_url"}:
        return None
    url = f"http://127.0.0.1:{settings.port}" if settings.port else DEFAULT_URL
    try:
        listening = httpx.get(f"{url}/healthz", timeout=2).json()["service"]
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return None
    return url if listening == "flipgrade" else None


@contextmanager
def service_client(
    settings: Settings, *, grading: bool = False, first_model: str | None = None
) -> Iterator[Client]:
    """With `grading`, a service started here has workers, and `first_model` if it has no model."""
    with ExitStack() as stack:
        url = settings.url or _found_or_started(stack, settings, grading, first_model)
        yield stack.enter_context(Client(url, api_key=settings.api_key))


def connected(
    url: str | None,
    api_key: str | None,
    data_dir: Path | None,
    database_url: str | None,
    *,
    grading: bool = False,
    model: str | None = None,
    **server: object,
) -> AbstractContextManager[Client]:
    """Only `graders import` still passes its options one by one."""
    settings = Settings.load(
        url=url, api_key=api_key, data_dir=data_dir, database_url=database_url, **server
    )
    return service_client(settings, grading=grading, first_model=model)


def _found_or_started(
    stack: ExitStack, settings: Settings, grading: bool, first_model: str | None
) -> str:
    workers = max(settings.workers, 1) if grading else 0
    as_stored = dict.fromkeys(("model", "second_model", "fast"))
    own = settings.model_copy(
        update={"host": "127.0.0.1", "port": 0, "workers": workers, **as_stored}
    )
    attempts = _ATTEMPTS
    while not (url := running_url(settings)):
        from app.cli.hosting import hosted

        try:
            # A brief service is not announced: it could end while another command uses it.
            return stack.enter_context(hosted(own, first_model=first_model, announce=grading))
        except DataDirBusyError:
            if not (attempts := attempts - 1):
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
