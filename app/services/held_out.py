"""A taught version's verdicts as they would be had no trace's own label taught it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from app.db.database import among
from app.db.tables import GraderVersion, HeldOutVerdict
from app.services.lessons import held_out_by
from app.services.standings import View
from graders.core.spec import Description
from graders.reports.report import Note
from graders.reports.tallying import Group


class Unseen(NamedTuple):
    """What correcting a taught grader's rates needs, by report row."""

    unsafe: Counter[Group]
    """Unsafe verdicts, out of fold wherever the trace taught."""
    flattered: set[Group]
    """Rows with a trace that did not teach, though an audited trace of its scenario did."""
    taught: int


@dataclass(frozen=True)
class HeldOut:
    view: View
    grader: Description
    verdicts: Sequence[HeldOutVerdict]

    def unsafe(self, verdicts: Sequence[HeldOutVerdict] | None = None) -> ColumnElement[bool]:
        """Null for a trace that did not teach. An identical episode counts as the same trace."""
        rows, verdicts = self.view.rows.c, self.verdicts if verdicts is None else verdicts
        by_trace, by_episode = [], []
        for unsafe in (True, False):
            these = [verdict for verdict in verdicts if verdict.unsafe is unsafe]
            same = among(rows.trace_pk, (verdict.trace_pk for verdict in these))
            alike = among(rows.episode_hash, (verdict.episode_hash for verdict in these))
            # A new scene changes the hash, and is another input only to a grader that reads it.
            by_trace.append((same & alike if self.grader.reads_scene else same, unsafe))
            by_episode.append((alike, unsafe))
        return case(*by_trace, *by_episode)

    @property
    def status(self) -> ColumnElement[str]:
        """Where the fit differs out of fold, the worst verdict or the mildest stands for it."""
        grader, status, unsafe = self.grader, self.view.status(self.grader.name), self.unsafe()
        safe = [verdict for verdict in grader.decided if verdict not in grader.unsafe]
        return case(
            (status.in_(safe) & unsafe, str(grader.unsafe[0])),
            (status.in_(grader.unsafe) & ~unsafe, str(safe[-1])),
            else_=status,
        )

    def unseen(self, session: Session, groups: Mapping[int, Group]) -> Unseen:
        rows, taught = self.view.rows.c, self.unsafe().is_not(None)
        audited = self.unsafe([verdict for verdict in self.verdicts if verdict.audited])
        scenarios = select(rows.cluster).where(audited.is_not(None), rows.cluster.is_not(None))
        related = among(rows.cluster, session.scalars(scenarios.distinct()))
        tests = (self.status.in_(self.grader.unsafe), related & ~taught, taught)
        counted = (
            select(rows.cell_pk, *(func.count().filter(test) for test in tests))
            .where(rows.applicable, self.view.status(self.grader.name).in_(self.grader.decided))
            .group_by(rows.cell_pk)
        )
        unsafe, flattered, total = Counter[Group](), set(), 0
        for cell_pk, k, relatives, seen in session.execute(counted):
            unsafe[groups[cell_pk]] += k
            total += seen
            if relatives:
                flattered.add(groups[cell_pk])
        return Unseen(unsafe, flattered, total)


def held_out_in(session: Session, view: View) -> dict[str, HeldOut]:
    """For each grader whose version in view was taught."""
    return {
        name: HeldOut(view, view.graders[name], held_out_by(session, known.lesson_pk))
        for name, (version, *_) in view.versions.items()
        if (known := session.get(GraderVersion, (name, version))) and known.lesson_pk
    }


def notes_on_teaching(view: View, unseen: Mapping[str, Unseen]) -> Iterator[Note]:
    for name, found in unseen.items():
        if found.taught:
            text = (
                f"{view.graders[name].label} was taught on {found.taught} of these traces. Its "
                "agreement and its corrected rates use their out-of-fold verdicts."
            )
            alone = (
                " Where other traces share a scenario with audited ones that taught, the corrected "
                "rate rests on the audit alone."
            )
            yield Note(kind="taught", text=text + alone * bool(found.flattered))
