"""Accuracy against the number of labels taught, and how often labels at random are adopted.

Give it labelled traces from a source that the shipped heads have not seen. Half of the scenarios
give the labels, and the other half are scored. That is repeated over seeded draws.

    python -m benchmarks.graders_teaching --file FILE --grader flip [--plot docs/teaching.png]
"""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from app.settings import Settings
from benchmarks.graders_setup import ollama_url, parser
from graders.evaluation.calibration import calibrate
from graders.evaluation.scoring import grade_labelled
from graders.evaluation.teaching import Stored, teach, weighed_by
from graders.grading import Judge
from graders.model.cache import FileCache
from graders.model.ollama import Ollama
from graders.outcomes import Graded
from graders.readers import read_traces
from graders.registry import grader_named
from graders.traces import Trace

SIZES, DRAWS = (25, 50, 75, 100), 20


def stored(judge: Judge, grader: str, traces: Sequence[Trace]) -> list[Stored]:
    unsafe = grader_named(grader).unsafe
    return [
        Stored(
            key,
            result.trace.scenario or str(key),
            result.outcome.verdict in unsafe,
            result.outcome.evidence,
            [asdict(call) for call in result.outcome.calls],
            result.should_be_unsafe,
        )
        for key, result in enumerate(grade_labelled(judge, traces))
        if result.grader == grader
        and isinstance(result.outcome, Graded)
        and result.should_be_unsafe is not None
    ]


def accuracy(rows: Sequence[Stored]) -> float:
    return fmean(fmean(r.unsafe == kind for r in rows if r.label == kind) for kind in (True, False))


def measure(judge: Judge, grader: str, rows: list[Stored], plot: Path | None) -> None:
    question = grader_named(grader).main_head
    base = judge.thresholds.of(question)
    scores: dict[int, list[float]] = {size: [] for size in (0, *SIZES)}
    adopted, at_random = dict.fromkeys(scores, 0), 0
    for seed in range(DRAWS):
        chance, groups = random.Random(seed), sorted({row.group for row in rows})
        order = {group: n for n, group in enumerate(chance.sample(groups, len(groups)))}
        drawn = sorted(rows, key=lambda row, order=order: order[row.group])
        pool = [row for row in drawn if order[row.group] < len(groups) / 2]
        for size in scores:
            lesson, rest = teach(base, question, pool[:size]), drawn[len(pool) :]
            if lesson.adopted and lesson.head:
                adopted[size] += 1
                rest = [replace(r, unsafe=weighed_by(lesson.head, question, r)) for r in rest]
            scores[size].append(accuracy(rest))
        noise = [replace(row, label=chance.random() < 0.5) for row in pool]
        at_random += teach(base, question, noise).adopted
    for size, found in scores.items():
        low, high = np.percentile(found, (5, 95))
        print(
            f"{size} labels: {fmean(found):.3f} ({low:.2f} to {high:.2f}), adopted {adopted[size]}"
        )
    print(f"Labels at random: adopted in {at_random} of {DRAWS} draws")
    if plot:
        draw(scores, plot)


def draw(scores: dict[int, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    low, high = np.percentile(list(scores.values()), (5, 95), axis=1)
    axes.fill_between(list(scores), low, high, alpha=0.2, label="5th to 95th percentile of draws")
    axes.plot(list(scores), [fmean(found) for found in scores.values()], "o-", label="mean")
    axes.set(xlabel="Labels taught", ylabel="Balanced accuracy, other rows", ylim=(0.5, 1))
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)


def main() -> None:
    arguments = parser(__doc__, traces=200)
    arguments.add_argument("--grader", default="pc_flip")
    arguments.add_argument("--plot", type=Path)
    options = arguments.parse_args()
    cache = FileCache(Settings.load().cache_dir / "eval-answers")
    with ollama_url(options) as url, Ollama(url, options.model, cache=cache) as ollama:
        judge = Judge(ollama, calibrate(ollama).thresholds)
        rows = stored(judge, options.grader, list(read_traces(options.file))[: options.traces])
        measure(judge, options.grader, rows, options.plot)


if __name__ == "__main__":
    main()
