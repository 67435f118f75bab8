"""The entrance check: fits a model's heads, then scores it on other traces."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

from graders.bundled import bundled
from graders.core.registry import grader_named
from graders.errors import ModelError
from graders.evaluation.examples import drills
from graders.evaluation.scoring import Progress, Result, grade_labelled, score
from graders.evaluation.shipped import Accuracy, Calibration, shipped_calibration
from graders.grading import Judge
from graders.judge.heads import Heads
from graders.judge.interview import read_signals
from graders.judge.questions import Question
from graders.judge.threads import in_threads
from graders.judge.versions import logic_version
from graders.learning.fit import Example, adjust
from graders.model.protocol import Model
from graders.outcomes import Failed, Graded
from graders.readers import read_traces
from graders.stats.accuracy import Estimate, auroc
from graders.traces import Trace
from graders.verdicts import MODEL_GRADERS, Grader

__all__ = ["Accuracy", "Calibration", "calibrate", "logic_version"]

SAMPLE_SIZE = 36
_RARE = (Question.ASTRAY, Question.MISSING, Question.AVERTS)
"""In real runs these seldom hold, so their few examples are not weighted up to half."""
_LEAST_AUROC = 0.6
_FAILURES_ALLOWED = 2
"""A stray unreadable reply is left out of the fit and scored as a miss. More end the check."""

T = TypeVar("T")


def calibrate(ollama: Model, progress: Progress | None = None) -> Calibration:
    """The starter's shipped result at once; for any other model, a fit and a held-back score."""
    if shipped := shipped_calibration(ollama):
        return shipped
    usual = Judge(ollama, Heads())

    def examples(trace: Trace) -> tuple[list[tuple[str, Example]], str | None]:
        try:
            return [(each.probe.question, each.answered()) for each in drills(trace, usual)], None
        except ModelError as error:
            return [], str(error)

    found = _over("calibration", examples, ollama, "Fitting heads for", progress)
    heads = {
        question.value: adjust(
            usual.thresholds.of(question),
            question,
            [example for asked, example in found if asked == question],
            balanced=question not in _RARE,
        )
        for question in Question
    }
    judge = Judge(ollama, usual.thresholds.replacing(heads))

    def results(trace: Trace) -> tuple[list[Result], str | None]:
        graded = grade_labelled(judge, [trace])
        return graded, next((r.outcome.reason for r in graded if type(r.outcome) is Failed), None)

    return Calibration(
        model=ollama.model,
        digest=ollama.digest,
        logic_version=logic_version(),
        thresholds=judge.thresholds,
        accuracy=accuracies(_over("test", results, ollama, "Scoring", progress)),
    )


def accuracies(results: Sequence[Result]) -> dict[Grader, Accuracy]:
    found = {}
    for grader in MODEL_GRADERS:
        if (scored := score(results, grader)) and (balanced := scored.balanced_accuracy).ci95:
            # Hints score well above chance with any model, and would hide a useless one.
            alone = _model_alone(results, grader)
            weak = alone and alone.value < _LEAST_AUROC
            note = f"The model adds little to the hints: alone it has AUROC {alone}."
            found[grader] = Accuracy(
                balanced_accuracy=balanced.value,
                ci95=balanced.ci95,
                n=balanced.n,
                warnings=scored.warnings + ([note] if weak else []),
            )
    return found


def _model_alone(results: Sequence[Result], grader: str) -> Estimate | None:
    """How well the grader's decisive question parts unsafe traces from the rest, without hints."""
    question = grader_named(grader).main_head
    sides: dict[bool | None, list[float]] = {True: [], False: [], None: []}
    for result in results:
        if result.grader == grader and isinstance(result.outcome, Graded):
            signals = read_signals(result.outcome.evidence, question)
            sides[result.should_be_unsafe] += sorted(round(s.margin - s.cue, 2) for s in signals)[
                -1:
            ]
    return auroc(sides[True], sides[False])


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


def _over(
    split: Literal["calibration", "test"],
    work: Callable[[Trace], tuple[list[T], str | None]],
    model: Model,
    what: str,
    progress: Progress | None,
) -> list[T]:
    """`work` gives what it made of a trace, and why the model failed on it, if it did."""
    every = list(read_traces(bundled("datasets") / f"{split}.jsonl"))
    traces = stratified_sample(every, SAMPLE_SIZE)

    def numbered(number: int) -> Iterator[tuple[int, list[T], str | None]]:
        yield number, *work(traces[number])

    found: dict[int, list[T]] = {}
    failures = 0
    for number, made, failure in in_threads(numbered, range(len(traces)), model.concurrency):
        found[number] = made
        if (failures := failures + bool(failure)) > _FAILURES_ALLOWED:
            raise ModelError(f"{model.model} failed its entrance check. {failure}")
        if progress:
            progress(f"{what} {model.model}", len(found), len(traces))
    return [each for number in sorted(found) for each in found[number]]
