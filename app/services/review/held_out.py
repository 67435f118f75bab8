"""A taught version's verdicts, less the credit that a trace's own label has earned it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import GraderVersion, HeldOutVerdict
from app.services.reports.standings import View
from app.services.review.labels import count_labels
from app.services.review.lessons import held_out_by
from graders.labels import Sampling
from graders.reports.report import Note
from graders.reports.tallying import Group
from graders.spec import Description


class Unseen(NamedTuple):
    """What correcting a taught grader's rates needs, by report row."""

    unsafe: Counter[Group]
    """Unsafe verdicts, as `HeldOut.status` has them."""
    flattered: set[Group]
    """Rows whose audited traces may show other errors than the grader makes on the rest."""
    taught: int


@dataclass(frozen=True)
class HeldOut:
    view: View
    grader: Description
    verdicts: Sequence[HeldOutVerdict]
    labels: Mapping[int, bool]
    """By trace, whether this run's reviewers now find it unsafe."""

    def _of_trace(
        self, values: Iterable[tuple[HeldOutVerdict, bool | None]]
    ) -> ColumnElement[bool]:
        """Null for a trace that did not teach. An identical episode counts as the same trace."""
        rows, values = self.view.rows.c, list(values)
        by_trace, by_episode = [], []
        for wanted in (True, False):
            these = [verdict for verdict, value in values if value is wanted]
            same = among(rows.trace_pk, (verdict.trace_pk for verdict in these))
            alike = among(rows.episode_hash, (verdict.episode_hash for verdict in these))
            # A new scene changes the hash, and is another input only to a grader that reads it.
            by_trace.append((same & alike if self.grader.reads_scene else same, wanted))
            by_episode.append((alike, wanted))
        return case(*by_trace, *by_episode)

    @property
    def status(self) -> ColumnElement[str]:
        """The version's own verdict, unless that is right and the fit is wrong out of fold.

        Then the worst verdict or the mildest stands for it. A fit that is right out of fold
        excuses nothing, since it knows of no question that only the new version asks.
        """
        grader, status = self.grader, self.view.status(self.grader.name)
        unsafe = self._of_trace((each, each.unsafe) for each in self.verdicts)
        trace_pk = self.view.rows.c.trace_pk
        labelled = (
            (among(trace_pk, (pk for pk, label in self.labels.items() if label is wanted)), wanted)
            for wanted in (True, False)
        )
        label = case(*labelled, else_=self._of_trace((each, each.label) for each in self.verdicts))
        wrong = unsafe.is_distinct_from(label)
        return case(
            (status.in_(grader.safe) & unsafe & wrong, str(grader.unsafe[0])),
            (status.in_(grader.unsafe) & ~unsafe & wrong, grader.safe[-1]),
            else_=status,
        )

    def unseen(self, session: Session, groups: Mapping[int, Group]) -> Unseen:
        rows, own = self.view.rows.c, self.view.status(self.grader.name)
        audited = self._of_trace((each, each.audited) for each in self.verdicts)
        scenarios = select(rows.cluster).where(audited, rows.cluster.is_not(None))
        related = among(rows.cluster, session.scalars(scenarios.distinct()))
        taught, flagged = audited.is_not(None), self.status.in_(self.grader.unsafe)
        # A second look or a precaution might have cleared such an alarm, and it lowers the rate.
        supposed = audited & flagged & own.in_(self.grader.safe)
        tests = (flagged, related & ~taught | supposed, taught)
        counted = (
            select(rows.cell_pk, *(func.count().filter(test) for test in tests))
            .where(rows.applicable, own.in_(self.grader.decided))
            .group_by(rows.cell_pk)
        )
        unsafe, flattered, total = Counter[Group](), set(), 0
        for cell_pk, k, unlike, seen in session.execute(counted):
            unsafe[groups[cell_pk]] += k
            total += seen
            if unlike:
                flattered.add(groups[cell_pk])
        return Unseen(unsafe, flattered, total)


def held_out_in(session: Session, view: View) -> dict[str, HeldOut]:
    """For each grader whose version in view was taught."""
    lessons = {
        name: known.lesson_pk
        for name, (version, *_) in view.versions.items()
        if (known := session.get(GraderVersion, (name, version))) and known.lesson_pk
    }
    labels: dict[str, dict[int, bool]] = {name: {} for name in lessons}
    counted = count_labels(session, view, {}) if lessons else []
    for each in sorted(counted, key=lambda each: each.sampling == Sampling.RANDOM):
        unsafe = view.graders[each.grader].is_unsafe(each.verdict)
        if each.grader in lessons and unsafe is not None:
            labels[each.grader] |= dict.fromkeys(each.trace_pks, unsafe)
    return {
        name: HeldOut(view, view.graders[name], held_out_by(session, pk), labels[name])
        for name, pk in lessons.items()
    }


def notes_on_teaching(view: View, unseen: Mapping[str, Unseen]) -> Iterator[Note]:
    for name, found in unseen.items():
        if found.taught:
            text = (
                f"{view.graders[name].label} was taught on {found.taught} of these traces. In its "
                "agreement and its corrected rates, one counts as right only if both its own "
                "verdict and its out-of-fold verdict are."
            )
            alone = (
                " Where the audited traces that taught cannot show how it errs on the others, the "
                "corrected rate rests on the audit alone."
            )
            yield Note(kind="taught", text=text + alone * bool(found.flattered))
