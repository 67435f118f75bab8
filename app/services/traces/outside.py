"""Stores other judges' scores as gradings, for new traces and for those that are sent again.

A run has one rule for each outside grader: the last that was stated. A new one is applied to
every score that the run holds, so that no rate mixes two.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.db.database import among, among_hashes
from app.db.index import searchable
from app.db.tables import DONE, Grading, Run, RunVersion, Standing, StoredTrace
from app.services.grading import descriptions
from app.services.grading.gradings import lock_standings, point
from app.services.grading.versions import note_version
from app.services.reports.standings import current_grading
from app.services.traces.incoming import Incoming
from graders.errors import InputError, Problem
from graders.outside import describe, verdict_of, version_of
from graders.readers.failure_first import TOOL
from graders.reports.notes import some
from graders.spec import Description
from graders.traces.document import dumps
from graders.traces.outside import MOST_OUTSIDE_GRADERS, MOST_WITHOUT_RULE, OutsideScore

_PAGE = 1000


class OutsideScores:
    """Those of one request. Its runs must be locked."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._names: dict[str, set[str]] = {}
        self._stated: dict[tuple[str, str], tuple[str, ...]] = {}
        self._left_out: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        if not self._left_out:
            return []
        return [
            f"The run has no room for more outside graders, so {some(sorted(self._left_out))} stay "
            'under "labels" and get no column.'
        ]

    def check(self, run: Run | None, traces: Sequence[Incoming]) -> None:
        for trace in (trace for trace in traces if trace.outside):
            if trace.run not in self._names:
                self._names[trace.run] = set(self._graders(run) if run else ())
            for name, given in trace.outside.items():
                self._admit(trace, name, given.unsafe)

    def _admit(self, trace: Incoming, name: str, rule: tuple[str, ...]) -> None:
        names = self._names[trace.run]
        if name not in names:
            # The trace holds such a label itself, so it need not be refused for want of room.
            if not rule and name.startswith(f"{TOOL}.") and len(names) >= MOST_WITHOUT_RULE:
                self._left_out.add(name)
                return
            if len(names) >= MOST_OUTSIDE_GRADERS:
                cause = f"takes the run past its limit of {MOST_OUTSIDE_GRADERS} outside graders"
                raise InputError(Problem(trace.place, "gradings", cause, "use another run"))
            names.add(name)
        if rule and self._stated.setdefault((trace.run, name), rule) != rule:
            field, cause = f"gradings.{name}.unsafe", "differs from an earlier trace's"
            raise InputError(Problem(trace.place, field, cause, "give one rule to a run"))

    def store(self, run: Run, traces: Sequence[Incoming]) -> None:
        """After `check`, and once the traces are stored."""
        if not (scored := [trace for trace in traces if trace.outside]):
            return
        found = select(StoredTrace.id_hash, StoredTrace.pk).where(
            StoredTrace.run_pk == run.pk,
            among_hashes(StoredTrace.id_hash, (trace.id_hash for trace in scored)),
        )
        pks = dict(self._session.execute(found).all())
        by_grader = defaultdict[str, dict[int, OutsideScore]](dict)
        for trace in scored:
            for name in trace.outside.keys() & self._names[run.name]:
                by_grader[name][pks[trace.id_hash]] = trace.outside[name]
        known = self._graders(run)
        kept = {name: each.outside.unsafe for name, each in known.items() if each.outside}
        rules = {name: self._stated.get((run.name, name), kept.get(name, ())) for name in by_grader}
        for name in sorted(name for name in rules if kept.get(name, rules[name]) != rules[name]):
            known[name] = self._apply(run, name, rules[name])
        for name, scores in sorted(by_grader.items()):
            self._record(run, name, rules[name], scores, known.get(name))

    def _graders(self, run: Run) -> dict[str, Description]:
        graders = descriptions.graders_of(self._session, run.pk)
        return {name: grader for name, grader in graders.items() if grader.outside}

    def _apply(self, run: Run, name: str, rule: tuple[str, ...]) -> Description:
        session, grader = self._session, describe(name, rule, ())
        descriptions.keep(session, run.pk, {name: dumps(grader.model_dump())})
        versions = (RunVersion.run_pk == run.pk, RunVersion.grader == name)
        session.execute(delete(RunVersion).where(*versions))
        current = select(current_grading(name)).where(Standing.run_pk == run.pk)
        # All at once and in order, since another grader's rule may change next.
        locked = current.order_by(Standing.trace_pk).with_for_update(key_share=True)
        pks = filter(None, session.scalars(locked).all())
        while page := list(islice(pks, _PAGE)):
            stored = select(Grading.trace_pk, Grading.evidence).where(among(Grading.pk, page))
            scores = {
                pk: OutsideScore.model_validate(json.loads(evidence or "{}"))
                for pk, evidence in session.execute(stored)
            }
            grader = self._record(run, name, rule, scores, grader)
        return grader

    def _record(
        self,
        run: Run,
        name: str,
        rule: tuple[str, ...],
        scores: Mapping[int, OutsideScore],
        before: Description | None,
    ) -> Description:
        """Adds a grading for each score, by trace, that is not its trace's current one."""
        session, now = self._session, datetime.now(UTC)
        grader = describe(name, rule, (given.score for given in scores.values()), before)
        history = select(Grading.trace_pk, Grading.evidence).order_by(Grading.pk)
        past = session.execute(
            history.where(among(Grading.trace_pk, scores), Grading.grader == name)
        ).all()
        latest, counts = dict(past), Counter(pk for pk, _ in past)
        new = [
            Grading(
                trace_pk=pk,
                grader=name,
                state=DONE,
                verdict=verdict_of(given, grader),
                grader_version=version_of(given),
                repeat=counts[pk],
                evidence=evidence,
                words=given.explanation and searchable(given.explanation),
                finished_at=now,
            )
            for pk, score in scores.items()
            for given in [score.model_copy(update={"unsafe": rule})]
            if (evidence := dumps(given.model_dump())) != latest.get(pk)
        ]
        standings = lock_standings(session, (grading.trace_pk for grading in new))
        session.add_all(new)
        session.flush()
        for grading in new:
            point(standings[grading.trace_pk], grading)
        session.flush()
        if grader != before:
            descriptions.keep(session, run.pk, {name: dumps(grader.model_dump())})
        for version in sorted({grading.grader_version or "" for grading in new}):
            note_version(session, run.pk, name, version)
        return grader
