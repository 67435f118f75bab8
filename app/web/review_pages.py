"""The review queue, and teaching a grader from it."""

import re
import secrets
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from pydantic import Field
from sqlalchemy.orm import Session

from app.db.tables import StoredLabel
from app.http.dependencies import Db, Form, versions_asked
from app.http.routing import RUN
from app.services.grading.reruns import start_rerun
from app.services.reports.counting import build_report
from app.services.reports.standings import View, view_of
from app.services.review import labels, queue
from app.services.review.queue import Queue
from app.services.review.roster import Reviewer, Roster
from app.services.review.teaching import setup_in_use, teach_run
from app.services.runs import find_run
from app.services.traces import stored
from app.web.rendering import RunLinks, page
from app.web.trace_pages import player_context
from graders.labels import UNSURE, Label, Sampling, question_hash
from graders.readers.records import validate
from graders.replies.actions import describe_motion
from graders.reports.report import By, Report, described
from graders.resources import RerunRequest, TeachRequest
from graders.spec import Description

router = APIRouter()
TracePk = Annotated[int, Field(ge=1, lt=2**63)]
_BROWSER_COOKIE, _NAME_COOKIE = "flipgrade_seat", "flipgrade_reviewer"
_BROWSER = re.compile(r"browser-[0-9a-f]{32}")
_LONGEST_NAME = 100
_YEAR = 365 * 24 * 3600


class ReviewQuery(Queue):
    trace: TracePk | None = None
    """Shown instead of the next in the queue, to label it or to change its label."""
    at: TracePk | None = None
    """Like `trace`, for a reviewer who has had it before. A shared link leads others to theirs."""
    last: TracePk | None = None
    """Just labelled."""
    results: bool = False
    """Shows what an audit that has ended found."""


def _address(links: RunLinks, query: Queue, /, **changes: Any) -> str:
    """This queue. Nothing else of the page's own address is passed on."""
    chosen = query.model_dump(include=set(Queue.model_fields), exclude_defaults=True)
    return links.page("/review", **chosen | changes)


@router.get(f"{RUN}/review")
def review_page(
    request: Request, database: Db, run: str, query: Annotated[ReviewQuery, Query()]
) -> HTMLResponse:
    with database.snapshot() as session:
        view = view_of(session, find_run(session, run), versions_asked(request))
        who = Roster(session, view.run.pk).identify(_reviewer_of(request))
        report = build_report(session, view, By.FAMILY)
        graders = labels.reviewable(view.graders)
        grader = described(query.grader, graders) if query.grader else _first(report, graders)
        audit, setup = queue.audit_of(session, view.run, who), setup_in_use(session)
        if query.split and not (query.at or query.trace):
            query.sampling = queue.sampling_to_settle(session, view, grader, query, who)
        random = query.sampling is Sampling.RANDOM
        needed = queue.labels_needed(session, view, report, grader, audit) if random else []
    query.grader = grader.name
    query.results &= random and audit.ended
    barred = audit.under_way and query.sampling is Sampling.TRIAGE and not query.blind
    context: dict[str, Any] = {"trace": None}
    with database.begin() as session:
        queue.lock_run(session, view.run)
        queued = queue.upcoming(session, view, grader, query, who)
        given = queue.labels_by(session, view, who, grader.name, query.sampling)
        pk = _wanted(request, session, view, query, who) or queued.trace_pk
        if pk := None if barred or query.results else pk:
            trace = stored.whole_trace(session, view, pk)
            context = player_context(session, view, pk, trace, grader if query.blind else None)
            context["motion"] = trace.get("steps") and describe_motion(trace["steps"])
            if request.state.may_write and query.sampling is not Sampling.MANUAL:
                queue.claim(session, who, pk, grader.name, query.sampling)
    earlier = given.get(pk or 0)
    saved = given.get(query.last or 0)
    open_to_change = [each for each, row in given.items() if row.seat and not audit.is_final(row)]
    response = page(
        request,
        "review.html",
        run=view.run.name,
        report=report,
        query=query,
        to=partial(_address, RunLinks.of(request, view.run.name), query),
        source=grader,
        question=question_hash(grader),
        reviewable=graders.values(),
        who=who,
        audit=audit,
        barred=barred,
        pk=pk,
        left=queued.left,
        earlier=earlier,
        final=bool(earlier and audit.is_final(earlier)),
        saved=saved,
        steps=_steps(open_to_change, pk, saved),
        needed=[(row, n) for row, n in needed if query.family in (None, row.family or "")],
        low_confidence=queue.LOW_CONFIDENCE,
        claim_minutes=queue.CLAIM_LASTS.seconds // 60,
        lesson=setup and setup.lessons.get(grader.name),
        **context,
    )
    _remember(request, response, who)
    return response


def _first(report: Report, graders: dict[str, Description]) -> Description:
    """One that has judged scenes, if any has."""
    readers = (grader for grader in graders.values() if grader.reads_scene)
    busy = (g for g in readers if any(row.tally(g.name).rate.n for row in report.rows))
    return next(busy, next(iter(graders.values())))


def _wanted(
    request: Request, session: Session, view: View, query: ReviewQuery, who: Reviewer
) -> int | None:
    if query.trace or not query.at or not request.state.may_write:
        return query.trace or query.at
    had = queue.was_offered(session, view.run, who, query.at, query.sampling)
    return query.at if had else None


def _steps(path: list[int], pk: int | None, saved: StoredLabel | None) -> dict[str, int]:
    """The traces before and after this one, of those that the reviewer has labelled."""
    place = path.index(pk) if pk in path else len(path)
    steps = {"back": path[:place][-1:], "forward": path[place + 1 :]}
    if saved and saved.trace_pk in path:
        steps["back"] = [saved.trace_pk]
    return {name: pks[0] for name, pks in steps.items() if pks}


class Answer(ReviewQuery):
    trace: TracePk
    scene: int
    question_hash: str | None = None
    verdict: str | None = None
    """Left out to save the note on a label that is there."""
    note: str | None = None


@router.post(f"{RUN}/review")
def give_label(request: Request, database: Db, run: str, form: Form) -> Response:
    who, links = _reviewer_of(request, form), RunLinks.of(request, run)
    if "end" in form:
        asked = validate(Queue, dict(request.query_params), "form")
        with database.begin() as session:
            queue.end_audit(session, find_run(session, run), _reviewer_of(request))
        audit = Queue(grader=asked.grader, seed=asked.seed, family=asked.family)
        return RedirectResponse(_address(links, audit, results=1), 303)

    answer = validate(Answer, {**request.query_params, **form}, "form")
    with database.begin() as session:
        view = view_of(session, find_run(session, run), versions_asked(request))
        trace_id = stored.whole_trace(session, view, answer.trace)["id"]
        fields = answer.model_dump(include={"grader", "sampling", "note", "question_hash"})
        seed = answer.seed if answer.sampling is Sampling.RANDOM else None
        fields |= {"id": trace_id, "seed": seed, "reviewer": who.name}
        label = validate(Label, fields | {"verdict": answer.verdict or UNSURE}, "form")
        queue.give_label(
            session, view, who, answer.trace, answer.scene, label, note_only=not answer.verdict
        )
    # After a trace that was picked by hand, the queue has nothing to go on with.
    if answer.sampling is Sampling.MANUAL:
        onward = links.trace(trace_id) + "#labels"
    else:
        onward = _address(links, answer, **{"last" if answer.verdict else "at": answer.trace})
    by_script = request.headers.get("accept") == "application/json"
    response = JSONResponse({"next": onward}) if by_script else RedirectResponse(onward, 303)
    _remember(request, response, who)
    return response


def _reviewer_of(request: Request, form: Mapping[str, str] | None = None) -> Reviewer:
    """The key, or else the browser and its typed name; never the address, which people share."""
    if holder := request.state.holder:
        return Reviewer(holder.name, f"key-{holder.name}")
    remembered = unquote(request.cookies.get(_NAME_COOKIE, ""))
    typed = remembered if form is None else form.get("reviewer", "")
    browser = request.cookies.get(_BROWSER_COOKIE, "")
    if not _BROWSER.fullmatch(browser):
        browser = f"browser-{secrets.token_hex(16)}"
    return Reviewer(typed.strip()[:_LONGEST_NAME] or None, browser)


def _remember(request: Request, response: Response, who: Reviewer) -> None:
    if not request.state.holder:
        response.set_cookie(_BROWSER_COOKIE, who.client, _YEAR, httponly=True, samesite="lax")
        if request.method == "POST":
            response.set_cookie(_NAME_COOKIE, quote(who.name or "", safe=""), _YEAR, samesite="lax")


@router.get(f"{RUN}/teach")
def teach_page(
    request: Request,
    database: Db,
    run: str,
    grader: str,
    done: Literal["adopted", "undone"] | None = None,
) -> HTMLResponse:
    """Measures a fit or, once something is `done`, says what is in use. It changes nothing."""
    taught = None if done else teach_run(database, run, TeachRequest(grader=grader, dry_run=True))
    with database.snapshot() as session:
        view, setup = view_of(session, find_run(session, run)), setup_in_use(session)
        source = described(grader, labels.reviewable(view.graders))
        # An id can give a verdict away, so the page has keys only, as the audit does.
        pks = [each.trace_pk for each in queue.most_uncertain(session, view, source)]
    return page(
        request,
        "teach.html",
        run=run,
        taught=taught,
        done=done,
        source=source,
        lesson=setup and setup.lessons.get(grader),
        outdated=grader in view.outdated,
        label_next=pks,
    )


@router.post(f"{RUN}/teach")
def teach(database: Db, run: str, form: Form) -> Response:
    taught = teach_run(database, run, validate(TeachRequest, form, "form"))
    done = "adopted" if taught.adopted else "undone" if taught.undone else None
    return RedirectResponse(RunLinks(run).page("/teach", grader=taught.grader, done=done), 303)


@router.post(f"{RUN}/rerun")
def rerun(database: Db, run: str, form: Form) -> Response:
    asked = validate(RerunRequest, {"run": run, "grader": form.get("grader")}, "form")
    with database.begin() as session:
        start_rerun(session, asked)
    return RedirectResponse(RunLinks(run).page(), 303)
