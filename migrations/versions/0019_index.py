"""Metrics, metadata, words and causes, copied out of what is stored so that SQL can read them."""

import json
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic import ValidationError
from sqlalchemy.dialects.postgresql import JSONB

from app.db.index import evidence_index, trace_index
from graders.traces import Trace
from graders.traces.document import dumps

revision = "0019"
down_revision = "0018"

_TRACES = "SELECT pk, document, steps FROM traces"
_SET_TRACE = """
    WITH measured AS (
        UPDATE standings SET metrics = CAST(:metrics AS jsonb)
        WHERE trace_pk = :pk AND CAST(:metrics AS jsonb) IS NOT NULL
    )
    UPDATE traces SET words = :words, facts = CAST(:metadata AS jsonb) WHERE pk = :pk
"""
_GRADINGS = "SELECT pk, evidence FROM gradings WHERE evidence IS NOT NULL"
_SET_GRADING = """
    UPDATE gradings SET words = :words, probability = :probability, causes = CAST(:causes AS jsonb)
    WHERE pk = :pk
"""


def upgrade() -> None:
    op.add_column("traces", sa.Column("facts", JSONB()))
    op.add_column("traces", sa.Column("words", sa.Text()))
    op.add_column("standings", sa.Column("metrics", JSONB()))
    op.add_column("gradings", sa.Column("words", sa.Text()))
    op.add_column("gradings", sa.Column("probability", sa.Double()))
    op.add_column("gradings", sa.Column("causes", JSONB()))
    op.create_index(
        "gradings_causes", "gradings", ["trace_pk"], postgresql_where=sa.text("causes IS NOT NULL")
    )
    connection = op.get_bind()
    for read, write, index in (_TRACES, _SET_TRACE, _trace), (_GRADINGS, _SET_GRADING, _grading):
        for rows in connection.execute(sa.text(read).execution_options(yield_per=100)).partitions():
            connection.execute(sa.text(write), [{"pk": row.pk, **index(row)} for row in rows])


def _trace(row: sa.Row[Any]) -> dict[str, Any]:
    stored = json.loads(row.document) | {"steps": json.loads(row.steps or "null")}
    with suppress(ValidationError):  # One trace must not keep the database from opening.
        return trace_index(Trace.model_validate(stored))._asdict()
    return dict.fromkeys(("words", "metadata", "metrics"))


def _grading(row: sa.Row[Any]) -> dict[str, Any]:
    columns = evidence_index(json.loads(row.evidence)).columns
    return columns | {"causes": columns["causes"] and dumps(columns["causes"])}
