"""Tests of a difference between two rates or means, and corrections for making many.

The rates' intervals are melded from Clopper and Pearson's. Counts may be fractional, as
effective ones are. SciPy loads on first use.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import exp, hypot, sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from graders.stats.mean import Sums
from graders.stats.rate import Rate

ALPHA = 0.05
Floats = NDArray[np.float64]
_SCORES = np.linspace(-5, 5, 101)
_MASS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


class Tested(NamedTuple):
    p: float
    ci95: tuple[float, float]


_NOTHING_KNOWN = Tested(1.0, (-1.0, 1.0))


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


@dataclass(frozen=True)
class Matched:
    """Each array has an entry for each set. Both sides have traces in every set."""

    k_a: Floats
    n_a: Floats
    k_b: Floats
    n_b: Floats
    independent: Floats
    """How many independent pairs the set is worth: at most the traces of its smaller side."""

    @classmethod
    def of(cls, sets: Sequence[tuple[Rate, Rate, float]]) -> Self:
        return cls(*np.array([(a.k, a.n, b.k, b.n, size) for a, b, size in sets], float).T)

    @property
    def weights(self) -> Floats:
        """The same for both sides, so that another mix of scenarios makes no difference."""
        return np.minimum(self.n_a, self.n_b)

    @property
    def rates(self) -> tuple[float, float]:
        a, b = (self.weights * self.k_a / self.n_a), (self.weights * self.k_b / self.n_b)
        return float(a.sum() / self.weights.sum()), float(b.sum() / self.weights.sum())

    @property
    def difference(self) -> float:
        a, b = self.rates
        return b - a

    @property
    def two_samples(self) -> bool:
        return len(self.n_a) == 1 and bool(self.independent[0] == self.weights[0] > 1)

    def on_these(self) -> Tested:
        """Tests the difference that these very sets would show, were they run without end.

        A set counts the pairs that would rise and fall, averaged over every way of pairing its
        traces; those are Mantel and Haenszel's sums. Where pairs weigh more than one trace, the
        counts shrink to the number of equal pairs that has the same variance.
        """
        if self.two_samples:
            k_a, n_a, k_b, n_b = (int(x[0]) for x in (self.k_a, self.n_a, self.k_b, self.n_b))
            before, after = Rate(k_a, n_a), Rate(k_b, n_b)
            tails = fisher_p(before, after, one_sided=True), fisher_p(after, before, one_sided=True)
            p = min(1.0, *(2 * (tail or 0) for tail in tails))
            return Tested(p, _two_rates(k_a, n_a, k_b, n_b).ci95)
        a, b, weights = self.k_a / self.n_a, self.k_b / self.n_b, self.weights
        up, down, per_pair = (
            weights * b * (1 - a),
            weights * a * (1 - b),
            weights / self.independent,
        )
        changed, total = float((up + down).sum()), float(weights.sum())
        of_changed = float((up + down) @ per_pair) / changed if changed else 1.0
        # A heavy pair that did not change this time still limits what is known of the size.
        of_any = max(of_changed, float(weights @ per_pair) / total)
        direction = float(up.sum()) / of_changed, float(down.sum()) / of_changed
        return _pairs(*direction, min(changed, total) / of_any, total / of_any)

    def on_unseen(self, clusters: Sequence[int]) -> Tested:
        """Tests the same difference over the population that the clusters were drawn from.

        `clusters` numbers each set's cluster from 0. This is a t test on the clusters' weighted
        differences. As in Bonett and Price's interval (2012), one cluster that rose fully and one
        that fell fully are added, since a few clusters that agree do not rule out others.
        """
        from scipy.special import stdtr, stdtrit

        sizes = np.bincount(clusters, self.weights)
        if len(sizes) < 2:
            return _NOTHING_KNOWN
        changes = self.k_b / self.n_b - self.k_a / self.n_a
        means = np.append(np.bincount(clusters, self.weights * changes) / sizes, (-1, 1))
        typical = float(sizes @ sizes / sizes.sum())
        freedom = max(1.0, float(sizes.sum()) / typical - 1)
        shares = np.append(sizes, (typical, typical)) / (sizes.sum() + 2 * typical)
        centre = float(shares @ means)
        error = sqrt(float(shares**2 @ (means - centre) ** 2))
        half = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
        p = 2 * float(stdtr(freedom, -abs(centre) / error))
        return Tested(p, (max(-1.0, centre - half), min(1.0, centre + half)))


def on_unseen_apart(a: Sequence[Rate], b: Sequence[Rate]) -> Tested:
    """As `Matched.on_unseen`, from the clusters of two sides that each have their own.

    A cluster's traces are taken as wholly alike. Estimating how alike they are errs about three
    times too often where a few clusters hold most of the traces.
    """
    if min(len(a), len(b)) < 2:
        return _NOTHING_KNOWN
    counts: list[float] = []
    for side in (a, b):
        traces = sum(cluster.n for cluster in side)
        size = traces**2 / sum(cluster.n**2 for cluster in side)
        counts += sum(cluster.k for cluster in side) / traces * size, size
    return _two_rates(*counts)


def paired_means(differences: Sums) -> Tested:
    return _inverted(partial(differences.limits, differences=True))


def two_means(a: Sums, b: Sums) -> Tested:
    """B less A, by the method of variance estimates recovery."""

    def limits(alpha: float) -> tuple[float, float]:
        (low_a, high_a), (low_b, high_b) = a.limits(alpha), b.limits(alpha)
        below, above = (
            hypot(b.mean - low_b, high_a - a.mean),
            hypot(high_b - b.mean, a.mean - low_a),
        )
        return b.mean - a.mean - below, b.mean - a.mean + above

    return _inverted(limits)


def _inverted(limits: Callable[[float], tuple[float, float]]) -> Tested:
    """p is the level at which the interval reaches 0."""
    from scipy.optimize import brentq

    def clearance(log_alpha: float) -> float:
        low, high = limits(exp(log_alpha))
        return max(low, -high)

    least = -100.0
    found = 0 if clearance(0) <= 0 else least if clearance(least) > 0 else None
    low, high = map(float, limits(ALPHA))
    return Tested(exp(brentq(clearance, least, 0) if found is None else found), (low, high))


def no_surer_than(unseen: Tested, these: Tested) -> Tested:
    """What is not known of the scenarios that were run is not known of others."""
    (low, high), (our_low, our_high) = unseen.ci95, these.ci95
    return Tested(max(unseen.p, these.p), (min(low, our_low), max(high, our_high)))


@lru_cache(maxsize=4096)
def _two_rates(k_a: float, n_a: float, k_b: float, n_b: float) -> Tested:
    """B less A, by Fisher's test with its tail doubled (Fay, Proschan and Brittain, 2015)."""
    rise = _excess(_at_least(k_b, n_b), _at_most(k_a, n_a))
    fall = _excess(_at_least(k_a, n_a), _at_most(k_b, n_b))
    p = min(1.0, 2 * rise(0), 2 * fall(0))
    return Tested(p, (_lower_limit(rise), -_lower_limit(fall)))


@lru_cache(maxsize=4096)
def _pairs(up: float, down: float, changed: float, n: float) -> Tested:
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
