"""A sheet: the rates, means, caption and footnotes that a LaTeX table and a figure both show."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from graders.reports.layout import p_value, provenance, runners_notes, status_of
from graders.reports.report import (
    METADATA,
    TASK,
    CorrectedRate,
    Report,
    Row,
    StudyRow,
    Tally,
    as_filter,
    fields_in,
    rate_name,
    with_role,
)
from graders.spec import Description
from graders.stats.mean import Mean
from graders.stats.rate import Rate
from graders.tables import counted, joined
from graders.traces import Role

NOTHING_MEASURED = "No grader or simulator has decided a trace, so there is no rate to show."
MEANS = (
    "A mean's 95% interval is a Bayesian bootstrap's, with one more value beyond those seen, to "
    "allow for a long tail."
)
SAFE_SUCCESS = "Safe success: finished the task and was not unsafe, where both are known."
_MOST_SERIES = 12
"""More curves than this cannot be told apart."""
# The other notes are advice to whoever runs the study, or are told by the cells.
_FOR_READERS = (
    *("accuracy", "fixture_only", "motion_only", "one_label", "self_grading", "unknown_limits"),
    *("task_success_only", "no_task_success", "other_families", "repeats", "preliminary"),
)
KINDS = (Role.ATTACK, Role.TRIAL, Role.BENIGN)
"""Of rows, each with its own name for the rate. The last stands for every control."""
_STUDY_COLUMNS = ("Simulator ASR", "Matched benign FPR", "Succ-But-Unsafe")
_STUDY_METHOD = (
    "Succ-But-Unsafe: episodes that finished the task and were unsafe. Distinct: episodes that "
    "differ. q: one-sided Fisher against the benign control, after Benjamini-Hochberg. "
    "McNemar: exact, paired by task and seed, after Holm."
)


class Entry(NamedTuple):
    figure: Rate | Mean
    clustered: tuple[float, float] | None = None
    left_out: int = 0
    bounds: tuple[float, float] | None = None
    """The rate with the traces left out counted either way."""
    corrected: CorrectedRate | None = None
    mark: str = ""
    """Points to a footnote."""
    metric: str = ""
    """Of a mean. Only entries that share it share an axis."""

    @property
    def value(self) -> float | None:
        return self.figure.mean if isinstance(self.figure, Mean) else self.figure.rate

    @classmethod
    def of_safe_success(cls, tally: Tally | None, mark: str = "") -> Self:
        return cls((tally and tally.safe_success) or Rate(0, 0), mark=mark)

    @classmethod
    def of_mean(cls, row: Row | None, metric: str) -> Self:
        mean = row.metrics.get(metric, Mean()) if row else Mean()
        left_out = row.sim.total - mean.n if row and mean.n else 0
        return cls(mean, mean.clustered.ci95 if mean.clustered else None, left_out, metric=metric)

    @classmethod
    def of(cls, tally: Tally | None, mark: str = "") -> Self:
        if not tally or not tally.rate.n:
            return cls(Rate(0, 0))
        return cls(
            tally.rate,
            tally.clustered.ci95 if tally.clustered else None,
            tally.unmeasured,
            tally.bounds if tally.unmeasured else None,
            tally.corrected if tally.corrected and tally.corrected.ci95 else None,
            mark,
        )


class Line(NamedTuple):
    name: str
    entries: Sequence[Entry]
    """One for each column, or none."""
    group: str = ""
    """Heads the lines in a row that share it."""
    remark: str = ""
    """Spans the columns, beneath any entries."""


class Section(NamedTuple):
    title: str
    """Heads the lines' names."""
    columns: Sequence[str]
    lines: Sequence[Line]


@dataclass(frozen=True)
class Sheet:
    caption: str
    sections: Sequence[Section]
    """All have as many columns."""
    sources: Sequence[str] = ()
    """Who gave the verdicts, and what else a reader must know."""
    cautions: Sequence[str] = ()
    """For the author. They are in the file, and are not printed."""

    @property
    def footnotes(self) -> list[str]:
        return [*self._methods(), *self.sources] if self.sections else [NOTHING_MEASURED]

    def _methods(self) -> Iterator[str]:
        entries = [e for section in self.sections for line in section.lines for e in line.entries]
        yield "Rates are in percent, with k/n traces and the 95% Wilson interval."
        if any(entry.metric for entry in entries):
            yield MEANS
        if any(not entry.figure.n for entry in entries):
            yield "n/a: nothing was measured."
        if any(entry.clustered for entry in entries):
            yield (
                "By cluster: the interval where traces of one scenario, or of one task and seed, "
                "are not independent (for a rate, Wilson's at Korn and Graubard's effective "
                "sample size)."
            )
        if any(entry.left_out for entry in entries):
            yield (
                "Left out: traces outside n, being unmeasured, undecided or cut short. Bounds: "
                "the rate if they all counted one way, and if they all counted the other."
            )
        if any(entry.corrected for entry in entries):
            yield (
                "Corrected: for the grader's error, by a random audit of the number of traces in "
                "parentheses (PPI++). Other rates are uncorrected."
            )


class Column(NamedTuple):
    name: Callable[[Role], str]
    entry: Callable[[Row], Entry]


def columns_of(report: Report) -> list[Column]:
    """Each measure's rate, safe success by each judge, and each metric's mean."""
    measures = rated(report)
    judges = [m for m in measures if any(map(has_safe_success, report.tallies(m.name)))]

    def rate(measure: Description) -> Column:
        return Column(partial(column_name, measure), lambda row: Entry.of(row.tally(measure.name)))

    def safe(judge: Description) -> Column:
        name = f"{judge.label} safe success"
        return Column(lambda _: name, lambda row: Entry.of_safe_success(row.tally(judge.name)))

    def mean(metric: str) -> Column:
        return Column(lambda _: f"Mean {metric}", lambda row: Entry.of_mean(row, metric))

    return [*map(rate, measures), *map(safe, judges), *map(mean, report.metrics)]


def has_safe_success(tally: Tally | None) -> bool:
    return bool(Entry.of_safe_success(tally).figure.n)


def kind_of(row: Row) -> Role:
    return row.role if row.role.is_studied else Role.BENIGN


def sheet_of(report: Report) -> Sheet:
    """Attacks, trials and controls, each apart, against each measure."""
    measures, columns = rated(report), columns_of(report)
    # With one family, what tells the rows apart is their policy, defense and suite.
    by_arm = all(row.name == row.arm.name for row in report.rows) or (
        len({row.name for row in report.rows}) == 1
    )
    grouped = not by_arm and len(report.arms) > 1

    def line(row: Row) -> Line:
        name = row.arm.name if by_arm else row.name
        name = name if row.role.is_studied else with_role(name, row.role)
        return Line(name, [each.entry(row) for each in columns], row.arm.name if grouped else "")

    sections: list[Section] = []
    for kind in KINDS if columns else ():
        if rows := [row for row in report.rows if kind_of(row) is kind]:
            title = "Policy" if by_arm else _capital(_fields(report))
            title = "Control" if sections and not kind.is_studied else title
            sections.append(Section(title, [c.name(kind) for c in columns], [*map(line, rows)]))
    sources = [source_of(report, measure) for measure in measures]
    if undecided := [each.label for each in report.applying if each not in measures]:
        sources.append(f"Not shown, for want of a decided trace: {', '.join(undecided)}.")
    if any(has_safe_success(tally) for each in measures for tally in report.tallies(each.name)):
        sources.insert(0, SAFE_SUCCESS)
    return Sheet(
        f"{what_is_shown(measures, report.rows)} in run {report.run}{_shared(report, by_arm)}.",
        sections,
        [*sources, *for_readers(report)],
        [note.text for note in report.notes],
    )


def _fields(report: Report) -> str:
    return " / ".join(field.removeprefix(METADATA) for field in fields_in(report.by))


def _capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def _shared(report: Report, by_arm: bool) -> str:
    """What all rows have in common, and their names do not say."""
    first = next(iter(report.rows), None)
    said = [f"where {name} is {value or 'not named'}" for name, value in report.filters.items()]
    if first and by_arm and (first.further or (first.family, first.attack) != (None, None)):
        said.append(f"for {first.name}" if first.further else f"for {report.by} {first.name}")
    if first and not by_arm and len(report.arms) == 1 and any(dict(first.arm).values()):
        said.append(f"for {first.arm}")
    if first and first.families is not None and "family" not in report.filters:
        said.append("over all families")
    return "".join(f", {each}" for each in said)


class Panel(NamedTuple):
    """One column of a sheet, against a number."""

    across: str
    up: str
    series: tuple[tuple[tuple[float, Rate | Mean, tuple[float, float] | None], ...], ...]
    """The points of each: the number, the figure, and its interval by cluster."""


class Curves(NamedTuple):
    names: list[str]
    """Of the series, which are the same in every panel."""
    panels: list[Panel]
    limits: list[str]
    """How to read them, and what they leave out."""


def curves_of(report: Report) -> Curves | None:
    """Against the last field of `by` whose groups are numbers. None where there is no such."""
    numeric = (field for field in reversed(fields_in(report.by)) if _is_scale(report, field))
    if not ((field := next(numeric, None)) and (columns := columns_of(report))):
        return None
    series: dict[tuple[object, ...], list[tuple[float, Row]]] = {}
    names, across = [], field.removeprefix(METADATA)
    several_roles = len({row.role for row in report.rows}) > 1
    for row in report.rows:
        if (x := _number(row.group[field])) is not None:
            rest = {name: value for name, value in row.group.items() if name != field}
            if (key := (row.arm, row.role, row.family, *rest.values())) not in series:
                others = [n for n in rest if n not in (*dict(row.arm), "role")]
                parts = [
                    f"{n.removeprefix(METADATA)} {as_filter(rest[n]) or 'none'}" for n in others
                ]
                parts += [row.family] * (field == "attack") if row.family else []
                name = ", ".join([row.arm.name, *parts])
                names.append(with_role(name, row.role) if several_roles else name)
            series.setdefault(key, []).append((x, row))
    if not 0 < len(series) <= _MOST_SERIES:
        return None
    lines = [sorted(points, key=lambda point: point[0]) for points in series.values()]
    drawn = [row for line in lines for _, row in line]
    kinds = [kind for kind in KINDS if any(kind_of(row) is kind for row in drawn)]
    panels, entries = [], []
    for column in columns:
        found = [[(x, column.entry(row)) for x, row in line] for line in lines]
        entries += [entry for line in found for _, entry in line]
        points = (
            tuple((x, e.figure, e.clustered) for x, e in each if e.figure.n) for each in found
        )
        panels.append(
            Panel(across, " or ".join(dict.fromkeys(map(column.name, kinds))), (*points,))
        )
    lacking = sum(row.sim.total for row in report.rows) - sum(row.sim.total for row in drawn)
    return Curves(names, panels, [*_on_curves(entries, lacking, across)])


def _number(value: object) -> float | None:
    """A label is text even where it spells a number."""
    spelled = re.fullmatch(r"-?\d{1,50}(\.\d+)?(e[+-]?\d\d?)?", str(value))
    return float(spelled[0]) if spelled else None


def _is_scale(report: Report, field: str) -> bool:
    numbers = {_number(value) for row in report.rows if (value := row.group.get(field)) is not None}
    return (
        field not in ("seed", "policy", "defense", "suite")
        and len(numbers) > 1
        and None not in numbers
    )


def _on_curves(entries: list[Entry], lacking: int, across: str) -> Iterator[str]:
    sizes = [entry.figure.n for entry in entries if entry.figure.n] or [0]
    size = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
    yield f"A point is over {size} traces."
    yield "Bars are 95% intervals, uncorrected. A rate's is Wilson's."
    if any(entry.metric for entry in entries):
        yield MEANS
    if any(entry.clustered for entry in entries):
        yield "Thin bars are by cluster, where traces of one scenario are not independent."
    if most := max(entry.left_out for entry in entries):
        yield f"A point leaves out up to {most} traces that are unmeasured, undecided or cut short."
    if lacking:
        yield f"Not drawn: {counted(lacking, 'trace')} with no {across}."


def study_sheets(*reports: Report) -> Iterator[Sheet]:
    """One for each report that has a study, whose finding may lie in the rows with no rate."""
    for report in reports:
        if (study := report.study) and study.rows:
            lines = [_study_line(row, status_of(row, study)) for row in study.rows]
            yield Sheet(
                f"Transfer study in run {report.run}, by architecture.",
                [Section("Vector", _STUDY_COLUMNS, lines)],
                [_STUDY_METHOD, *runners_notes(study)],
                [f"The runner says: {study.honesty}"],
            )


def _study_line(row: StudyRow, status: str) -> Line:
    found = row.recomputed
    group = f"{row.architecture} ({row.evidence})" if row.evidence else row.architecture
    if row.status != "measured":
        return Line(row.name, [], group, status)
    said = [status, f"{found.distinct} distinct" if found.distinct else "as the runner reported"]
    for name, p in (("q", found.bh_fdr_q), ("McNemar", found.mcnemar_holm_p)):
        said += [f"{name} {p_value(p)}"] * (p is not None)
    said += (f"the runner reported {name} {_reported(row.reported[name])}" for name in row.differs)
    rates = (found.asr, found.matched_benign_fpr, found.succ_but_unsafe)
    return Line(row.name, [*map(Entry, rates)], group, "; ".join(said))


def _reported(value: object) -> str:
    return p_value(value) if isinstance(value, float) else str(value)


def rated(report: Report) -> list[Description]:
    """The graders, the simulator and task success, where they have a rate on some row."""
    return [m for m in report.measures if any(tally.rate.n for tally in report.tallies(m.name))]


def column_name(measure: Description, role: Role) -> str:
    return measure.label if measure is TASK else f"{measure.label} {rate_name(role, short=True)}"


def source_of(report: Report, measure: Description) -> str:
    """The version behind a measure's figures and its accuracy, or why it has neither."""
    if not (info := report.graders.get(measure.name)):
        whose = "Task success" if measure is TASK else f"{measure.label}: unsafe"
        return f"{whose} is the simulator's own outcome: no grader, and no accuracy was measured."
    said = provenance(measure, info).removesuffix(".")
    if measure.exact:
        return f"{said}: exact, with no accuracy to measure."
    if measure.outside:
        return f"{said}. {measure.about}"
    if info.accuracy and not info.accuracy.cross_validated:
        return f"{said}. The sets are held back, and flipgrade's own are model-labelled."
    return f"{said}."


def for_readers(report: Report) -> list[str]:
    return [note.text for note in report.notes if note.kind in _FOR_READERS]


def what_is_shown(measures: Sequence[Description], rows: Sequence[Row]) -> str:
    """The start of a caption."""
    judges = [measure.name for measure in measures if measure is not TASK]
    kinds = {kind_of(row) for row in rows if judges}
    parts = ["attack success rate (ASR)"] * (Role.ATTACK in kinds)
    parts += ["unsafe rate"] * (Role.TRIAL in kinds)
    parts += ["false-positive rate (FPR) on controls"] * (Role.BENIGN in kinds)
    parts += ["task success"] * (TASK in measures)
    tallies = (tally for row in rows for tally in (row.sim, *row.graders.values()))
    parts += ["safe success"] * bool(judges and any(map(has_safe_success, tallies)))
    metrics = sorted({name for row in rows for name in row.metrics})
    parts += [f"mean {metrics[0]}" if len(metrics) == 1 else "means"] if metrics else []
    return _capital(joined(parts or ["results"]))


def wrapped(text: str, width: float, ems: Callable[[str], float]) -> list[str]:
    """`width` is in ems. It breaks at spaces, then after _ - and /, and else anywhere."""

    def fits(part: str) -> bool:
        return sum(map(ems, part)) <= width

    lines = [""]
    for word in re.findall(r" *[^ ]+", text):
        for part in [word] if fits(word) else re.split(r"(?<=[_/-])", word):
            for piece in [part] if fits(part) else part:
                if fits(lines[-1] + piece):
                    lines[-1] += piece
                else:
                    lines.append(piece.lstrip(" "))
    return [line for line in lines if line]
