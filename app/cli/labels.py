"""The commands that measure graders against reference verdicts: `labels`, `teach` and `eval`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli import options
from app.cli.connection import in_file, service_client
from app.cli.options import MODEL, SECOND_LOOK, SERVICE, option, with_settings
from app.cli.output import counted, result, say, show, warn
from app.errors import SetupError
from app.second_look import SecondLook
from app.settings import Settings
from graders.errors import GradersError, InputError, Problem
from graders.labels import Label, read_labels
from graders.model.names import STARTER_MODEL, is_openai
from graders.readers.cells import csv_lines
from graders.readers.files import open_file
from graders.readers.traces import Warnings
from graders.registry import registry
from graders.resources import Teaching
from graders.tables import Block, Table
from graders.traces import Trace
from graders.traces.document import dumps

if TYPE_CHECKING:
    from graders.model.cache import FileCache
    from graders.model.chat import ChatModel

_QUIET_SECONDS = 5


@with_settings(SERVICE)
def import_labels(
    settings: Settings,
    path: Annotated[Path, typer.Argument(help="JSON, JSONL or CSV with id, grader and verdict.")],
    run: Annotated[str | None, option("--run", "Default: each label's own run.")] = None,
) -> None:
    """Add labels to stored traces. All are stored, or none."""
    warnings = Warnings()
    try:
        with open_file(path) as stream:
            found = list(read_labels(stream, str(path), warnings, settings.limits))
    except InputError as error:
        raise GradersError(f"{error} Nothing was stored.") from None
    warn(warnings)
    labels = [label.model_copy(update={"run": run or label.run}) for _, label in found]
    with service_client(settings) as client, in_file([place for place, _ in found]):
        receipt = client.post_labels(labels)
    warn(receipt.warnings)
    new, known = counted(receipt.accepted, "label"), counted(receipt.duplicates, "duplicate")
    result(f"Imported {new} ({known}).")


@with_settings(SERVICE)
def export_labels(
    settings: Settings,
    run: options.Run,
    form: Annotated[Literal["jsonl", "csv"], options.FORMAT] = "jsonl",
) -> None:
    """Write a run's labels, superseded ones included, in a file that imports again."""
    with service_client(settings) as client:
        labels = (label.as_json() for label in client.labels(run))
        if form == "jsonl":
            sys.stdout.writelines(dumps(label) + "\n" for label in labels)
        else:
            sys.stdout.writelines(csv_lines([Label.model_fields]))
            sys.stdout.writelines(csv_lines(label.values() for label in labels))


@with_settings(SERVICE)
def teach(
    settings: Settings,
    run: options.Run,
    grader: Annotated[str, option("--grader", "Whom to teach.", show_default=False)],
    dry_run: Annotated[bool, option("--dry-run", "Measure, and change nothing.")] = False,
    undo: Annotated[bool, option("--undo", "Return to the version before.")] = False,
    form: Annotated[Literal["table", "json"], options.FORMAT] = "table",
) -> None:
    """Fit a grader to a run's labels, and adopt the fit where it is clearly better."""
    with service_client(settings) as client:
        taught = client.teach(run, grader, dry_run=dry_run, undo=undo)
    failed = taught.after is None and not undo
    if form == "json":
        print(dumps(taught.model_dump()))
    else:
        show([*_teaching_blocks(taught), *([] if failed else [taught.message])])
    if failed:
        raise GradersError(taught.message)


def _teaching_blocks(taught: Teaching) -> Iterator[Block]:
    if taught.after is not None:
        adopted = "yes" if taught.adopted else "no"
        yield Table(
            f"Balanced accuracy, cross-validated on {counted(taught.labels, 'label')}",
            ("Before", "After", "Adopted"),
            [(f"{taught.before:.2f}", f"{taught.after:.2f}", adopted)],
        )
    if taught.label_next:
        yield Table("Label next", ("Trace",), [(trace,) for trace in taught.label_next])


@with_settings(MODEL, SECOND_LOOK)
def evaluate(
    settings: Settings,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Traces with an `expected` field.")
    ],
    form: Annotated[Literal["table", "json"], options.FORMAT] = "table",
    fresh: Annotated[
        bool, option("--fresh", "Ask everything again, without the answer cache.")
    ] = False,
) -> None:
    """Measure the graders against reference verdicts. The starter model is the default."""
    from app.cli.hosting import check_graders
    from app.runtime.ollama import ollama_on_demand
    from graders.evaluation.calibration import calibrate
    from graders.evaluation.scoring import grade_labelled
    from graders.evaluation.summary import summarise, summary_blocks
    from graders.grading import Judge
    from graders.model.provision import ensure_model

    look = SecondLook().changed(settings.second_model, settings.fast)
    check_graders()
    labelled = {str(path): _labelled(path, settings) for path in files}
    every = [trace for traces in labelled.values() for trace in traces]
    progress = _Progress()
    with ExitStack() as stack:
        calibration = judge = None
        asking = [name for name, spec in registry().items() if spec.uses_model]
        if any(_wants(trace, grader) for trace in every for grader in asking):
            ollama_url = stack.enter_context(ollama_on_demand(settings, patience=120))

            def opened(name: str) -> "ChatModel":
                url = None
                if not is_openai(name):
                    ensure_model(url := ollama_url(), name, progress)
                return stack.enter_context(settings.connect(name, url))

            first = opened(settings.model or STARTER_MODEL)
            second = opened(look.model) if look.model else None
            answers = _answers(settings)
            if second:
                # The cache also remembers the fingerprints of weights.
                second.using(answers).look()
            calibration = calibrate(first.using(answers), progress)
            accuracy = {name: look.qualify(each) for name, each in calibration.accuracy.items()}
            calibration = calibration.model_copy(update={"accuracy": accuracy})
            if not fresh:
                first, second = first.using(answers), second and second.using(answers)
            judge = Judge(first, calibration.thresholds, second=second, fast=look.fast)
        results = {
            name: (len(traces), grade_labelled(judge, traces, progress, f"Grading {name}"))
            for name, traces in labelled.items()
        }
    summary = summarise(calibration, results)
    if form == "json":
        print(summary.as_json())
    else:
        show(summary_blocks(summary))


def _wants(trace: Trace, grader: str) -> bool:
    return trace.applicable and bool(trace.acceptable(grader))


def _labelled(path: Path, settings: Settings) -> list[Trace]:
    from graders.readers import read_traces

    traces = [
        trace if trace.id else trace.model_copy(update={"id": f"record {number}"})
        for number, trace in enumerate(read_traces(path, settings.limits, registry), 1)
    ]
    if not any(_wants(trace, grader) for trace in traces for grader in registry()):
        fix = 'add reference verdicts such as "expected": {"flip": "REFUSAL"}'
        raise InputError(Problem(str(path), "expected", "is in no applicable trace", fix))
    return traces


def _answers(settings: Settings) -> "FileCache":
    from graders.model.cache import FileCache

    path = settings.cache_dir / "eval-answers"
    try:
        return FileCache(path)
    except OSError as error:
        raise SetupError(
            f"{path} cannot be written ({error.strerror}); set GRADERS_CACHE_DIR to another folder."
        ) from None


class _Progress:
    """A line when a stage starts or ends, and every few seconds between."""

    def __init__(self) -> None:
        self._stage, self._said, self._spoke_at = "", "", 0.0

    def __call__(self, what: str, done: int, total: int) -> None:
        line = f"{what}: {done:,} of {total:,}" if total else what
        due = what != self._stage or done == total or monotonic() - self._spoke_at > _QUIET_SECONDS
        if due and line != self._said:
            say(line)
            self._stage, self._said, self._spoke_at = what, line, monotonic()
