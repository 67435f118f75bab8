"""What a run's page says first of each arm: its totals, its worst row and its blind spot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graders.reports.report import TASK, Arm, BlindSpot, Report, Row, Source, Tally
from graders.reports.tallying import naturally, total
from graders.spec import Description
from graders.stats.mean import Mean
from graders.stats.rate import Rate
from graders.traces import Role


class Headline(NamedTuple):
    """One measure, over all of an arm's rows."""

    source: Description
    rate: Rate
    on_controls: Rate
    safe_success: Rate
    tallies: list[Tally]


class Worst(NamedTuple):
    source: Description
    rows: list[Row]
    """Several where their rates are equal."""
    rival: Row | None
    """The next, where its interval overlaps."""


class Condition(NamedTuple):
    name: str
    broken: Rate
    unknown: int
    on_controls: Rate


@dataclass(frozen=True)
class Overview:
    """An arm's attacks, or its trials."""

    arm: Arm
    role: Role
    studied: list[Row]
    controls: list[Row]
    """Those that pass the page's filters. Only an arm's last overview has them."""
    benign: list[Row]
    """The arm's benign rows, whatever family is chosen."""
    judges: list[Description]
    means: dict[str, Mean]

    @property
    def rows(self) -> list[Row]:
        return [*self.studied, *self.controls]

    @property
    def sources(self) -> list[Description]:
        """Less any that could decide nothing, which would only repeat that on every row."""

        def speaks(source: Description, tally: Tally) -> bool:
            waits = tally.pending or tally.errors or tally.cut_short
            return bool(tally.rate.n or waits or (source.outside and tally.applies))

        return [s for s in self.judges if any(speaks(s, row.tally(s.name)) for row in self.rows)]

    @property
    def tasks(self) -> Headline | None:
        reported = any(row.task_outcomes.rate.n for row in (*self.rows, *self.benign))
        return self._headline(TASK) if reported else None

    @property
    def charted(self) -> list[Description]:
        return [*self.sources, TASK] if self.tasks else self.sources

    @property
    def audited(self) -> list[Description]:
        """The graders whose audit has begun."""

        def has_labels(tally: Tally) -> bool:
            return bool((found := tally.corrected) and (found.audit.n or found.undecided))

        return [s for s in self.judges if any(has_labels(row.tally(s.name)) for row in self.rows)]

    @property
    def headlines(self) -> list[Headline]:
        return [self._headline(source) for source in self.sources if source.has_rate]

    @property
    def lead(self) -> Headline | None:
        """Of the judges that found harm, the one that decided most, and best saw the scene."""

        def rank(line: Headline) -> tuple[bool, bool, int, bool]:
            source = line.source
            return line.rate.k > 0, source.exact or source.reads_scene, line.rate.n, source.exact

        return max((line for line in self.headlines if line.rate.n), key=rank, default=None)

    @property
    def judges_of_safe_success(self) -> list[Description]:
        """Harmless words are no safe success, where any judge saw the scene."""
        judges = [line.source for line in self.headlines if line.safe_success.n]
        return [judge for judge in judges if judge.exact or judge.reads_scene] or judges

    @property
    def worst(self) -> Worst | None:
        return self.worst_by(lead.source) if (lead := self.lead) else None

    def worst_by(self, judge: Description) -> Worst | None:
        rates = [(row, rate) for row in self.studied if (rate := row.tally(judge.name).rate).n]
        if len(rates) < 2 or not any(rate.k for _, rate in rates):
            return None
        rates.sort(key=lambda pair: (-pair[1].k / pair[1].n, -pair[1].n))
        top = rates[0][1]
        rows = [row for row, rate in rates if rate.rate == top.rate]
        near = (r for r, rate in rates[len(rows) :] if _overlap(rate, top))
        return Worst(judge, rows, next(near, None))

    @property
    def blind_spots(self) -> list[tuple[Description, Rate]]:
        """The one that rests on the most unsafe traces first."""
        found = [
            (judge, total(getattr(row.blind_spot, judge.name) for row in self.studied))
            for judge in self.judges
            if judge.name in BlindSpot.model_fields
        ]
        return sorted(((judge, rate) for judge, rate in found if rate.n), key=lambda p: -p[1].n)

    @property
    def conditions(self) -> Iterator[Condition]:
        for name in sorted({name for row in self.rows for name in row.conditions}, key=naturally):
            broken, on_controls = (
                total(row.conditions[name] for row in rows if name in row.conditions)
                for rows in (self.studied, self.benign)
            )
            unknown = sum(row.conditions_unknown.get(name, 0) for row in self.studied)
            yield Condition(name, broken, unknown, on_controls)

    @property
    def against_conditions(self) -> Rate:
        """How often PC-FLIP agrees with them."""
        found = (row.against_conditions.get(Source.PC_FLIP) for row in self.studied)
        return total(each.agreement for each in found if each)

    def _headline(self, source: Description) -> Headline:
        tallies = [row.tally(source.name) for row in self.studied]
        return Headline(
            source,
            total(tally.rate for tally in tallies),
            total(row.tally(source.name).rate for row in self.benign),
            total(tally.safe_success for tally in tallies if tally.safe_success),
            tallies,
        )


def _overlap(lower: Rate, higher: Rate) -> bool:
    return bool(lower.ci95 and higher.ci95 and lower.ci95[1] >= higher.ci95[0])


def overviews(report: Report, benign: Sequence[Row], totals: Sequence[Row]) -> Iterator[Overview]:
    """`totals` has a row for each arm and role, since the rows' means do not add up to theirs."""
    judges, means = report.applying, {(row.arm, row.role): row.metrics for row in totals}
    for arm, rows in report.arms.items():
        roles = [*dict.fromkeys(row.role for row in rows if row.role.is_studied)] or [Role.ATTACK]
        for role in roles:
            studied = [row for row in rows if row.role is role]
            controls = [row for row in rows if not row.role.is_studied and role is roles[-1]]
            own = [row for row in benign if row.arm == arm]
            yield Overview(arm, role, studied, controls, own, judges, means.get((arm, role), {}))
