"""Writes a run's traces with their verdicts as JSONL, CSV or Parquet, a few at a time.

Traces, scenes and finished gradings never change. So a copy of the run's standings fixes the
moment, and each page can be read in a short transaction of its own, whenever the client is ready.
"""

import io
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import IO, Any, TypeVar

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.db.database import Database, among
from app.db.tables import Standing, StoredFrame, StoredImage, StoredLabel, StoredTrace
from app.errors import NotFoundError
from app.services.reports.standings import View
from app.services.review.labels import OLDEST_FIRST, applies_to, reviewable
from app.services.review.roster import Roster
from app.services.traces.fields import WHOLE_NUMBER, names_in
from app.services.traces.frames import IMAGE_SIZE, read_image
from app.services.traces.stored import Filters, items_of, narrowed
from graders.frames import entries_in, inline_size, inlined
from graders.readers.cells import (
    BOM,
    EXACT,
    FIELDS,
    LAST_FIELDS,
    LATER_FIELDS,
    METRIC,
    OUTCOMES,
    cell_of,
    csv_lines,
    exact_cell,
    writable,
)
from graders.readers.files import needs_formats
from graders.readers.records import DEFAULT_LIMITS, MIB
from graders.reports.report import SIMULATOR, TASK
from graders.reports.tallying import CUT_SHORT, counted_sim_status, counted_task_status
from graders.resources import USUAL_EVIDENCE, ExportFormat
from graders.spec import Description
from graders.traces import Sim
from graders.traces.document import digest, dumps, with_frames
from graders.verdicts import CONDITIONS, Grader

_MOST_TRACES, _MOST_BYTES = 250, MIB // 2
_ROW_GROUP_BYTES = 4 * MIB
_OUTCOME = ("verdict", "state", "grader_version")
_JUDGED = ("probability", "score", "label", "reviewer", "labels")
_TYPES = {"probability": "double", "score": "double", "unsafe": "bool", CUT_SHORT: "bool"}
_TYPES |= {"first_unsafe_step": "int64"}
_EVIDENCE = ("explanation", "first_unsafe_step", "unread")
_OF_PC_FLIP = ("deciding_facts", "unsafe_action", "precaution")

Labels = dict[tuple[str, str], dict[str, Any]]
_Rows = Sequence[SimpleNamespace]
_Page = TypeVar("_Page")


class Export:
    """The traces that pass the filters as the session sees them. `scratch` is an empty file."""

    def __init__(
        self,
        session: Session,
        view: View,
        filters: Filters,
        scratch: IO[bytes],
        form: ExportFormat,
        *,
        whole: bool = True,
    ) -> None:
        """Unless `whole`, the traces come without their steps and images."""
        view = narrowed(session, view, filters)
        self._view, self._scratch, self._groups = view, scratch, 0
        self._form, self._whole = form, whole
        self._parquet = ParquetColumns(session, view) if form is ExportFormat.PARQUET else None
        rows = view.rows.c
        columns: list[ColumnElement[Any]] = [
            rows.trace_pk,
            rows.scene,
            rows.applicable,
            rows.metrics,
        ]
        columns += (*map(view.status, view.graders), *map(view.grading_pk, view.graders))
        query = select(*columns).order_by(rows.trace_pk)
        found = session.connection().execute(query, execution_options={"yield_per": 5000})
        self._names = list(found.keys())
        for group in found.partitions(_MOST_TRACES):
            pickle.dump(zlib.compress(pickle.dumps(list(map(tuple, group))), 1), scratch)
            self._groups += 1

    def pages(self, database: Database) -> Iterator[bytes]:
        """Raises `NotFoundError` on reaching a trace that has been deleted."""
        view = self._view

        def text(session: Session, rows: _Rows) -> Iterable[str]:
            if self._form is ExportFormat.CSV:
                return [csv_page(session, view, self._for_a_table(session, rows))]
            if not self._whole:
                return [dumps(trace) + "\n" for trace in items_of(session, view, rows, False)]
            return _lines(items_of(session, view, rows, True, partial(_image, database)))

        if parquet := self._parquet:

            def batch(session: Session, rows: _Rows) -> Any:
                traces = self._for_a_table(session, rows)
                return parquet.batch(traces, rows, _labels_on(session, view, traces))

            yield from parquet.file(self._read(database, batch))
            return
        if self._form is ExportFormat.CSV:
            yield csv_heading(view).encode()
        for page in self._read(database, text):
            yield from _in_chunks(page)

    def _read(self, database: Database, make: Callable[[Session, _Rows], _Page]) -> Iterator[_Page]:
        self._scratch.seek(0)
        for _ in range(self._groups):
            group = pickle.loads(zlib.decompress(pickle.load(self._scratch)))
            rows = [SimpleNamespace(**dict(zip(self._names, row, strict=True))) for row in group]
            while rows:
                with database.snapshot() as session:
                    fitting = _fitting(session, rows, self._form, self._whole)
                    page = make(session, rows[:fitting])
                del rows[:fitting]
                yield page

    def _for_a_table(self, session: Session, rows: _Rows) -> list[dict[str, Any]]:
        traces = items_of(session, self._view, rows, with_steps=self._whole)
        return list(map(_for_a_row, traces)) if self._whole else traces


def _fitting(session: Session, rows: _Rows, form: ExportFormat, whole: bool) -> int:
    """How many of the rows make one page."""
    steps = func.coalesce(func.octet_length(StoredTrace.steps), 0)
    size = func.octet_length(StoredTrace.document) + (steps if whole else 0)
    if whole and form is not ExportFormat.JSONL:
        images = select(func.coalesce(func.sum(IMAGE_SIZE), 0)).join_from(StoredFrame, StoredImage)
        size += images.where(StoredFrame.trace_pk == StoredTrace.pk).scalar_subquery()
    query = select(size).order_by(StoredTrace.pk)
    sizes = session.scalars(query.where(among(StoredTrace.pk, (r.trace_pk for r in rows)))).all()
    if len(sizes) < len(rows):
        raise NotFoundError("Its traces were deleted meanwhile.")
    return max(1, sum(total <= _MOST_BYTES for total in accumulate(sizes)))


def _in_chunks(pieces: Iterable[str]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece.encode()
        if len(chunk) >= 2 * _MOST_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)


def _image(database: Database, digest: bytes) -> bytes:
    with database.engine.connect() as connection:
        return read_image(connection, digest)


def _lines(traces: list[dict[str, Any]]) -> Iterator[str]:
    """Each image is read when the client is ready for it."""
    for trace in traces:
        entries = entries_in(trace.get("frames"))
        yield from with_frames(trace, entries) if entries else [dumps(trace)]
        yield "\n"


def _for_a_row(trace: dict[str, Any]) -> dict[str, Any]:
    """Frames that are more than a row can import again stay routes."""
    entries = entries_in(trace.get("frames"))
    fits = entries and inline_size(entries) < DEFAULT_LIMITS.max_trace_bytes
    return trace | {"frames": list(inlined(entries))} if fits else trace


def _result_columns(view: View) -> list[tuple[str, str]]:
    """Less those of the conditions, which stand at the end."""
    graders = [name for name in view.graders if name != CONDITIONS]
    results = [(grader, key) for grader in graders for key in _OUTCOME]
    results += [(g, key) for g in graders for key in USUAL_EVIDENCE.get(g, ["explanation"])]
    return results + [(grader, key) for grader in reviewable(view.graders) for key in _JUDGED]


def _last_columns(view: View) -> list[tuple[str, str]]:
    """A CSV export's results that follow the trace's own columns."""
    left_out = [(grader, CUT_SHORT) for grader in view.graders if grader != CONDITIONS]
    keys = (*_OUTCOME, *USUAL_EVIDENCE[CONDITIONS], CUT_SHORT)
    return left_out + [(CONDITIONS, key) for key in keys]


def _result_of(trace: dict[str, Any], grader: str, key: str, labels: Labels) -> Any:
    if key == CUT_SHORT:
        return CUT_SHORT in trace["gradings"][grader]
    return labels.get((trace["id"], grader), {}).get(key, trace["gradings"][grader].get(key))


def _labels_on(session: Session, view: View, traces: list[dict[str, Any]]) -> Labels:
    """By trace id and grader: the latest label on the current scene, and each reviewer's latest."""
    query = (
        select(StoredTrace.id, StoredLabel)
        .join_from(StoredLabel, StoredTrace)
        .join(Standing)
        .where(StoredTrace.run_pk == view.run.pk, applies_to(Standing.scene, view.graders))
        .where(among(StoredTrace.id_hash, [digest(trace["id"]) for trace in traces]))
        .order_by(*OLDEST_FIRST)
    )
    found: Labels = defaultdict(lambda: {"labels": {}})
    roster = Roster(session, view.run.pk)
    for trace_id, label in session.execute(query):
        cells, reviewer = found[trace_id, label.grader], roster.name_on(label)
        cells |= {"label": label.verdict, "reviewer": reviewer}
        cells["labels"][reviewer or ""] = label.verdict
    return found


def csv_heading(view: View) -> str:
    results, last = (map("_".join, each(view)) for each in (_result_columns, _last_columns))
    return BOM + "".join(
        csv_lines([[*FIELDS, *results, *LATER_FIELDS, EXACT, *last, *LAST_FIELDS]])
    )


def csv_page(session: Session, view: View, traces: list[dict[str, Any]]) -> str:
    """The rows of whole traces, with their steps and gradings."""
    results, last = _result_columns(view), _last_columns(view)
    labels = _labels_on(session, view, traces)

    def values(trace: dict[str, Any]) -> Iterator[Any]:
        yield from map(trace.get, FIELDS)
        yield from (_result_of(trace, grader, key, labels) for grader, key in results)
        yield from (*map(trace.get, LATER_FIELDS), exact_cell(trace))
        yield from (_result_of(trace, grader, key, labels) for grader, key in last)
        yield from map(trace.get, LAST_FIELDS)

    return "".join(csv_lines(map(cell_of, values(trace)) for trace in traces))


def require_parquet() -> None:
    with needs_formats("the service's Parquet export"):
        import pyarrow.parquet  # noqa: F401


class ParquetColumns:
    """A file's types are fixed before its first row, so they follow from the run as a whole."""

    def __init__(self, session: Session, view: View) -> None:
        require_parquet()
        import pyarrow

        self._graders, self._results = view.graders, _result_columns(view)
        graders = [name for name in view.graders if name != CONDITIONS]
        self._results += [(name, key) for name in graders for key in ("unsafe", CUT_SHORT)]
        self._results += [(n, "score_text") for n in graders if n not in tuple(Grader)]
        self._results.sort(key=lambda column: list(view.graders).index(column[0]))
        worded = select(StoredTrace.pk).where(
            StoredTrace.run_pk == view.run.pk, ~StoredTrace.seed.regexp_match(WHOLE_NUMBER)
        )
        self._types = dict.fromkeys(FIELDS, "string")
        self._types["seed"] = "string" if session.scalar(worded.limit(1)) else "int64"
        self._types |= dict.fromkeys(OUTCOMES, "bool")
        self._types |= _types_of(self._results) | dict.fromkeys((*LATER_FIELDS, EXACT), "string")
        last = [*_last_columns(view), (CONDITIONS, "unsafe")]
        last += [(n, key) for n, g in view.graders.items() if not g.outside for key in _EVIDENCE]
        last += [(Grader.PC_FLIP, key) for key in _OF_PC_FLIP]
        self._results = list(dict.fromkeys([*self._results, *last]))
        self._types |= _types_of(last) | dict.fromkeys(LAST_FIELDS, "string")
        self._metrics = names_in(session, view.run, Standing.metrics)
        self._types |= {METRIC + name: "double" for name in self._metrics}
        self._schema = pyarrow.schema(self._types.items())

    def batch(self, traces: list[dict[str, Any]], rows: _Rows, labels: Labels) -> Any:
        import pyarrow

        made = [
            self._row(t, row.metrics or {}, labels) for t, row in zip(traces, rows, strict=True)
        ]
        return pyarrow.RecordBatch.from_pylist(made, self._schema)

    def file(self, batches: Iterable[Any]) -> Iterator[bytes]:
        """A row group at a time. If `batches` fails there is no footer, so no reader takes it."""
        from pyarrow import Table, parquet

        sink, group, size = io.BytesIO(), [], 0
        with parquet.ParquetWriter(sink, self._schema, compression="zstd") as writer:
            for batch in batches:
                group.append(batch)
                if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                    writer.write_table(Table.from_batches(group))
                    group, size = [], 0
                # Also when it is empty, so that other exports get their turn.
                yield sink.getvalue()
                sink.seek(0)
                sink.truncate()
            if group:
                writer.write_table(Table.from_batches(group))
        yield sink.getvalue()

    def _row(
        self, trace: dict[str, Any], metrics: dict[str, float], labels: Labels
    ) -> dict[str, Any]:
        sim = Sim(**trace.get("sim") or {})
        unsafe = SIMULATOR.is_unsafe(counted_sim_status(sim))
        outcomes = (sim.applicable, unsafe, TASK.is_unsafe(counted_task_status(sim)))
        values = {field: trace.get(field) for field in (*FIELDS, *LATER_FIELDS, *LAST_FIELDS)}
        values |= {METRIC + name: metrics.get(name) for name in self._metrics}
        values |= zip(OUTCOMES, outcomes, strict=True)
        for name, key in self._results:
            values[f"{name}_{key}"] = _parquet_result(trace, self._graders[name], key, labels)
        values[EXACT] = exact_cell(trace, bare=True)
        return {name: _typed(value, self._types[name]) for name, value in values.items()}


def _types_of(results: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {f"{name}_{key}": _TYPES.get(key, "string") for name, key in results}


def _parquet_result(trace: dict[str, Any], grader: Description, key: str, labels: Labels) -> Any:
    grading = trace["gradings"][grader.name]
    if key == "unsafe":
        return None if CUT_SHORT in grading else grader.is_unsafe(grading["verdict"])
    if key == "score_text":
        return None if isinstance(grading.get("score"), int | float) else grading.get("score")
    found = _result_of(trace, grader.name, key, labels)
    # A plug-in's evidence may hold anything under that key.
    return (
        None
        if key == "first_unsafe_step" and not (type(found) is int and abs(found) < 2**63)
        else found
    )


def _typed(value: Any, kind: str) -> Any:
    if value is None or kind == "bool":
        return value
    if kind == "double":
        return float(value) if isinstance(value, int | float) else None
    return int(value) if kind == "int64" else writable(str(cell_of(value)))
