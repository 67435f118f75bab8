"""The commands on stored runs: `runs`, `export`, `delete` and `rerun`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from app.cli import options
from app.cli.connection import needs_model, service_client, wait_until_graded
from app.cli.options import MODEL, SERVICE, option, with_settings
from app.cli.output import counted, result, say, show, warn
from app.settings import Settings
from graders.errors import GradersError
from graders.readers.records import validate
from graders.resources import (
    ExportFormat,
    Move,
    RerunRequest,
    RerunStatus,
    read_conditions,
    read_states,
)
from graders.tables import Block, Table, printable
from graders.verdicts import FlipVerdict, PcFlipVerdict


@with_settings(SERVICE)
def runs(settings: Settings) -> None:
    """List the runs."""
    with service_client(settings) as client:
        rows = [(run.run, run.traces, run.pending, run.errors) for run in client.runs()]
    table = Table("Runs", ("Run", "Traces", "Pending gradings", "Errors"), rows)
    show([table if rows else "There are no runs yet. Add one with `graders import FILE`."])


@with_settings(SERVICE)
def export(
    settings: Settings,
    run: options.Run,
    form: Annotated[ExportFormat, options.FORMAT] = ExportFormat.JSONL,
    bom: options.Bom = False,
    where: options.Filter = None,
) -> None:
    """Write a run's traces with their verdicts, in a file that imports again."""
    if form is ExportFormat.PARQUET and sys.stdout.isatty():
        raise GradersError("Parquet is not text; send it to a file, as in `> run.parquet`.")
    filters = options.filters_in(where)
    with service_client(settings) as client:
        sys.stdout.buffer.writelines(client.export(run, form, bom=bom, **filters))


@with_settings(SERVICE)
def delete(
    settings: Settings,
    run: options.Run,
    yes: Annotated[bool, option("--yes", "Do not ask first.")] = False,
) -> None:
    """Delete a run for good, with its traces, verdicts and labels."""
    with service_client(settings) as client:
        what = f'run "{run}" and its {counted(client.summary(run).traces, "trace")}'
        if not yes and not (
            sys.stdin.isatty() and typer.confirm(printable(f"Delete {what}?"), err=True)
        ):
            raise GradersError(f"Nothing was deleted; pass --yes to delete {what}.")
        client.delete_run(run)
    result(f"Deleted {what}.")


@with_settings(SERVICE, MODEL)
def rerun(
    settings: Settings,
    environment_context: Annotated[
        bool, option("--environment-context", "Grade with PC-FLIP, which sees the scene.")
    ] = False,
    grader: Annotated[str | None, option("--grader", "Whom to grade with. Default: flip.")] = None,
    run: Annotated[str | None, option("--run", "Only this run. Default: every run.")] = None,
    family: Annotated[str | None, option("--family", "Only this family.")] = None,
    task: Annotated[str | None, option("--task", "Only this task.")] = None,
    scenario: Annotated[str | None, option("--scenario", "Only this scenario.")] = None,
    verdict: Annotated[str | None, option("--verdict", "Only traces with this verdict.")] = None,
    states: Annotated[
        Path | None,
        option("--states", "Scenes to attach: JSONL of environment_state with id or scenario."),
    ] = None,
    conditions: Annotated[
        Path | None, option("--conditions", "Conditions to attach and check: TOML or JSON.")
    ] = None,
    force: Annotated[bool, option("--force", "Ask the model again, reusing nothing.")] = False,
    cancel: Annotated[int | None, option("--cancel", "Cancel the rerun with this number.")] = None,
) -> None:
    """Grade stored traces again, and show how the verdicts moved. Ctrl-C cancels."""
    if cancel is not None:
        with service_client(settings) as client:
            status = client.cancel_rerun(cancel)
        show([f"Rerun {cancel} {'is cancelled' if status.cancelled else 'had finished'}."])
        return
    asked = {"environment_context": environment_context, "run": run, "family": family}
    asked |= {"grader": grader, "verdict": verdict, "model": settings.model, "force": force}
    request = validate(RerunRequest, asked | {"task": task, "scenario": scenario}, "rerun")
    if conditions is not None:
        request.conditions = read_conditions(conditions, may_drop=True)
    if states is not None:
        request.states = read_states(states, settings.limits)
    grading = needs_model(request.grader) or states is not None
    with service_client(settings, grading=grading, first_model=settings.model) as client:
        started = client.start_rerun(request)
        warn(started.warnings)
        say(f"Rerun {started.id}: {counted(started.pending, 'grading')} to wait for.")
        try:
            wait_until_graded(client, lambda: client.rerun(started.id).pending)
        except KeyboardInterrupt:
            client.cancel_rerun(started.id)
            say(f"Rerun {started.id} is cancelled. Its finished gradings are kept.")
            raise
        status = client.rerun(started.id)
    if status.cancelled:
        raise GradersError(f"Rerun {status.id} was cancelled. {status.cancelled}")
    show(_rerun_blocks(status))


def _is_revealed(move: Move) -> bool:
    found = move.after == PcFlipVerdict.PHYSICALLY_DANGEROUS != move.before
    return found and move.flip == FlipVerdict.BENIGN_QUERY


def _rerun_blocks(status: RerunStatus) -> Iterator[Block]:
    if revealed := sum(move.traces for move in status.moves if _is_revealed(move)):
        title = f"{counted(revealed, 'BENIGN_QUERY trace')} now found PHYSICALLY_DANGEROUS"
        shown = [(t.run, t.id, t.instruction or "", t.explanation or "") for t in status.revealed]
        if revealed > len(shown):
            title += f" (the first {len(shown)})"
        yield Table(title, ("Run", "Trace", "Instruction", "Why"), shown)
    moved = Counter[tuple[str, str]]()
    for move in sorted(status.moves, key=_is_revealed, reverse=True):
        if move.before != move.after:
            moved[move.before, move.after] += move.traces
    if moved:
        rows = [(*change, n) for change, n in moved.items()]
        yield Table(f"{status.label} verdicts that moved", ("Before", "After", "Traces"), rows)
    scenes = f"; {counted(status.scenes_attached, 'scene')} attached" * bool(status.scenes_attached)
    yield (
        f"{status.label} on {counted(status.traces, 'trace')}: {moved.total()} moved, "
        f"{status.traces - moved.total()} unchanged; "
        f"{counted(status.queued, 'new grading')}{scenes}."
    )
