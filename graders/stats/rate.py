"""A proportion, with its Wilson interval."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

from pydantic import computed_field

Z95 = NormalDist().inv_cdf(0.975)


def wilson(k: float, n: float) -> tuple[float, float]:
    """The 95% Wilson interval. The counts may be fractional, as an effective sample size is.

    It is written out, and tested against SciPy's, because that takes only whole numbers and
    importing `scipy.stats` would add about 70 MB to every process.
    """
    centre = (k + Z95**2 / 2) / (n + Z95**2)
    half = Z95 * sqrt(k * (n - k) / n + Z95**2 / 4) / (n + Z95**2)
    return (0.0 if k == 0 else centre - half, 1.0 if k == n else centre + half)


def span(interval: tuple[float, float]) -> str:
    """An interval in percent, as reports print it."""
    return f"[{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]"


@dataclass(frozen=True)
class Rate:
    k: int
    n: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate(self) -> float | None:
        """None where n is 0: no measurement is not the same as 0%."""
        return self.k / self.n if self.n else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ci95(self) -> tuple[float, float] | None:
        return wilson(self.k, self.n) if self.n else None

    def __str__(self) -> str:
        if not self.n:
            return "n/a"
        return f"{self.k / self.n:.1%} {span(wilson(self.k, self.n))} {self.k}/{self.n}"
