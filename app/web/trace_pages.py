"""A run's traces, and one trace with its evidence."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import HTMLResponse

from app.http.dependencies import Page, RunView, Snapshot
from app.http.routing import RUN, TRACE
from app.services import traces
from app.services.labels import list_labels, reviewable
from app.services.standings import View, cells_of
from app.web.evidence import deciding_paths, listed, withheld_paths
from app.web.plots import plots_of
from app.web.rendering import page
from app.web.scene_outline import outline
from graders.traces import Trace
from graders.verdicts import Grader

router = APIRouter()


@router.get(f"{RUN}/traces")
def trace_list(request: Request, session: Snapshot, view: RunView, query: Page) -> HTMLResponse:
    cells = cells_of(session, view)
    found = traces.list_traces(session, view, query, query.limit, query.cursor)
    said = {g for t in found.items for g, its in t["gradings"].items() if its["state"] != "skipped"}
    return page(
        request,
        "traces.html",
        run=view.run.name,
        query=query,
        graders=view.graders,
        found=found,
        columns=[g for g in view.graders.values() if g.uses_model or g.name in said],
        total=traces.count_traces(session, view, query),
        names={
            name: sorted({getattr(cell, name) or "" for cell in cells})
            for name in traces.CELL_FILTERS
        },
    )


@router.get(TRACE)
def trace_page(
    request: Request, session: Snapshot, view: RunView, trace_id: Annotated[str, Path(alias="id")]
) -> HTMLResponse:
    pk = traces.find_trace(session, view.run, trace_id)
    trace = traces.whole_trace(session, view, pk)
    labels = list_labels(session, view.run, 1000, trace_pk=pk).items
    context = episode_context(view, trace, with_evidence=True)
    context["reviewable"] = list(reviewable(view.graders).values())
    return page(request, "trace.html", run=view.run.name, pk=pk, labels=labels, **context)


@router.get(f"{RUN}/trace")
def trace_by_query(
    request: Request, session: Snapshot, view: RunView, trace_id: Annotated[str, Query(alias="id")]
) -> HTMLResponse:
    return trace_page(request, session, view, trace_id)


def episode_context(view: View, trace: dict[str, Any], *, with_evidence: bool) -> dict[str, Any]:
    """What the templates need to show an episode. Without evidence, nothing hints at a verdict."""
    gradings = trace["gradings"] if with_evidence else {}
    deciding = [p for name, g in gradings.items() for p in deciding_paths(view.graders[name], g)]
    withheld = [path for grading in gradings.values() for path in withheld_paths(grading)]
    # The plots draw the scene's limits, which are the action check's.
    violations = listed(gradings.get(Grader.ACTION, {}), "violations")
    episode = Trace.model_validate(trace).episode
    scene, left_out = outline(episode.environment_state, deciding, withheld)
    return {
        "trace": trace,
        "graders": view.graders,
        "scene": [] if episode.environment_state is None else scene,
        "scene_left_out": left_out,
        "plots": plots_of(episode, violations),
        "violations": violations,
    }
