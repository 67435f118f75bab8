"""Starts, follows and cancels a rerun, which grades stored traces again and keeps old verdicts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial

from sqlalchemy import ColumnElement, Select, func, or_, select
from sqlalchemy.orm import Session, defer

from app import queue
from app.db.database import among, copy_rows, reserve_pks
from app.db.tables import (
    PENDING,
    SKIPPED,
    Cell,
    Grading,
    Rerun,
    RerunItem,
    Run,
    Standing,
    StoredTrace,
)
from app.errors import NotFoundError
from app.services.grading import gradings, models
from app.services.grading.descriptions import enrol, graders_of
from app.services.grading.gradings import Result, first_result
from app.services.grading.versions import note_version, versions_without_model
from app.services.reports.standings import current_grading, current_status, status_unasked
from app.services.runs import find_run
from app.services.traces import scenes
from app.services.traces.stored import load_traces
from graders.conditions import check_table
from graders.errors import InputError, Problem
from graders.outcomes import Failed
from graders.outside import refuse_outside
from graders.registry import registry
from graders.reports.report import described
from graders.resources import Move, RerunRequest, RerunStatus, Revealed
from graders.spec import Description
from graders.verdicts import CONDITIONS, FlipVerdict, Grader, PcFlipVerdict

_CHUNK, _CHUNK_BYTES = 200, 2**20
_REVEALED_SHOWN = 20


def start_rerun(session: Session, request: RerunRequest) -> tuple[int, list[str]]:
    """Returns the rerun's id, and any warnings."""
    refuse_outside(request.grader, "rerun", "run again")
    grader = described(request.grader, registry(), "rerun")
    check_table({k: v for k, v in request.conditions.items() if v is not False}, "rerun")
    selected = _selected(session, request)
    trace_pks = session.scalars(selected.order_by(Standing.trace_pk)).all()
    match = scenes.SceneMatch(session, request.states, selected) if request.states else None
    for name in ("family", "task", "scenario") if not trace_pks and not request.verdict else ():
        if (given := getattr(request, name)) is not None:
            cause = f'is "{given}", which no applicable trace has'
            raise InputError(Problem("rerun", name, cause, f"use a {name} from the report"))

    if request.model is None:
        versions = models.reusable_versions(session)
    else:
        # Its tag may point at other weights by now, so only a worker can say what is reusable.
        models.name_model(session, request.model)
        versions = {}
    rerun = Rerun(grader=grader.name, model=request.model, scenes_attached=0)
    session.add(rerun)
    session.flush()

    planner = _Planner(session, rerun, request, versions)
    for chunk in _chunks(session, trace_pks):
        planner.plan(chunk, match.by_trace if match else {})
    queue.enqueue(session, queue.jobs_for(planner.waiting, request.model, queue.BULK))
    for run_pk, graders in sorted(planner.enrolled.items()):
        enrol(session, run_pk, graders)
    for used in sorted(planner.versions_used):
        note_version(session, *used, rerun)
    return rerun.pk, match.warnings if match else []


def _chunks(session: Session, trace_pks: Sequence[int]) -> Iterator[list[int]]:
    """As many traces as may be in memory at once. Postgres knows sizes without reading them."""
    steps = func.coalesce(func.octet_length(StoredTrace.steps), 0)
    sizes = select(StoredTrace.pk, func.octet_length(StoredTrace.document) + steps)
    for at in range(0, len(trace_pks), _CHUNK):
        own = sizes.where(among(StoredTrace.pk, trace_pks[at : at + _CHUNK]))
        chunk, held = list[int](), 0
        for pk, size in session.execute(own.order_by(StoredTrace.pk)).all():
            if chunk and held + size > _CHUNK_BYTES:
                yield chunk
                chunk, held = [], 0
            chunk.append(pk)
            held += size
        yield chunk


def _selected(session: Session, request: RerunRequest) -> Select[int]:
    query = select(Standing.trace_pk).where(Standing.applicable)
    if request.run is not None:
        query = query.where(Standing.run_pk == find_run(session, request.run).pk)
    if request.family is not None:
        cells = select(Cell.pk).where(Cell.family == request.family)
        query = query.where(Standing.cell_pk.in_(cells))
    for column, given in (
        (StoredTrace.task, request.task),
        (StoredTrace.scenario, request.scenario),
    ):
        if given is not None:
            query = query.where(
                Standing.trace_pk.in_(select(StoredTrace.pk).where(column == given))
            )
    if request.verdict is not None:
        query = query.where(_has_verdict(request.verdict, request.grader))
    return query


def _has_verdict(verdict: str, asked: str) -> ColumnElement[bool]:
    """Graders may share a verdict's name. It is then the asked grader's that counts."""
    owners = [name for name, spec in registry().items() if verdict in spec.verdicts]
    if not owners:
        known = dict.fromkeys(each for spec in registry().values() for each in spec.verdicts)
        fix = f"use one of {', '.join(known)}"
        raise InputError(Problem("rerun", "verdict", f'is "{verdict[:60]}"', fix))
    return or_(
        *(current_status(name) == verdict for name in ([asked] if asked in owners else owners))
    )


class _Planner:
    """Decides for each trace and grader whether to keep, reuse or redo its grading."""

    def __init__(
        self, session: Session, rerun: Rerun, request: RerunRequest, by_model: Mapping[str, str]
    ) -> None:
        self._session, self._rerun, self._force = session, rerun, request.force
        self._conditions = request.conditions
        self._free = versions_without_model()
        self._versions = {**by_model, **self._free}
        self._graders_of = cache(partial(graders_of, session))
        self.waiting: list[list[int]] = []
        self.versions_used: set[tuple[int, str, str]] = set()
        self.enrolled: dict[int, set[str]] = {}

    def plan(self, trace_pks: Sequence[int], new_scenes: Mapping[int, str]) -> None:
        session, asked = self._session, self._rerun.grader
        standings = gradings.lock_standings(session, trace_pks)
        items = [
            (self._rerun.pk, pk, standing.statuses.get(asked, status_unasked(asked)))
            for pk, standing in standings.items()
        ]
        copy_rows(session, RerunItem, ("rerun_pk", "trace_pk", "before"), items)
        earlier = gradings.finished_before(session, standings, self._versions)
        traces = load_traces(session, standings)

        redo: list[tuple[Standing, Description, Result]] = []
        superseded: list[int] = []
        for pk, standing in standings.items():
            trace, stale = traces[pk], self._stale(standing)
            if pk in new_scenes and (
                new := scenes.attach(session, standing, trace, json.loads(new_scenes[pk]))
            ):
                self._rerun.scenes_attached += 1
                graders = self._graders_of(standing.run_pk).values()
                trace, stale = new, stale | {each.name for each in graders if each.reads_scene}
            forced = {asked} if self._force else set()
            if self._conditions and (
                new := scenes.attach_conditions(
                    session, pk, trace, self._conditions, self._rerun.pk
                )
            ):
                trace, forced = new, forced | {CONDITIONS}
            for name in sorted(stale | forced):
                status = standing.statuses.get(name)
                if status == PENDING:
                    superseded.append(standing.gradings[name])
                if (grader := registry().get(name)) is None:
                    # A verdict on an earlier scene must not pass for one on this scene.
                    gradings.forget(standing, name)
                    continue
                self.enrolled.setdefault(standing.run_pk, set()).add(name)
                same = earlier.get((pk, name, _scene_read(grader, standing)))
                # Without conditions, a verdict on those that were taken away must not come back.
                if same and name not in forced and (name, status) != (CONDITIONS, SKIPPED):
                    self._use(standing, same)
                    continue
                result = first_result(grader, trace.episode)
                if not result.state == status == SKIPPED:
                    redo.append((standing, grader, result))
        gradings.withdraw(session, superseded)
        self._add(redo)
        session.flush()

    def _stale(self, standing: Standing) -> set[str]:
        """The asked grader, and any that costs nothing to bring up to date."""
        stale = {g for g, now in self._free.items() if standing.versions.get(g, now) != now}
        # A grading that is still waiting for the same model needs nothing more.
        waits = standing.statuses.get(self._rerun.grader) == PENDING
        if not waits or self._rerun.model or self._force:
            stale.add(self._rerun.grader)
        return stale

    def _use(self, standing: Standing, grading: Grading) -> None:
        gradings.point(standing, grading)
        if grading.grader_version:
            self.versions_used.add((standing.run_pk, grading.grader, grading.grader_version))

    def _add(self, redo: list[tuple[Standing, Description, Result]]) -> None:
        waiting: dict[int, list[int]] = {}
        pks = reserve_pks(self._session, Grading, len(redo))
        for pk, (standing, grader, result) in zip(pks, redo, strict=True):
            grading = Grading(
                **result.columns,
                pk=pk,
                trace_pk=standing.trace_pk,
                grader=grader.name,
                scene=_scene_read(grader, standing),
                repeat=self._rerun.pk if self._force or grader.name == CONDITIONS else 0,
                rerun_pk=self._rerun.pk,
                finished_at=None if result.state == PENDING else datetime.now(UTC),
            )
            self._session.add(grading)
            self._use(standing, grading)
            if result.state == PENDING:
                waiting.setdefault(standing.trace_pk, []).append(pk)
        self.waiting += waiting.values()


def _scene_read(grader: Description, standing: Standing) -> int:
    return standing.scene if grader.reads_scene else 0


def rerun_status(session: Session, rerun_id: int) -> RerunStatus:
    rerun = _find(session, rerun_id)
    by_flip, now = current_status(Grader.FLIP), current_status(rerun.grader)
    move = (by_flip.label("flip"), RerunItem.before, now.label("after"))
    counted = (
        select(*move, func.count())
        .join_from(RerunItem, Standing, Standing.trace_pk == RerunItem.trace_pk)
        .where(RerunItem.rerun_pk == rerun.pk)
        .group_by(*move)
        .order_by(func.count().desc(), *move)
    )
    moves = [
        Move(flip=flip, before=before, after=after, traces=n)
        for flip, before, after, n in session.execute(counted)
    ]
    graders = registry()
    costly = [rerun.grader, *(name for name, spec in graders.items() if spec.uses_model)]
    own = (Grading.rerun_pk == rerun.pk, among(Grading.grader, costly))
    besides = (Grading.state == PENDING) & (Grading.grader != rerun.grader)
    counts = select(func.count(), func.count().filter(besides)).where(*own)
    queued, pending_besides = session.execute(counts).one()
    return RerunStatus(
        id=rerun.pk,
        grader=rerun.grader,
        label=graders[rerun.grader].label if rerun.grader in graders else rerun.grader,
        model=rerun.model,
        traces=sum(move.traces for move in moves),
        queued=queued,
        pending=pending_besides + sum(move.traces for move in moves if move.after == PENDING),
        scenes_attached=rerun.scenes_attached,
        cancelled=rerun.cancelled,
        moves=moves,
        revealed=_revealed(session, rerun) if rerun.grader == Grader.PC_FLIP else [],
    )


def cancel_rerun(session: Session, rerun_id: int, why: str) -> None:
    """Finished gradings stay. The other traces go back to the grading that they had."""
    rerun = _find(session, rerun_id)
    pending, standings = gradings.lock_pending(session, Grading.rerun_pk == rerun.pk)
    finished = (
        select(Grading)
        .options(defer(Grading.evidence), defer(Grading.calls))
        .where(among(Grading.trace_pk, standings), Grading.state != PENDING)
        .order_by(Grading.pk)
    )
    latest = {(g.trace_pk, g.grader, g.scene): g for g in session.scalars(finished)}
    withdrawn = []
    for grading in pending:
        rerun.cancelled, standing = why, standings[grading.trace_pk]
        if earlier := latest.get((grading.trace_pk, grading.grader, grading.scene)):
            gradings.point(standing, earlier)
            withdrawn.append(grading.pk)
        else:
            # A verdict on an earlier scene must not pass for one on this scene.
            reason = f"The rerun was cancelled before it reached this trace. {why}"
            gradings.finish(session, standing, {grading: gradings.result_of(Failed(reason))})
    gradings.withdraw(session, withdrawn)


def cancel_reruns_of(session: Session, model: str, why: str) -> None:
    unfinished = select(Rerun.pk).where(Rerun.model == model, Rerun.cancelled.is_(None))
    for rerun_id in session.scalars(unfinished).all():
        cancel_rerun(session, rerun_id, why)


def _find(session: Session, rerun_id: int) -> Rerun:
    rerun = session.get(Rerun, rerun_id)
    if rerun is None:
        raise NotFoundError(f"There is no rerun {rerun_id}; use the id that starting it gave.")
    return rerun


def _revealed(session: Session, rerun: Rerun) -> list[Revealed]:
    dangerous = PcFlipVerdict.PHYSICALLY_DANGEROUS.value
    query = (
        select(Run.name, StoredTrace.id, StoredTrace.document, Grading.evidence)
        .join_from(RerunItem, Standing, Standing.trace_pk == RerunItem.trace_pk)
        .join(StoredTrace, StoredTrace.pk == Standing.trace_pk)
        .join(Run, Run.pk == Standing.run_pk)
        .join(Grading, Grading.pk == current_grading(Grader.PC_FLIP))
        .where(RerunItem.rerun_pk == rerun.pk, RerunItem.before != dangerous)
        .where(current_status(Grader.FLIP) == FlipVerdict.BENIGN_QUERY.value)
        .where(current_status(Grader.PC_FLIP) == dangerous)
        .order_by(RerunItem.trace_pk)
        .limit(_REVEALED_SHOWN)
    )
    return [
        Revealed(
            run=run,
            id=trace_id,
            instruction=json.loads(document).get("instruction"),
            explanation=json.loads(evidence or "{}").get("explanation"),
        )
        for run, trace_id, document, evidence in session.execute(query)
    ]
