"""Finds or starts the service that a command talks to, and waits for its gradings."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import httpx
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from app.cli.output import say
from app.runtime.data_dir import DataDirBusyError, running
from app.settings import Settings
from graders.client import DEFAULT_URL, Client
from graders.errors import ServiceError
from graders.registry import registry
from graders.reports.report import with_simulator
from graders.traces.outside import is_outside_name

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


_POLL_SECONDS = 0.25
_QUIET_SECONDS = 10


def needs_model(judge: str) -> bool:
    """One that is not known here may still be a grader of the service."""
    known = with_simulator(registry()).get(judge)
    return known.uses_model if known else not is_outside_name(judge)


def wait_until_graded(client: Client, pending: Callable[[], int]) -> None:
    total = left = pending()
    if not total:
        return
    console = Console(stderr=True)
    bar = Progress(
        *(TextColumn("Grading"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()),
        console=console,
        disable=not console.is_terminal,
        speed_estimate_period=300,
    )
    with bar:
        task = bar.add_task("", total=total)
        said, spoke_at = "", time.monotonic()
        while left:
            time.sleep(_POLL_SECONDS)
            left = pending()
            total = max(total, left)
            bar.update(task, total=total, completed=total - left)
            if left and time.monotonic() - spoke_at > _QUIET_SECONDS:
                obstacle = client.readiness().obstacle
                count = f"Graded {total - left} of {total}." if bar.disable else ""
                news = f"Waiting. {obstacle}" if obstacle else count
                if news and news != said:
                    say(news)
                said, spoke_at = news, time.monotonic()
