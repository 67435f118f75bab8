"""Two runs, or two grader versions, side by side."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.http.dependencies import Snapshot
from app.services.comparisons import CompareQuery, build_comparison
from app.services.runs import list_runs
from app.web.rendering import page
from graders.errors import InputError
from graders.readers.validation import validate

router = APIRouter()


@router.get("/compare")
def compare_page(request: Request, session: Snapshot) -> HTMLResponse:
    query = validate(CompareQuery, {"a": "", **request.query_params}, "request")
    try:
        comparison = build_comparison(session, query) if query.a else None
    except InputError as error:
        if error.problems[0].field != "b":
            raise
        # One run with one grader version: the page asks for a second run.
        comparison = None
    return page(request, "compare.html", runs=list_runs(session), query=query, found=comparison)
