"""`graders labels import` and `graders labels export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from app.cli import options
from app.cli.connection import connected, in_file
from app.cli.output import counted, result, say
from app.settings import Settings
from graders.errors import GradersError, InputError
from graders.labels import Label, read_labels
from graders.readers.files import open_file
from graders.readers.traces import Warnings
from graders.reports.tables import csv_lines
from graders.traces.document import dumps

cli = typer.Typer(no_args_is_help=True, help="Import and export reviewers' labels.")


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@cli.command("import")
def import_labels(
    path: Annotated[Path, typer.Argument(help="JSON, JSONL or CSV with id, grader and verdict.")],
    run: Annotated[str | None, options.option("--run", "Default: each label's own run.")] = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Add labels to stored traces. All are stored, or none."""
    warnings = Warnings()
    try:
        with open_file(path) as stream:
            found = list(read_labels(stream, str(path), warnings, Settings.load().limits))
    except InputError as error:
        raise GradersError(f"{error} Nothing was stored.") from None
    for warning in warnings:
        say(f"warning: {warning}")
    labels = [label.model_copy(update={"run": run or label.run}) for _, label in found]
    with (
        connected(url, api_key, data_dir, database_url) as client,
        in_file([place for place, _ in found]),
    ):
        receipt = client.post_labels(labels)
    for warning in receipt.warnings:
        say(f"warning: {warning}")
    new, known = counted(receipt.accepted, "label"), counted(receipt.duplicates, "duplicate")
    result(f"Imported {new} ({known}).")


@cli.command("export")
def export_labels(
    run: options.RunArgument,
    form: Annotated[Format, options.option("--format", "Either one imports again.")] = Format.JSONL,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Write a run's labels, superseded ones included."""
    with connected(url, api_key, data_dir, database_url) as client:
        labels = (label.as_json() for label in client.labels(run))
        if form == Format.JSONL:
            sys.stdout.writelines(dumps(label) + "\n" for label in labels)
        else:
            sys.stdout.writelines(csv_lines([Label.model_fields]))
            sys.stdout.writelines(csv_lines(label.values() for label in labels))
