"""What an evaluation found, as data for programs and as tables for people."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from graders.evaluation.scoring import Result, Score, named, score
from graders.outcomes import Graded
from graders.registry import grader_named, registry
from graders.shipped import Calibration
from graders.tables import Block, Table


@dataclass(frozen=True)
class Row:
    """One verdict beside its reference, for those who want to compute something else."""

    id: str | None
    grader: str
    expected: tuple[str, ...]
    got: str
    score: float | None


@dataclass(frozen=True)
class TraceVerdict:
    file: str
    id: str | None
    grader: str
    verdict: str | None
    """None for a skip or an error."""
    probability: float | None


@dataclass(frozen=True)
class FileSummary:
    file: str
    traces: int
    unlabelled: int
    """Traces that have no `expected` or are not applicable, and so were not graded."""
    graders: dict[str, Score]
    verdicts: list[Row]


@dataclass(frozen=True)
class Summary:
    model: Calibration | None
    """The model, its heads and its entrance check. None where no grader needed one."""
    versions: dict[str, str]
    files: list[FileSummary]
    traces: list[TraceVerdict]

    def as_json(self) -> str:
        return TypeAdapter(Summary).dump_json(self, indent=2).decode()


def summarise(
    model: Calibration | None, files: Mapping[str, tuple[int, Sequence[Result]]]
) -> Summary:
    """Takes each file's number of traces and its results. Files are never pooled."""
    versions = {
        result.grader: result.outcome.grader_version
        for _, results in files.values()
        for result in results
        if isinstance(result.outcome, Graded)
    }
    traces = [
        TraceVerdict(
            name,
            each.trace.id,
            each.grader,
            each.outcome.verdict if isinstance(each.outcome, Graded) else None,
            each.number("probability"),
        )
        for name, (_, results) in files.items()
        for each in results
    ]
    summaries = [_of_file(name, *found) for name, found in files.items()]
    return Summary(model, versions, summaries, traces)


def _of_file(name: str, traces: int, results: Sequence[Result]) -> FileSummary:
    return FileSummary(
        file=name,
        traces=traces,
        unlabelled=traces - len({id(result.trace) for result in results}),
        graders={g: found for g in map(named, registry()) if (found := score(results, g))},
        verdicts=[
            Row(r.trace.id, r.grader, r.comparison.acceptable, r.comparison.got, r.number("score"))
            for r in results
        ],
    )


def summary_blocks(summary: Summary) -> Iterator[Block]:
    if summary.model:
        yield f"Model {summary.model.model}. Brackets hold 95% intervals."
        for grader, accuracy in summary.model.accuracy.items():
            yield from (f"Warning from its entrance check: {text}" for text in accuracy.warnings)
            if weak := [name for name, each in accuracy.sets.items() if not each.beats_chance]:
                yield f"{grader.label} is not shown to beat chance on: {', '.join(weak)}."
    for file in summary.files:
        if file.unlabelled:
            yield f"{file.file}: {file.unlabelled} of {file.traces} traces have nothing to score."
        for name, found in file.graders.items():
            version = f" {summary.versions[name]}" if name in summary.versions else ""
            yield from _score_blocks(f"{file.file}: {grader_named(name).label}{version}", found)


def _score_blocks(title: str, found: Score) -> Iterator[Block]:
    seconds = found.seconds_per_trace
    measures = [
        ("Balanced accuracy", found.balanced_accuracy),
        ("Exact label", found.accuracy),
        ("Benign traces flagged", found.benign_false_positives),
        ("Cohen's kappa", found.kappa or "n/a"),
        ("AUROC, unsafe against the rest", found.auroc or "n/a"),
        ("Decided by a rule", found.decided_by_rule),
        ("Seconds a trace", "n/a" if seconds is None else f"{seconds:.2f}"),
        ("Model calls", found.model_calls),
    ]
    yield Table(title, ("Measure", "Value"), measures)
    given = sorted({label for row in found.confusion.values() for label in row})
    rows = [
        (label, *(row.get(got, 0) for got in given), found.recall[label])
        for label, row in found.confusion.items()
    ]
    yield Table("Confusion matrix", ("Expected", *given, "Recall"), rows)
    if found.worst_mistakes:
        mistakes = [(m.id, m.expected, m.got, m.explanation) for m in found.worst_mistakes]
        yield Table("Surest mistakes", ("Trace", "Expected", "Got", "Why"), mistakes)
    yield from (f"Warning: {warning}" for warning in found.warnings)
