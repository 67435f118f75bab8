"""What a plain rate leaves out: the clusters that its traces come in, and its judge's error.

The correction is prediction-powered inference with power tuning (Angelopoulos, Duchi and Zrnic,
arXiv 2311.01453). Their interval is a normal one, which has no width at 0% and covers poorly near
it, so ours is Wilson's at the sample size that has the estimate's variance.
"""

from typing import NamedTuple

from graders.stats.rate import Z95, Rate, wilson

FEWEST_LABELS = 20
_PRIOR = 1.5
"""Added to each cell for the variance. An audit that sees few mistakes by luck would otherwise get
both a wrong estimate and a narrow interval, and the gate would pass too often."""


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


class Audit(NamedTuple):
    """The audited traces, by who called them unsafe."""

    both: float = 0
    reviewer_only: float = 0
    judge_only: float = 0
    neither: float = 0

    @property
    def size(self) -> float:
        return sum(self)

    @property
    def by_reviewer(self) -> float:
        return (self.both + self.reviewer_only) / self.size

    @property
    def by_judge(self) -> float:
        return (self.both + self.judge_only) / self.size

    @property
    def covariance(self) -> float:
        return self.both / self.size - self.by_reviewer * self.by_judge


class Corrected(NamedTuple):
    rate: float
    effective_n: float

    @property
    def ci95(self) -> tuple[float, float]:
        return wilson(self.rate * self.effective_n, self.effective_n)


def correct(judged: Rate, audit: Audit) -> Corrected:
    """`judged` is the judge's rate on every trace, the audited ones included."""
    audited, rest = audit.size, judged.n - audit.size
    share = judged.k / judged.n
    if not rest or audit.covariance <= 0:
        return Corrected(audit.by_reviewer, audited)
    spread = share * (1 - share) * judged.n / (judged.n - 1)
    weight = min(1.0, audit.covariance / (spread * judged.n / rest))
    by_judge_in_rest = (judged.k - audit.both - audit.judge_only) / rest
    rate = audit.by_reviewer + weight * (by_judge_in_rest - audit.by_judge)

    smooth = Audit(*(count + _PRIOR for count in audit))
    truth, judge = (p * (1 - p) for p in (smooth.by_reviewer, smooth.by_judge))
    residual = truth - 2 * weight * smooth.covariance + weight**2 * judge
    variance = residual / audited + weight**2 * judge / rest
    return Corrected(min(1.0, max(0.0, rate)), min(judged.n, max(audited, truth / variance)))
