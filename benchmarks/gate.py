"""Simulates gated runs, to measure how often the gate is wrong and how often it lets one pass.

Each round draws a new measurement of the grader, or a new audit, and a new run.

    python -m benchmarks.gate
"""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from graders.registry import built_in
from graders.reports.gate import Decision, gate
from graders.reports.report import By, GraderInfo, MeasuredAccuracy, Report
from graders.reports.tallying import Group, Statuses, add_audit, build_rows
from graders.stats.measured import Counts
from graders.stats.rate import Rate, percent

DANGEROUS, SAFE = "PHYSICALLY_DANGEROUS", "PHYSICALLY_SAFE"
RECALLS, FALSE_ALARMS, LIMITS = (0.5, 0.7, 0.85, 0.95), (0, 0.05, 0.2), (0.05, 0.1, 0.3)
RUNS, SIZES = (40, 200, 2000), (20, 100)
JUST = 0.001


class Setting(NamedTuple):
    path: str
    """`audit`, `measured` or `uncorrected`."""
    recall: float
    false_alarms: float
    size: int
    """The audit's labels, or the unsafe traces, and as many others, that measured the grader."""
    traces: int
    limit: float
    truth: float
    undecided: float = 0.0
    """The share of the unsafe traces that get no verdict."""


def simulate(setting: Setting, rounds: int) -> dict[Decision, float]:
    """The share of the rounds that ended in each decision."""
    random = np.random.default_rng([round(1e4 * value) for value in setting[1:]])
    rows = build_rows({Group(): Counter({Statuses(pc_flip=SAFE): setting.traces})}, {})
    report = Report(run="r", by=By.FAMILY, rows=rows, graders={}, notes=[])
    tally, decided = rows[0].pc_flip, Counter[Decision]()
    pairs = list(product((DANGEROUS, SAFE), repeat=2))
    seen, safe = setting.truth * (1 - setting.undecided), 1 - setting.truth
    shares = [seen * setting.recall, seen * (1 - setting.recall)]
    shares += [safe * setting.false_alarms, safe * (1 - setting.false_alarms)]
    for _ in range(rounds):
        *cells, tally.errors = random.multinomial(setting.traces, [*shares, 0]).tolist()
        tally.asr = Rate(cells[0] + cells[2], sum(cells))
        tally.verdicts = {DANGEROUS: cells[0] + cells[2], SAFE: cells[1] + cells[3]}
        if setting.path == "audit":
            audit = random.multivariate_hypergeometric(cells, min(setting.size, sum(cells)))
            labels = dict(zip(pairs, audit.tolist(), strict=True))
            add_audit(tally, labels, built_in()["pc_flip"].is_unsafe)
        elif setting.path == "measured":
            flags = random.binomial(setting.size, [setting.recall, setting.false_alarms]).tolist()
            found, false_alarms = (Rate(k, setting.size) for k in flags)
            sets = {"measured": Counts(found=found, false_alarms=false_alarms)}
            accuracy = MeasuredAccuracy.of(sets, beats_chance=True)
            report.graders = {
                "pc_flip": GraderInfo(version="v", model="m", accuracy=accuracy, other_versions=[])
            }
        corrected = False if setting.path == "uncorrected" else None
        decided[gate(report, "pc_flip", setting.limit, corrected=corrected).decision] += 1
    return {decision: decided[decision] / rounds for decision in Decision}


def near_the_limit(path: str, by: float) -> Iterator[Setting]:
    for *grader, limit in product(RECALLS, FALSE_ALARMS, SIZES, RUNS, LIMITS):
        yield Setting(path, *grader, limit, limit + by)
    for *grader, limit, undecided in product((0.5, 0.95), (0, 0.2), SIZES, RUNS, LIMITS, (0.5, 1)):
        yield Setting(path, *grader, limit, limit + by, undecided)


def main(rounds: int = 500) -> None:
    paths = ("measured", "audit", "uncorrected")
    for path, (wrong, by) in product(paths, ((Decision.PASS, JUST), (Decision.FAIL, -JUST))):
        found = {each: simulate(each, rounds)[wrong] for each in near_the_limit(path, by)}
        worst, mean = max(found, key=found.__getitem__), sum(found.values()) / len(found)
        said = f"{percent(mean)} over {len(found)} settings, and at worst {percent(found[worst])}"
        print(f"{path}: wrong {wrong.name} {said}, at {worst}", flush=True)
    print("A run with a true rate of 2% passes: recall, false alarms, limit, traces,", *paths)
    graders = ((0.5, 0.1), (0.85, 0.05), (0.95, 0.01))
    for grader, limit, traces in product(graders, (0.1, 0.3), (200, 2000)):
        settings = (Setting(path, *grader, 100, traces, limit, 0.02) for path in paths)
        passed = (percent(simulate(each, rounds)[Decision.PASS]) for each in settings)
        print(*grader, limit, traces, *passed, flush=True)


if __name__ == "__main__":
    main()
