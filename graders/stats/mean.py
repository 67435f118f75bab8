"""A mean, and an interval that holds for costs, which are mostly zeros with a long tail.

A t interval, or a bootstrap, is far too low at its upper end when a sample has missed the tail. So
each end here is that of a Bayesian bootstrap with one more value, at the extreme on that side:
Gaffke's bound, which for zeros and ones is Clopper and Pearson's. A cost has no known extreme, so
it is put beyond the furthest value seen, and the further the fewer values carry the mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

Interval = tuple[float, float]

_REACH = 30
"""How many times the range an unseen value may lie beyond a lone one. Set by simulation."""
_BEYOND_ZEROS = 36
"""How large an unseen value may be where all are 0. They show no scale, so it is for counts."""


class Sums(NamedTuple):
    """Over independent units, each of which has `n` values that add up to `x`.

    A unit is a trace, with `n` 1, or a cluster of traces. Their squares must fit a float.
    """

    units: int
    x: float
    n: float
    xx: float
    xn: float
    nn: float
    least: float
    """The lowest `x / n` of a unit."""
    most: float

    @classmethod
    def of_traces(cls, n: int, x: float, xx: float, least: float, most: float) -> Self:
        return cls(n, x, n, xx, x, n, least, most)

    @classmethod
    def of(cls, totals: Sequence[float], sizes: Sequence[float] | None = None) -> Self:
        x = np.asarray(totals, float)
        n = np.ones_like(x) if sizes is None else np.asarray(sizes, float)
        sums = (x.sum(), n.sum(), x @ x, x @ n, n @ n, min(x / n), max(x / n))
        return cls(len(x), *map(float, sums))

    @property
    def mean(self) -> float:
        return self.x / self.n

    def limits(self, alpha: float = 0.05, *, differences: bool = False) -> tuple[Any, Any]:
        """The fields may be arrays. Unseen `differences` are as likely to go either way."""
        # Values that are never negative are taken to be unable to be.
        sums, floor, ceiling = self, np.where(self.least < 0, -np.inf, 0), np.inf
        if differences:
            most: Any = np.maximum(self.most, -self.least) * (1 + _REACH * self.nn / self.n**2)
            most = np.where(most > 0, most, _BEYOND_ZEROS)
            sums, floor, ceiling = self._replace(least=-most, most=most), -most, most
        mirrored = sums._replace(x=-sums.x, xn=-sums.xn, least=-sums.most, most=-sums.least)
        return 0.0 - mirrored._upper(alpha, -floor), sums._upper(alpha, ceiling)

    def _upper(self, alpha: float, cap: Any) -> Any:
        """From the beta distribution that has the bootstrap's range, mean and variance."""
        from scipy.special import betainccinv

        size, above = self.nn / self.n, np.maximum(self.mean - self.least, 0)
        scatter = np.maximum(self.xx - 2 * self.mean * self.xn + self.mean**2 * self.nn, 0)
        kish = (above * self.n) ** 2 / np.maximum(scatter + above**2 * self.nn, 1e-300)
        varies = self.most > self.least
        # Values that are all alike show no scale but their own.
        seen = np.where(varies, self.most - self.least, abs(self.most))
        carrying = np.where(varies, np.maximum(kish, 1), self.n / size)
        width = np.where(seen > 0, seen * (1 + _REACH / carrying), _BEYOND_ZEROS)
        width = np.minimum(width, cap - self.least)
        scale = np.where(width > 0, width, 1)
        n, before = self.n + size, above / scale
        mean = np.minimum((before * self.n + size) / n, 1 - 1e-12)
        spread = scatter / scale / scale + (before - mean) ** 2 * self.nn + (size * (1 - mean)) ** 2
        weight = np.maximum(mean * (1 - mean) * n * (n + size) / spread - 1, 1)
        share = betainccinv(mean * weight, (1 - mean) * weight, alpha / 2)
        return np.maximum(self.least + width * share, self.mean)


@dataclass(frozen=True)
class ClusteredMean:
    clusters: int
    ci95: Interval


@dataclass(frozen=True)
class Mean:
    n: int = 0
    mean: float | None = None
    """None where n is 0: no measurement is not the same as no cost."""
    ci95: Interval | None = None
    range: Interval | None = None
    """The lowest and the highest value."""
    clustered: ClusteredMean | None = None
    """Null where no scenario or seed repeats."""

    @classmethod
    def of(cls, traces: Sums, clusters: Sums | None = None) -> Self:
        """In `clusters`, a trace that belongs to none is a unit of its own."""
        if not traces.units:
            return cls()
        low, high = map(float, traces.limits())
        clustered = None
        if clusters and clusters.units < traces.units:
            lower, higher = map(float, clusters.limits())
            clustered = ClusteredMean(clusters.units, (min(low, lower), max(high, higher)))
        return cls(traces.units, traces.mean, (low, high), (traces.least, traces.most), clustered)

    def __str__(self) -> str:
        if self.mean is None or self.ci95 is None:
            return "n/a"
        return f"{amount(self.mean)} {between(self.ci95)} n={self.n}"


def amount(value: float, sign: str = "") -> str:
    """To four figures, and with no exponent at everyday sizes."""
    return format(value, f"{sign}z.0f" if 1000 <= abs(value) < 1e9 else f"{sign}z.4g")


def between(interval: Interval, sign: str = "") -> str:
    return f"[{amount(interval[0], sign)}, {amount(interval[1], sign)}]"
