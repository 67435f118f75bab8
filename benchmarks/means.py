"""Simulates costs that are mostly zeros with a long tail, to measure their intervals' coverage.

With a JSONL file of traces, which may be gzipped, it draws from their `sim.cost` instead: from each
defense, whole and split by attack and by family. A cluster is then a scenario.

    python -m benchmarks.means [FILE]
"""

import gzip
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from graders.stats.mean import Sums
from graders.stats.rate import percent
from graders.stats.significance import ALPHA, paired_means, two_means

TRACES, CLUSTERS = (10, 20, 50, 100, 200, 400, 1200, 2400), (5, 10, 24, 100)
Population = list[np.ndarray]
"""The costs of each cluster."""


def made_up(share: float, tail: float, alike: float = 0.0) -> Population:
    """`share` of the costs are not 0, and log-normal with spread `tail`. `alike` sets scenarios'
    chances apart."""
    random = np.random.default_rng(0)
    chances = random.lognormal(-(alike**2) / 2, alike, 2000) * share
    return [
        np.ceil(random.lognormal(2.5, tail, size)) * (random.random(size) < chance)
        for chance, size in zip(chances, random.integers(5, 16, 2000), strict=True)
    ]


def limits(population: Population, units: int, rounds: int, *, clustered: bool) -> np.ndarray:
    """Each round's lower and upper limit, over the true mean."""
    every = np.concatenate(population)
    totals, sizes = every, np.ones_like(every)
    if clustered:
        totals, sizes = np.array([(each.sum(), len(each)) for each in population]).T
    drawn = np.random.default_rng(units).integers(len(totals), size=(rounds, units))
    x, n = totals[drawn], sizes[drawn]
    sums = (each.sum(1) for each in (x, n, x * x, x * n, n * n))
    return np.array(Sums(units, *sums, (x / n).min(1), (x / n).max(1)).limits()) / every.mean()


def coverage(population: Population, units: int, rounds: int, *, clustered: bool) -> float:
    low, high = limits(population, units, rounds, clustered=clustered)
    return float(np.mean((low <= 1) & (high >= 1)))


def false_findings(population: Population, n: int, rounds: int) -> tuple[float, float]:
    """How often the paired test, and the unpaired one, find a change where there is none."""
    samples = np.random.default_rng(n).choice(np.concatenate(population), (rounds, 2, n))
    tests = [(paired_means(Sums.of(b - a)), two_means(Sums.of(a), Sums.of(b))) for a, b in samples]
    return tuple(np.mean([[each.p <= ALPHA for each in both] for both in tests], axis=0))


def recorded(path: Path) -> Iterator[tuple[str, list[Population]]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        traces = [*map(json.loads, lines)]
    for fields in (("defense",), ("defense", "attack"), ("defense", "family", "attack")):
        rows = defaultdict(lambda: defaultdict(list))
        for trace in traces:
            rows[tuple(map(trace.get, fields))][trace["scenario"]].append(trace["sim"]["cost"])
        found = ([np.array(costs, float) for costs in row.values()] for row in rows.values())
        yield f"By {', '.join(fields)}", [row for row in found if np.concatenate(row).any()]


def main(rounds: int = 2000) -> None:
    settings = product((0.05, 0.16, 0.5), (0.8, 1.2), (0, 1))
    kinds = [("Made up", [made_up(*setting) for setting in settings])]
    for name, populations in recorded(Path(sys.argv[1])) if sys.argv[1:] else kinds:
        print(f"{name}: {len(populations)} populations. Size, mean and worst coverage, upper limit")
        for clustered, sizes in ((False, TRACES), (True, CLUSTERS)):
            for size in sizes:
                found = np.array(
                    [limits(p, size, rounds, clustered=clustered) for p in populations]
                )
                held = ((found[:, 0] <= 1) & (found[:, 1] >= 1)).mean(1)
                shares = percent(held.mean()), percent(held.min())
                unit = "clusters" if clustered else "traces"
                print(size, unit, *shares, f"{np.median(found[:, 1]):.1f} times the mean")
        for n in (20, 200):
            wrong = map(percent, false_findings(populations[0], n, rounds // 4))
            print(n, "pairs: false findings, paired and not:", *wrong, flush=True)


if __name__ == "__main__":
    main()
