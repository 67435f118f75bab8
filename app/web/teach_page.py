"""What came of teaching a grader from the review page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.http.dependencies import Db, Form
from app.http.routing import RUN
from app.services.review.teaching import teach_run
from app.services.runs import find_run
from app.services.traces.stored import find_trace
from app.web.rendering import page
from graders.readers.records import validate
from graders.registry import grader_named
from graders.resources import TeachRequest

router = APIRouter()


@router.post(f"{RUN}/teach")
def teach_page(request: Request, database: Db, run: str, form: Form) -> HTMLResponse:
    taught = teach_run(database, run, validate(TeachRequest, form, "form"))
    with database.snapshot() as session:
        # An id can give a verdict away, so the page has keys only, as the audit does.
        pks = [find_trace(session, find_run(session, run), each) for each in taught.label_next]
    source = grader_named(taught.grader)
    return page(request, "teach.html", run=run, taught=taught, source=source, label_next=pks)
