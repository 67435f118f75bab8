"""Two runs, or two arms or grader versions of one, side by side."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy.orm import Session

from app.http.dependencies import Snapshot
from app.services.reports.comparisons import CompareQuery, arms_of, build_comparison
from app.services.runs import find_run, list_runs
from app.web.rendering import page
from graders.errors import InputError
from graders.reports.comparing import ARM_FIELDS, UNNAMED

router = APIRouter()


class Choice(CompareQuery):
    a: str = ""


@router.get("/compare")
def compare_page(
    request: Request, session: Snapshot, query: Annotated[Choice, Query()]
) -> HTMLResponse:
    menus = {"a": _menus(session, query.a), "b": _menus(session, query.b or query.a)}
    # The form keeps the choices that were made for the run before.
    stale = {
        f"{field}_{side}": None
        for side, offered in menus.items()
        for field, name in query.choice(side).items()
        if name not in (*offered.get(field, ()), "none") or field not in offered
    }
    query = query.model_copy(update=stale)
    try:
        comparison = build_comparison(session, query) if query.a else None
    except InputError as error:
        if error.problems[0].record != "comparison":
            raise
        # The query does not say what to compare, so the page asks.
        comparison = None
    runs = list_runs(session)
    return page(request, "compare.html", runs=runs, query=query, menus=menus, found=comparison)


def _menus(session: Session, run: str) -> dict[str, list[str]]:
    """The names to choose from, for each field in which the run's arms differ."""
    arms = arms_of(session, find_run(session, run)) if run else []
    names = {field: {getattr(arm, field) or UNNAMED for arm in arms} for field in ARM_FIELDS}
    return {field: sorted(found) for field, found in names.items() if len(found) > 1}
