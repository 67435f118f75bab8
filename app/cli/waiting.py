"""Waits for gradings, showing progress and whatever holds them up."""

import time
from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from app.cli.output import say
from graders.client import Client
from graders.registry import registry
from graders.reports.report import with_simulator
from graders.traces.outside import is_outside_name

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
