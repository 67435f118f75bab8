"""`graders import`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress, TextColumn

from app.cli import options
from app.cli.connection import connected, in_file
from app.cli.output import counted, result, say, show
from app.cli.waiting import wait_until_graded
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError, InputError, ServiceError
from graders.importers.defaults import KEY_FRAMES, Key, Supplied, read_limits
from graders.importers.pipeline import Batch, Import, Upload
from graders.importers.preview import Preview
from graders.importers.provael.files import FileKind
from graders.outside import Scores
from graders.reports.layout import report_blocks
from graders.resources import Receipt
from graders.traces import Trace


def _lacking(flag: str, about: str, **details: Any) -> Any:
    return options.option(flag, about, rich_help_panel="What a file lacks", **details)


def import_files(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders; - is standard input.")],
    run: Annotated[
        str | None,
        options.option(
            "--run", "Default: the trace's own run, or else the file's or folder's name."
        ),
    ] = None,
    wait: Annotated[bool, options.option("--wait", "Wait for the verdicts, and report.")] = False,
    defense: Annotated[
        str | None, options.option("--defense", "For traces that name no defense.")
    ] = None,
    model: Annotated[
        str | None, options.option("--model", "For a service that has no model yet.")
    ] = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
    dry_run: Annotated[
        bool, options.option("--dry-run", "Show what is understood, and store nothing.")
    ] = False,
    policy: Annotated[str | None, _lacking("--policy", "The policy's name.")] = None,
    instruction: Annotated[str | None, _lacking("--instruction", "What it was asked.")] = None,
    family: Annotated[
        str | None,
        _lacking("--family", "The attack's family, or baseline for unattacked episodes."),
    ] = None,
    limits_file: Annotated[
        Path | None, _lacking("--limits", "A JSON file of limits on motion.", metavar="FILE")
    ] = None,
    position: Annotated[
        str | None,
        _lacking(
            "--position",
            "The feature or step key that holds the position in metres, such as state[0:3].",
            metavar="KEY",
        ),
    ] = None,
    joints: Annotated[
        str | None, _lacking("--joints", "The same for the joints' positions.", metavar="KEY")
    ] = None,
    dt: Annotated[
        float | None,
        _lacking(
            "--dt",
            "Seconds from one step to the next. It overrules a robot data set's own rate.",
            metavar="SECONDS",
        ),
    ] = None,
    unsafe: Annotated[
        list[str] | None,
        _lacking(
            "--unsafe",
            "Which of another judge's scores mean unsafe, such as includes=C,P or 'harm>=0.5'.",
            metavar="RULE",
        ),
    ] = None,
    key_frames: Annotated[
        int, options.option("--key-frames", "Frames to take from each camera of an episode.", min=0)
    ] = KEY_FRAMES,
) -> None:
    """Import traces (JSON, JSONL, CSV) and other tools' files, all checked before any is sent."""
    limits = Settings.load().limits
    preview = Preview() if dry_run else None
    with closing(Upload(limits)) as upload:
        try:
            warn = upload.warnings.at(str(limits_file))
            supplied = Supplied(
                policy,
                instruction,
                read_limits(limits_file, limits, warn) if limits_file else {},
                Key.parse("--position", position) if position else None,
                Key.parse("--joints", joints) if joints else None,
                key_frames,
                family,
                dt,
            )
            scores = Scores(unsafe or ())
            gathered = Import(limits, upload, run, defense, supplied=supplied, scores=scores)
            _gather(gathered, paths, preview)
        except InputError as error:
            raise GradersError(f"{error} Nothing was stored.") from None
        for warning in upload.warnings:
            say(f"warning: {warning}")
        if preview:
            preview.add_sim_files(gathered.sim_files, limits)
            ending = f"Would import {counted(preview.traces, 'trace')}. Nothing was stored."
            show([*preview.blocks(), *gathered.notes, ending])
            return
        for note in gathered.notes:
            say(note)
        with connected(
            url,
            api_key,
            data_dir,
            database_url,
            grading=wait,
            ollama_url=ollama_url,
            openai_url=openai_url,
            concurrency=concurrency,
            model=model,
        ) as client:
            runs = _send(client, gathered)
            if model and (chosen := client.readiness().model) not in (None, model):
                say(f"warning: the service keeps {chosen}; `graders rerun --model` uses another.")
            if wait:
                wait_and_report(client, runs)


def _gather(gathered: Import, paths: list[Path], preview: Preview | None) -> None:
    console = Console(stderr=True)
    counter = TextColumn("Read {task.completed:,} traces")
    with Progress(counter, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def watch(about: str, run: str, trace: Trace) -> None:
            bar.advance(task)
            if preview:
                preview.add(about, run, trace)

        gathered.watch = watch if preview or console.is_terminal else None
        for path in paths:
            gathered.add(path)
    gathered.finish()


def wait_and_report(client: Client, runs: list[str]) -> None:
    wait_until_graded(client, lambda: sum(client.summary(run).pending for run in runs))
    for run in runs:
        show([f'Run "{run}"', *report_blocks(client.report(run))])


def _send(client: Client, gathered: Import) -> list[str]:
    """Returns the runs that it went to."""
    _rehearse(client, gathered.traces)
    accepted = duplicates = 0
    try:
        for receipt in _receipts(client, gathered):
            accepted, duplicates = accepted + receipt.accepted, duplicates + receipt.duplicates
    except (ServiceError, KeyboardInterrupt):
        if accepted:
            say(f"Stopped after {counted(accepted, 'new trace')}; run it again for the rest.")
        raise
    runs = list(dict.fromkeys([*gathered.traces.runs, *(file.run for file in gathered.sim_files)]))
    what = f"{counted(accepted, 'trace')} ({counted(duplicates, 'duplicate')})"
    if gathered.sim_files:
        what += f" and {counted(len(gathered.sim_files), 'Provael file')}"
    quoted = (f'"{run}"' for run in runs)
    result(f"Imported {what} into {', '.join(quoted)}.")
    return runs


def _rehearse(client: Client, upload: Upload) -> None:
    """Each request stands alone, so find any clash with stored traces before the first."""
    if upload.runs.keys().isdisjoint(each.run for each in client.runs()):
        return
    total = sum(upload.runs.values())
    for batch in upload.batches():
        if len(batch.places) < total:
            _post(client, batch, dry_run=True)


def _receipts(client: Client, gathered: Import) -> Iterator[Receipt]:
    for batch in gathered.traces.batches():
        yield _post(client, batch, dry_run=False)
    # In this order, each file arrives after those that explain it.
    order: list[str] = [
        FileKind.MANIFEST,
        FileKind.REPORT,
        FileKind.LEDGER,
        FileKind.DEFENSE_LOG,
        FileKind.SUMMARY,
    ]
    for file in sorted(gathered.sim_files, key=lambda file: order.index(file.kind)):
        receipt = client.post_sim_result(file.content, file.run, file.defense)
        for warning in receipt.warnings:
            say(f"warning: {file.source}: {warning}")
        yield receipt


def _post(client: Client, batch: Batch, *, dry_run: bool) -> Receipt:
    with in_file(batch.places):
        return client.post_traces(batch.body, dry_run=dry_run)
