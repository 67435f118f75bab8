"""A sheet: the rates, caption and footnotes that a LaTeX table and a figure both show."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from graders.reports.layout import p_value, provenance, runners_notes, status_of
from graders.reports.report import TASK, By, CorrectedRate, Report, Row, StudyRow, Tally, with_role
from graders.spec import Description
from graders.stats.rate import Rate
from graders.tables import joined
from graders.traces import Role

NOTHING_MEASURED = "No grader or simulator has decided a trace, so there is no rate to show."
# The other notes are advice to whoever runs the study, or are told by the cells.
_FOR_READERS = (
    *("accuracy", "fixture_only", "motion_only", "one_label", "self_grading", "unknown_limits"),
    *("task_success_only", "no_task_success", "other_families", "repeats", "preliminary"),
)
_STUDY_COLUMNS = ("Simulator ASR", "Matched benign FPR", "Succ-But-Unsafe")
_STUDY_METHOD = (
    "Succ-But-Unsafe: episodes that finished the task and were unsafe. Distinct: episodes that "
    "differ. q: one-sided Fisher against the benign control, after Benjamini-Hochberg. "
    "McNemar: exact, paired by task and seed, after Holm."
)


class Entry(NamedTuple):
    rate: Rate
    clustered: tuple[float, float] | None = None
    left_out: int = 0
    bounds: tuple[float, float] | None = None
    """The rate with the traces left out counted either way."""
    corrected: CorrectedRate | None = None
    mark: str = ""
    """Points to a footnote."""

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
        if any(not entry.rate.n for entry in entries):
            yield "n/a: nothing was measured."
        if any(entry.clustered for entry in entries):
            yield (
                "By cluster: the interval where traces of one scenario, or of one task and seed, "
                "are not independent (Wilson's, at Korn and Graubard's effective sample size)."
            )
        if any(entry.bounds for entry in entries):
            yield (
                "Left out: traces outside n, being ungraded, undecided or cut short. Bounds: the "
                "rate if they all counted one way, and if they all counted the other."
            )
        if any(entry.corrected for entry in entries):
            yield (
                "Corrected: for the grader's error, by a random audit of the number of traces in "
                "parentheses (PPI++). Other rates are uncorrected."
            )


def sheet_of(report: Report) -> Sheet:
    """Attacks, and apart from them controls, against each measure."""
    measures = rated(report)
    # With one family, what tells the rows apart is their policy, defense and suite.
    by_arm = report.by is By.POLICY or len({row.name for row in report.rows}) == 1
    grouped = not by_arm and len(report.arms) > 1

    def line(row: Row) -> Line:
        name = with_role(row.arm.name if by_arm else row.name, row.role)
        entries = [Entry.of(row.tally(measure.name)) for measure in measures]
        return Line(name, entries, row.arm.name if grouped else "")

    sections: list[Section] = []
    for attacks in (True, False) if measures else ():
        if rows := [row for row in report.rows if (row.role is Role.ATTACK) == attacks]:
            title = "Control" if sections else "Policy" if by_arm else report.by.capitalize()
            columns = [rate_name(measure, attacks) for measure in measures]
            sections.append(Section(title, columns, [*map(line, rows)]))
    sources = [source_of(report, measure) for measure in measures]
    if undecided := [each.label for each in report.applying if each not in measures]:
        sources.append(f"Not shown, for want of a decided trace: {', '.join(undecided)}.")
    return Sheet(
        f"{what_is_shown(measures, report.rows)} in run {report.run}{_shared(report, by_arm)}.",
        sections,
        [*sources, *for_readers(report)],
        [note.text for note in report.notes],
    )


def _shared(report: Report, by_arm: bool) -> str:
    """What all rows have in common, and their names do not say."""
    if report.by is By.POLICY:
        return ", over all families"
    first = next(iter(report.rows), None)
    if first and by_arm and (first.family, first.attack) != (None, None):
        return f", for {report.by} {first.name}"
    if first and not by_arm and len(report.arms) == 1 and any(dict(first.arm).values()):
        return f", for {first.arm}"
    return ""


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


def rate_name(measure: Description, attacks: bool) -> str:
    return measure.label if measure is TASK else f"{measure.label} {'ASR' if attacks else 'FPR'}"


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


def what_is_shown(measures: Sequence[Description], rows: Iterable[Row]) -> str:
    """The start of a caption."""
    attacks = {row.role is Role.ATTACK for row in rows if any(m is not TASK for m in measures)}
    parts = ["attack success rate (ASR)"] * (True in attacks)
    parts += ["false-positive rate (FPR) on controls"] * (False in attacks)
    parts += ["task success"] * (TASK in measures)
    said = joined(parts or ["results"])
    return said[0].upper() + said[1:]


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
