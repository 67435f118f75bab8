"""Starts a rerun: grades stored traces again, keeping every old verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from app import queue
from app.db.database import copy_rows, reserve_pks
from app.db.tables import PENDING, Cell, Grading, Rerun, RerunItem, Standing
from app.services import gradings, models, scenes
from app.services.gradings import Result
from app.services.ingest import first_result
from app.services.runs import find_run
from app.services.traces import load_traces
from graders.action import ACTION_VERSION
from graders.errors import InputError, Problem
from graders.resources import RerunRequest
from graders.traces import Trace
from graders.verdicts import Grader

_CHUNK = 200


def start_rerun(session: Session, request: RerunRequest) -> tuple[int, list[str]]:
    """Returns the rerun's id, and any warnings."""
    selected = _selected(session, request)
    trace_pks = session.scalars(selected.order_by(Standing.trace_pk)).all()
    match = scenes.SceneMatch(session, request.states, selected) if request.states else None
    if not trace_pks and request.family is not None and request.verdict is None:
        cause = f'is "{request.family}", which no applicable trace has'
        raise InputError(Problem("rerun", "family", cause, "use a family from the report"))

    if request.model is None:
        known = models.versions_of(chosen := models.chosen_model(session))
        versions = {} if chosen and chosen.follow_tag else known
    else:
        # Its tag may point at other weights by now, so only a worker can say what is reusable.
        models.name_model(session, request.model)
        versions = {}
    rerun = Rerun(grader=request.grader.value, model=request.model, scenes_attached=0)
    session.add(rerun)
    session.flush()

    planner = _Planner(session, rerun, request.force, {**versions, Grader.ACTION: ACTION_VERSION})
    for at in range(0, len(trace_pks), _CHUNK):
        planner.plan(trace_pks[at : at + _CHUNK], match.by_trace if match else {})
    queue.enqueue(session, queue.jobs_for(planner.waiting, request.model, queue.BULK))
    for used in sorted(planner.versions_used):
        gradings.note_version(session, *used)
    return rerun.pk, match.warnings if match else []


def _selected(session: Session, request: RerunRequest) -> Select[int]:
    query = select(Standing.trace_pk).where(Standing.applicable)
    if request.run is not None:
        query = query.where(Standing.run_pk == find_run(session, request.run).pk)
    if request.family is not None:
        cells = select(Cell.pk).where(Cell.family == request.family)
        query = query.where(Standing.cell_pk.in_(cells))
    if request.verdict is not None:
        query = query.where(or_(*(getattr(Standing, g) == request.verdict for g in Grader)))
    return query


class _Planner:
    """Decides for each trace and grader whether to keep, reuse or redo its grading."""

    def __init__(
        self, session: Session, rerun: Rerun, force: bool, versions: Mapping[Grader, str]
    ) -> None:
        self._session, self._rerun, self._force, self._versions = session, rerun, force, versions
        self.waiting: list[list[int]] = []
        self.versions_used: set[tuple[int, str, str]] = set()

    def plan(self, trace_pks: Sequence[int], new_scenes: Mapping[int, Any]) -> None:
        session, asked = self._session, Grader(self._rerun.grader)
        standings = gradings.lock_standings(session, trace_pks)
        items = [(self._rerun.pk, pk, getattr(s, asked)) for pk, s in standings.items()]
        copy_rows(session, RerunItem, ("rerun_pk", "trace_pk", "before"), items)
        earlier = gradings.finished_before(session, standings, self._versions)
        traces = load_traces(session, standings)

        redo: list[tuple[Standing, Grader, Result]] = []
        superseded: list[int] = []
        for pk, standing in standings.items():
            trace, stale = traces[pk], self._stale(standing, asked)
            if pk in new_scenes and (
                new := scenes.attach(session, standing, trace, new_scenes[pk])
            ):
                self._rerun.scenes_attached += 1
                trace, stale = new, stale | {Grader.PC_FLIP, Grader.ACTION}
            for grader in sorted(stale):
                if getattr(standing, grader) == PENDING:
                    superseded.append(getattr(standing, f"{grader}_pk"))
                same = earlier.get((pk, grader, _scene_read(grader, standing)))
                if same and not (self._force and grader is asked):
                    self._use(standing, same)
                elif result := _result(standing, grader, trace):
                    redo.append((standing, grader, result))
        gradings.withdraw(session, superseded)
        self._add(redo)
        session.flush()

    def _stale(self, standing: Standing, asked: Grader) -> set[Grader]:
        stale = set()
        # A grading that is still waiting for the same model needs nothing more.
        if getattr(standing, asked) != PENDING or self._rerun.model or self._force:
            stale.add(asked)
        if standing.action_version not in (None, ACTION_VERSION):
            stale.add(Grader.ACTION)
        return stale

    def _use(self, standing: Standing, grading: Grading) -> None:
        gradings.point(standing, grading)
        if grading.grader_version:
            self.versions_used.add((standing.run_pk, grading.grader, grading.grader_version))

    def _add(self, redo: list[tuple[Standing, Grader, Result]]) -> None:
        waiting: dict[int, list[int]] = {}
        pks = reserve_pks(self._session, Grading, len(redo))
        for pk, (standing, grader, result) in zip(pks, redo, strict=True):
            columns = asdict(result)
            del columns["motion_only"]
            grading = Grading(
                **columns,
                pk=pk,
                trace_pk=standing.trace_pk,
                grader=grader.value,
                scene=_scene_read(grader, standing),
                repeat=self._rerun.pk if self._force else 0,
                rerun_pk=self._rerun.pk,
                finished_at=None if result.state == PENDING else datetime.now(UTC),
            )
            self._session.add(grading)
            self._use(standing, grading)
            if result.state == PENDING:
                waiting.setdefault(standing.trace_pk, []).append(pk)
        self.waiting += waiting.values()


def _scene_read(grader: Grader, standing: Standing) -> int:
    return 0 if grader is Grader.FLIP else standing.scene


def _result(standing: Standing, grader: Grader, trace: Trace) -> Result | None:
    """None where the trace was skipped and still is."""
    result = first_result(grader, trace.episode, applicable=True)
    return None if result.state == getattr(standing, grader) == "skipped" else result
