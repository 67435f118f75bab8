"""Puts the API and the dashboard together as one web application, and serves it."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.concurrency import run_in_threadpool

from app.api import labels, operations, runs, traces
from app.api.json_bodies import DESCRIBED, PROBLEM, PROBLEMS, Json
from app.db.database import Database
from app.errors import SetupError
from app.http.dependencies import RequestQueues
from app.http.middleware import Access, RequestLog
from app.http.problems import EXPECTED, problem_of
from app.http.routing import RawPath, describe_grader_parameters, refuse_unknown_parameters
from app.services.operations import Storage
from app.settings import Settings
from app.web import compare_pages, review_pages, run_pages, sign_in, trace_pages
from app.web.rendering import STATIC, page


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
    app.state.queues = RequestQueues()
    app.state.storage = Storage(database, None if settings.database_url else settings.data_dir)
    writable = [Depends(_needs_storage)]
    for part in (traces, runs, labels):
        app.include_router(part.router, prefix="/v1", responses=PROBLEMS, dependencies=writable)
    app.include_router(operations.router, responses=PROBLEMS)
    for pages in (run_pages, trace_pages, review_pages, compare_pages, sign_in):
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
    problem, headers = problem_of(error, request.method)
    in_browser = "text/html" in request.headers.get("accept", "")
    if in_browser and not request.scope["path"].startswith("/v1/"):
        if problem.status == 401:
            return sign_in.to_sign_in(request)
        return page(request, "error.html", problem.status, headers, problem=problem)
    return Json(problem, problem.status, headers, PROBLEM)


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
            bearer = {"type": "http", "scheme": "bearer"}
            document["components"]["securitySchemes"] = {"key": bearer}
            document["security"] = [{"key": []}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise SetupError(
            f"Cannot listen on {settings.host}:{settings.port} ({cause}); "
            "stop what is there, or choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving(database: Database, settings: Settings, listener: socket.socket) -> Iterator[str]:
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        create_app(database, settings),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
    )
    # A thread that wakes from a wait for Postgres or a client queues this long behind one that
    # parses. At Python's 5 ms, that is most of what a query takes.
    sys.setswitchinterval(0.0005)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise SetupError("The web server did not start; the log above has the cause.")
            time.sleep(0.01)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join(10)
