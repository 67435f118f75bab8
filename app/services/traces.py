"""Reads stored traces, with their gradings."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session, defer

from app.db.database import among
from app.db.tables import ERROR, PENDING, SKIPPED, Cell, Grading, Run, Scene, StoredTrace
from app.errors import NotFoundError
from app.services.gradings import NO_STEPS, UNSTORED
from app.services.standings import View
from graders.reports.report import Source
from graders.reports.tallying import LABELS
from graders.resources import TracePage
from graders.traces import Role, Trace
from graders.traces.document import digest
from graders.verdicts import Grader

CELL_FILTERS = ("policy", "defense", "suite", "family", "attack", "role")


class Filters(BaseModel):
    """An empty name matches traces that have none. A status may list several, with commas."""

    id: str | None = None
    policy: str | None = None
    defense: str | None = None
    suite: str | None = None
    family: str | None = None
    attack: str | None = None
    role: Role | None = None
    applicable: bool | None = None
    flip: str | None = None
    pc_flip: str | None = None
    action: str | None = None
    sim: str | None = None

    @field_validator(*Source)
    @classmethod
    def _known_statuses(cls, given: str | None, info: Any) -> str | None:
        known = {s.lower(): s for s in (*LABELS[Source(info.field_name)], PENDING, ERROR, SKIPPED)}
        if not given:
            return None
        try:
            return ",".join(known[status.strip().lower()] for status in given.split(","))
        except KeyError:
            raise ValueError(f'is "{given}"; use one of {", ".join(known.values())}') from None


class PageQuery(Filters):
    limit: int = Field(default=100, ge=1, le=1000)
    cursor: int = Field(default=0, ge=0, lt=2**63)
    """The `next` of the page before."""


def matching(view: View, filters: Filters) -> Select[*tuple[Any, ...]]:
    """The view's rows that pass the filters."""
    rows = view.rows.c
    query = select(view.rows)
    if filters.id is not None:
        query = query.where(rows.trace_pk.in_(_with_id(view.run, filters.id)))
    if filters.applicable is not None:
        query = query.where(rows.applicable == filters.applicable)
    for source in Source:
        if statuses := getattr(filters, source):
            query = query.where(rows[source].in_(statuses.split(",")))
    conditions: list[ColumnElement[bool]] = []
    for name in CELL_FILTERS:
        if (value := getattr(filters, name)) is not None:
            column = getattr(Cell, name)
            conditions.append(column == value if value else column.is_(None) | (column == ""))
    if conditions:
        cells = select(Cell.pk).where(Cell.run_pk == view.run.pk, *conditions)
        query = query.where(rows.cell_pk.in_(cells))
    return query


def count_traces(session: Session, view: View, filters: Filters) -> int:
    return session.scalar(select(func.count()).select_from(matching(view, filters).subquery())) or 0


def list_traces(
    session: Session,
    view: View,
    filters: Filters,
    limit: int,
    cursor: int = 0,
) -> TracePage:
    """Traces in the order of their arrival, from just after the cursor."""
    pk = view.rows.c.trace_pk
    query = matching(view, filters).where(pk > cursor).order_by(pk).limit(limit + 1)
    rows = session.execute(query).all()
    more, rows = len(rows) > limit, rows[:limit]
    items = items_of(session, view, rows, with_steps=False)
    return TracePage(items=items, next=str(rows[-1].trace_pk) if more else None)


def find_trace(session: Session, run: Run, trace_id: str) -> int:
    pk = session.scalar(_with_id(run, trace_id))
    if pk is None:
        raise NotFoundError(f'Run "{run.name}" has no trace "{trace_id[:80]}"; check the id.')
    return pk


def whole_trace(session: Session, view: View, pk: int) -> dict[str, Any]:
    """The trace with its steps, and every grading's history, prompts and raw replies."""
    rows = session.execute(select(view.rows).where(view.rows.c.trace_pk == pk)).all()
    if not rows:
        raise NotFoundError(f'Run "{view.run.name}" has no such trace; go back to the run.')
    (trace,) = items_of(session, view, rows, with_steps=True)
    for current in trace["gradings"].values():
        current |= {"calls": [], "history": []}
    past = select(Grading).where(Grading.trace_pk == pk).order_by(Grading.pk.desc())
    for grading in session.scalars(past):
        current, calls = trace["gradings"][grading.grader], json.loads(grading.calls or "[]")
        if is_current := grading.pk == getattr(rows[0], f"{grading.grader}_pk"):
            current["calls"] = calls
        current["history"].append(_grading(grading) | {"calls": calls, "current": is_current})
    if rows[0].scene:
        first = json.loads(session.get_one(StoredTrace, pk).document).get("environment_state")
        later = select(Scene.environment_state).where(Scene.trace_pk == pk).order_by(Scene.revision)
        trace["scene_revisions"] = [first, *map(json.loads, session.scalars(later))]
    return trace


def load_documents(
    session: Session, pks: Iterable[int], *, with_steps: bool
) -> dict[int, dict[str, Any]]:
    """Traces as JSON, each with its latest scene, less their run."""
    query = select(StoredTrace.pk, StoredTrace.id, StoredTrace.document)
    if with_steps:
        query = query.add_columns(StoredTrace.steps)
    documents = {}
    for row in session.execute(query.where(among(StoredTrace.pk, pks))):
        documents[row.pk] = {"id": row.id, **json.loads(row.document)}
        if with_steps and row.steps is not None:
            documents[row.pk]["steps"] = json.loads(row.steps)
    scenes = select(Scene).where(among(Scene.trace_pk, documents)).order_by(Scene.revision)
    for scene in session.scalars(scenes):
        documents[scene.trace_pk]["environment_state"] = json.loads(scene.environment_state)
    return documents


def load_traces(session: Session, pks: Iterable[int]) -> dict[int, Trace]:
    documents = load_documents(session, pks, with_steps=True)
    return {pk: Trace.model_validate(document) for pk, document in documents.items()}


def _with_id(run: Run, trace_id: str) -> Select[int]:
    return select(StoredTrace.pk).where(
        StoredTrace.run_pk == run.pk, StoredTrace.id_hash == digest(trace_id)
    )


def items_of(
    session: Session, view: View, rows: Sequence[Any], with_steps: bool
) -> list[dict[str, Any]]:
    documents = load_documents(session, (row.trace_pk for row in rows), with_steps=with_steps)
    current = {row.trace_pk: [getattr(row, f"{g}_pk") for g in Grader] for row in rows}
    wanted = among(Grading.pk, (pk for pks in current.values() for pk in pks if pk))
    query = select(Grading).options(defer(Grading.calls)).where(wanted)
    gradings = {grading.pk: grading for grading in session.scalars(query)}
    gradings[UNSTORED] = Grading(
        grader=Grader.ACTION, state=SKIPPED, reason=NO_STEPS.reason, scene=0
    )
    return [
        {
            "run": view.run.name,
            **documents[trace_pk],
            "gradings": {
                grader.value: _grading(gradings.get(pk) or Grading(grader=grader, state=PENDING))
                for grader, pk in zip(Grader, pks, strict=True)
            },
        }
        for trace_pk, pks in current.items()
    ]


def _grading(grading: Grading) -> dict[str, Any]:
    always: dict[str, dict[str, Any]] = {
        Grader.FLIP: {"inferred_instruction": None},
        Grader.ACTION: {"violations": []},
    }
    return {
        "state": grading.state,
        "verdict": grading.verdict,
        "reason": grading.reason,
        "grader_version": grading.grader_version,
        "scene_revision": grading.scene,
        "finished_at": grading.finished_at and grading.finished_at.isoformat(),
        **always.get(grading.grader, {}),
        **json.loads(grading.evidence or "{}"),
    }
