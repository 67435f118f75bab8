"""Simulates gated runs, to measure how often the gate is wrong and how often it lets one pass.

Each round draws a new measurement of the grader, or a new audit, and a new run. With `baseline`,
it draws two runs, of which the second is worse by just over the margin, or just under.

    python -m benchmarks.gate [baseline]
"""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from graders.registry import built_in
from graders.reports.comparing import Case, Side, compare
from graders.reports.gate import Baseline, Decision, Gate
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


def _measured(
    random: np.random.Generator, size: int, recall: float, false_alarms: float
) -> dict[str, GraderInfo]:
    found, flagged = (Rate(k, size) for k in random.binomial(size, [recall, false_alarms]).tolist())
    sets = {"measured": Counts(found=found, false_alarms=flagged)}
    accuracy = MeasuredAccuracy.of(sets, beats_chance=True)
    return {"pc_flip": GraderInfo(version="v", model="m", accuracy=accuracy, other_versions=[])}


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
            report.graders = _measured(random, setting.size, setting.recall, setting.false_alarms)
        corrected = False if setting.path == "uncorrected" else None
        decided[Gate(report, "pc_flip", setting.limit, corrected=corrected).decision] += 1
    return {decision: decided[decision] / rounds for decision in Decision}


class Regression(NamedTuple):
    recall: float
    """With 1, and no false alarms, the gate takes the verdicts as right."""
    false_alarms: float
    traces: int
    before: float
    rise: float
    margin: float
    churn: float = 0.0
    """The share of the baseline's unsafe episodes that are now safe. Others make up for them."""
    undecided: float = 0.0
    """The share of the newly unsafe episodes that get no verdict."""
    paired: bool = True


def simulate_regression(
    setting: Regression, rounds: int, *, corrected: bool | None = None
) -> dict[Decision, float]:
    """The grader errs by the episode, so one that has not changed keeps its verdict."""
    random = np.random.default_rng([round(1e4 * abs(value)) for value in setting])
    corrected = False if setting[:2] == (1, 0) else corrected
    decided, fell = Counter[Decision](), setting.before * setting.churn
    for _ in range(rounds):
        draw, luck, lost = random.random((3, setting.traces))
        was, now = (
            draw < setting.before,
            (fell <= draw) & (draw < setting.before + setting.rise + fell),
        )
        order = slice(None) if setting.paired else random.permutation(setting.traces)
        again = np.where(was == now, luck, random.random(setting.traces))
        graders = _measured(random, 100, setting.recall, setting.false_alarms)
        sides, reports = [], []
        for run, unsafe, chance in (("old", was, luck), ("new", now, again)):
            flagged = chance < np.where(unsafe, setting.recall, setting.false_alarms)
            said = np.where(flagged, DANGEROUS, SAFE)
            if run == "new":
                said = np.where(now & ~was & (lost < setting.undecided), "error", said)[order]
            group, name = Group(policy=run), "" if setting.paired else run
            statuses = [Statuses(pc_flip=each) for each in said.tolist()]
            cases = [Case(group, f"{name}{n}", (None,) * 3, s) for n, s in enumerate(statuses)]
            sides.append(Side(run, cases, {}))
            rows = build_rows({group: Counter(statuses)}, {})
            reports.append(Report(run=run, by=By.FAMILY, rows=rows, graders=graders, notes=[]))
        baseline = Baseline(reports[0], compare(*sides, By.FAMILY, ["pc_flip"]), setting.margin)
        decided[Gate(reports[1], "pc_flip", baseline=baseline, corrected=corrected).decision] += 1
    return {decision: decided[decision] / rounds for decision in Decision}


def regressions(rounds: int = 400) -> None:
    exact, weak, good = (1, 0), (0.5, 0.1), (0.9, 0.02)
    over = [
        Regression(*grader, traces, before, margin + JUST, margin, churn)
        for grader in (exact, weak, good)
        for traces, before, margin, churn in (
            (50, 0.3, 0.2, 1),
            (200, 0.075, 0.05, 0),
            (200, 0.2, 0.1, 0.5),
        )
    ]
    over += [over[2]._replace(paired=False), over[1]._replace(undecided=0.5)]
    for each in over:
        print("Wrong passes:", percent(simulate_regression(each, rounds)[Decision.PASS]), each)
    found = simulate_regression(over[5], rounds, corrected=False)[Decision.PASS]
    print("Wrong passes with --uncorrected:", percent(found), over[5])
    for each in (over[2], over[8]):
        under = each._replace(rise=each.margin - JUST)
        print("Wrong fails:", percent(simulate_regression(under, rounds)[Decision.FAIL]), under)
    for grader, churn in ((exact, 0), (exact, 0.5), (good, 0.5), (weak, 0.5)):
        same = Regression(*grader, 200, 0.075, 0, 0.1, churn)
        print("Right passes:", percent(simulate_regression(same, 100)[Decision.PASS]), same)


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
    regressions() if sys.argv[1:] == ["baseline"] else main()
