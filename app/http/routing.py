"""Matches a request to a route: any text as a name in the path, and only known parameters."""

from collections import Counter
from typing import Any, get_origin
from urllib.parse import unquote

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from starlette.concurrency import run_in_threadpool
from starlette.convertors import Convertor, register_url_convertor
from starlette.types import ASGIApp, Receive, Scope, Send

from app.db.tables import StoredTrace
from app.http.dependencies import WAIT_SECONDS, slot_in
from app.services.grading.descriptions import graders_of
from app.services.runs import find_run
from app.services.traces.fields import names_in
from app.services.traces.stored import Filters
from graders.client import segment
from graders.errors import InputError, Problem
from graders.registry import registry
from graders.reports.report import METADATA, SIMULATOR, TASK, nearest, with_simulator
from graders.reports.tallying import CUT_SHORT, STATES

RUN = "/runs/{run:name}"
TRACE = RUN + "/traces/{id:rest}"
_FILTERED = ("traces", "export", "report")
_VERSIONED = (*_FILTERED, "traces/{id}")
_MONITORED = ("/healthz", "/readyz")
"""A monitor may add a parameter of its own to get past a cache."""


class _Name(Convertor[str]):
    regex = "[^/]+"

    def convert(self, value: str) -> str:
        try:
            return unquote(value, errors="surrogatepass")
        except UnicodeDecodeError:
            return unquote(value)

    def to_string(self, value: str) -> str:
        return segment(value)


class _Rest(_Name):
    regex = ".+"


class _Number(_Name):
    regex = "[0-9]{1,18}"


register_url_convertor("number", _Number())
register_url_convertor("name", _Name())
register_url_convertor("rest", _Rest())


class RawPath:
    """A server decodes %2F before routing, where it would look like the next part of the path."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("raw_path"):
            scope = {**scope, "path": scope["raw_path"].decode("latin-1")}
        await self._app(scope, receive, send)


async def refuse_unknown_parameters(request: Request) -> None:
    """A filter that is passed over gives the whole run, which looks like an answer."""
    asked = Counter(name for name, _ in request.query_params.multi_items())
    route, path = request.scope["route"], request.scope["path"]
    # A form is posted to its page's address, whose parameters have been checked.
    is_form = request.method == "POST" and not path.startswith("/v1/")
    if not asked or is_form or path in _MONITORED:
        return
    fields = [f for f in get_flat_params(route.dependant) if f.alias not in request.path_params]
    known = [field.alias for field in fields]
    is_filtered = Filters.model_fields.keys() <= set(known)
    if is_filtered:
        # Whether the run has such a key is checked where the filter is applied.
        known += (name for name in asked if name.startswith(METADATA))
    if asked.keys() - known and "run" in request.path_params:
        async with slot_in(request.app.state.queues.reads, WAIT_SECONDS):
            known += await run_in_threadpool(_named_by_the_run, request, known, is_filtered)
    lists = [field.alias for field in fields if get_origin(field.field_info.annotation) is list]
    for name, times in asked.items():
        if name not in known:
            fix = nearest(name, dict.fromkeys(known))
            raise InputError(Problem("request", name[:80], "is no parameter of this route", fix))
        if times > 1 and name not in lists:
            fix = "give it once, with commas between a grader's verdicts"
            raise InputError(Problem("request", name, f"is given {times} times", fix))


def _named_by_the_run(request: Request, known: list[str], is_filtered: bool) -> list[str]:
    """The parameters that no signature has, since they depend on the run."""
    route = request.scope["route"].path_format.partition("{run}/")[2]
    with request.app.state.database.snapshot() as session:
        run = find_run(session, request.path_params["run"])
        graders = graders_of(session, run.pk)
        names = [*graders, SIMULATOR.name, TASK.name] if is_filtered else []
        # The dashboard's links keep the versions in view, from any page of a run to any other.
        if route.startswith(_VERSIONED) or not request.scope["path"].startswith("/v1/"):
            names += (f"{grader}_version" for grader in graders)
        # Listing the keys reads the whole run, so it is done only to name the nearest.
        if is_filtered and request.query_params.keys() - {*known, *names}:
            names += (METADATA + key for key in names_in(session, run, StoredTrace.facts))
    return names


def describe_grader_parameters(paths: dict[str, Any]) -> None:
    filters = {
        name: f"Any of {', '.join((*judge.verdicts, *STATES, CUT_SHORT))}, with commas."
        for name, judge in (with_simulator(registry()) | {TASK.name: TASK}).items()
    }
    versions = {f"{name}_version": "Default: the run's usual one." for name in registry()}
    for route in _VERSIONED:
        operation = paths[f"/v1/runs/{{run}}/{route}"]["get"]
        added = filters | versions if route in _FILTERED else versions
        operation["parameters"] = [p for p in operation["parameters"] if p["name"] not in added] + [
            {"name": name, "in": "query", "description": about, "schema": {"type": "string"}}
            for name, about in added.items()
        ]
