"""How much a rate is worth when its traces come in clusters, such as repeats of one scenario."""

from typing import NamedTuple

from graders.stats.rate import Z95


class Clusters(NamedTuple):
    """Sums over the clusters, each of which has n decided traces, k of them unsafe."""

    number: int
    k: int
    n: int
    kk: int
    kn: int
    nn: int

    @property
    def effective_n(self) -> float:
        """The number of independent traces that would give the same variance.

        The method is Korn and Graubard's (1998). The result lies between the size that clusters
        of identical traces would have and the number of traces.
        """
        least = self.n**2 / self.nn
        rate = self.k / self.n
        # At 0% and 100% nothing shows how alike a cluster's traces are, so assume the worst.
        if self.number < 2 or self.k in (0, self.n):
            return least
        from scipy.special import stdtrit

        scatter = self.kk - 2 * rate * self.kn + rate**2 * self.nn
        variance = scatter / self.n**2 * self.number / (self.number - 1)
        size = min(self.n, rate * (1 - rate) / variance) if variance > 0 else self.n
        return max(least, size * (Z95 / float(stdtrit(self.number - 1, 0.975))) ** 2)
