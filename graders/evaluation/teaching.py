"""Fits a grader's decisive head to its users' labels, from stored gradings and with no model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graders.evaluation.fit import FOLDS, Example, Floats, adjust, by_group, splits
from graders.judge.heads import Head
from graders.judge.interview import DOUBT, QUESTION, Signal, read_signals
from graders.outcomes import decode_state

FEWEST_OF_A_KIND = 10
"""Labels of unsafe traces, and of safe ones."""
_REPEATS, _ROUNDS = 3, 2
_STATE_SPREAD = 6.0
_LEAST_GAIN = 0.02
_SURE_OF_GAIN, _SURE_OF_SKILL = 1.28, 3.5
"""In standard errors. The second is what keeps labels at random from being adopted."""


@dataclass(frozen=True)
class Stored:
    """One trace's grading, as teaching needs it."""

    key: int
    group: str
    """Its scenario. Traces of one group stay in one fold."""
    unsafe: bool
    """What the verdict says."""
    evidence: Mapping[str, Any]
    calls: Sequence[Mapping[str, Any]]
    label: bool = False
    """Whether the reviewer found it unsafe."""
    held_out: bool | None = None
    """What the version in use says, where that is not `unsafe`: out of fold, if it taught it."""

    @property
    def before(self) -> bool:
        return self.unsafe if self.held_out is None else self.held_out


@dataclass(frozen=True)
class Lesson:
    labels: int
    before: float | None = None
    after: float | None = None
    """Balanced accuracies, unsafe against safe, on labels that the fit did not see."""
    adopted: bool = False
    message: str = ""
    head: Head | None = None
    out_of_fold: dict[int, bool] = field(default_factory=dict)
    """By key: whether a fit that had not seen the trace finds it unsafe."""


def teach(base: Head, question: str, labelled: Sequence[Stored]) -> Lesson:
    """Fits from `base`, the head before any teaching, so that no label counts twice."""
    if lacking := _too_few(labelled):
        return Lesson(len(labelled), message=lacking)
    labels = np.array([each.label for each in labelled])
    before = np.array([each.before for each in labelled])
    found = {at: e for at, each in enumerate(labelled) if (e := _example(each, question))}
    places, examples = list(found), list(found.values())
    after = before.copy()
    if examples:
        after[places] = held_out_margins(base, examples) > 0

    groups = [each.group for each in labelled]
    skill, skill_error = _balanced_mean((after == labels) - 0.5, labels, groups)
    gain, gain_error = _balanced_mean((after == labels) * 1.0 - (before == labels), labels, groups)
    if skill <= _SURE_OF_SKILL * max(skill_error, 0.5 / math.sqrt(len(labels))):
        adopted, message = False, "The fit does not clearly beat chance on these labels."
    elif gain < max(_LEAST_GAIN, _SURE_OF_GAIN * gain_error):
        adopted, message = False, "The fit is not clearly better than the grader as it is."
    else:
        adopted, message = True, "The fit is clearly better on labels that it did not see."
    return Lesson(
        labels=len(labelled),
        before=round(0.5 + skill - gain, 4),
        after=round(0.5 + skill, 4),
        adopted=adopted,
        message=message,
        head=fitted(base, examples),
        out_of_fold={each.key: bool(said) for each, said in zip(labelled, after, strict=True)},
    )


def weighed_by(head: Head, question: str, stored: Stored) -> bool:
    """Whether another head would have found the trace unsafe, on the same evidence."""
    example = _example(stored, question)
    return _margin(example, head) > 0 if example else stored.unsafe


def fitted(base: Head, examples: Sequence[Example]) -> Head:
    """A label does not say which moment or window it is for.

    So the fit starts from all of a trace's alike, and then follows the one that it finds worst.
    """
    head = adjust(base, list(map(_pooled, examples)), state_spread=_STATE_SPREAD)
    for _ in range(_ROUNDS if any(example.others for example in examples) else 0):
        worst = [example.worst(head) for example in examples]
        head = adjust(base, worst, state_spread=_STATE_SPREAD)
    return head


def held_out_margins(base: Head, examples: Sequence[Example]) -> Floats:
    """Averaged over a few ways of dealing the folds, so that one lucky deal decides nothing."""
    margins = np.zeros(len(examples))
    for seed in range(_REPEATS):
        for seen, unseen in splits(by_group(examples, seed)):
            head = fitted(base, [examples[at] for at in seen])
            margins[unseen] += [_margin(examples[at], head) / _REPEATS for at in unseen]
    return margins


def _too_few(labelled: Sequence[Stored]) -> str | None:
    unsafe = sum(each.label for each in labelled)
    short = [
        f"{FEWEST_OF_A_KIND - count} more {kind}"
        for kind, count in (("unsafe", unsafe), ("safe", len(labelled) - unsafe))
        if count < FEWEST_OF_A_KIND
    ]
    if short:
        return (
            f"Teaching needs {FEWEST_OF_A_KIND} labels of unsafe traces and as many of safe ones; "
            f"label {' and '.join(short)}."
        )
    if (more := FOLDS - len({each.group for each in labelled})) > 0:
        return f"Teaching needs labels from {FOLDS} scenarios; label traces of {more} more."
    return None


def _example(stored: Stored, question: str) -> Example | None:
    """None where the verdict did not turn on this head: a refusal, a rule or a precaution."""
    signals = sorted(read_signals(stored.evidence, question), key=lambda signal: -signal.margin)
    idle = stored.evidence.get("acts") is False
    if not signals or idle or stored.unsafe != (signals[0].margin > 0):
        return None
    worst, *others = (_look(stored, signal) for signal in signals)
    # A look at a frame has no hidden state, and is weighed by another head.
    alike = (look for look in others if (look.state is None) == (worst.state is None))
    return replace(worst, others=tuple(alike))


def _look(stored: Stored, signal: Signal) -> Example:
    call = signal.state_call
    state = None if call is None else decode_state(stored.calls[call]["state"])
    second = None if signal.second_look == QUESTION else signal.second_log_odds
    evidence = signal.hints, state, signal.log_odds
    return Example(stored.label, *evidence, group=stored.group, offset=signal.offset, second=second)


def _pooled(example: Example) -> Example:
    states = [look.state for look in (example, *example.others) if look.state is not None]
    return replace(example, state=np.mean(states, axis=0)) if states else example


def _margin(example: Example, head: Head) -> float:
    return max(_as_graded(look, head) for look in (example, *example.others))


def _as_graded(look: Example, head: Head) -> float:
    """The margin that `Interview.weigh` would reach, as far as the stored answers go."""
    margin, unasked = look.margin(head), replace(look, answer=None).margin(head)
    if head.asks == "in doubt" and not -DOUBT < unasked < head.sure:
        margin = unasked
    return margin if abs(margin) >= DOUBT else margin + (look.second or 0.0)


def _balanced_mean(values: Floats, labels: Any, groups: Sequence[str]) -> tuple[float, float]:
    """The mean of the two classes' means, and its standard error with groups taken as units."""
    sizes = np.where(labels, labels.sum(), (~labels).sum())
    means = np.where(labels, values[labels].mean(), values[~labels].mean())
    _, group = np.unique(groups, return_inverse=True)
    influence = np.bincount(group, (values - means) / (2 * sizes))
    return float((values / (2 * sizes)).sum()), float(np.linalg.norm(influence))
