"""The route that streams a whole run."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from sqlalchemy.orm import Session

from app.http.dependencies import Db, versions_asked
from app.http.routing import RUN
from app.services.exports import export
from app.services.runs import find_run
from app.services.standings import view_of
from app.services.traces import Filters
from graders.client import segment
from graders.resources import ExportFormat

router = APIRouter(tags=["traces"])
_MEDIA = {ExportFormat.JSONL: "application/x-ndjson", ExportFormat.CSV: "text/csv"}


class ExportQuery(Filters):
    format: ExportFormat = ExportFormat.JSONL


def _lasting_snapshot(database: Db) -> Iterator[Session]:
    """It stays open until the last byte is sent, or the client hangs up."""
    with database.snapshot() as session:
        yield session


@router.get(f"{RUN}/export", response_class=StreamingResponse)
def export_run(
    request: Request,
    session: Annotated[Session, Depends(_lasting_snapshot)],
    run: str,
    query: Annotated[ExportQuery, Query()],
) -> StreamingResponse:
    """Every trace with its verdicts, as they stood at one moment."""
    view = view_of(session, find_run(session, run), versions_asked(request))
    lines = export(session, view, query, query.format)
    saved_as = f"attachment; filename*=UTF-8''{segment(run)}.{query.format}"
    return StreamingResponse(
        lines, media_type=_MEDIA[query.format], headers={"Content-Disposition": saved_as}
    )
