"""Exact tests, and corrections for making many of them. SciPy is loaded on first use."""

from collections.abc import Sequence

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
