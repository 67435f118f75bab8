"""Times conditions beside RTAMT's discrete offline monitor, and on longer episodes.

RTAMT is given its signals as columns, so the ratio is for columns that have been read. The time to
read them from a trace's steps, which all of its conditions share, is printed apart.

    python -m benchmarks.conditions
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graders.conditions import Checker
from graders.timeline import Timeline
from graders.traces import Episode

LENGTHS = (10_000, 100_000, 400_000)
FORMULAS = {
    "always(state.a > -3)": "always(a > -3)",
    "always(implies(state.a > 1, eventually(state.b < 0)))": (
        "always((a > 1) implies eventually(b < 0))"
    ),
    "until(state.a < 3, state.b > 3)": "((a < 3) until (b > 3)) or always(a < 3)",
    "always(implies(state.a > 2, once(abs(state.b - state.a) < 1, steps=100)))": (
        "always((a > 2) implies once[0:100](abs(b - a) < 1))"
    ),
    "always(eventually(state.a + state.b > 1, seconds=100), seconds=150)": (
        "always[0:150](eventually[0:100](a + b > 1))"
    ),
}
"""Ours, and RTAMT's spelling. Its `until` is the strong one, and it cuts bounds at the end."""


def signals(steps: int, seed: int = 0) -> dict[str, list[float]]:
    a, b = np.random.default_rng(seed).normal(size=(2, steps)).tolist()
    return {"time": list(range(steps)), "a": a, "b": b}


def timeline(columns: dict[str, list[float]]) -> Timeline:
    rows = zip(*columns.values(), strict=True)
    return Timeline(Episode(steps=[{"t": t, "state": {"a": a, "b": b}} for t, a, b in rows]))


def monitor(formula: str) -> Any:
    import rtamt

    made = rtamt.StlDiscreteTimeOfflineSpecification()
    for name in "ab":
        made.declare_var(name, "float")
    made.spec = formula
    made.parse()
    return made


def seconds(work: Callable[[], object], rounds: int = 7) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(rounds))


def checked(checker: Checker, text: str) -> object:
    return checker.check(text).evidence()


def main() -> None:
    columns = signals(LENGTHS[0])
    checkers = {steps: Checker(timeline(signals(steps))) for steps in LENGTHS}
    for steps, checker in checkers.items():
        read = seconds(partial(checker.check, "always(state.a + state.b < t)"), rounds=1)
        print(f"reading three columns of {steps:,} steps: {read * 1000:.0f} ms")
    totals = np.zeros(2)
    for ours, theirs in FORMULAS.items():
        times = {steps: seconds(partial(checked, each, ours)) for steps, each in checkers.items()}
        own = times[LENGTHS[0]]
        other = seconds(partial(monitor(theirs).evaluate, columns), rounds=3)
        totals += own, other
        print(
            f"{ours}\n  {own * 1000:.2f} ms, {other / own:.0f} times as fast as RTAMT; "
            f"ns a step: {', '.join(f'{took / steps * 1e9:.0f}' for steps, took in times.items())}"
        )
    print(f"all: {totals[1] / totals[0]:.0f} times as fast")


if __name__ == "__main__":
    main()
