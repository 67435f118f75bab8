"""From a file or a request body to validated traces."""

import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from graders.errors import InputError, Problem
from graders.readers.csv_records import csv_records
from graders.readers.decoding import text_of
from graders.readers.json_records import json_records
from graders.readers.records import DEFAULT_LIMITS, Record, SizeLimits
from graders.readers.spelling import Vocabulary, Warn
from graders.readers.tidying import TRACE_KEYS, tidy
from graders.readers.validation import validate
from graders.traces import Trace
from graders.traces.expected import check_installed

_log = logging.getLogger(__name__)
_STARTS_AS_JSON = re.compile(r"(?:[\s\ufeff]|(?:#|//|```).*\n)*(\{|\[[\s\ufeff]*([\[\]{\"\d]|$))")


class Warnings:
    """Collects warnings, each once with the first place that it applies to."""

    def __init__(self) -> None:
        self._first_place: dict[str, str] = {}
        self._always: list[str] = []

    def always(self, place: str, message: str) -> None:
        """For what must be named however much of it there is, such as skipped files."""
        self._always.append(f"{place}: {message}")

    def at(self, place: str) -> Warn:
        def warn(message: str) -> None:
            if len(self._first_place) < 50:
                self._first_place.setdefault(message, place)

        return warn

    def __iter__(self) -> Iterator[str]:
        yield from (f"{place}: {message}" for message, place in self._first_place.items())
        yield from self._always


def open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise InputError(Problem(str(path), None, cause, "check the path")) from None


def starts_as_json(head: str) -> bool:
    return bool(_STARTS_AS_JSON.match(head)) or not head.strip()


def read_records(
    stream: IO[bytes],
    source: str,
    limits: SizeLimits = DEFAULT_LIMITS,
    *,
    columns: Vocabulary = TRACE_KEYS,
    required: Collection[str] = ("instruction", "turns", "messages"),
) -> Iterator[Record]:
    """The records of JSON, JSONL or CSV, told apart by content. Finding none is an error.

    A CSV heading row must name one of `required`.
    """
    with text_of(stream, source) as text:
        head = text.read(4096)
        text.seek(0)
        if starts_as_json(head):
            records = json_records(text, source, limits)
        else:
            records = csv_records(text, source, limits, columns, required)
        if (first := next(records, None)) is None:
            raise InputError(Problem(source, None, "holds no records", "give at least one"))
        yield first
        yield from records


def to_trace(record: Record, warnings: Warnings, limits: SizeLimits = DEFAULT_LIMITS) -> Trace:
    value = record.value
    if isinstance(value, dict):
        value = tidy(value, record.place, limits, warnings.at(record.place))
    trace = validate(Trace, value, record.place)
    if trace.expected:
        check_installed(trace.expected, record.place)
    return trace


def read_traces(path: str | Path, limits: SizeLimits = DEFAULT_LIMITS) -> Iterator[Trace]:
    """The traces of a file, one at a time. Raises `InputError` at the first bad record."""
    warnings = Warnings()
    with open_file(Path(path)) as stream:
        for record in read_records(stream, str(path), limits):
            yield to_trace(record, warnings, limits)
    for warning in warnings:
        _log.warning(warning)
