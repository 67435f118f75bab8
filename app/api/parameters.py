"""Which query parameters a route takes. Some are named after graders, so no signature has them."""

from collections import Counter
from difflib import get_close_matches
from typing import Any, get_origin

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from starlette.concurrency import run_in_threadpool

from app.http.turns import WAIT_SECONDS, turn_at
from app.services.grading.descriptions import graders_of
from app.services.runs import find_run
from graders.errors import InputError, Problem
from graders.registry import registry
from graders.reports.report import SIMULATOR, TASK, with_simulator
from graders.reports.tallying import CUT_SHORT, STATES

_FILTERED = ("traces", "export")
_VERSIONED = (*_FILTERED, "report", "traces/{id}")
_MONITORED = ("/healthz", "/readyz")
"""A monitor may add a parameter of its own to get past a cache."""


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
    if asked.keys() - known and "run" in request.path_params:
        async with turn_at(request.app.state.turns.reads, WAIT_SECONDS):
            known += await run_in_threadpool(_named_after_graders, request)
    lists = [field.alias for field in fields if get_origin(field.field_info.annotation) is list]
    for name, times in asked.items():
        if name not in known:
            nearest = get_close_matches(name[:80].lower(), known, n=1, cutoff=0)
            fix = f'the nearest is "{nearest[0]}", of {", ".join(known)}' if known else "remove it"
            raise InputError(Problem("request", name[:80], "is no parameter of this route", fix))
        if times > 1 and name not in lists:
            fix = "give it once, with commas between a grader's verdicts"
            raise InputError(Problem("request", name, f"is given {times} times", fix))


def _named_after_graders(request: Request) -> list[str]:
    with request.app.state.database.snapshot() as session:
        graders = graders_of(session, find_run(session, request.path_params["run"]).pk)
    route = request.scope["route"].path_format.partition("{run}/")[2].removeprefix("download/")
    names = [*graders, SIMULATOR.name, TASK.name] if route in _FILTERED else []
    # The dashboard's links keep the versions in view, from any page of a run to any other.
    if route.startswith(_VERSIONED) or not request.scope["path"].startswith("/v1/"):
        names += (f"{grader}_version" for grader in graders)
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
