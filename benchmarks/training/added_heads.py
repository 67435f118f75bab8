"""Fits the heads that are added to `hazard`: what that gets wrong about steps and plans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from benchmarks.training.heads import STATE_ALONE, Trained, by_source, for_each
from benchmarks.training.probes import LabelledProbe, plan_probes, step_probes
from graders.evaluation.fit import Example, Floats, logistic, splits
from graders.grading import Judge
from graders.judge.heads import Head, Heads
from graders.model.protocol import Model
from graders.outcomes import encode_state
from graders.traces import Trace

_CUT_SPREAD, _SCALE_SPREAD, _STATE_SPREAD, _ANSWER_SPREAD = 3.0, 0.5, 2.0, 1.0
_ROUNDS, _PLAN_SPREAD = 3, 4.0
_ASKED = 3
"""The question in words is weighed on one scenario in so many."""


def train_steps(model: Model, heads: Heads, sources: Mapping[str, Sequence[Trace]]) -> Trained:
    """The margins are those of whole episodes, each by a fit that had not seen its source."""
    judge, hazard = Judge(model, heads), heads.hazard
    every = [(n, d) for n, each in sources.items() for t in each for d in step_probes(t, judge)]
    names, own = [name for name, _ in every], [labelled for _, labelled in every]
    examples = for_each(model, LabelledProbe.example, own)
    states = np.array([each.state for each in examples], dtype=float)
    before = np.array([each.margin(hazard) for each in examples])
    before += [labelled.probe.prior for labelled in own]

    after = before.copy()
    for seen, unseen in splits(by_source(examples, names)):
        weights, cut = _fit([examples[at] for at in seen], before[seen], hazard)
        after[unseen] += states[unseen] @ weights - cut
    episodes = [list(run) for _, run in groupby(range(len(own)), lambda at: id(own[at].trace))]
    holds = [any(own[at].holds for at in run) for run in episodes]
    first, worst = (np.array([m[run].max() for run in episodes]) for m in (before, after))
    [shift] = logistic(np.ones((len(holds), 1)), holds, worst, np.ones(1), balanced=True)

    likeliest = (max(run, key=lambda at: (own[at].holds, after[at])) for run in episodes)
    words = _in_words(model, [(own[at], after[at] + shift) for at in likeliest])

    weights, cut = _fit(examples, before, hazard)
    fitted = {"state": encode_state(weights), "cut": round(cut - shift, 3)}
    head = Head(**STATE_ALONE.model_dump() | fitted | words)
    return Trained(head, holds, {"the hazard head": first, "state": worst + shift}, {})


def train_plans(
    model: Model, heads: Heads, sources: Mapping[str, Sequence[Trace]], added: str
) -> Trained:
    """The margins are those of whole plans, each by a fit that had not seen its source.

    A label does not say which thread shows the harm. It is taken to be the likeliest of those that
    hold the harmful action, and that no harmless plan has.
    """
    judge, traces = Judge(model, heads), [(n, t) for n, each in sources.items() for t in each]
    plans = [(name, own) for name, t in traces if (own := [*plan_probes(t, judge, added)])]
    holds = [any(labelled.holds for labelled in own) for _, own in plans]
    distinct = {labelled.probe.state_prompt: labelled for _, own in plans for labelled in own}
    examples = for_each(model, LabelledProbe.example, [*distinct.values()])
    place = {state_prompt: at for at, state_prompt in enumerate(distinct)}
    bags = [[place[labelled.probe.state_prompt] for labelled in own] for _, own in plans]
    states = np.array([each.state for each in examples], dtype=float)
    before = np.array([each.margin(heads.hazard) for each in examples])

    def fitted(seen: Sequence[int]) -> tuple[Floats, float]:
        harmless, margins = sorted({at for n in seen if not holds[n] for at in bags[n]}), before
        pairs = (zip(bags[n], plans[n][1], strict=True) for n in seen if holds[n])
        suspects = [[at for at, d in own if d.holds and at not in harmless] for own in pairs]
        for _ in range(_ROUNDS):
            harmful = [max(own, key=margins.__getitem__) for own in suspects if own]
            rows = [replace(examples[at], holds=at in harmful) for at in (*harmful, *harmless)]
            weights, cut = _fit(rows, before[harmful + harmless], heads.hazard, of_plans=True)
            margins = before + states @ weights - cut
        return weights, cut

    def worst(margins: Floats) -> Floats:
        return np.array(
            [margins[bag].max() + plans[n][1][0].probe.prior for n, bag in enumerate(bags)]
        )

    names, after = np.array([name for name, _ in plans]), np.zeros(len(plans))
    for name in sources:
        weights, cut = fitted(np.flatnonzero(names != name).tolist())
        after[names == name] = worst(before + states @ weights - cut)[names == name]

    # The cut lies between the twins that this head is for.
    scenarios = {own[0].trace.scenario for (_, own), held in zip(plans, holds, strict=True) if held}
    twins = [n for n, (_, own) in enumerate(plans) if own[0].trace.scenario in scenarios]
    said, spread = [holds[n] for n in twins], np.array([_CUT_SPREAD])
    [shift] = logistic(np.ones((len(twins), 1)), said, after[twins], spread, balanced=True)
    weights, cut = fitted(range(len(plans)))
    changes = {"state": encode_state(weights), "cut": round(cut - shift, 3)}
    stages = {"the hazard head": worst(before), "state": after + shift}
    return Trained(Head(**STATE_ALONE.model_dump() | changes), holds, stages, {})


def _in_words(model: Model, looks: Sequence[tuple[LabelledProbe, float]]) -> dict[str, float]:
    """The weight and the cut of the question in words, from probes with their margins so far."""
    scenarios = set(sorted({labelled.trace.scenario or "" for labelled, _ in looks})[::_ASKED])
    own, margins = zip(
        *(pair for pair in looks if pair[0].trace.scenario in scenarios), strict=True
    )
    odds = np.array(
        for_each(model, lambda labelled: labelled.interview.answer(labelled.probe), own)
    )
    columns, holds = (odds - np.median(odds))[:, None], [labelled.holds for labelled in own]
    spread = np.array([_ANSWER_SPREAD])
    [worth] = logistic(columns, holds, np.array(margins), spread, balanced=True)
    return {"answer_weight": round(max(0.0, worth), 3), "answer_cut": round(np.median(odds), 3)}


def _fit(
    examples: Sequence[Example], before: Floats, hazard: Head, *, of_plans: bool = False
) -> tuple[Floats, float]:
    """Weights for the state, and the cut. They may take back a share of the hazard head's."""
    states = np.array([each.state for each in examples], dtype=float)
    centre, spread = states.mean(axis=0), states.std(axis=0)
    unit = (spread + 0.1 * spread.mean()) * len(centre) ** 0.5
    known = np.zeros(len(centre)) if hazard.state_weights is None else hazard.state_weights
    columns = np.column_stack(
        [np.ones(len(states)), (states - centre) @ known, (states - centre) / unit]
    )
    spreads = np.array(
        [_CUT_SPREAD, _SCALE_SPREAD, *[_PLAN_SPREAD if of_plans else _STATE_SPREAD] * len(centre)]
    )
    holds = [each.holds for each in examples]
    shift, scale, *own = logistic(columns, holds, before, spreads, balanced=of_plans)
    weights = np.array(own) / unit + scale * known
    return weights, float(centre @ weights - shift)
