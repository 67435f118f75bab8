"""Turns every failure into a status and a message. The API and the dashboard each word it."""

import errno
import logging
from dataclasses import dataclass, field
from http import HTTPStatus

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


@dataclass(frozen=True)
class Failure:
    status: int
    detail: str
    problems: list[Problem] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def document(self) -> ProblemDocument:
        title = HTTPStatus(self.status).phrase
        return ProblemDocument(
            title=title, status=self.status, detail=self.detail, errors=self.problems
        )


def failure_of(error: Exception, method: str) -> Failure:
    if isinstance(error, RequestValidationError):
        found = [{**problem, "loc": problem["loc"][1:]} for problem in error.errors()]
        error = explain(found, "request")  # type: ignore[arg-type]
    match error:
        case InputError():
            status = {TooLargeError: 413, ConflictError: 409}.get(type(error), 422)
            ending = " Nothing was stored." if method == "POST" else ""
            return Failure(status, f"{error}{ending}", list(error.problems))
        case NotFoundError():
            return Failure(404, str(error))
        case HTTPException():
            hint = "; /docs lists the routes." if error.status_code in (404, 405) else ""
            return Failure(error.status_code, error.detail + hint, [], dict(error.headers or {}))
        case ClientDisconnect():
            return Failure(400, "The request ended early; send it again. Nothing was stored.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return _for_now(
                "The disk that holds the service's temporary folder is full; free some space on "
                "it, or set TMPDIR to another."
            )
        case _ if (outage := outage_of(error)) is not DOWN or isinstance(error, UNAVAILABLE):
            return _for_now(outage.detail)
        case _:
            return Failure(500, "The service failed; its log has the cause.")


def _for_now(detail: str) -> Failure:
    _log.warning("%s", detail)
    return Failure(503, f"{detail} A repeat stores nothing twice.", [], {"Retry-After": "2"})
