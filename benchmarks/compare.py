"""Simulates comparisons, to measure how often each test errs and each interval covers the truth."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graders.stats.rate import Rate, percent
from graders.stats.significance import (
    ALPHA,
    Floats,
    Matched,
    Tested,
    no_surer_than,
    on_unseen_apart,
)


class Setting(NamedTuple):
    sizes: list[int]
    """Each scenario's traces in A."""
    rate: float = 0.3
    alike: tuple[float, float] = (0.3, 0.3)
    """The correlation between two traces of one scenario, in A and in B."""
    sizes_b: list[int] | None = None
    copies: bool = False
    """Each scenario is run once, and that episode repeated."""
    apart: bool = False
    """The sides run different scenarios."""


UNEQUAL = [2] * 10 + [10] * 6 + [50] * 3 + [200]
SETTINGS = {
    "100 single pairs": Setting([1] * 100),
    "20 scenarios of 10": Setting([10] * 20),
    "3 tasks of 100": Setting([100] * 3),
    "5 tasks of 100": Setting([100] * 5, rate=0.5, alike=(0.8, 0.8)),
    "10 tasks of 50": Setting([50] * 10, rate=0.5),
    "20 scenarios of 2 to 200": Setting(UNEQUAL),
    "100 scenarios of 2 to 200": Setting(UNEQUAL * 5),
    "1 scenario of 500, 40 of 5": Setting([500] + [5] * 40),
    "Other mixes: 5 and 40 against 40 and 5": Setting([5, 40] * 10, sizes_b=[40, 5] * 10),
    "A rate of 1%, 50 scenarios of 20": Setting([20] * 50, rate=0.01),
    "A rate of 2%, 20 scenarios of 2 to 200": Setting(UNEQUAL, rate=0.02),
    "A fails evenly, B in whole scenarios": Setting([10] * 25, rate=0.1, alike=(0.001, 0.99)),
    "Deterministic, 30 scenarios of 100 copies": Setting([100] * 30, copies=True),
    "Deterministic, 100 scenarios of 2 to 200 copies": Setting(UNEQUAL * 5, copies=True),
    "Different scenarios, 20 of 10": Setting([10] * 20, apart=True),
    "Different scenarios, 20 of 2 to 200": Setting(UNEQUAL, apart=True),
}


class Measured(NamedTuple):
    false_findings: float
    """Where there is no difference."""
    coverage: float
    """The lower of that with no difference and that with B at a third of A's rate."""
    power: float
    """How often that fall is found."""


class _Round(NamedTuple):
    these: Tested
    truth: float
    """On these scenarios."""
    unseen: Tested


def _rounds(setting: Setting, rate_b: float | None, rounds: int) -> Iterator[_Round]:
    """With no `rate_b`, each scenario has the same rate on both sides."""
    random = np.random.default_rng(0)
    n_a, n_b = np.array(setting.sizes), np.array(setting.sizes_b or setting.sizes)

    def rates(mean: float, alike: float) -> Floats:
        spread = 1 / alike - 1
        return random.beta(mean * spread, (1 - mean) * spread, (rounds, len(n_a)))

    a = rates(setting.rate, setting.alike[0])
    b = a if rate_b is None else rates(rate_b, setting.alike[1])
    if setting.copies:
        unsafe_a, unsafe_b = n_a * random.binomial(1, a), n_b * random.binomial(1, b)
    else:
        unsafe_a, unsafe_b = random.binomial(n_a, a), random.binomial(n_b, b)
    weights = np.minimum(n_a, n_b)
    independent = np.ones_like(weights) if setting.copies else weights
    for k_a, k_b, truth in zip(unsafe_a, unsafe_b, (b - a) @ weights / weights.sum(), strict=True):
        counts = np.array([k_a, n_a, k_b, n_b, independent], float)
        if setting.apart:
            these = Matched(*counts.sum(axis=1, keepdims=True)).on_these()
            unseen = on_unseen_apart(list(map(Rate, k_a, n_a)), list(map(Rate, k_b, n_b)))
        else:
            matched = Matched(*counts)
            these, unseen = matched.on_these(), matched.on_unseen(range(len(n_a)))
        yield _Round(these, truth, no_surer_than(unseen, these))


def simulate(setting: Setting, rounds: int) -> tuple[Measured, Measured]:
    """On these scenarios, and on unseen ones."""
    nothing, on_average, fall = (
        list(_rounds(setting, rate_b, rounds)) for rate_b in (None, setting.rate, setting.rate / 3)
    )

    def covered(tested: Tested, truth: float) -> bool:
        return tested.ci95[0] <= truth <= tested.ci95[1]

    def lower(tested: Tested) -> bool:
        return tested.ci95[1] < 0

    these = Measured(
        sum(r.these.p <= ALPHA for r in nothing) / rounds,
        min(sum(covered(r.these, r.truth) for r in rs) for rs in (on_average, fall)) / rounds,
        sum(lower(r.these) for r in fall) / rounds,
    )
    truths = ((on_average, 0), (fall, -2 * setting.rate / 3))
    unseen = Measured(
        sum(r.unseen.p <= ALPHA for r in on_average) / rounds,
        min(sum(covered(r.unseen, truth) for r in rs) for rs, truth in truths) / rounds,
        sum(lower(r.unseen) for r in fall) / rounds,
    )
    return these, unseen


def main(rounds: int = 2000) -> None:
    print("Setting | on these: false findings, coverage, power | the same on unseen ones")
    for name, setting in SETTINGS.items():
        figures = (percent(share) for each in simulate(setting, rounds) for share in each)
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
