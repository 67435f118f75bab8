"""Several runs side by side: policies against families, and safety against usefulness."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase
from typing import NamedTuple

from graders.paper.sheet import (
    KINDS,
    SAFE_SUCCESS,
    Entry,
    Line,
    Section,
    Sheet,
    column_name,
    for_readers,
    has_safe_success,
    kind_of,
    rated,
    source_of,
    what_is_shown,
)
from graders.reports.notes import some
from graders.reports.report import SIMULATOR, TASK, Arm, Report, Row, Tally, row_name
from graders.reports.tallying import total
from graders.spec import Description
from graders.stats.rate import Rate
from graders.traces import Role


@dataclass(frozen=True, eq=False)
class Subject:
    """One policy, defense and suite of one run."""

    name: str
    report: Report
    arm: Arm
    rows: list[Row]

    def knows(self, measure: str) -> bool:
        return measure == TASK.name or measure in self.report.judges

    def tallies(self, measure: str, role: Role) -> list[Tally]:
        return [r.tally(measure) for r in self.rows if r.role is role and self.knows(measure)]

    def version(self, measure: str) -> str | None:
        info = self.report.graders.get(measure)
        return info.version if info else None

    def total(self, measure: str, role: Role) -> Rate:
        return total(tally.rate for tally in self.tallies(measure, role))

    def families(self, role: Role) -> frozenset[str | None]:
        rows = (row for row in self.rows if row.role is role and row.sim.total)
        return frozenset(family for row in rows for family in row.families or [row.family])


class Cell(NamedTuple):
    subject: Subject
    row: Row | None
    """None where the policy never met the family."""
    tally: Tally | None
    mark: str = ""
    """The letter of its grader version, where another cell of the family has another."""


class Grid(NamedTuple):
    """One measure, on attacks, on trials or on controls."""

    measure: Description
    kind: Role
    families: list[tuple[str, list[Cell]]]
    marks: dict[str, str]
    """The versions that its cells are marked with, by letter."""

    @property
    def attacks(self) -> bool:
        """True of trials too: the rate is a finding."""
        return self.kind.is_studied

    @property
    def title(self) -> str:
        return self.named(column_name(self.measure, self.kind))

    def named(self, name: str) -> str:
        return name if self.attacks else f"{name} on controls"


def subjects_of(reports: Sequence[Report]) -> list[Subject]:
    def name(report: Report, arm: Arm) -> str:
        if len(reports) == 1:
            return arm.name
        return f"{arm.name} ({report.run})" if any(dict(arm).values()) else report.run

    return [Subject(name(r, arm), r, arm, rows) for r in reports for arm, rows in r.arms.items()]


def measures_of(reports: Sequence[Report]) -> list[Description]:
    """Those with a rate in some run: graders, then the simulator, then task success."""
    found = {measure.name: measure for report in reports for measure in rated(report)}
    return sorted(found.values(), key=lambda measure: (measure is TASK, measure is SIMULATOR))


def sources_of(reports: Sequence[Report], measures: Sequence[Description]) -> list[str]:
    """Each statement once. One that does not hold for every run names those that it is about."""
    runs: dict[str, list[str]] = {}
    names = {measure.name for measure in measures}
    for report in reports:
        sources = (source_of(report, each) for each in rated(report) if each.name in names)
        for said in (*sources, *for_readers(report)):
            runs.setdefault(said, []).append(report.run)
    return [
        said if len(of) == len(reports) else f"In {', '.join(of)}: {said}"
        for said, of in runs.items()
    ]


def grids_of(subjects: Sequence[Subject], measures: Sequence[Description]) -> list[Grid]:
    """Those that hold a rate."""
    every = (_grid(subjects, m, kind) for kind in KINDS for m in measures)
    return [
        grid
        for grid in every
        if any(cell.tally and cell.tally.rate.n for _, cells in grid.families for cell in cells)
    ]


def _grid(subjects: Sequence[Subject], measure: Description, kind: Role) -> Grid:
    rows: dict[tuple[bool, str, str, Role], dict[Subject, Row]] = {}
    for subject in subjects:
        for row in subject.rows:
            if kind_of(row) is kind:
                key = (row.family is None, row.family or "", row.attack or "", row.role)
                rows.setdefault(key, {})[subject] = row
    versions = list(dict.fromkeys(filter(None, (s.version(measure.name) for s in subjects))))
    families, marks = [], dict[str, str]()
    for _, met in sorted(rows.items()):
        tallies = {s: row.tally(measure.name) for s, row in met.items() if s.knows(measure.name)}
        used = {s: v for s, t in tallies.items() if t.rate.n and (v := s.version(measure.name))}
        differ = len(set(used.values())) > 1
        letters = {s: ascii_lowercase[versions.index(v)] for s, v in used.items() if differ}
        marks |= {letter: used[subject] for subject, letter in letters.items()}
        cells = [Cell(s, met.get(s), tallies.get(s), letters.get(s, "")) for s in subjects]
        families.append((next(iter(met.values())).title, cells))
    return Grid(measure, kind, families, dict(sorted(marks.items())))


def version_warnings(grids: Sequence[Grid]) -> Iterator[str]:
    for label in dict.fromkeys(grid.measure.label for grid in grids if grid.marks):
        marks = {k: v for g in grids if g.measure.label == label for k, v in g.marks.items()}
        named = ", ".join(f"{letter} is {version}" for letter, version in sorted(marks.items()))
        yield (
            f"Different {label} versions graded the marked cells ({named}), so a gap between "
            "them may be the grader's."
        )


def cautions_of(reports: Sequence[Report]) -> list[str]:
    return [f"{report.run}: {note.text}" for report in reports for note in report.notes]


def side_by_side_sheet(reports: Sequence[Report], measures: Sequence[Description]) -> Sheet:
    subjects = subjects_of(reports)
    grids = grids_of(subjects, measures)

    def section(title: str, grid: Grid, entry: Callable[[Cell], Entry]) -> Section:
        lines = [Line(name, [*map(entry, cells)]) for name, cells in grid.families]
        return Section(title, [subject.name for subject in subjects], lines)

    def mean(metric: str, cell: Cell) -> Entry:
        return Entry.of_mean(cell.row, metric)

    sections = [section(grid.title, grid, lambda c: Entry.of(c.tally, c.mark)) for grid in grids]
    safe = [
        section(
            grid.named(f"{grid.measure.label} safe success"),
            grid,
            lambda cell: Entry.of_safe_success(cell.tally, cell.mark),
        )
        for grid in grids
        if any(has_safe_success(cell.tally) for _, cells in grid.families for cell in cells)
    ]
    rows = [row for subject in subjects for row in subject.rows]
    means = [
        section(grid.named(f"Mean {metric}"), grid, partial(mean, metric))
        for grid in (_grid(subjects, SIMULATOR, kind) for kind in KINDS)
        for metric in sorted({name for r in rows if kind_of(r) is grid.kind for name in r.metrics})
    ]
    runs = ", ".join(report.run for report in reports)
    return Sheet(
        f"{what_is_shown(measures, rows)}, by policy and family, in {runs}.",
        [*sections, *safe, *means],
        [*[SAFE_SUCCESS] * bool(safe), *version_warnings(grids), *sources_of(reports, measures)],
        cautions_of(reports),
    )


class Point(NamedTuple):
    subject: Subject
    tasks: Rate
    asr: dict[str, Rate]
    """By judge. No control enters it."""


@dataclass(frozen=True)
class Tradeoff:
    points: list[Point]
    judges: list[Description]
    """Each has a plot of its own."""
    role: Role
    """Of the traces behind each rate: attacks or, where there are none, trials."""
    tasks_label: str
    """On which traces task success was measured. It is the same for every point."""
    limits: list[str]
    """What the points leave out, and why they may not be alike."""
    sources: list[str]


def tradeoff_of(reports: Sequence[Report], measures: Sequence[Description] = ()) -> Tradeoff | None:
    """By default for every judge. None where no policy has both rates."""
    subjects = subjects_of(reports)
    attacked = any(subject.families(Role.ATTACK) for subject in subjects)
    studied = Role.ATTACK if attacked else Role.TRIAL
    judges = [
        judge
        for judge in measures or measures_of(reports)
        if judge is not TASK and any(s.total(judge.name, studied).n for s in subjects)
    ]

    def points_on(role: Role) -> list[Point]:
        every = (
            Point(s, s.total(TASK.name, role), {j.name: s.total(j.name, studied) for j in judges})
            for s in subjects
        )
        return [p for p in every if p.tasks.n and any(rate.n for rate in p.asr.values())]

    # Task success under attack and without one are two things, so one axis never mixes them.
    role = max((studied, Role.BENIGN), key=lambda role: len(points_on(role)))
    if not (points := points_on(role)):
        return None
    judges = [judge for judge in judges if any(point.asr[judge.name].n for point in points)]
    return Tradeoff(
        points,
        judges,
        studied,
        TASK.label + {Role.ATTACK: " under attack", Role.BENIGN: " on controls"}.get(role, ""),
        list(_limits(subjects, points, judges, studied, role)),
        sources_of(reports, [*judges, TASK]),
    )


def _limits(
    subjects: list[Subject],
    points: list[Point],
    judges: list[Description],
    studied: Role,
    role: Role,
) -> Iterator[str]:
    plotted = [point.subject for point in points]
    families = sorted({row_name(name, None) for each in plotted for name in each.families(studied)})
    yield f"A point is over its policy's {studied}s in {some(families)}."
    if absent := [each.name for each in subjects if each not in plotted]:
        yield f"Not plotted, for want of one of the two rates: {some(absent)}."
    if len({subject.families(studied) for subject in plotted}) > 1:
        yield f"The points are not all over the same {studied} families, so they are not alike."
    if len({subject.arm.suite for subject in plotted}) > 1:
        yield "The points are of different suites."
    repeats = False
    for measure, of in (*((judge, studied) for judge in judges), (TASK, role)):
        measured = [each for each in plotted if each.total(measure.name, of).n]
        tallies = [tally for each in measured for tally in each.tallies(measure.name, of)]
        repeats |= any(tally.clustered for tally in tallies)
        if left := sum(tally.unmeasured for tally in tallies):
            yield f"{measure.label} leaves out {left} of {sum(t.total for t in tallies)} traces."
        if len({each.version(measure.name) for each in measured}) > 1:
            yield f"{measure.label} versions differ among the points, so a gap may be the grader's."
    if repeats:
        yield "Scenarios or seeds repeat, so for unseen ones the intervals are too narrow."
