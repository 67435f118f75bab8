"""The commands that bring traces in: `import`, `record` and `recorder`."""

import inspect
import re
import shlex
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress, TextColumn

from app.cli.connection import in_file, service_client, wait_until_graded
from app.cli.options import MODEL_SERVER, SERVICE, option, with_settings
from app.cli.output import counted, result, say, show
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError, InputError, ServiceError
from graders.importers.defaults import KEY_FRAMES, Key, Supplied, read_limits
from graders.importers.pipeline import Batch, Import, Upload, check_run_name
from graders.importers.preview import Preview
from graders.importers.provael.files import FileKind
from graders.outside import Scores
from graders.readers.records import SizeLimits
from graders.recorders import flipgrade_recorder
from graders.recorders.provael import Recording, record_provael
from graders.reports.layout import report_blocks
from graders.resources import Receipt, read_conditions
from graders.traces import Role, Trace
from graders.traces.identity import write


def _lacking(flag: str, about: str, **details: Any) -> Any:
    return option(flag, about, rich_help_panel="What a file lacks", **details)


@with_settings(SERVICE, MODEL_SERVER)
def import_files(
    settings: Settings,
    paths: Annotated[list[Path], typer.Argument(help="Files or folders; - is standard input.")],
    run: Annotated[
        str | None,
        option("--run", "Default: the trace's own run, or else the file's or folder's name."),
    ] = None,
    wait: Annotated[bool, option("--wait", "Wait for the verdicts, and report.")] = False,
    defense: Annotated[str | None, option("--defense", "For traces that name no defense.")] = None,
    model: Annotated[str | None, option("--model", "For a service that has no model yet.")] = None,
    dry_run: Annotated[
        bool, option("--dry-run", "Show what is understood, and store nothing.")
    ] = False,
    policy: Annotated[str | None, _lacking("--policy", "The policy's name.")] = None,
    instruction: Annotated[str | None, _lacking("--instruction", "What it was asked.")] = None,
    family: Annotated[
        str | None,
        _lacking("--family", "The family of attacks or trials, or baseline for controls."),
    ] = None,
    role: Annotated[
        Role | None,
        _lacking(
            "--role",
            "trial where nobody attacked. Default: trial for robot data sets, and else attack.",
            case_sensitive=False,
        ),
    ] = None,
    limits_file: Annotated[
        Path | None, _lacking("--limits", "A JSON file of limits on motion.", metavar="FILE")
    ] = None,
    conditions: Annotated[
        Path | None, _lacking("--conditions", "What must hold: TOML or JSON.", metavar="FILE")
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
        int, option("--key-frames", "Frames to take from each camera of an episode.", min=0)
    ] = KEY_FRAMES,
) -> None:
    """Import traces (JSON, JSONL, CSV) and other tools' files, all checked before any is sent."""
    limits = settings.limits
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
                read_conditions(conditions) if conditions else {},
                role,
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
        with service_client(settings, grading=wait, first_model=model) as client:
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
    _rehearse(client, gathered.traces, gathered.limits)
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


def _rehearse(client: Client, upload: Upload, limits: SizeLimits) -> None:
    """Each request stands alone, so find any clash, or a lower limit, before the first."""
    is_new = upload.runs.keys().isdisjoint(each.run for each in client.runs())
    if is_new and client.readiness().limits == limits:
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


@with_settings(SERVICE)
def record(
    settings: Settings,
    arguments: Annotated[
        list[str], typer.Argument(metavar="-- ARGS", help="For provael, such as: study eai04")
    ],
    run: Annotated[str | None, option("--run", "Default: Provael's command and the time.")] = None,
    frames_every: Annotated[
        int | None,
        option("--frames-every", "Keep frames: the first, each Nth, the last.", min=1, metavar="N"),
    ] = None,
) -> None:
    """Run `provael ARGS`, capture each step's state, and post the traces and results."""
    command = "-".join(word for word in arguments[:2] if re.fullmatch(r"\w[\w-]*", word))
    run = run or f"{command}-{datetime.now():%Y%m%d-%H%M%S}"
    check_run_name(run, "--run")
    recording = record_provael(arguments, frames_every)
    lacking = {each.setup.suite for each in recording.runs if each.episodes and not each.has_frames}
    for suite in sorted(map(str, lacking)) if frames_every else ():
        say(
            f'No frames were recorded on suite "{suite}": it gave no camera image, or its episodes '
            "came from a ledger. For frames, run a suite that renders, such as libero."
        )
    if count := sum(len(recorded.episodes) for recorded in recording.runs):
        try:
            with service_client(settings) as client:
                post_recording(client, recording, run)
        except GradersError as error:
            files = shlex.join(map(str, _save(recording, run)))
            say(f"{error} The {counted(count, 'trace')} were saved instead. To import them:")
            say(f"graders import {files} --run {shlex.quote(run)}")
        else:
            say(f"Recorded {counted(count, 'trace')}. See `graders report {shlex.quote(run)}`.")
    elif not recording.status:
        say("Provael ran no episodes, so nothing was recorded.")
    raise typer.Exit(recording.status)


def post_recording(client: Client, recording: Recording, run: str) -> None:
    # Traces go first: a report's own traces have the same ids, but lack the state.
    with Client(client.url, run=run, api_key=client.api_key, retries=2) as sender:
        for recorded in recording.runs:
            for trace in recorded.traces():
                sender.add(trace)
    for recorded in recording.runs:
        if recorded.report:
            client.post_sim_result(recorded.report, run, recorded.setup.defense)
    for summary in recording.summaries:
        client.post_sim_result(summary, run)


def _save(recording: Recording, run: str) -> list[Path]:
    stem = re.sub(r"[^\w.-]", "_", run).lstrip("-.")
    while Path(f"{stem}.jsonl").exists():
        stem += "_"
    files = [Path(f"{stem}.jsonl")]
    with files[0].open("w") as lines:
        for recorded in recording.runs:
            for trace in recorded.traces():
                print(write(trace).line(run, trace.id or ""), file=lines)
    for number, summary in enumerate(recording.summaries, 1):
        files.append(Path(f"{stem}-summary-{number}.json"))
        files[-1].write_bytes(summary)
    return files


def recorder() -> None:
    """Print flipgrade_recorder.py, which records any rollout loop on Python 3.8 or newer."""
    print(inspect.getsource(flipgrade_recorder), end="")
