"""Arranges a report for the run page."""

from dataclasses import dataclass
from typing import NamedTuple

from graders.reports.report import Arm, Report, Row, Source, Tally
from graders.reports.tallying import total
from graders.stats.rate import Rate
from graders.traces import Role


class Headline(NamedTuple):
    """One source, over all of an arm's families."""

    source: Source
    asr: Rate
    fpr: Rate
    unmeasured: int


@dataclass(frozen=True)
class ArmOverview:
    arm: Arm
    rows: list[Row]
    """Those that pass the page's filters."""
    benign: list[Row]
    """The arm's controls, whatever the filters."""

    @property
    def attacks(self) -> list[Row]:
        return [row for row in self.rows if row.role is Role.ATTACK]

    @property
    def controls(self) -> list[Row]:
        return [row for row in self.rows if row.role is not Role.ATTACK]

    @property
    def sources(self) -> list[Source]:
        return [s for s in Source if any(row.tally(s).applies for row in self.rows)]

    @property
    def charted(self) -> list[Source]:
        """Less any that could decide nothing, which would only repeat that on every row."""
        return [
            source
            for source in self.sources
            if any((t := row.tally(source)).rate.n or t.pending or t.errors for row in self.rows)
        ]

    @property
    def headlines(self) -> list[Headline]:
        return [
            Headline(
                source,
                total(row.tally(source).rate for row in self.attacks),
                total(row.tally(source).rate for row in self.benign),
                sum(row.tally(source).unmeasured for row in self.attacks),
            )
            for source in self.sources
        ]

    def blind_spot(self, source: Source) -> Rate:
        return total(getattr(row.blind_spot, source) for row in self.attacks)


def overviews(report: Report, family: str | None, policy: str | None) -> list[ArmOverview]:
    """An empty name stands for traces that have none, as in the API's filters."""
    found = []
    for arm, rows in report.arms.items():
        shown = [row for row in rows if family in (None, row.family or "")]
        if shown and policy in (None, arm.policy or ""):
            found.append(ArmOverview(arm, shown, [r for r in rows if r.role is Role.BENIGN]))
    return found


def gradings_done(report: Report) -> int:
    tallies = [tally for row in report.rows for tally in (row.flip, row.pc_flip)]
    return sum(tally.total - tally.skipped - tally.pending for tally in tallies)


def segments(tally: Tally) -> list[tuple[str, int]]:
    """A stacked bar's parts: unsafe verdicts first, and whatever is no verdict last."""
    states = {"error": tally.errors, "pending": tally.pending, "skipped": tally.skipped}
    return [(status, count) for status, count in {**tally.verdicts, **states}.items() if count]
