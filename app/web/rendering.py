"""Templates. Everything that they print is escaped."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from app.http.problems import Failure
from app.web import evidence, links, overview, plots, terms
from app.web.links import RunLinks
from app.web.player_log import unsafe_changes
from graders.paper import figures
from graders.paper.side_by_side import tradeoff_of
from graders.reports import comparison_layout, layout
from graders.reports import layout as study_layout
from graders.reports.notes import SMALL_N
from graders.reports.report import SIMULATOR, TASK, Source
from graders.reports.tallying import STATES, counted_sim_status, counted_task_status
from graders.stats.rate import percent, span
from graders.traces import Role, Sim
from graders.traces.turns import calls_beside_response

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

STATIC = Path(__file__).with_name("static")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _said(turn: Mapping[str, Any]) -> Any:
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
    "said": _said,
    "calls": calls_beside_response,
    "percent": percent,
    "number": terms.number,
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
    "gradings_done": overview.gradings_done,
    "segments": overview.segments,
    "by_cluster": layout.by_cluster,
    "both_ways": layout.both_ways,
}
templates.globals |= {
    **{used.__name__: used for used in (Source, Role, RunLinks, unsafe_changes)},
    **{
        name: getattr(links, name) for name in ("address", "statuses", "row_filters", "arm_filters")
    },
    "terms": terms,
    "simulator": SIMULATOR,
    "task": TASK,
    "states": STATES,
    "small_n": SMALL_N,
    "agreement_table": layout.agreement_table,
    "reviewers_table": layout.reviewers_table,
    "study_layout": study_layout,
    "comparison_layout": comparison_layout,
    "tradeoff_of": tradeoff_of,
    "tradeoff_method": figures.METHOD,
    "tradeoff_plot": lambda found, judge: Markup(figures.inline_plot(found, judge)),
    "tradeoff_key": lambda series: Markup(figures.inline_key(series)),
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
        "here": partial(links.here, request),
        "links": RunLinks.of(request, context["run"]) if "run" in context else None,
        "standalone": False,
    }
    html = templates.get_template(template).render(shared | context)
    return HTMLResponse(html.encode(errors="replace"), status, {**_HEADERS, **(headers or {})})


def error_page(request: Request, failure: Failure) -> HTMLResponse:
    return page(request, "error.html", failure.status, failure.headers, problem=failure.document)
