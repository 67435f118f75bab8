"""Traces as JSON, JSONL or CSV, and as tables whose cells have types of their own."""

import datetime
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Any

from graders.errors import InputError
from graders.frames import data_url
from graders.importers.source import Source
from graders.readers.json_records import starts_as_json
from graders.readers.normalise import TRACE_KEYS
from graders.readers.records import Record, SizeLimits
from graders.readers.tables import PADDING, NoHeadingError, Table, is_missing, path_of
from graders.readers.traces import ASKED, read_records

ABOUT = "JSON, JSONL or CSV file of traces"

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_ALWAYS_TEXT = (("instruction",), ("response",))


def sniff(source: Source) -> bool:
    """A fault in a file that was meant as data is raised, lest its traces go missing."""
    if source.path.is_dir():
        return False
    name = source.path.name.lower().removesuffix(".gz")
    is_meant = not source.in_folder or name.endswith(_SUFFIXES)
    try:
        is_json = starts_as_json(source.text_head)
        limits = source.limits.for_whole_files if is_json else source.limits
        with closing(_records(source, limits)) as records:
            first = next(records).value
    except InputError as error:
        if is_meant and not (source.in_folder and isinstance(error, NoHeadingError)):
            raise
        return False
    keys = {path_of(key, TRACE_KEYS)[0] for key in first} if isinstance(first, dict) else set()
    if is_meant:
        signs = {"response", "environment_state", *required_columns(source)}
        return not is_json or not keys.isdisjoint(signs)
    # Notes and logs quote traces, under a heading or in a table.
    return not source.text_head.lstrip().startswith(("#", "|", "`")) and not keys.isdisjoint(ASKED)


def read(source: Source) -> Iterator[Record]:
    return _records(source, source.limits)


def _records(source: Source, limits: SizeLimits) -> Generator[Record, None, None]:
    with source.open() as stream:
        yield from read_records(
            stream, str(source), limits, required=required_columns(source), encoding=source.encoding
        )


def required_columns(source: Source) -> tuple[str, ...]:
    """A table needs one of these columns."""
    return (*ASKED, "response", "steps", "sim") if source.supplied.instruction else ASKED


def is_heading(cells: Iterable[Any], required: Collection[str]) -> bool:
    names = set(_names(cells)) - {""}
    return len(names) > 1 and any(path_of(name, TRACE_KEYS)[0] in required for name in names)


def grid_records(
    heading: Record, rows: Iterable[tuple[str, Sequence[Any]]], limits: SizeLimits
) -> Iterator[Record]:
    """Each row comes after its place. Empty rows and repeated headings are passed over."""
    names = _names(heading.value)
    table = Table(names, heading.place, TRACE_KEYS, limits, has_types=False)
    worded = [at for at, name in enumerate(names) if path_of(name, TRACE_KEYS) in _ALWAYS_TEXT]
    for place, row in rows:
        notes: list[str] = []
        cells = [_plain(cell, notes) for cell in row] + [None] * (len(names) - len(row))
        if not table.is_export:
            cells = [cell.strip(PADDING) if isinstance(cell, str) else cell for cell in cells]
        if any(cell not in (None, "") for cell in cells[len(names) :]):
            notes.append("has cells under no heading, which are left out")
        if all((cell or "") == name for cell, name in zip(cells, names, strict=False)):
            continue
        for at in worded:
            if isinstance(cells[at], int | float) and not is_missing(cells[at]):
                cells[at] = str(cells[at])
        record = table.record(cells, place, notes)
        if any(value is not None for value in record.value.values()):
            yield record


def _names(cells: Iterable[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def _plain(value: Any, notes: list[str]) -> Any:
    """In JSON's types."""
    match value:
        case None | str() | int() | float():
            return value
        case dict():
            # A column has one set of keys, so each row has nulls for those of the others.
            items = ((str(key), _plain(item, notes)) for key, item in value.items())
            return {key: item for key, item in items if item is not None} or None
        case list() | tuple():
            return [
                _plain(item, notes) or {} if type(item) is dict else _plain(item, notes)
                for item in value
            ]
        case Decimal():
            return float(value)
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case datetime.timedelta():
            return value.total_seconds()
        case bytes():
            return _from_bytes(value, notes)
    return str(value)


def _from_bytes(value: bytes, notes: list[str]) -> str | None:
    try:
        return value.decode()
    except UnicodeDecodeError:
        pass
    try:
        return data_url(value)
    except (OSError, ValueError):
        notes.append("holds bytes that are neither text nor an image, which are left out")
        return None
