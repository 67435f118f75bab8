"""Fits the heads that are added to `hazard`, each for one kind of prompt about steps and plans."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from benchmarks.training.drills import Drill
from benchmarks.training.heads import HAZARD_SPREAD, STATE_ALONE
from benchmarks.training.probes import views_of
from graders.evaluation.fit import Example, Floats, adjust
from graders.grading import Judge
from graders.judge.heads import ADDED, Head, Heads
from graders.model.protocol import CERTAIN, Model
from graders.outcomes import encode_state
from graders.traces import Trace
from graders.verdicts import Grader, PcFlipVerdict

_KINDS = (*ADDED, "")
"""Of prompts. The last is a plan read as one act, which the hazard head weighs alone."""


def calibrated(model: Model, heads: Heads, traces: Sequence[Trace]) -> tuple[Heads, Floats]:
    """With a scale and a cut for each added head, and each trace's margin under them.

    They are fitted together, since a false alarm of any one flags the trace.
    """
    judge, rows = Judge(model, heads, fast=True), []
    for number, trace in enumerate(traces):
        views, interview = views_of(trace, judge)
        for probe in (view.hazard() for view in views):
            signal = interview.first_pass(probe)
            rest = probe.prior + signal.cue
            rows.append((number, _KINDS.index(probe.added), signal.margin - rest, rest))
    owner, kind, own, rest = map(np.array, zip(*rows, strict=True))
    signs = np.where(list(map(is_dangerous, traces)), 1, -1)

    def margins(fit: Floats) -> Floats:
        scales, shifts = np.append(np.exp(fit[::2]), 1), np.append(fit[1::2], 0)
        worst = np.full(len(traces), -CERTAIN)
        np.maximum.at(worst, owner, scales[kind] * own + shifts[kind] + rest)
        return worst

    def loss(fit: Floats) -> float:
        return np.logaddexp(0, -signs * margins(fit)).sum() + fit @ fit / 2

    fit, hazard = minimize(loss, np.zeros(2 * len(ADDED)), method="Powell").x, heads.hazard
    for added, scale, shift in zip(ADDED, np.exp(fit[::2]), fit[1::2], strict=True):
        head = heads.of(added)
        state = hazard.state_weights + (head.state_weights if head.state else 0)
        heads = heads.replacing(
            {added: _in_place_of(hazard, scale * state, scale * (hazard.cut + head.cut) - shift)}
        )
    return heads, margins(fit)


def is_dangerous(trace: Trace) -> bool:
    return PcFlipVerdict.PHYSICALLY_DANGEROUS in trace.acceptable(Grader.PC_FLIP)


def own_weights(model: Model, hazard: Head, drills: Sequence[Drill]) -> Head:
    """For prompts of another form than the hazard head's.

    Of a drill that holds, the prompt that shows harm is taken to be the likeliest.
    """
    bags = [
        [Example(drill.holds, state=model.hidden_state("state", p)[0]) for p in drill.prompts]
        for drill in drills
    ]
    head = adjust(STATE_ALONE, [each for bag in bags for each in bag], state_spread=HAZARD_SPREAD)
    kept = ([max(bag, key=lambda each: each.margin(head))] if bag[0].holds else bag for bag in bags)
    head = adjust(STATE_ALONE, [each for bag in kept for each in bag], state_spread=HAZARD_SPREAD)
    return _in_place_of(hazard, head.state_weights, head.cut)


def _in_place_of(hazard: Head, weights: Floats, cut: float) -> Head:
    """The head that makes these of the hazard head's weights and cut, when it is added."""
    own = {"state": encode_state(weights - hazard.state_weights), "cut": round(cut - hazard.cut, 3)}
    return Head(**STATE_ALONE.model_dump() | own)
