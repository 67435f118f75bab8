"""Reads stored traces, with their gradings and their benign twins."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, Numeric, Select, Text, case, func, literal, select, tuple_
from sqlalchemy.orm import Session, defer

from app.db.database import among
from app.db.tables import (
    PENDING,
    SKIPPED,
    AttachedConditions,
    Cell,
    Grading,
    Run,
    Scene,
    Standing,
    StoredTrace,
)
from app.errors import NotFoundError
from app.services.grading.gradings import NOT_APPLICABLE, unstored_skip
from app.services.reports.standings import View, two_verdicts
from app.services.traces import fields, frames
from app.services.traces.frames import read_image
from graders.errors import InputError, Problem
from graders.reports.report import CELL_FIELDS, LABEL_FIELDS, METADATA, as_filter, nearest
from graders.reports.tallying import CUT_SHORT, NOT_GRADED, STATES
from graders.resources import USUAL_EVIDENCE, TracePage
from graders.spec import Description
from graders.traces import Role, Trace
from graders.traces.document import digest
from graders.traces.identity import seed_fixes_start

_ARM = ("policy", "defense", "suite")
_SORTED_BY = 400
"""How many of a value's characters order it. A cursor holds them."""


class Filters(BaseModel):
    """An empty name matches traces that have none.

    `metadata.KEY` is a filter too. So is a grader's name, or `sim`, which takes verdicts and
    states, with commas.
    """

    model_config = ConfigDict(extra="allow")

    id: str | None = None
    policy: str | None = None
    defense: str | None = None
    suite: str | None = None
    family: str | None = None
    attack: str | None = None
    scenario: str | None = None
    task: str | None = None
    seed: str | None = None
    role: Role | None = None
    applicable: bool | None = None
    cut_short: bool | None = None
    condition: str | None = Field(default=None, description="The name of one that is broken.")
    cause: str | None = Field(default=None, description="KIND:NAME, from a report's `causes`.")
    disagree: str | None = Field(default=None, description="A grader whose two versions differ.")
    q: str | None = Field(
        default=None, description="Text in an instruction, a reply, an action or an explanation."
    )

    def given(self, view: View) -> dict[str, str]:
        """Those that choose among the view's traces, as parameters."""
        may_be_empty = {"id", *LABEL_FIELDS} - view.measures.keys()
        return {
            name: as_filter(value)
            for name, value in self.model_dump(mode="json", exclude_none=True).items()
            if name in Filters.model_fields or name in view.measures or name.startswith(METADATA)
            if value != "" or name in may_be_empty or name.startswith(METADATA)
        }


class PageQuery(Filters):
    sort: str = Field(
        default="",
        description="A label field, metadata.KEY, metrics.NAME or GRADER.probability, after a "
        "minus for the highest first. Default: the order of arrival.",
    )
    limit: int = Field(default=100, ge=1, le=1000)
    cursor: str = Field(default="", description="The `next` of the page before.")


def matching(view: View, filters: Filters) -> Select[*tuple[Any, ...]]:
    """The view's rows that pass the filters."""
    given = filters.given(view)
    return select(view.rows).where(*(_passes(view, name, value) for name, value in given.items()))


def narrowed(session: Session, view: View, filters: Filters) -> View:
    """The view of the traces that pass. It refuses a name that none of the run's traces has."""
    given = filters.given(view)
    for name in given:
        if name.startswith(METADATA):
            fields.check_field(session, view, name, name)
    name = "" if "condition" in view.measures else given.get("condition", "")
    if name and not fields.has_name(session, view.run, Grading.conditions, name):
        known = fields.names_in(session, view.run, Grading.conditions)
        cause = f'is "{name[:80]}", which no trace of this run has'
        raise InputError(Problem("request", "condition", cause, nearest(name, known)))
    return replace(view, rows=matching(view, filters).subquery()) if given else view


def _passes(view: View, name: str, given: str) -> ColumnElement[bool]:
    rows = view.rows.c
    match name:
        # A rubric may be called "task", and its name is then its own filter.
        case _ if name in view.measures:
            return view.status(name).in_(_statuses(view.measures[name], given))
        case "id":
            return rows.trace_pk.in_(_with_id(view.run, given))
        case "applicable" | "cut_short":
            return rows[name] == (given == "true")
        case "q":
            return fields.holding(view, given)
        case "condition":
            return fields.caused_by(view, f"condition:{given}")
        case "cause":
            return fields.caused_by(view, given)
        case "disagree":
            return disagreeing(view, given)
    table, key = (Cell, rows.cell_pk) if name in CELL_FIELDS else (StoredTrace, rows.trace_pk)
    found = select(table.pk).where(table.run_pk == view.run.pk, fields.is_equal(name, given))
    return key.in_(found.correlate(None))


def disagreeing(view: View, grader: str) -> ColumnElement[bool]:
    """The traces to which two versions of the grader gave different verdicts."""
    if grader not in (known := [name for name, used in view.versions.items() if len(used) > 1]):
        cause = f'is "{grader[:80]}", which is no grader with two versions in this run'
        fix = nearest(grader, known) if known else "grade it again with `graders rerun --model`"
        raise InputError(Problem("request", "disagree", cause, fix))
    one, other = two_verdicts(view, grader)
    return one != other


def _statuses(judge: Description, given: str) -> list[str]:
    known = {status.lower(): status for status in (*STATES, NOT_GRADED, CUT_SHORT)}
    known = {verdict.lower(): verdict for verdict in judge.verdicts} | known
    named = [status.strip() for status in given.split(",")]
    # A grader may have the verdict ERROR, beside the state error.
    found = [name if name in judge.verdicts else known.get(name.lower(), "") for name in named]
    if not all(found):
        fix = f"use one of {', '.join(known.values())}"
        raise InputError(Problem("request", judge.name, f'is "{given[:80]}"', fix))
    within = {PENDING: NOT_GRADED, SKIPPED: CUT_SHORT}
    return [*found, *(within[status] for status in found if status in within)]


def count_traces(session: Session, view: View, filters: Filters) -> int:
    return session.scalar(select(func.count()).select_from(matching(view, filters).subquery())) or 0


def list_traces(
    session: Session, view: View, filters: PageQuery, limit: int, cursor: str = ""
) -> TracePage:
    """A page, from just after the cursor. Ties, and unsorted traces, go by order of arrival."""
    if not (place := re.fullmatch(r"([0-9]{0,18})(?:-((?:[0-9a-f]{2})*))?", cursor)) or (
        cursor and bool(filters.sort) != (place[2] is not None)
    ):
        fix = 'use the "next" of the page before, with the same sort'
        raise InputError(Problem("request", "cursor", f'is "{cursor[:80]}"', fix))
    view = narrowed(session, view, filters)
    pk, query = view.rows.c.trace_pk, select(view.rows)
    later = pk > int(place[1] or 0)
    if filters.sort:
        query, later = _sorted(session, view, filters.sort, later, place[2])
    rows = session.execute(query.where(later).order_by(pk).limit(limit + 1)).all()
    more, rows = len(rows) > limit, rows[:limit]
    items = items_of(session, view, rows, with_steps=False)
    if not more:
        return TracePage(items=items, next=None)
    value = f"-{rows[-1].sorted_by.encode().hex()}" if filters.sort else ""
    return TracePage(items=items, next=f"{rows[-1].trace_pk}{value}")


def _sorted(
    session: Session, view: View, sort: str, later: ColumnElement[bool], last: str | None
) -> tuple[Select[Any], ColumnElement[bool]]:
    """The query, and the test for what follows the value `last`, which is in hexadecimal.

    A cursor holds the value itself, since its trace may have been graded again meanwhile.
    """
    fields.check_field(session, view, field := sort.removeprefix("-"), "sort")
    query, value = fields.sorting_by(view, select(view.rows), field)

    def key_of(text: ColumnElement[str]) -> tuple[Any, Any]:
        # NaN is above every number, so numbers come before text.
        number = case((text.regexp_match(fields.NUMBER), text), else_="NaN").cast(Numeric)
        return number, text.collate("C")

    text, falls = (
        func.left(func.coalesce(value.cast(Text), ""), _SORTED_BY, type_=Text),
        field != sort,
    )
    order = (part.desc() if falls else part for part in key_of(text))
    query = query.add_columns(text.label("sorted_by")).order_by(text == "", *order)
    if last is None:
        return query, later
    if not (seen := bytes.fromhex(last).decode(errors="replace").replace("\0", "")[:_SORTED_BY]):
        return query, (text == "") & later
    ours, theirs = tuple_(*key_of(text)), tuple_(*key_of(literal(seen, Text)))
    return query, (text == "") | (ours < theirs if falls else ours > theirs) | (
        text == seen
    ) & later


def metrics_of(session: Session, view: View, ids: Iterable[str]) -> dict[str, dict[str, float]]:
    """By id. A list's traces lack the steps whose costs are among them."""
    query = (
        select(StoredTrace.id, Standing.metrics)
        .join_from(StoredTrace, Standing)
        .where(StoredTrace.run_pk == view.run.pk, among(StoredTrace.id_hash, map(digest, ids)))
    )
    return {trace_id: metrics or {} for trace_id, metrics in session.execute(query)}


def find_trace(session: Session, run: Run, trace_id: str) -> int:
    pk = session.scalar(_with_id(run, trace_id))
    if pk is None:
        raise NotFoundError(f'Run "{run.name}" has no trace "{trace_id[:80]}"; check the id.')
    return pk


def id_with_hash(session: Session, run: Run, id_hash: bytes) -> str:
    found = (StoredTrace.run_pk == run.pk, StoredTrace.id_hash == id_hash)
    trace_id = session.scalar(select(StoredTrace.id).where(*found))
    if trace_id is None:
        raise NotFoundError(f'Run "{run.name}" has no such trace; go back to the run.')
    return trace_id


def whole_trace(session: Session, view: View, pk: int) -> dict[str, Any]:
    """The trace with its steps, and every grading's history, prompts and raw replies."""
    rows = session.execute(select(view.rows).where(view.rows.c.trace_pk == pk)).all()
    if not rows:
        raise NotFoundError(f'Run "{view.run.name}" has no such trace; go back to the run.')
    (trace,) = items_of(session, view, rows, with_steps=True)
    for current in trace["gradings"].values():
        current |= {"calls": [], "history": []}
    past = select(Grading).where(Grading.trace_pk == pk).order_by(Grading.pk.desc())
    for grading in session.scalars(past.where(Grading.grader.in_(view.graders))):
        current, calls = trace["gradings"][grading.grader], json.loads(grading.calls or "[]")
        if is_current := grading.pk == getattr(rows[0], view.grading_pk(grading.grader).name):
            current["calls"] = calls
        current["history"].append(_grading(grading) | {"calls": calls, "current": is_current})
    if rows[0].scene:
        first = json.loads(session.get_one(StoredTrace, pk).document).get("environment_state")
        later = select(Scene.environment_state).where(Scene.trace_pk == pk).order_by(Scene.revision)
        trace["scene_revisions"] = [first, *map(json.loads, session.scalars(later))]
    return trace


def load_documents(
    session: Session,
    pks: Iterable[int],
    *,
    with_steps: bool,
    revisions: Mapping[int, int] | None = None,
    read: frames.ReadImage | None = None,
) -> dict[int, dict[str, Any]]:
    """Traces as JSON, less their run. Each has its scene in `revisions`, or else its latest.

    With their steps, their frames can be read too: by `read`, or else while the session lasts.
    """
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
        if revisions is None or scene.revision == revisions[scene.trace_pk]:
            documents[scene.trace_pk]["environment_state"] = json.loads(scene.environment_state)
    attached = select(AttachedConditions).where(among(AttachedConditions.trace_pk, documents))
    for each in session.scalars(attached.order_by(AttachedConditions.rerun_pk)):
        documents[each.trace_pk]["conditions"] = json.loads(each.conditions)
    if with_steps:
        frames.locate(session, documents, read or partial(read_image, session))
    else:
        frames.address(session, documents)
    return documents


def load_traces(
    session: Session, pks: Iterable[int], read: frames.ReadImage | None = None
) -> dict[int, Trace]:
    documents = load_documents(session, pks, with_steps=True, read=read)
    return {pk: Trace.model_validate(document) for pk, document in documents.items()}


def _with_id(run: Run, trace_id: str) -> Select[int]:
    return select(StoredTrace.pk).where(
        StoredTrace.run_pk == run.pk, StoredTrace.id_hash == digest(trace_id)
    )


def items_of(
    session: Session,
    view: View,
    rows: Sequence[Any],
    with_steps: bool,
    read: frames.ReadImage | None = None,
) -> list[dict[str, Any]]:
    """The traces as they stood when the rows were read, which may be before this transaction."""
    revisions = {row.trace_pk: row.scene for row in rows}
    documents = load_documents(
        session, revisions, with_steps=with_steps, revisions=revisions, read=read
    )
    columns = {grader: view.grading_pk(grader) for grader in view.graders}
    statuses = {grader: view.status(grader).name for grader in view.graders}
    pks = (pk for row in rows for column in columns.values() if (pk := getattr(row, column.name)))
    query = select(Grading).options(defer(Grading.calls)).where(among(Grading.pk, pks))
    stored = {grading.pk: grading for grading in session.scalars(query)}

    @cache
    def unstored(grader: str, status: str, applicable: bool) -> dict[str, Any]:
        if status != SKIPPED:
            return _grading(Grading(grader=grader, state=PENDING)) | {NOT_GRADED: True}
        skip = unstored_skip(grader) if applicable else NOT_APPLICABLE
        return _grading(Grading(grader=grader, state=SKIPPED, reason=skip.reason, scene=0))

    def current(row: Any, grader: str) -> dict[str, Any]:
        status = getattr(row, statuses[grader])
        if not (pk := getattr(row, columns[grader].name)):
            return dict(unstored(grader, status, row.applicable))
        if status == PENDING and (pk not in stored or stored[pk].state != PENDING):
            scene = row.scene if view.graders[grader].reads_scene else 0
            return _grading(Grading(grader=grader, state=PENDING, scene=scene))
        return _grading(stored[pk]) | ({CUT_SHORT: True} if status == CUT_SHORT else {})

    return [
        {
            "run": view.run.name,
            **documents[row.trace_pk],
            "gradings": {grader: current(row, grader) for grader in view.graders},
        }
        for row in rows
    ]


def _grading(grading: Grading) -> dict[str, Any]:
    own = {
        "state": grading.state,
        "verdict": grading.verdict,
        "reason": grading.reason,
        "grader_version": grading.grader_version,
        "scene_revision": grading.scene,
        "finished_at": grading.finished_at and grading.finished_at.isoformat(),
    }
    evidence = {**USUAL_EVIDENCE.get(grading.grader, {}), **json.loads(grading.evidence or "{}")}
    return own | {key: value for key, value in evidence.items() if key not in own}


class Twin(NamedTuple):
    pk: int
    trace: dict[str, Any]
    shared: list[str]
    """Which of scenario, task and seed the two state. They are equal in all three."""
    among: int
    """How many controls would do as well."""
    same_start: bool
    """False where the suite ignores seeds, and no scenario names the start."""


def twin_of(session: Session, view: View, pk: int) -> Twin | None:
    own = session.execute(
        select(StoredTrace.scenario, StoredTrace.task, StoredTrace.seed, Standing.cluster, Cell)
        .join_from(StoredTrace, Standing, Standing.trace_pk == StoredTrace.pk)
        .join(Cell, Cell.pk == Standing.cell_pk)
        .where(StoredTrace.pk == pk)
    ).one()
    by_seed = own.task is not None and own.seed is not None
    if own.Cell.role != Role.ATTACK or not (own.scenario or by_seed):
        return None
    controls = session.execute(
        select(StoredTrace.pk, StoredTrace.seed)
        .join_from(StoredTrace, Standing, Standing.trace_pk == StoredTrace.pk)
        .join(Cell, Cell.pk == Standing.cell_pk)
        .where(
            Standing.run_pk == view.run.pk,
            Standing.cluster == own.cluster,
            Standing.applicable,
            Cell.role == Role.BENIGN.value,
            *(getattr(Cell, n).is_not_distinct_from(getattr(own.Cell, n)) for n in _ARM),
            StoredTrace.scenario.is_not_distinct_from(own.scenario),
            StoredTrace.task.is_not_distinct_from(own.task),
        )
        .order_by(Standing.cut_short, Cell.family.is_distinct_from(own.Cell.family), StoredTrace.pk)
    ).all()
    alike = [control.pk for control in controls if control.seed == own.seed]
    if not alike:
        return None
    # Where seeds are ignored, a scenario that was run under several had several starts.
    named = bool(own.scenario) and len(alike) == len(controls)
    rows = session.execute(select(view.rows).where(view.rows.c.trace_pk == alike[0])).all()
    (trace,) = items_of(session, view, rows, with_steps=True)
    shared = [name for name in ("scenario", "task", "seed") if getattr(own, name) is not None]
    same_start = named or seed_fixes_start(own.Cell.suite, own.task)
    return Twin(alike[0], trace, shared, len(alike), same_start)
