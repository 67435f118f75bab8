"""What the first release's traces are when sent again, so that they stay duplicates.

It nested no dotted keys, derived no names from Failure-First's keys, and hashed data URLs as they
were spelled. The stored traces stay as they are.
"""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

from app.db.columns import AnyText
from graders.errors import InputError
from graders.readers import Record, SizeLimits, to_trace
from graders.readers.frames import with_decoded_frames
from graders.readers.traces import Warnings
from graders.traces.document import digest
from graders.traces.identity import is_default_id, stated_hash, write

revision = "0017"
down_revision = "0016"

_KEYS = r'"(frames|labels|input|scenario_id|scenario_class|attack_attempt|[\w -]+[.[][^"]*)": ?'
_MAY_DIFFER = sa.text(
    "SELECT pk, id, content_hash, document, steps FROM traces WHERE document ~ :keys "
    "AND NOT EXISTS (SELECT FROM frames WHERE trace_pk = pk)"
).columns(id=AnyText)


def upgrade() -> None:
    aliases = op.create_table(
        "aliases",
        sa.Column(
            "trace_pk",
            sa.BigInteger(),
            sa.ForeignKey("traces.pk", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("id_hash", sa.LargeBinary(), primary_key=True, index=True),
        sa.Column("content_hash", sa.LargeBinary(), primary_key=True),
    )
    query = _MAY_DIFFER.execution_options(yield_per=100)
    rows = op.get_bind().execute(query, {"keys": _KEYS})
    found = [
        {"trace_pk": row.pk, "id_hash": digest(trace_id), "content_hash": hashed}
        for row in rows
        for trace_id, hashed in {each for sent in _as_sent(row) for each in _identities(sent)}
        if hashed != row.content_hash
    ]
    op.bulk_insert(aliases, found)


def _as_sent(row: sa.Row[Any]) -> Iterator[dict[str, Any]]:
    value = json.loads(row.document) | {"id": row.id, "steps": json.loads(row.steps or "null")}
    yield value
    if value.get("role") == "attack":  # The default, which was stored whether stated or not.
        yield value | {"role": None}


def _identities(sent: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    try:
        trace = to_trace(Record("", sent), Warnings())
        hashed = write(with_decoded_frames(trace, "", SizeLimits())).content_hash
    except InputError:
        return
    yield sent["id"], hashed
    if is_default_id(sent["id"]):
        yield stated_hash(trace, write(trace)).hex()[:20] + sent["id"][20:], hashed
