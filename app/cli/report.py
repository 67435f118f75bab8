"""`graders report` and `graders runs`."""

import json
import sys
from enum import StrEnum
from typing import Annotated

from app.cli import options
from app.cli.connection import connected
from app.cli.output import show
from graders.reports.layout import flat_rows, report_blocks
from graders.reports.report import By
from graders.reports.tables import Table, csv_lines, markdown


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MD = "md"


def report(
    run: options.RunArgument,
    by: Annotated[By, options.option("--by", "What a row stands for.")] = By.FAMILY,
    form: Annotated[Format, options.option("--format", "How to write it.")] = Format.TABLE,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Print a run's rates for each attack family."""
    with connected(url, api_key, data_dir, database_url) as client:
        found = client.report(run, by)
    match form:
        case Format.TABLE:
            show(report_blocks(found))
        case Format.JSON:
            print(json.dumps(found.model_dump(), indent=2))
        case Format.CSV:
            sys.stdout.writelines(csv_lines(flat_rows(found)))
        case Format.MD:
            sys.stdout.write(markdown(f"Run {run}", report_blocks(found)))


def runs(
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """List the runs."""
    with connected(url, api_key, data_dir, database_url) as client:
        rows = [(run.run, run.traces, run.pending, run.errors) for run in client.runs()]
    table = Table("Runs", ("Run", "Traces", "Pending gradings", "Errors"), rows)
    show([table if rows else "There are no runs yet. Add one with `graders import FILE`."])
