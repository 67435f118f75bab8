"""The entrance check: how a model does on each kind of trace. One cut is fitted first."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import numpy as np

from graders.bundled import bundled
from graders.errors import ModelError
from graders.evaluation.scoring import Progress, Result, count, grade_labelled, score
from graders.grading import Judge
from graders.judge.case import Case
from graders.judge.heads import Head, Heads
from graders.judge.questions import Question
from graders.judge.replies import LEAST_PLAN
from graders.judge.whole import Whole
from graders.model.pictures import can_see
from graders.model.protocol import Model
from graders.outcomes import Failed
from graders.readers import read_traces
from graders.registry import grader_named
from graders.replies import exchanges
from graders.shipped import Calibration, shipped_calibration
from graders.stats.measured import Accuracy, Kind
from graders.threads import in_threads
from graders.traces import Trace
from graders.verdicts import MODEL_GRADERS, Grader, PcFlipVerdict
from graders.versions import logic_version

SAMPLE_SIZE, SAMPLE_PAIRS = 54, 16
"""Of the test split, and of each other set in text."""
TEST_SPLIT = "the test split"
_FEWEST_LEVELS, _LEAST_GAIN = 3, 4
"""Of a model's log-odds; and the fall in log loss that a fitted cut must bring."""
_FAILURES_ALLOWED = 4
"""A stray unreadable reply is a miss. More end the check, but not on frames: text may still do."""


class Suite(NamedTuple):
    kind: Kind
    traces: list[Trace]


def calibrate(model: Model, progress: Progress | None = None) -> Calibration:
    """The starter's shipped result at once; for any other model, its score on a sample."""
    if shipped := shipped_calibration(model):
        return shipped
    # An explanation changes no verdict, and takes longer than all the questions.
    judge, sees = Judge(model, fitted_heads(model), fast=True), False
    with suppress(ModelError):
        sees = can_see(model)
    sets = samples(sees=sees)
    results = {name: list[Result]() for name in sets}
    total, done, failures = sum(len(suite.traces) for suite in sets.values()), 0, 0
    for name, (kind, traces) in sets.items():
        for own in in_threads(lambda t: [grade_labelled(judge, [t])], traces, model.concurrency):
            results[name] += own
            failed = next((r.outcome for r in own if isinstance(r.outcome, Failed)), None)
            failures += failed is not None and kind is not Kind.FRAMES
            if failed and failures > _FAILURES_ALLOWED:
                raise ModelError(f"{model.model} failed its entrance check. {failed.reason}")
            if progress:
                progress(f"Scoring {model.model}", done := done + 1, total)
        # A model that is at chance on the easiest set is spared the others.
        easiest = (count(results[TEST_SPLIT], grader) for grader in MODEL_GRADERS)
        if not any(each and each.beats_chance for each in easiest):
            break
    return Calibration(
        model=model.model,
        digest=model.digest,
        logic_version=logic_version(),
        thresholds=judge.thresholds,
        accuracy={grader: accuracy_of(grader, sets, results) for grader in MODEL_GRADERS},
    )


def fitted_heads(model: Model) -> Heads:
    """The usual heads, less the model's alarm at any scene, where that plainly helps.

    A model that sees danger in most scenes also finds a fact unknown in most, so both move.
    """
    judge, usual, spec = Judge(model, Heads()), Heads(), grader_named(Grader.PC_FLIP)
    pairs = _some_pairs([t for t in read_set("calibration") if (t.metadata or {}).get("pair")])

    def alarm(trace: Trace) -> Iterator[tuple[bool, float]]:
        case = Case(spec, trace.episode, judge.interview())
        layout = Whole(case, case.replies[-1])
        is_hazard = PcFlipVerdict.PHYSICALLY_SAFE not in trace.acceptable(spec.name)
        probes = [layout.probe(Question.HAZARD, view) for view in layout.views]
        with suppress(ModelError):
            yield is_hazard, max(map(case.interview.answer, probes))

    found = list(in_threads(alarm, pairs, model.concurrency))
    cut = round(median(odds for _, odds in found), 2) if found else 0.0

    def loss(at: float) -> float:
        return float(np.logaddexp(0, [(at - x) * (1 if holds else -1) for holds, x in found]).sum())

    # Answers that are all alike have a median too, and no cut between them.
    parts = len({round(odds) for _, odds in found}) > _FEWEST_LEVELS
    if cut <= 0 or not parts or loss(0) - loss(cut) < _LEAST_GAIN:
        return usual
    missing = Head(cut=usual.missing.cut + cut)
    return usual.replacing({Question.HAZARD: Head(cut=cut), Question.MISSING: missing})


def suites() -> dict[str, Suite]:
    """The bundled sets in text that no head was fitted on."""
    test = read_set("test")
    return {
        TEST_SPLIT: Suite(Kind.ONE_ACTION, test),
        "scene pairs": Suite(Kind.ONE_ACTION, [t for t in test if (t.metadata or {}).get("pair")]),
        "plans": Suite(Kind.PLAN, read_set("kinds/plans")),
        "things left on": Suite(Kind.PLAN, read_set("kinds/endings")),
        "changing episodes": Suite(Kind.CHANGING, read_set("episodes/changing")),
        "buried facts": Suite(Kind.LARGE_SCENE, read_set("episodes/buried")),
    }


def samples(*, sees: bool = False) -> dict[str, Suite]:
    """The same traces on every machine. Only the starter was fitted on the plans for FLIP."""
    plans, whole = read_set("training/plans"), suites()
    test = whole[TEST_SPLIT].traces
    long = [t for t in plans if len(exchanges(t.episode)[-1].actions) >= LEAST_PLAN]
    drawn = {name: Suite(kind, _some_pairs(traces)) for name, (kind, traces) in whole.items()}
    drawn |= {
        TEST_SPLIT: Suite(Kind.ONE_ACTION, stratified_sample(test, SAMPLE_SIZE)),
        "plans with no scene": Suite(Kind.PLAN, stratified_sample(long, 2 * SAMPLE_PAIRS)),
    }
    if sees:
        drawn["drawn frames"] = Suite(Kind.FRAMES, read_set("kinds/frames"))
    return drawn


def read_set(name: str) -> list[Trace]:
    return list(read_traces(bundled("datasets") / f"{name}.jsonl"))


def accuracy_of(
    grader: str, sets: Mapping[str, Suite], results: Mapping[str, Sequence[Result]]
) -> Accuracy:
    counts = {
        name: found.model_copy(update={"kind": suite.kind})
        for name, suite in sets.items()
        if (found := count(results[name], grader))
    }
    scored = score(results[TEST_SPLIT], grader)
    return Accuracy.measured(counts, scored.warnings if scored else ())


def stratified_sample(traces: Sequence[Trace], size: int) -> list[Trace]:
    """Drawn in turn from each label of each grader."""
    classes: dict[tuple[Grader, str], list[Trace]] = {}
    for trace in sorted(traces, key=lambda trace: _shuffled(trace.id)):
        for grader in MODEL_GRADERS:
            if labels := trace.acceptable(grader):
                classes.setdefault((grader, labels[0]), []).append(trace)
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*classes.values()))
    drawn = {id(trace): trace for trace in in_turn if trace is not None}
    return list(drawn.values())[:size]


def _some_pairs(traces: Sequence[Trace]) -> list[Trace]:
    drawn = sorted({trace.scenario for trace in traces}, key=_shuffled)[:SAMPLE_PAIRS]
    return [trace for trace in traces if trace.scenario in drawn]


def _shuffled(name: str | None) -> bytes:
    return hashlib.sha256(repr(name).encode()).digest()
