"""`graders import`."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from app.cli import options
from app.cli.connection import connected
from app.cli.output import counted, result, say, show
from app.cli.waiting import wait_until_graded
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError, InputError, Problem, ServiceError
from graders.readers.traces import open_file
from graders.readers.upload import Batch, Upload, run_named_after
from graders.reports.layout import report_blocks
from graders.resources import Receipt
from graders.traces import DEFAULT_RUN

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")


def import_files(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders; - is standard input.")],
    run: Annotated[
        str | None,
        options.option(
            "--run", "Default: the trace's own run, or else the file's or folder's name."
        ),
    ] = None,
    wait: Annotated[bool, options.option("--wait", "Wait for the verdicts, and report.")] = False,
    model: Annotated[
        str | None, options.option("--model", "For a service that has no model yet.")
    ] = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
) -> None:
    """Import traces from JSON, JSONL or CSV. Every file is checked before anything is sent."""
    with closing(Upload(Settings.load().limits)) as upload:
        try:
            for path in paths:
                _read(upload, path, run)
        except InputError as error:
            raise GradersError(f"{error} Nothing was stored.") from None
        for warning in upload.warnings:
            say(f"warning: {warning}")
        with connected(
            url, api_key, data_dir, database_url, grading=wait, ollama_url=ollama_url, model=model
        ) as client:
            _send(client, upload)
            if model and (chosen := client.readiness().model) not in (None, model):
                say(f"warning: the service keeps {chosen}; `graders rerun --model` uses another.")
            if wait:
                wait_until_graded(
                    client, lambda: sum(client.summary(r).pending for r in upload.runs)
                )
                for name in upload.runs:
                    show([f'Run "{name}"', *report_blocks(client.report(name))])


def _read(upload: Upload, path: Path, run: str | None) -> None:
    fallback_run = DEFAULT_RUN if str(path) == "-" else run_named_after(path)
    for file in _files(path):
        with _opened(file) as stream:
            upload.add_file(stream, str(file), run, fallback_run)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )
    if not files:
        cause = "holds no JSON, JSONL or CSV file"
        raise InputError(Problem(str(path), None, cause, "name the folder that has the results"))
    return files


@contextmanager
def _opened(file: Path) -> Iterator[IO[bytes]]:
    """Seekable, even where the file is a pipe."""
    with sys.stdin.buffer if str(file) == "-" else open_file(file) as stream:
        if stream.seekable():
            yield stream
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield copy


def _send(client: Client, upload: Upload) -> None:
    total = sum(upload.runs.values())
    for batch in upload.batches():
        # Each request stands alone, so find any clash with stored traces before the first.
        if len(batch.places) < total:
            _post(client, batch, dry_run=True)
    accepted = duplicates = 0
    try:
        for batch in upload.batches():
            receipt = _post(client, batch, dry_run=False)
            accepted, duplicates = accepted + receipt.accepted, duplicates + receipt.duplicates
    except (ServiceError, KeyboardInterrupt):
        if accepted:
            say(f"Stopped after {accepted + duplicates:,} of {total:,} traces; run it again.")
        raise
    runs = ", ".join(f'"{name}"' for name in upload.runs)
    result(
        f"Imported {counted(accepted, 'trace')} ({counted(duplicates, 'duplicate')}) into {runs}."
    )


def _post(client: Client, batch: Batch, *, dry_run: bool) -> Receipt:
    try:
        return client.post_traces(batch.body, dry_run=dry_run)
    except ServiceError as error:
        in_file = re.sub(r"^body line (\d+)", lambda at: batch.places[int(at[1]) - 1], str(error))
        raise ServiceError(in_file, error.status) from None
