"""`graders record`. Standard output is Provael's alone."""

import re
import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from app.cli.connection import service_client
from app.cli.options import SERVICE, option, with_settings
from app.cli.output import counted, say
from app.settings import Settings
from graders.client import Client
from graders.errors import GradersError
from graders.importers.pipeline import check_run_name
from graders.recorders.provael import Recording, record_provael
from graders.traces.identity import write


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
