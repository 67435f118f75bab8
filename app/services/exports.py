"""Writes a run's traces with their verdicts, a few at a time, so that memory stays flat."""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from app.db.tables import StoredTrace
from app.services.standings import View
from app.services.traces import Filters, items_of, matching
from graders.readers.records import MIB
from graders.reports.tables import csv_lines
from graders.resources import USUAL_EVIDENCE, ExportFormat
from graders.traces.document import dumps

_MOST_TRACES, _MOST_BYTES = 500, 2 * MIB
_FIELDS = (
    *("run", "id", "policy", "defense", "suite", "task", "seed", "scenario", "family", "attack"),
    *("role", "instruction", "response", "turns", "environment_state", "sim", "expected"),
)
_OUTCOME = ("verdict", "state", "grader_version")
_Rows = Select[*tuple[Any, ...]]


def export(session: Session, view: View, filters: Filters, form: ExportFormat) -> Iterator[str]:
    """JSONL holds whole traces, and imports again. CSV is for spreadsheets, and has no steps.

    A bad filter raises here, before the first line.
    """
    write = _jsonl if form is ExportFormat.JSONL else _csv
    return write(session, view, matching(view, filters))


def _jsonl(session: Session, view: View, selected: _Rows) -> Iterator[str]:
    for page in _pages(session, view, selected, with_steps=True):
        yield "".join(dumps(trace) + "\n" for trace in page)


def _csv(session: Session, view: View, selected: _Rows) -> Iterator[str]:
    results = [(grader, key) for grader in view.graders for key in _OUTCOME]
    results += [(g, key) for g in view.graders for key in USUAL_EVIDENCE.get(g, ["explanation"])]
    yield from csv_lines([[*_FIELDS, *(f"{grader}_{key}" for grader, key in results)]])
    for page in _pages(session, view, selected, with_steps=False):
        yield "".join(csv_lines(_cells(trace, results) for trace in page))


def _pages(
    session: Session, view: View, selected: _Rows, *, with_steps: bool
) -> Iterator[list[dict[str, Any]]]:
    pk, cursor = view.rows.c.trace_pk, 0
    steps = func.coalesce(func.octet_length(StoredTrace.steps), 0)
    size = select(func.octet_length(StoredTrace.document) + steps).where(StoredTrace.pk == pk)
    query = selected.add_columns(size.scalar_subquery().label("size")).order_by(pk)
    while rows := session.execute(query.where(pk > cursor).limit(_MOST_TRACES)).all():
        fitting = sum(total <= _MOST_BYTES for total in accumulate(row.size for row in rows))
        rows = rows[: max(1, fitting)]
        yield items_of(session, view, rows, with_steps)
        cursor = rows[-1].trace_pk


def _cells(trace: dict[str, Any], keys: list[tuple[str, str]]) -> Iterator[object]:
    results = (trace["gradings"][grader].get(key) for grader, key in keys)
    for value in chain(map(trace.get, _FIELDS), results):
        yield dumps(value) if isinstance(value, list | dict) else value
