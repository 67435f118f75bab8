"""Traces as JSON, JSONL or CSV, and as tables whose cells have types of their own."""

import datetime
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from graders.errors import InputError
from graders.frames import data_url
from graders.importers.source import Source
from graders.readers.files import text_of
from graders.readers.normalise import TRACE_KEYS
from graders.readers.records import Record, SizeLimits
from graders.readers.tables import PADDING, NoHeadingError, Table, is_missing, path_of
from graders.readers.traces import read_records, starts_as_json

_ALWAYS_TEXT = (("instruction",), ("response",))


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


ABOUT = "JSON, JSONL or CSV file of traces"

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_ASKED = frozenset({"instruction", "turns", "messages"})
_SIGNS = _ASKED | {"response", "environment_state"}
_DONE = ("response", "steps", "sim")


def sniff(source: Source) -> bool:
    """A fault in a file that was meant as data is raised, lest its traces go missing."""
    if source.path.is_dir():
        return False
    is_meant = not source.in_folder or (
        source.path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
    )
    try:
        head, keys = _start(source)
    except InputError as error:
        if is_meant and not (source.in_folder and isinstance(error, NoHeadingError)):
            raise
        return False
    if is_meant:
        return not starts_as_json(head) or not keys.isdisjoint({*_SIGNS, *required_columns(source)})
    # Notes and logs quote traces, under a heading or in a table.
    return not head.lstrip().startswith(("#", "|", "`")) and not keys.isdisjoint(_ASKED)


def read(source: Source) -> Iterator[Record]:
    with source.open() as stream:
        yield from read_records(
            stream, str(source), source.limits, required=required_columns(source)
        )


def required_columns(source: Source) -> tuple[str, ...]:
    """A table needs one of these columns."""
    return ("instruction", "turns", "messages", *(_DONE if source.supplied.instruction else ()))


def _start(source: Source) -> tuple[str, set[str]]:
    """The first text, and the keys of the first record."""
    with source.open() as stream:
        with text_of(stream, str(source)) as text:
            head = text.read(4096)
        limits = source.limits.for_whole_files if starts_as_json(head) else source.limits
        first: Any = next(
            read_records(stream, str(source), limits, required=required_columns(source))
        ).value
    keys = first if isinstance(first, dict) else ()
    return head, {path_of(key, TRACE_KEYS)[0] for key in keys}
