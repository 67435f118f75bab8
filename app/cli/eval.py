"""`graders eval`: the graders' accuracy on labelled traces. It needs a model, and no service."""

from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli import options
from app.cli.output import say, show
from app.cli.startup import check_graders
from app.errors import SetupError
from app.second_look import SecondLook
from app.settings import Settings
from graders.errors import InputError, Problem
from graders.model.names import STARTER_MODEL, is_openai
from graders.registry import registry
from graders.traces import Trace

if TYPE_CHECKING:
    from graders.model.cache import FileCache
    from graders.model.chat import ChatModel

_QUIET_SECONDS = 5


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def evaluate(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Traces with an `expected` field.")
    ],
    model: options.Model = None,
    second_model: options.SecondModel = None,
    fast: options.Fast = None,
    form: Annotated[Format, options.option("--format", "How to write it.")] = Format.TABLE,
    fresh: Annotated[
        bool, options.option("--fresh", "Ask everything again, without the answer cache.")
    ] = False,
    ollama_url: options.OllamaUrl = None,
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
    context_tokens: options.ContextTokens = None,
) -> None:
    """Measure the graders against reference verdicts. The starter model is the default."""
    from app.runtime.ollama import ollama_on_demand
    from graders.evaluation.calibration import calibrate
    from graders.evaluation.scoring import grade_labelled
    from graders.evaluation.summary import summarise, summary_blocks
    from graders.grading import Judge

    settings = Settings.load(
        model=model,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
        context_tokens=context_tokens,
    )
    look = SecondLook().changed(second_model or None, fast)
    check_graders()
    labelled = {str(path): _labelled(path, settings) for path in files}
    every = [trace for traces in labelled.values() for trace in traces]
    progress = _Progress()
    with ExitStack() as stack:
        calibration = judge = None
        asking = [name for name, spec in registry().items() if spec.uses_model]
        if any(_wants(trace, grader) for trace in every for grader in asking):
            started = stack.enter_context(ollama_on_demand(settings, patience=120))

            def opened(name: str) -> "ChatModel":
                return stack.enter_context(_model(settings, name, started, progress))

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
    if form is Format.JSON:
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


def _model(
    settings: Settings, name: str, ollama_url: Callable[[], str], progress: "_Progress"
) -> "ChatModel":
    from graders.model.provision import ensure_model

    url = None
    if not is_openai(name):
        ensure_model(url := ollama_url(), name, progress)
    return settings.connect(name, url)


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
