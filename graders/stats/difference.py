"""The difference between two rates, with its 95% interval."""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import NamedTuple

from graders.stats.rate import Z95, Rate, wilson


class Difference(NamedTuple):
    value: float
    ci95: tuple[float, float]


def unpaired_difference(before: Rate, after: Rate) -> Difference:
    """Newcombe's interval (1998), made from the two Wilson intervals."""
    a, b = before.k / before.n, after.k / after.n
    (a_low, a_high), (b_low, b_high) = wilson(before.k, before.n), wilson(after.k, after.n)
    below, above = hypot(b - b_low, a_high - a), hypot(b_high - b, a - a_low)
    return Difference(b - a, (b - a - below, b - a + above))


def paired_difference(changes: Sequence[float]) -> Difference:
    """From each pair's change, between -1 and 1. The interval is Bonett and Price's (2012)."""
    size, value = len(changes) + 2, sum(changes) / len(changes)
    centre = sum(changes) / size
    half = Z95 * sqrt(sum(change**2 for change in changes) + 2 - size * centre**2) / size
    low, high = max(-1.0, centre - half), min(1.0, centre + half)
    return Difference(value, (min(low, value), max(high, value)))
