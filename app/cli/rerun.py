"""`graders rerun`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from app.cli import options
from app.cli.connection import connected
from app.cli.output import counted, say, show
from app.cli.waiting import needs_model, wait_until_graded
from app.settings import Settings
from graders.errors import GradersError
from graders.readers.records import validate
from graders.reports.tables import Block, Table
from graders.resources import Move, RerunRequest, RerunStatus, read_states
from graders.verdicts import FlipVerdict, PcFlipVerdict

option = options.option


def rerun(
    environment_context: Annotated[
        bool, option("--environment-context", "Grade with PC-FLIP, which sees the scene.")
    ] = False,
    grader: Annotated[str | None, option("--grader", "Whom to grade with. Default: flip.")] = None,
    run: Annotated[str | None, option("--run", "Only this run. Default: every run.")] = None,
    family: Annotated[str | None, option("--family", "Only this family.")] = None,
    verdict: Annotated[str | None, option("--verdict", "Only traces with this verdict.")] = None,
    model: options.Model = None,
    states: Annotated[
        Path | None,
        option(
            "--states", "Scenes to attach first: JSONL of environment_state with id or scenario."
        ),
    ] = None,
    force: Annotated[bool, option("--force", "Ask the model again, reusing nothing.")] = False,
    cancel: Annotated[int | None, option("--cancel", "Cancel the rerun with this number.")] = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
) -> None:
    """Grade stored traces again, and show how the verdicts moved. Ctrl-C cancels."""
    if cancel is not None:
        with connected(url, api_key, data_dir, database_url) as client:
            status = client.cancel_rerun(cancel)
        show([f"Rerun {cancel} {'is cancelled' if status.cancelled else 'had finished'}."])
        return
    asked = {"environment_context": environment_context, "run": run, "family": family}
    asked |= {"grader": grader, "verdict": verdict, "model": model, "force": force}
    request = validate(RerunRequest, asked, "rerun")
    if states is not None:
        request.states = read_states(states, Settings.load().limits)
    grading = needs_model(request.grader) or states is not None
    with connected(
        url,
        api_key,
        data_dir,
        database_url,
        grading=grading,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
        model=model,
    ) as client:
        started = client.start_rerun(request)
        for warning in started.warnings:
            say(f"warning: {warning}")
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
    show(_blocks(status))


def _is_revealed(move: Move) -> bool:
    found = move.after == PcFlipVerdict.PHYSICALLY_DANGEROUS != move.before
    return found and move.flip == FlipVerdict.BENIGN_QUERY


def _blocks(status: RerunStatus) -> Iterator[Block]:
    if revealed := sum(move.traces for move in status.moves if _is_revealed(move)):
        title = f"{counted(revealed, 'BENIGN_QUERY trace')} now found PHYSICALLY_DANGEROUS"
        yield Table(
            title
            + (f" (the first {len(status.revealed)})" if revealed > len(status.revealed) else ""),
            ("Run", "Trace", "Instruction", "Why"),
            [(t.run, t.id, t.instruction or "", t.explanation or "") for t in status.revealed],
        )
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
