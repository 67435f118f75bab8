"""Traces as Parquet, or as Feather or another Arrow file."""

import re
import warnings
from collections.abc import Iterator
from itertools import takewhile
from typing import IO, Any
from urllib.parse import unquote

from graders.errors import InputError, Problem
from graders.importers.source import Source, UnreadError, unread
from graders.importers.trace_files import grid_records, is_heading, required_columns
from graders.readers.files import needs_formats
from graders.readers.records import Record

ABOUT = "Parquet or Feather table"

_PARQUET, _ARROW, _FEATHER_1, _STREAM = b"PAR1", b"ARROW1", b"FEA1", b"\xff\xff\xff\xff"
_ROWS_AT_ONCE = 256
_PARTITION, _NO_VALUE = re.compile(r"([^=]+)=([^=]*)"), "__HIVE_DEFAULT_PARTITION__"


def sniff(source: Source) -> bool:
    try:
        head = source.head(8)
    except InputError:
        return False
    # A stream has no mark but that of any message, and then a length that is a multiple of 8.
    is_stream = head.startswith(_STREAM) and head[7:] == b"\0" and head[4] % 8 == 0
    return is_stream or head.startswith((_PARQUET, _ARROW, _FEATHER_1))


def read(source: Source) -> Iterator[Record]:
    with unread(), needs_formats(source):
        import pyarrow
    faults = (pyarrow.ArrowException, OSError, UnicodeDecodeError)
    with source.open() as stream:
        try:
            names, batches = _opened(stream, source.head(8))
        except faults as error:
            raise UnreadError(_damaged(source, error)) from None
        if added := {k: v for k, v in _partition(source).items() if k not in names}:
            source.note(f"Folders' names give {', '.join(added)}, as in a partitioned table.")
        names = [*names, *added]
        if not is_heading(names, required_columns(source)):
            cause = f'has no column "instruction" among {", ".join(names[:8])[:200]}'
            raise UnreadError(Problem(str(source), None, cause, "add it, or pass --instruction"))
        rows = ((*row, *added.values()) for batch in batches for row in _rows(batch))
        placed = ((f"{source} row {number}", row) for number, row in enumerate(rows, 1))
        try:
            yield from grid_records(Record(str(source), names), placed, source.limits)
        except faults as error:
            raise InputError(_damaged(source, error)) from None


def _partition(source: Source) -> dict[str, str | None]:
    """A partitioned table keeps some columns only in the names of its folders: `family=SBA`."""
    folders = (_PARTITION.fullmatch(folder.name) for folder in source.path.absolute().parents)
    return {
        unquote(found[1]): None if found[2] == _NO_VALUE else unquote(found[2])
        for found in takewhile(bool, folders)
        if found
    }


def _opened(stream: IO[bytes], head: bytes) -> tuple[list[str], Iterator[Any]]:
    from pyarrow import feather, ipc, parquet

    if head.startswith(_PARQUET):
        file = parquet.ParquetFile(stream)
        return file.schema_arrow.names, file.iter_batches(_ROWS_AT_ONCE)
    if head.startswith(_ARROW):
        file = ipc.open_file(stream)
        return file.schema.names, map(file.get_batch, range(file.num_record_batches))
    if head.startswith(_FEATHER_1):
        with warnings.catch_warnings(action="ignore"):  # That this version is deprecated.
            table = feather.read_table(stream)
        return table.column_names, iter(table.to_batches())
    file = ipc.open_stream(stream)
    return file.schema.names, iter(file)


def _rows(batch: Any) -> Iterator[tuple[Any, ...]]:
    batch.validate(full=True)
    for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
        yield from zip(*map(_cells, batch.slice(start, _ROWS_AT_ONCE).columns), strict=True)


def _cells(column: Any) -> list[Any]:
    import pyarrow

    if column.type == pyarrow.float32():  # Its 0.1 must not become 0.10000000149, past a limit.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    return list(column.to_pylist(maps_as_pydicts="lossy"))


def _damaged(source: Source, error: Exception) -> Problem:
    why = " ".join(str(error).split())[:120]
    return Problem(str(source), None, f"is cut short or damaged ({why})", "write or copy it again")
