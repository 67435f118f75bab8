"""The review queue."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field

from app.http.dependencies import Db, Form, RunView, Snapshot
from app.http.routing import RUN
from app.services import labels, traces
from app.services.reports import build_report
from app.services.review import LOW_CONFIDENCE, Queue, upcoming
from app.services.runs import find_run
from app.services.standings import view_of
from app.services.teaching import setup_in_use
from app.web.links import RunLinks, here
from app.web.rendering import page
from app.web.trace_pages import episode_context
from graders.action.motion import describe_motion
from graders.core.spec import Description
from graders.errors import ConflictError, Problem
from graders.labels import Label, Sampling
from graders.readers.validation import validate
from graders.reports.report import By, Report, described

router = APIRouter()
TracePk = Annotated[int, Field(ge=1, lt=2**63)]


class ReviewQuery(Queue):
    reviewer: str | None = None
    trace: TracePk | None = None
    """Shown instead of the next in the queue, to label it or to change its label."""
    last: TracePk | None = None


@router.get(f"{RUN}/review")
def review_page(
    request: Request, session: Snapshot, view: RunView, query: Annotated[ReviewQuery, Query()]
) -> HTMLResponse:
    report = build_report(session, view, By.FAMILY)
    graders = labels.reviewable(view.graders)
    grader = described(query.grader, graders) if query.grader else _first(report, graders)
    queued = upcoming(session, view, grader, query)
    context: dict[str, Any] = {"trace": None}
    if pk := query.trace or queued.trace_pk:
        trace = traces.whole_trace(session, view, pk)
        context = episode_context(view, trace, with_evidence=not query.blind)
        context["motion"] = trace.get("steps") and describe_motion(trace["steps"])
    setup = setup_in_use(session)
    return page(
        request,
        "review.html",
        run=view.run.name,
        report=report,
        query=query,
        source=grader,
        reviewable=graders.values(),
        pk=pk,
        left=queued.left,
        low_confidence=LOW_CONFIDENCE,
        lesson=setup and setup.lessons.get(grader.name),
        **context,
    )


def _first(report: Report, graders: dict[str, Description]) -> Description:
    """One that has judged scenes, if any has."""
    readers = (grader for grader in graders.values() if grader.reads_scene)
    busy = (g for g in readers if any(row.tally(g.name).rate.n for row in report.rows))
    return next(busy, next(iter(graders.values())))


class Answer(ReviewQuery):
    trace: TracePk
    scene: int
    verdict: str
    note: str | None = None


@router.post(f"{RUN}/review")
def give_label(request: Request, database: Db, run: str, form: Form) -> Response:
    answer = validate(Answer, {**request.query_params, **form}, "form")
    with database.begin() as session:
        trace = traces.whole_trace(session, view_of(session, find_run(session, run)), answer.trace)
        if answer.scene != len(trace.get("scene_revisions", [None])) - 1:
            raise ConflictError(Problem("form", None, "shows an old scene", "reload the page"))
        fields = answer.model_dump(include={"grader", "verdict", "sampling", "reviewer", "note"})
        seed = answer.seed if answer.sampling is Sampling.RANDOM else None
        label = validate(Label, {**fields, "id": trace["id"], "seed": seed}, "form")
        labels.store_labels(session, [("form", label)], run)
    # After a trace that was picked by hand, the queue has nothing to go on with.
    if answer.sampling is Sampling.MANUAL:
        return RedirectResponse(RunLinks.of(request, run).trace(trace["id"]) + "#labels", 303)
    onward = here(
        request, grader=answer.grader, reviewer=answer.reviewer, trace=None, last=answer.trace
    )
    return RedirectResponse(onward, 303)
