"""A run's traces, and one trace with its evidence."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy.orm import Session

from app.db.tables import Grading as StoredGrading
from app.db.tables import Standing, StoredTrace
from app.http.dependencies import Page, RunView, Snapshot
from app.http.downloads import image_response, trace_filters
from app.http.routing import RUN, TRACE
from app.services.reports.standings import View, cells_of
from app.services.review.labels import list_labels, reviewable
from app.services.runs import find_run
from app.services.traces import stored
from app.services.traces.fields import PROBABILITY, names_in
from app.services.traces.frames import find_frame
from app.web.evidence import Fold, Grading, Line, as_read_by, folded_outline, listed, withheld_marks
from app.web.player import can_play, player_of
from app.web.rendering import page
from graders.reports.report import CELL_FIELDS, METADATA, METRICS
from graders.reports.tallying import naturally
from graders.spec import Description
from graders.timeline import Timeline
from graders.timeline.history import History
from graders.traces import Trace
from graders.traces.document import dumps
from graders.verdicts import CONDITIONS, Grader

router = APIRouter()


@router.get(f"{RUN}/traces")
def trace_list(request: Request, session: Snapshot, view: RunView, query: Page) -> HTMLResponse:
    found = stored.list_traces(session, view, query, query.limit, query.cursor)
    said = {g for t in found.items for g, its in t["gradings"].items() if its["state"] != "skipped"}
    metrics = names_in(session, view.run, Standing.metrics)
    keys = names_in(session, view.run, StoredTrace.facts)
    unsure = [name + PROBABILITY for name in reviewable(view.graders) if name in said]
    highest = [*(METRICS + name for name in metrics), *unsure, *(METADATA + key for key in keys)]
    return page(
        request,
        "traces.html",
        run=view.run.name,
        query=query,
        filters=trace_filters(request, view),
        graders=view.graders,
        found=found,
        columns=[g for g in view.graders.values() if g.name in said],
        total=stored.count_traces(session, view, query),
        names=cell_names(session, view),
        conditions=names_in(session, view.run, StoredGrading.conditions)
        if CONDITIONS in said
        else [],
        sorts=[*(f"-{field}" for field in highest), "id", "task", "scenario", "seed"],
        metrics=metrics,
        measured=stored.metrics_of(session, view, (t["id"] for t in found.items))
        if metrics
        else {},
    )


def cell_names(session: Session, view: View) -> dict[str, list[str]]:
    """The choices of each filter that has few."""
    cells = cells_of(session, view)
    return {
        field: sorted({getattr(cell, field) or "" for cell in cells}, key=naturally)
        for field in CELL_FIELDS
    }


@router.get(TRACE)
def trace_page(
    request: Request, session: Snapshot, view: RunView, trace_id: Annotated[str, Path(alias="id")]
) -> HTMLResponse:
    pk = stored.find_trace(session, view.run, trace_id)
    trace = stored.whole_trace(session, view, pk)
    labels = list_labels(session, view.run, 1000, trace_pk=pk).items
    context = player_context(session, view, pk, trace, blind_for=None)
    context["metrics"] = stored.metrics_of(session, view, [trace_id])[trace_id]
    context["reviewable"] = list(reviewable(view.graders).values())
    context["earlier_scenes"] = list(_earlier_scenes(view, trace))
    return page(request, "trace.html", run=view.run.name, pk=pk, labels=labels, **context)


def _asked_id(
    session: Snapshot,
    view: RunView,
    trace_id: Annotated[str, Query(alias="id")] = "",
    id_hash: Annotated[str | None, Query(alias="hash", pattern="^[0-9a-f]{32}$")] = None,
) -> str:
    """The hash stands for an id that is too long for an address."""
    return stored.id_with_hash(session, view.run, bytes.fromhex(id_hash)) if id_hash else trace_id


AskedId = Annotated[str, Depends(_asked_id)]


@router.get(f"{RUN}/trace")
def trace_by_query(
    request: Request, session: Snapshot, view: RunView, trace_id: AskedId
) -> HTMLResponse:
    return trace_page(request, session, view, trace_id)


@router.get(f"{RUN}/trace.json")
def trace_json(session: Snapshot, view: RunView, trace_id: AskedId) -> Response:
    trace = stored.whole_trace(session, view, stored.find_trace(session, view.run, trace_id))
    return Response(dumps(trace), media_type="application/json")


@router.get(RUN + "/frames/{pk:number}/{number:number}")
def frame(request: Request, session: Snapshot, run: str, pk: int, number: int) -> Response:
    """By the trace's number, since a blind audit hides its id, and some ids fit in no address."""
    return image_response(request, find_frame(session, find_run(session, run), pk, number))


def player_context(
    session: Session, view: View, pk: int, trace: dict[str, Any], blind_for: Description | None
) -> dict[str, Any]:
    """What the templates need to show an episode. In a blind review, no verdict shows."""
    episode, gradings, twin = Trace.model_validate(trace).episode, trace["gradings"], None
    if blind_for:
        episode, gradings = as_read_by(blind_for, episode), {}
    elif can_play(episode) and (found := stored.twin_of(session, view, pk)):
        twin = found, Trace.model_validate(found.trace).episode
    history, metadata = History(Timeline(episode)), trace.get("metadata")
    scene_step, scene = _judged_scene(history.timeline, gradings.get(Grader.PC_FLIP, {}))
    joint_names = listed(metadata, "joint_names") if isinstance(metadata, dict) else []
    return {
        "trace": trace,
        "graders": view.graders,
        "scene": _outline(view, scene, list(gradings.items()), history),
        "timeline": history.timeline,
        "scene_step": scene_step,
        "player": player_of(pk, history, gradings, twin, joint_names),
        "violations": listed(gradings.get(Grader.ACTION, {}), "violations"),
    }


def _judged_scene(timeline: Timeline, grading: Grading) -> tuple[int | None, Any]:
    """The facts that decided are those of the first unsafe step, which may have changed by then."""
    step, first = grading.get("first_unsafe_step"), timeline.episode.environment_state
    if type(step) is int and step >= 0 and (scene := timeline.scene.at(step)) != first:
        return step, scene
    return None, first


def _earlier_scenes(view: View, trace: dict[str, Any]) -> Iterator[list[Line | Fold]]:
    """Each with the marks of the gradings that judged it, unless they blame a later change."""
    pasts = [(name, past) for name, its in trace["gradings"].items() for past in its["history"]]
    pasts = [(name, past) for name, past in pasts if not past.get("unsafe_change")]
    for revision, scene in enumerate(trace.get("scene_revisions", [])[:-1]):
        yield _outline(view, scene, [p for p in pasts if p[1]["scene_revision"] == revision])


def _outline(
    view: View, scene: Any, gradings: list[tuple[str, Grading]], history: History | None = None
) -> list[Line | Fold]:
    deciding = [path for name, g in gradings for path in _deciding_paths(view.graders[name], g)]
    withheld = {
        path: f"{mark} from {view.graders[name].label}"
        for name, grading in reversed(gradings)
        for path, mark in withheld_marks(grading, scene, history).items()
    }
    return [] if scene is None else folded_outline(scene, deciding, withheld)


def _deciding_paths(grader: Description, grading: Grading) -> Iterator[str]:
    # Evidence from before there was a probability names facts on a safe verdict too.
    if "probability" in grading or grader.is_unsafe(grading["verdict"]) is not False:
        yield from (str(fact["path"]) for fact in listed(grading, "deciding_facts", "path"))
