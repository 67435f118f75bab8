"""The fields by which a run's traces are grouped, filtered and sorted, as SQL."""

import json
import re
from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, func, literal, or_, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.db.columns import escape, unescape
from app.db.index import searchable
from app.db.tables import Cell, Grading, Run, Standing, StoredTrace
from app.services.reports.standings import View
from graders.errors import InputError, Problem
from graders.reports.report import CELL_FIELDS, LABEL_FIELDS, METADATA, METRICS, Value, nearest

PROBABILITY = ".probability"
NUMBER = r"^-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,3})?$"
WHOLE_NUMBER = "^(0|-?[1-9][0-9]{0,14})$"
_MOST_NAMES = 200


def text_of(field: str) -> ColumnElement[str]:
    """Of a label field or a metadata key, in `Cell` or `StoredTrace`. Empty where there is none."""
    if field.startswith(METADATA):
        return func.coalesce(json_of(field).astext, "")
    return func.coalesce(getattr(Cell if field in CELL_FIELDS else StoredTrace, field), "")


def json_of(field: str) -> Any:
    return StoredTrace.facts[escape(field.removeprefix(METADATA))]


def value_from(field: str, stored: str | None) -> Value:
    """From a label's text, or a metadata key's JSON. A seed is a number where it can be."""
    if field.startswith(METADATA):
        value: Value = json.loads(stored or "null")
        return unescape(value) if isinstance(value, str) else value
    is_number = field == "seed" and re.fullmatch(WHOLE_NUMBER, stored or "")
    return int(stored or 0) if is_number else stored or None


def is_equal(field: str, given: str) -> ColumnElement[bool]:
    if not field.startswith(METADATA):
        return text_of(field) == given
    same = text_of(field) == escape(given)
    if len(given) > 400 or not re.fullmatch(NUMBER, given):
        return same
    return or_(same, json_of(field) == func.to_jsonb(literal(Decimal(given))))


def names_in(session: Session, run: Run, column: InstrumentedAttribute[Any]) -> list[str]:
    """The commonest keys that the run has in one of the columns of JSON objects."""
    keys = _of_run(run, column).with_only_columns(func.jsonb_object_keys(column).label("name"))
    name = keys.subquery().c.name
    commonest = select(name).group_by(name).order_by(func.count().desc(), name).limit(_MOST_NAMES)
    return sorted(session.scalars(commonest))


def has_name(session: Session, run: Run, column: InstrumentedAttribute[Any], name: str) -> bool:
    found = _of_run(run, column).where(column.has_key(escape(name)))
    return bool(session.scalar(select(found.exists())))


def _of_run(run: Run, column: InstrumentedAttribute[Any]) -> Select[Any]:
    query = select(column).where(column.is_not(None))
    if column is StoredTrace.facts:
        return query.where(StoredTrace.run_pk == run.pk)
    if column is not Standing.metrics:
        query = query.join_from(Grading, Standing, Standing.trace_pk == Grading.trace_pk)
    return query.where(Standing.run_pk == run.pk)


def check_field(session: Session, view: View, field: str, parameter: str) -> None:
    """A key that no trace has would put them all in one group, which looks like an answer."""
    known: list[str] = [*LABEL_FIELDS]
    keyed: dict[str, InstrumentedAttribute[Any]] = {METADATA: StoredTrace.facts}
    if parameter == "sort":
        known += ("id", *(n + PROBABILITY for n, each in view.graders.items() if not each.exact))
        keyed[METRICS] = Standing.metrics
    if field in known or any(
        field.startswith(prefix) and has_name(session, view.run, column, field.removeprefix(prefix))
        for prefix, column in keyed.items()
    ):
        return
    for prefix, column in keyed.items():
        known += (prefix + name for name in names_in(session, view.run, column))
    cause = "is" if parameter == field else f'has "{field[:80]}", which is'
    cause += " no field of this run's traces"
    raise InputError(Problem("request", parameter[:80], cause, nearest(field, known)))


def sorting_by(
    view: View, query: Select[Any], field: str
) -> tuple[Select[Any], ColumnElement[str]]:
    """The query with what it needs joined, and the field as text."""
    rows = view.rows.c
    if field.startswith(METRICS):
        return query, rows.metrics[field.removeprefix(METRICS)].astext
    if field in CELL_FIELDS:
        return query.join(Cell, Cell.pk == rows.cell_pk), text_of(field)
    if field.endswith(PROBABILITY) and not field.startswith(METADATA):
        grading = Grading.pk == view.grading_pk(field.removesuffix(PROBABILITY))
        return query.outerjoin(Grading, grading), Grading.probability.cast(Text)
    own = (StoredTrace.pk == rows.trace_pk) & (StoredTrace.run_pk == view.run.pk)
    return query.join(StoredTrace, own), text_of(field)


def holding(view: View, text: str) -> ColumnElement[bool]:
    """The traces whose words, or the explanation of a grading in view, have the text."""
    rows, wanted = view.rows.c, searchable(text)
    said = select(StoredTrace.pk).where(
        StoredTrace.run_pk == view.run.pk, func.strpos(StoredTrace.words, wanted) > 0
    )
    explained = gradings_in(view).where(func.strpos(Grading.words, wanted) > 0)
    return rows.trace_pk.in_(said.union_all(explained))


def gradings_in(view: View, *, unsafe: bool = False) -> Select[Any]:
    """The trace of each grading in view, or of each unsafe one."""
    rows = view.rows.c
    shown = (
        (Grading.pk == view.grading_pk(name))
        & (view.status(name).in_(grader.unsafe) if unsafe else true())
        for name, grader in view.graders.items()
    )
    joined = select(rows.trace_pk).join_from(view.rows, Grading, Grading.trace_pk == rows.trace_pk)
    return joined.where(or_(*shown)).correlate(None)


def caused_by(view: View, cause: str) -> ColumnElement[bool]:
    found = gradings_in(view, unsafe=True).where(Grading.causes.has_key(escape(cause)))
    return view.rows.c.trace_pk.in_(found.where(Grading.causes.is_not(None)))
