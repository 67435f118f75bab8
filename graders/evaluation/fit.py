"""Moves a head towards what labelled examples say, and judges each by a fit that left it out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from graders.judge.heads import Head
from graders.outcomes import Vector, decode_state, encode_state

Floats = NDArray[np.float64]

# How far each kind of weight is expected to lie from where it starts, as a standard deviation.
_CUT, _HINT, _ANSWER = 3.0, 1.0, 0.7


@dataclass(frozen=True)
class Example:
    """The evidence on one question about one trace, and whether the question holds."""

    holds: bool
    hints: dict[str, float] = field(default_factory=dict)
    state: Vector | None = None
    answer: float | None = None
    group: str = ""
    """Examples of one group, such as twin scenes, are never parted between fitting and testing."""
    offset: float = 0.0
    """Log-odds that the head being fitted has no part in."""
    second: float | None = None
    """The second model's log-odds. They count where the head leaves doubt, and are not fitted."""
    others: tuple["Example", ...] = ()
    """The trace's other windows and moments. The question holds of the trace if it does of any."""

    def worst(self, head: Head) -> "Example":
        return max((self, *self.others), key=lambda look: look.margin(head))

    def margin(self, head: Head) -> float:
        return self.offset + head.margin(head.cue(self.hints), self.state, self.answer)


def logistic(
    columns: Floats, holds: Sequence[bool], offset: Floats, spreads: Floats, *, balanced: bool
) -> Floats:
    """The likeliest weights, under a normal prior around zero with these standard deviations."""
    signs, scaled = np.where(holds, 1.0, -1.0), columns * spreads
    share = np.where(holds, np.mean(holds), 1 - np.mean(holds))
    worth = 0.5 / share if balanced else np.ones(len(signs))

    def loss(weights: Floats) -> tuple[float, Floats]:
        wrong = -signs * (offset + scaled @ weights)
        gradient = weights - scaled.T @ (worth * signs * expit(wrong))
        return float(worth @ np.logaddexp(0, wrong) + weights @ weights / 2), gradient

    found = minimize(loss, np.zeros(len(spreads)), jac=True, method="L-BFGS-B")
    return np.asarray(found.x * spreads)


def adjust(
    head: Head,
    examples: Sequence[Example],
    *,
    balanced: bool = True,
    state_spread: float = 0.0,
) -> Head:
    """The head with its cut and weights refitted. With a spread, it learns from states too."""
    if len({example.holds for example in examples}) < 2:
        return head
    hints = head.hints
    known = [example.state for example in examples if example.state is not None]
    whole = state_spread and len(known) == len(examples)
    states = np.array(known, dtype=float) if whole else np.zeros((len(examples), 0))
    centre = states.mean(axis=0)
    # The floor keeps a dimension that hardly moves from having its rounding errors amplified.
    unit = (states.std(axis=0) + 0.1 * (states - centre).std()) * len(centre) ** 0.5 if whole else 1

    answers = [0.0 if e.answer is None else e.answer - head.answer_cut for e in examples]
    present = [[e.hints.get(name, 0.0) for name in hints] for e in examples]
    columns = np.column_stack([np.ones(len(examples)), answers, present, (states - centre) / unit])
    spreads = np.array([_CUT, _ANSWER, *[_HINT] * len(hints), *[state_spread] * len(centre)])
    offset = np.array([example.margin(head) for example in examples])
    shift, answer, *rest = logistic(
        columns, [example.holds for example in examples], offset, spreads, balanced=balanced
    )

    changes: dict[str, object] = {
        "cut": float(head.cut - shift),
        "hints": {name: round(hints[name] + by, 3) for name, by in zip(hints, rest, strict=False)},
        # A model that answers wrongly more often than not is ignored, and not turned round.
        "answer_weight": round(max(0.0, head.answer_weight + answer), 3),
    }
    if whole:
        before = 0.0 if head.state_weights is None else head.state_weights
        changes["state"] = state = encode_state(before + np.array(rest[len(hints) :]) / unit)
        changes["cut"] = float(head.cut - shift + centre @ (decode_state(state) - before))
    return Head(**head.model_dump() | changes)


FOLDS = 5
Places = NDArray[np.intp]


def by_group(examples: Sequence[Example], seed: int = 0) -> list[int]:
    """A fold for each example. Groups are dealt in turn, so that each fold gets both classes."""
    sizes, holding = (
        Counter(e.group for e in examples),
        Counter(e.group for e in examples if e.holds),
    )
    groups = sorted(sizes)
    np.random.default_rng(seed).shuffle(groups)
    groups.sort(key=lambda group: holding[group] / sizes[group])
    fold_of = {group: number % FOLDS for number, group in enumerate(groups)}
    return [fold_of[example.group] for example in examples]


def splits(folds: Sequence[object]) -> Iterator[tuple[Places, Places]]:
    """For each fold, the places of the examples to fit on and of those to judge."""
    names = np.array(folds)
    for name in np.unique(names):
        yield np.flatnonzero(names != name), np.flatnonzero(names == name)
