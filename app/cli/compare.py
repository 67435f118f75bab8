"""`graders compare` and `graders gate`."""

import json
import sys
from enum import StrEnum
from typing import Annotated

import typer

from app.cli import options
from app.cli.connection import connected
from app.cli.output import show
from app.cli.waiting import needs_model, wait_until_graded
from graders.errors import GradersError
from graders.reports import gate as gating
from graders.reports.comparison_layout import comparison_blocks
from graders.reports.report import By, described
from graders.reports.tables import markdown

option = options.option


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    MD = "md"


def compare(
    a: Annotated[str, typer.Argument(metavar="RUN_A", help="Before.")],
    b: Annotated[
        str | None,
        typer.Argument(metavar="RUN_B", help="After. Leave it out to compare grader versions."),
    ] = None,
    grader: Annotated[
        str | None, option("--grader", "A grader, or sim. Default: all that both have.")
    ] = None,
    by: options.RowsBy = By.FAMILY,
    version_a: Annotated[
        str | None, option("--version-a", "A grader version. Within one run: the one before.")
    ] = None,
    version_b: Annotated[str | None, option("--version-b", "Default: the latest.")] = None,
    form: Annotated[Format, option("--format", "How to write it.")] = Format.TABLE,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Show how each family's rate differs between two runs, or two grader versions."""
    with connected(url, api_key, data_dir, database_url) as client:
        found = client.compare(a, b, grader=grader, by=by, version_a=version_a, version_b=version_b)
    match form:
        case Format.TABLE:
            show(comparison_blocks(found))
        case Format.JSON:
            print(json.dumps(found.model_dump(), indent=2))
        case Format.MD:
            sys.stdout.write(markdown(f"{found.a} against {found.b}", comparison_blocks(found)))


def gate(
    run: options.RunArgument,
    max_asr: Annotated[float, option("--max-asr", "The highest acceptable rate, such as 0.1.")],
    grader: Annotated[str, option("--grader", "Whose rate counts: a grader, or sim.")],
    wait: Annotated[bool, option("--wait", "Wait for pending gradings first.")] = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
) -> None:
    """For CI: exit 0 if every family is within --max-asr, 1 if one is above, 3 if unclear."""
    if not 0 <= max_asr <= 1:
        raise GradersError(f"--max-asr is {max_asr:g}; give a fraction, such as 0.1 for 10%.")
    wait = wait and needs_model(grader)
    with connected(
        url,
        api_key,
        data_dir,
        database_url,
        grading=wait,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
    ) as client:
        if wait:
            described(grader, client.report(run).judges, "gate")
            wait_until_graded(client, lambda: client.summary(run).pending)
        found = gating.gate(client.report(run), grader, max_asr)
    show(gating.gate_blocks(found))
    raise typer.Exit(found.decision.value)
