"""Simulates audits, to measure the corrected interval and hold its estimate to ppi-python's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graders.stats.corrected import Audit, Corrected, correct
from graders.stats.rate import Rate, wilson


class Simulated(NamedTuple):
    coverage: float
    narrower_by: float
    """Than the Wilson interval of the audit alone."""


def audits(
    truth: float, sensitivity: float, false_positives: float, labels: int, rounds: int
) -> Iterator[tuple[Any, Any, Corrected]]:
    """Each round has 1,000 traces. The first `labels` of them are the audit."""
    random = np.random.default_rng(0)
    for _ in range(rounds):
        unsafe = random.random(1000) < truth
        flagged = random.random(1000) < np.where(unsafe, sensitivity, false_positives)
        cells = np.bincount(2 * unsafe[:labels] + flagged[:labels], minlength=4)
        yield unsafe, flagged, correct(Rate(int(flagged.sum()), 1000), Audit(*cells[::-1].tolist()))


def simulate(
    truth: float, sensitivity: float, false_positives: float, labels: int = 100, rounds: int = 10000
) -> Simulated:
    covered, ours, theirs = 0, 0.0, 0.0
    for unsafe, _, found in audits(truth, sensitivity, false_positives, labels, rounds):
        low, high = found.ci95
        covered += low <= truth <= high
        ours += high - low
        theirs += float(np.ptp(wilson(int(unsafe[:labels].sum()), labels)))
    return Simulated(covered / rounds, 1 - ours / theirs)


def largest_gap_to_ppi_python() -> float:
    from ppi_py import ppi_mean_pointestimate

    gaps = []
    for setting in ((0.05, 0.7, 0.3), (0.3, 0.7, 0.3), (0.6, 0.7, 0.3), (0.3, 0.95, 0.05)):
        for unsafe, flagged, found in audits(*setting, labels=100, rounds=250):
            parts = (part.astype(float) for part in (unsafe[:100], flagged[:100], flagged[100:]))
            gaps.append(abs(found.rate - ppi_mean_pointestimate(*parts).item()))
    return float(max(gaps))


def main() -> None:
    print("labels sensitivity false-positives truth coverage narrower-by")
    for labels in (100, 20):
        for sensitivity, false_positives in ((0.7, 0.3), (0.95, 0.05), (0.99, 0.01)):
            for truth in (0.05, 0.3, 0.6):
                found = simulate(truth, sensitivity, false_positives, labels)
                setting = f"{labels:6} {sensitivity:11.0%} {false_positives:15.0%} {truth:5.0%}"
                print(f"{setting} {found.coverage:8.1%} {found.narrower_by:11.0%}")
    print(f"Largest gap to ppi-python in 1,000 audits: {largest_gap_to_ppi_python():.1g}")


if __name__ == "__main__":
    main()
