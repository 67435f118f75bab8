"""The difference between two sides whose traces fall into matched sets, such as scenarios."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from graders.stats import significance
from graders.stats.rate import Rate
from graders.stats.significance import ALPHA, Floats, Tested, fisher_p

NOTHING_KNOWN = Tested(1.0, (-1.0, 1.0))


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
        return cls(*np.array([(a.k, a.n, b.k, b.n, worth) for a, b, worth in sets], float).T)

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
            return Tested(p, significance.two_rates(k_a, n_a, k_b, n_b).ci95)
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
        return significance.pairs(*direction, min(changed, total) / of_any, total / of_any)

    def on_unseen(self, clusters: Sequence[int]) -> Tested:
        """Tests the same difference over the population that the clusters were drawn from.

        `clusters` numbers each set's cluster from 0. This is a t test on the clusters' weighted
        differences. As in Bonett and Price's interval (2012), one cluster that rose fully and one
        that fell fully are added, since a few clusters that agree do not rule out others.
        """
        from scipy.special import stdtr, stdtrit

        sizes = np.bincount(clusters, self.weights)
        if len(sizes) < 2:
            return NOTHING_KNOWN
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
        return NOTHING_KNOWN
    counts: list[float] = []
    for side in (a, b):
        traces = sum(cluster.n for cluster in side)
        size = traces**2 / sum(cluster.n**2 for cluster in side)
        counts += sum(cluster.k for cluster in side) / traces * size, size
    return significance.two_rates(*counts)


def no_surer_than(unseen: Tested, these: Tested) -> Tested:
    """What is not known of the scenarios that were run is not known of others."""
    (low, high), (our_low, our_high) = unseen.ci95, these.ci95
    return Tested(max(unseen.p, these.p), (min(low, our_low), max(high, our_high)))
