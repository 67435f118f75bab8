"""What a download or an image response holds, and the name that it is saved under."""

import re

from fastapi import Request, Response

from app.services.reports.standings import View
from app.services.traces.stored import Filters
from graders.client import segment
from graders.frames import Frame
from graders.reports.report import METADATA

# File systems take 255 bytes, and a browser adds to the name while it downloads.
_RUN_BYTES, _NAME_BYTES = 120, 200
_FILE_TYPES = {
    "json": (".json", "application/json"),
    "latex": (".tex", "text/x-tex"),
    "svg": (".svg", "image/svg+xml"),
}
_IMAGE_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    # A browser keeps the image but asks each time, so a revoked key or a deletion holds at once.
    "Cache-Control": "private, no-cache",
}


def trace_filters(request: Request, view: View) -> dict[str, str]:
    """The request's parameters that choose among a run's traces, or among its graders' versions."""
    asked = request.query_params
    named = {name: asked[name] for name in Filters.model_fields if name in asked}
    named |= {name: value for name, value in asked.items() if name.startswith(METADATA)}
    by_grader = (*view.measures, *(f"{grader}_version" for grader in view.graders))
    return named | {name: asked[name] for name in by_grader if asked.get(name)}


def saved_as(
    run: str, filters: dict[str, str], ending: str, disposition: str = "attachment"
) -> dict[str, str]:
    """The header for a name such as `nightly_family-SBA.csv`."""
    parts = [_cut(run, _RUN_BYTES), *(f"{k}-{v or 'none'}" for k, v in filters.items())]
    stem = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]', "_", _cut("_".join(parts), _NAME_BYTES))
    return {"Content-Disposition": f"{disposition}; filename*=UTF-8''{segment(stem + ending)}"}


def file_response(
    content: str, run: str, filters: dict[str, str], ending: str, form: str
) -> Response:
    extension, media_type = _FILE_TYPES[form]
    return Response(content, 200, saved_as(run, filters, ending + extension), media_type)


def _cut(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def image_response(request: Request, frame: Frame) -> Response:
    headers = _IMAGE_HEADERS | {"ETag": f'"{frame.digest}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(frame.image, headers=headers, media_type=frame.media_type)
