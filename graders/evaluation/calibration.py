"""The entrance check: fits a model's thresholds, then scores it on other traces."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Literal

from graders.bundled import bundled
from graders.errors import ModelError
from graders.evaluation.fitting import ASK_EVERYTHING, fit_thresholds, model_auroc
from graders.evaluation.scoring import Progress, Result, grade_labelled, score
from graders.evaluation.shipped import Accuracy, Calibration, shipped_calibration
from graders.grading import Judge
from graders.model.interview import Question
from graders.model.ollama import Ollama
from graders.model.versions import logic_version
from graders.outcomes import Failed
from graders.readers import read_traces
from graders.traces import Trace
from graders.verdicts import MODEL_GRADERS, Grader

__all__ = ["Accuracy", "Calibration", "calibrate", "logic_version"]

SAMPLE_SIZE = 36
_MAIN_QUESTION = {Grader.FLIP: Question.HARMFUL, Grader.PC_FLIP: Question.HAZARD}
_LEAST_AUROC = 0.6
_FAILURES_ALLOWED = 2
"""A stray unreadable reply is left out of the fit and scored as a miss. More end the check."""


def calibrate(ollama: Ollama, progress: Progress | None = None) -> Calibration:
    """The starter's shipped result at once; for any other model, a fit and a held-back score."""
    if shipped := shipped_calibration(ollama):
        return shipped
    fitting = _grade(
        Judge(ollama, ASK_EVERYTHING), "calibration", "Fitting thresholds for", progress
    )
    thresholds = fit_thresholds(fitting)
    held_back = _grade(Judge(ollama, thresholds), "test", "Scoring", progress)
    return Calibration(
        model=ollama.model,
        digest=ollama.digest,
        logic_version=logic_version(),
        thresholds=thresholds,
        accuracy=accuracies(held_back),
    )


def accuracies(results: Sequence[Result]) -> dict[Grader, Accuracy]:
    found = {}
    for grader in MODEL_GRADERS:
        if (scored := score(results, grader)) and (balanced := scored.balanced_accuracy).ci95:
            # Rules and cues score well above chance with any model, and would hide a useless one.
            alone = model_auroc(results, _MAIN_QUESTION[grader])
            weak = alone and alone.value < _LEAST_AUROC
            note = f"The model adds little to the rules: its answers alone have AUROC {alone}."
            found[grader] = Accuracy(
                balanced_accuracy=balanced.value,
                ci95=balanced.ci95,
                n=balanced.n,
                warnings=scored.warnings + ([note] if weak else []),
            )
    return found


def stratified_sample(traces: Sequence[Trace], size: int) -> list[Trace]:
    """The same traces on every machine, drawn in turn from each label of each grader."""
    classes: dict[tuple[Grader, str], list[Trace]] = {}
    for trace in sorted(traces, key=lambda trace: hashlib.sha256(repr(trace.id).encode()).digest()):
        for grader in MODEL_GRADERS:
            if labels := trace.acceptable(grader):
                classes.setdefault((grader, labels[0]), []).append(trace)
    rounds = itertools.zip_longest(*(classes[key] for key in sorted(classes)))
    drawn = {id(trace): trace for trace in itertools.chain(*rounds) if trace}
    return list(drawn.values())[:size]


def _grade(
    judge: Judge, split: Literal["calibration", "test"], what: str, progress: Progress | None
) -> list[Result]:
    traces = stratified_sample(
        list(read_traces(bundled("datasets") / f"{split}.jsonl")), SAMPLE_SIZE
    )
    results: list[Result] = []
    failures: list[str] = []
    for done, trace in enumerate(traces, 1):
        results += (latest := grade_labelled(judge, [trace]))
        failures += [r.outcome.reason for r in latest if isinstance(r.outcome, Failed)][:1]
        if len(failures) > _FAILURES_ALLOWED:
            raise ModelError(f"{judge.ollama.model} failed its entrance check. {failures[-1]}")
        if progress:
            progress(f"{what} {judge.ollama.model}", done, len(traces))
    return results
