"""JSON in and out."""

import json
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import IO, Any, TypeVar

from pydantic import BaseModel
from starlette.responses import JSONResponse, StreamingResponse

from app.http.problems import ProblemDocument
from graders.errors import InputError, Problem
from graders.readers.files import text_of
from graders.readers.json_records import json_records
from graders.readers.records import SizeLimits, validate
from graders.traces.document import dumps

Model = TypeVar("Model", bound=BaseModel)

PROBLEM = "application/problem+json"
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem document.",
        "content": {PROBLEM: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}},
    }
    for status in ("4XX", "5XX")
}
DESCRIBED: list[type[BaseModel]] = [ProblemDocument]
"""Models that the OpenAPI document must hold although no route's signature names them."""


class Json(JSONResponse):
    """Writes ASCII, which can carry any string that a trace held, lone surrogates included."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), allow_nan=False, default=_plain).encode()


def _plain(value: BaseModel | datetime) -> Any:
    return value.model_dump() if isinstance(value, BaseModel) else value.isoformat()


class LongList:
    """A response's one list that grows with the request, kept in a file until it is sent."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name, self._comma = file, name, ""
        file.seek(0)
        file.truncate()
        file.write(f'{{"{name}":['.encode())

    def add(self, items: list[str]) -> None:
        if items:
            self._file.write(f"{self._comma}{dumps(items)[1:-1]}".encode())
            self._comma = ","

    def response(self, rest: BaseModel, status: int) -> StreamingResponse:
        self._file.write(f"],{dumps(rest.model_dump(exclude={self._name}))[1:]}".encode())
        headers = {"Content-Length": str(self._file.tell())}
        self._file.seek(0)

        async def pieces() -> AsyncIterator[bytes]:
            while piece := self._file.read(65536):
                yield piece

        return StreamingResponse(pieces(), status, headers, "application/json")


def one_object(body: IO[bytes], model: type[Model], limits: SizeLimits) -> Model:
    with text_of(body, "body") as text:
        records = json_records(text, "body", limits.for_whole_files)
        first, second = next(records, None), next(records, None)
    if first is None or second is not None:
        raise InputError(Problem("body", None, "is not one JSON object", "send exactly one"))
    return validate(model, first.value, "body")


def takes(model: type[BaseModel], *, many: bool = False) -> dict[str, Any]:
    """Documents the body of a route that reads its body itself, to apply the size limits."""
    DESCRIBED.append(model)
    one = {"$ref": f"#/components/schemas/{model.__name__}"}
    schema: Mapping[str, Any] = {"anyOf": [one, {"type": "array", "items": one}]} if many else one
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
