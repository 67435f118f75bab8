"""Exact tests with their intervals, and corrections for making many. SciPy loads on first use.

The intervals are melded from Clopper and Pearson's. Counts may be fractional, as effective ones
are. SciPy is loaded on first use.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graders.stats.rate import Rate

ALPHA = 0.05


def fisher_p(a: Rate, b: Rate, *, one_sided: bool = False) -> float | None:
    """Whether two independent rates differ; or, one-sided, whether `a` is the higher."""
    if not a.n or not b.n:
        return None
    from scipy.stats import fisher_exact

    table = [[a.k, a.n - a.k], [b.k, b.n - b.k]]
    return float(fisher_exact(table, alternative="greater" if one_sided else "two-sided").pvalue)


def mcnemar_p(up: int, down: int) -> float:
    """Exact and two-sided, from the pairs that changed each way."""
    from scipy.stats import binomtest

    return float(binomtest(up, up + down).pvalue) if up + down else 1.0


def benjamini_hochberg(p_values: Sequence[float | None]) -> list[float | None]:
    """q-values. A None is a test that could not be made, and does not count."""
    made = [p for p in p_values if p is not None]
    if not made:
        return list(p_values)
    from scipy.stats import false_discovery_control

    adjusted = iter(false_discovery_control(made).tolist())
    return [None if p is None else next(adjusted) for p in p_values]


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusted p-values. A None is a test that could not be made, and does not count."""
    made = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted, highest = list(p_values), 0.0
    for rank, (p, index) in enumerate(made):
        adjusted[index] = highest = max(highest, min(1.0, (len(made) - rank) * p))
    return adjusted


Floats = NDArray[np.float64]

_SCORES = np.linspace(-5, 5, 101)
_MASS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


class Tested(NamedTuple):
    p: float
    ci95: tuple[float, float]


class _Beta(NamedTuple):
    """All of it lies at 0 where `a` is 0, and at 1 where `b` is."""

    a: float
    b: float

    def below(self, x: Floats | float) -> Floats:
        from scipy.special import betainc

        if self.a <= 0 or self.b <= 0:
            return np.asarray(np.greater(x, float(self.b <= 0)), dtype=np.float64)
        return np.asarray(betainc(self.a, self.b, np.clip(x, 0, 1)))

    def nodes(self) -> Floats:
        """The points that `_MASS` weighs, to take a mean over the distribution."""
        from scipy.special import betaincinv, ndtr

        if self.a <= 0 or self.b <= 0:
            return np.full_like(_SCORES, self.b <= 0)
        return np.asarray(betaincinv(self.a, self.b, ndtr(_SCORES)))

    @property
    def variance(self) -> float:
        return self.a * self.b / (self.a + self.b) ** 2 / (self.a + self.b + 1)


def _at_least(k: float, n: float) -> _Beta:
    return _Beta(k, n - k + 1)


def _at_most(k: float, n: float) -> _Beta:
    return _Beta(k + 1, n - k)


@lru_cache(maxsize=4096)
def two_rates(k_a: float, n_a: float, k_b: float, n_b: float) -> Tested:
    """B less A, by Fisher's test with its tail doubled (Fay, Proschan and Brittain, 2015)."""
    rise = _excess(_at_least(k_b, n_b), _at_most(k_a, n_a))
    fall = _excess(_at_least(k_a, n_a), _at_most(k_b, n_b))
    p = min(1.0, 2 * rise(0), 2 * fall(0))
    return Tested(p, (_lower_limit(rise), -_lower_limit(fall)))


@lru_cache(maxsize=4096)
def pairs(up: float, down: float, changed: float, n: float) -> Tested:
    """The share that rose less the share that fell, by McNemar's test (Fay and Lumbard, 2021).

    `up` and `down` give the direction, and `changed` of `n` the size. Where all pairs weigh the
    same, `changed` is `up + down`.
    """

    def one_way(along: float) -> tuple[float, float]:
        share = _at_least(along, up + down)
        p = float(share.below(0.5))
        size = (_at_least if p <= ALPHA / 2 else _at_most)(changed, n)
        sizes = np.maximum(size.nodes(), 1e-300)
        if along <= 0:
            return p, _lower_limit(lambda x: 1 - float(size.below(-x)))
        return p, _lower_limit(lambda x: float(_MASS @ share.below((x / sizes + 1) / 2)))

    (p_rise, low), (p_fall, high) = one_way(up), one_way(down)
    return Tested(min(1.0, 2 * p_rise, 2 * p_fall), (low, -high))


def _excess(first: _Beta, second: _Beta) -> Callable[[float], float]:
    """The distribution function of `first - second`, as a mean over the narrower of the two."""
    if second.variance <= first.variance:
        seconds = second.nodes()
        return lambda x: float(_MASS @ first.below(seconds + x))
    firsts = first.nodes()
    return lambda x: float(_MASS @ (1 - second.below(firsts - x)))


def _lower_limit(below: Callable[[float], float]) -> float:
    from scipy.optimize import brentq

    if below(-1 + 1e-9) >= ALPHA / 2:
        return -1.0
    return float(brentq(lambda x: below(x) - ALPHA / 2, -1, 1, xtol=1e-9))
