"""Puts the API and the dashboard together as one web application."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.concurrency import run_in_threadpool

from app.api import exports, labels, operations, reruns, runs, sim_results, teaching, traces
from app.api.json_bodies import DESCRIBED, PROBLEM, PROBLEMS, Json
from app.api.parameters import describe_grader_parameters, refuse_unknown_parameters
from app.db.database import Database
from app.http.access import Access
from app.http.problems import EXPECTED, failure_of
from app.http.request_log import RequestLog
from app.http.routing import RawPath
from app.http.turns import Turns
from app.services.operations import Storage
from app.settings import Settings
from app.web import (
    compare_page,
    download_pages,
    review_pages,
    run_pages,
    side_by_side_page,
    sign_in,
    teach_page,
    trace_pages,
)
from app.web.rendering import STATIC, error_page


def create_app(database: Database, settings: Settings) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="flipgrade",
        version=version("flipgrade"),
        summary="Grades embodied safety traces with FLIP and PC-FLIP.",
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        dependencies=[Depends(refuse_unknown_parameters)],
    )
    app.state.database, app.state.settings = database, settings
    app.state.turns = Turns()
    app.state.storage = Storage(database, None if settings.database_url else settings.data_dir)
    writable = [Depends(_needs_storage)]
    for part in (traces, exports, sim_results, runs, reruns, labels, teaching):
        app.include_router(part.router, prefix="/v1", responses=PROBLEMS, dependencies=writable)
    app.include_router(operations.router, responses=PROBLEMS)
    for pages in (run_pages, trace_pages, review_pages, teach_page, compare_page, sign_in):
        app.include_router(pages.router, include_in_schema=False)
    for pages in (side_by_side_page, download_pages):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, _answer)
    # The last is outermost. Access must judge the very path that the routes will see.
    app.add_middleware(Access, database, settings, _answer)
    app.add_middleware(RequestLog)
    app.add_middleware(RawPath)
    _describe_bodies(app)
    return app


async def _needs_storage(request: Request) -> None:
    """Refuses a POST while `/readyz` would say not ready. A DELETE is always tried."""
    if request.method == "POST":
        await run_in_threadpool(request.app.state.storage.require)


def _answer(request: Request, error: Exception) -> Response:
    failure = failure_of(error, request.method)
    in_browser = "text/html" in request.headers.get("accept", "")
    if in_browser and not request.scope["path"].startswith("/v1/"):
        if failure.status == 401:
            return sign_in.to_sign_in(request)
        return error_page(request, failure)
    return Json(failure.document, failure.status, failure.headers, PROBLEM)


def _describe_bodies(app: FastAPI) -> None:
    routes_alone = app.openapi

    def openapi() -> dict[str, Any]:
        document = routes_alone()
        _, bodies = models_json_schema(
            [(model, "validation") for model in DESCRIBED],
            ref_template="#/components/schemas/{model}",
        )
        document["components"]["schemas"] |= bodies["$defs"]
        describe_grader_parameters(document["paths"])
        if app.state.settings.needs_keys:
            document["components"]["securitySchemes"] = {
                "key": {"type": "http", "scheme": "bearer"}
            }
            document["security"] = [{"key": []}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
