"""Templates, which escape all that they print, and their links, which hold every filter."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from app.web import evidence, plots, terms
from app.web.player import unsafe_changes
from graders.client import segment
from graders.paper import figures
from graders.paper.sheet import MEANS, column_name
from graders.paper.side_by_side import tradeoff_of
from graders.reports import comparison_layout, layout
from graders.reports.notes import SMALL_N, some
from graders.reports.report import (
    NO_BETTER_THAN_CHANCE,
    SIMULATOR,
    TASK,
    Arm,
    Source,
    fields_in,
    rate_name,
)
from graders.reports.tallying import STATES, counted_sim_status, counted_task_status
from graders.spec import Description
from graders.stats.mean import amount, between
from graders.stats.rate import percent, span
from graders.traces import Role, Sim
from graders.traces.document import digest
from graders.traces.turns import calls_beside_response

# Servers and proxies refuse a request line of more than about 8,000 characters.
_LONGEST_ID = 1000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
STATIC = Path(__file__).with_name("static")


def address(path: str, /, **params: Any) -> str:
    given = {name: value for name, value in params.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, safe=',', errors='replace')}" if given else path


def here(request: Request, /, **changes: Any) -> str:
    """This page with some parameters changed. None removes one."""
    return address(request.scope["path"], **{**request.query_params, "cursor": None, **changes})


def statuses(judge: Description, *answers: bool | None) -> str:
    """As a filter: the statuses that mean unsafe (True), safe (False) or neither (None)."""
    known = (*judge.verdicts, *STATES)
    return ",".join(status for status in known if judge.is_unsafe(status) in answers)


def arm_filters(arm: Arm, role: Role) -> dict[str, Any]:
    return {name: value or "" for name, value in arm} | {"role": role, "applicable": "true"}


def among(filters: Mapping[str, Any], judge: Description, wanted: str) -> dict[str, Any]:
    """The filters, narrowed to these statuses. One that the page has already stays in force."""
    given = filters.get(judge.name, wanted).lower().replace(" ", "").split(",")
    both = ",".join(status for status in wanted.split(",") if status.lower() in given)
    return {**filters, judge.name: both or wanted}


@dataclass(frozen=True)
class RunLinks:
    """Links within a run. They keep the grader versions in view."""

    run: str
    versions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, run: str) -> Self:
        return cls(run, {k: v for k, v in request.query_params.items() if k.endswith("_version")})

    def page(self, rest: str = "", /, **params: Any) -> str:
        return address(f"/runs/{segment(self.run)}{rest}", **{**self.versions, **params})

    def api(self, rest: str, /, **params: Any) -> str:
        return "/v1" + self.page(rest, **params)

    def traces(self, filters: Mapping[str, Any], /, **more: Any) -> str:
        return self.page("/traces", **{**filters, **more})

    def trace(self, trace_id: str) -> str:
        if len(part := segment(trace_id)) > _LONGEST_ID:
            return self.page("/trace", hash=digest(trace_id).hex())
        # A browser would resolve these two as folders, even when they are percent-encoded.
        if trace_id in (".", ".."):
            return self.page("/trace", id=trace_id)
        return self.page(f"/traces/{part}")

    def trace_json(self, trace_id: str) -> str:
        return self.page("/trace.json", hash=digest(trace_id).hex())

    def frames(self, trace_pk: int) -> str:
        """With a frame's number after it, the address of its image."""
        return f"/runs/{segment(self.run)}/frames/{trace_pk}/"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _turn_content(turn: Mapping[str, Any]) -> Any:
    """Any key beside the role may hold what the policy did."""
    rest = {key: value for key, value in turn.items() if key != "role" and value is not None}
    return rest.get("content", "") if rest.keys() <= {"content"} else rest


def _minute(moment: datetime | str) -> str:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M")


templates = Environment(
    loader=PackageLoader("app.web"),
    autoescape=True,
    undefined=StrictUndefined,
)
templates.filters |= {
    "text": _as_text,
    "turn_content": _turn_content,
    "calls": calls_beside_response,
    "percent": percent,
    "name": terms.name,
    "minute": _minute,
    "sim_status": lambda trace: counted_sim_status(Sim(**trace.get("sim", {}))),
    "task_status": lambda trace: counted_task_status(Sim(**trace.get("sim", {}))),
    "is_cut_short": lambda trace: Sim(**trace.get("sim", {})).is_cut_short,
    "span": span,
    "status": terms.status_of,
    "listed": evidence.listed,
    "short": terms.short,
    "duration": terms.duration,
    "segments": terms.segments,
    "by_cluster": layout.by_cluster,
    "amount": amount,
    "between": between,
    "field_name": terms.field_name,
    "some": some,
}
templates.globals |= {
    **{used.__name__: used for used in (Source, Role, RunLinks, unsafe_changes)},
    **{used.__name__: used for used in (address, statuses, among, arm_filters, tradeoff_of)},
    **{used.__name__: used for used in (rate_name, column_name, fields_in)},
    "terms": terms,
    "evidence": evidence,
    "simulator": SIMULATOR,
    "task": TASK,
    "states": STATES,
    "small_n": SMALL_N,
    "layout": layout,
    "comparison_layout": comparison_layout,
    "tradeoff_method": figures.METHOD,
    "tradeoff_plot": lambda found, judge: Markup(figures.inline_plot(found, judge)),
    "curve_plot": lambda panel: Markup(figures.inline_curve(panel)),
    "series_key": lambda series: Markup(figures.inline_key(series)),
    "no_better_than_chance": NO_BETTER_THAN_CHANCE,
    "mean_method": MEANS,
    "plot_size": (plots.WIDTH, plots.HEIGHT),
}


def stylesheet() -> Markup:
    return Markup("".join(path.read_text("utf-8") for path in sorted(STATIC.glob("*.css"))))


def page(
    request: Request,
    template: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    **context: Any,
) -> HTMLResponse:
    """A page within a run passes its name as `run`."""
    shared = {
        "request": request,
        "here": partial(here, request),
        "links": RunLinks.of(request, context["run"]) if "run" in context else None,
        "standalone": False,
    }
    html = templates.get_template(template).render(shared | context)
    return HTMLResponse(html.encode(errors="replace"), status, {**_HEADERS, **(headers or {})})
