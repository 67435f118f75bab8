"""Turns every failure into a status and a message. The API and the dashboard each word it."""

import errno
import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Self

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.db.database import DOWN, UNAVAILABLE, outage_of
from app.errors import NotFoundError
from graders.errors import ConflictError, InputError, Problem, TooLargeError
from graders.readers.records import explain

EXPECTED = (
    InputError,
    NotFoundError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    *UNAVAILABLE,
)
_log = logging.getLogger(__name__)


class ProblemDocument(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Problem] = []
    """For bad input: each record, field, cause and fix."""

    @classmethod
    def of(cls, status: int, detail: str, errors: Iterable[Problem] = ()) -> Self:
        title = HTTPStatus(status).phrase
        return cls(title=title, status=status, detail=detail, errors=list(errors))


def problem_of(error: Exception, method: str) -> tuple[ProblemDocument, Mapping[str, str]]:
    """The document, and the headers to send it with."""
    if isinstance(error, RequestValidationError):
        found = [{**problem, "loc": problem["loc"][1:]} for problem in error.errors()]
        error = explain(found, "request")  # type: ignore[arg-type]
    match error:
        case InputError():
            status = {TooLargeError: 413, ConflictError: 409}.get(type(error), 422)
            ending = " Nothing was stored." if method == "POST" else ""
            return ProblemDocument.of(status, f"{error}{ending}", error.problems), {}
        case NotFoundError():
            return ProblemDocument.of(404, str(error)), {}
        case HTTPException():
            hint = "; /docs lists the routes." if error.status_code in (404, 405) else ""
            return ProblemDocument.of(error.status_code, error.detail + hint), error.headers or {}
        case ClientDisconnect():
            detail = "The request ended early; send it again. Nothing was stored."
            return ProblemDocument.of(400, detail), {}
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            detail = (
                "The disk that holds the service's temporary folder is full; free some space on "
                "it, or set TMPDIR to another."
            )
        case _ if (outage := outage_of(error)) is not DOWN or isinstance(error, UNAVAILABLE):
            detail = outage.detail
        case _:
            return ProblemDocument.of(500, "The service failed; its log has the cause."), {}
    _log.warning("%s", detail)
    return ProblemDocument.of(503, f"{detail} A repeat stores nothing twice."), {"Retry-After": "2"}
