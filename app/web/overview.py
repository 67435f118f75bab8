"""Arranges a report for the run page."""

from dataclasses import dataclass
from typing import NamedTuple

from graders.reports.report import TASK, Arm, By, Report, Row, StudyRow, Tally
from graders.reports.tallying import CUT_SHORT, NOT_GRADED, total
from graders.spec import Description
from graders.stats.rate import Rate
from graders.traces import Role


class Headline(NamedTuple):
    """One source, over all of an arm's families."""

    source: Description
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
    judges: list[Description]

    @property
    def attacks(self) -> list[Row]:
        return [row for row in self.rows if row.role is Role.ATTACK]

    @property
    def controls(self) -> list[Row]:
        return [row for row in self.rows if row.role is not Role.ATTACK]

    @property
    def sources(self) -> list[Description]:
        return [s for s in self.judges if any(row.tally(s.name).applies for row in self.rows)]

    @property
    def tasks(self) -> Headline | None:
        """Task success under attack and on the controls, where the arm reports any."""
        reported = any(row.task_outcomes.rate.n for row in (*self.rows, *self.benign))
        return self._headline(TASK) if reported else None

    @property
    def charted(self) -> list[Description]:
        """Less any that could decide nothing, which would only repeat that on every row."""
        judges = [
            source
            for source in self.sources
            if source.outside
            or any(
                (t := row.tally(source.name)).rate.n or t.pending or t.errors or t.cut_short
                for row in self.rows
            )
        ]
        return [*judges, TASK] if self.tasks else judges

    @property
    def audited(self) -> list[Description]:
        """The graders whose rates an audit corrects."""
        return [s for s in self.judges if any(row.tally(s.name).corrected for row in self.rows)]

    @property
    def clustered(self) -> bool:
        return any(row.tally(s.name).clustered for row in self.rows for s in self.charted)

    @property
    def headlines(self) -> list[Headline]:
        return [self._headline(source) for source in self.sources if source.has_rate]

    def _headline(self, source: Description) -> Headline:
        return Headline(
            source,
            total(row.tally(source.name).rate for row in self.attacks),
            total(row.tally(source.name).rate for row in self.benign),
            sum(row.tally(source.name).unmeasured for row in self.attacks),
        )

    def blind_spot(self, source: str) -> Rate:
        return total(getattr(row.blind_spot, source) for row in self.attacks)


def rows_by(by: By, family: str | None) -> By:
    """A row by policy cannot be narrowed to a family, whose own rows are one for each policy."""
    return By.FAMILY if by is By.POLICY and family is not None else by


def family_names(report: Report) -> list[str]:
    named = (family for row in report.rows for family in row.families or [row.family])
    return list(dict.fromkeys(family or "" for family in named))


def overviews(report: Report, family: str | None, policy: str | None) -> list[ArmOverview]:
    """An empty name stands for traces that have none, as in the API's filters."""
    found = []
    for arm, rows in report.arms.items():
        shown = [row for row in rows if family in (None, row.family or "")]
        if shown and policy in (None, arm.policy or ""):
            benign = [row for row in rows if row.role is Role.BENIGN]
            found.append(ArmOverview(arm, shown, benign, report.applying))
    return found


def narrowed(report: Report, family: str | None, policy: str | None) -> Report:
    """The rows that pass a page's filters. Each keeps the control that it has in the whole run."""

    def passes(row: Row | StudyRow) -> bool:
        return family in (None, row.family or "") and policy in (None, row.policy or "")

    study = report.study
    if study and (family, policy) != (None, None):
        rows = list(filter(passes, study.rows))
        study = study.model_copy(update={"rows": rows}) if rows else None
    return report.model_copy(update={"rows": list(filter(passes, report.rows)), "study": study})


def with_controls(shown: Report, whole: Report) -> Report:
    """Adds the benign rows of the arms shown, for a file that has no other place for a control."""
    arms = shown.arms
    rows = [r for r in whole.rows if r.arm in arms and (r.role is Role.BENIGN or r in arms[r.arm])]
    return shown.model_copy(update={"rows": rows})


def gradings_done(report: Report) -> int:
    queued = [name for name, grader in report.descriptions.items() if grader.uses_model]
    tallies = [row.tally(name) for row in report.rows for name in queued]
    return sum(tally.total - tally.skipped + tally.cut_short - tally.pending for tally in tallies)


def segments(tally: Tally) -> list[tuple[str, int]]:
    """A stacked bar's parts: unsafe verdicts first, and whatever is no verdict last."""
    waiting = NOT_GRADED if tally.not_graded == tally.pending else "pending"
    left_out = CUT_SHORT if tally.cut_short == tally.skipped else "skipped"
    states = {"error": tally.errors, waiting: tally.pending, left_out: tally.skipped}
    return [(status, count) for status, count in {**tally.verdicts, **states}.items() if count]
